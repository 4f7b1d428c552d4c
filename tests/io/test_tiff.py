import numpy as np
import pytest
import tifffile
from PIL import Image

from compjax.io import read_image, read_images
from compjax.io.conversion import as_image

GREY = np.linspace(0, 1, 16 * 24).reshape(16, 24)
RGB = np.dstack([GREY, GREY[::-1], 1 - GREY])
ALPHA = GREY[:, ::-1, None]
PAGES = np.random.default_rng(0).integers(65536, size=(6, 5, 7), dtype=np.uint16)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_a_turned_page_that_pillow_opened_is_upright(path, dtype, orientation, turns):
    pages = PAGES.astype(dtype)
    with tifffile.TiffWriter(path) as file:
        for page in pages:
            file.write(page, extratags=[(274, "H", 1, orientation)])
    with Image.open(path) as picture:
        picture.seek(2)
        expected = np.rot90(pages[2], turns) / np.iinfo(dtype).max
        np.testing.assert_allclose(as_image(picture), expected, atol=1e-6)


@pytest.mark.parametrize("compression", [None, "zlib", "lzw"])
@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("u1", 0, 255),
        ("u2", 0, 65535),
        ("u4", 0, 4e9),
        ("i1", -127, 127),
        ("i2", -1000, 3000),
        ("i4", 2e9, 2e9 + 500),
        ("f2", -500, 500),
        ("f4", -5, 900),
        ("f8", 1e12, 1e12 + 500),
    ],
)
def test_every_type_and_byte_order(path, dtype, low, high, byteorder, compression):
    stored = (low + GREY * (high - low)).round()
    tifffile.imwrite(path, stored.astype(dtype), byteorder=byteorder, compression=compression)
    np.testing.assert_allclose(read_image(path), (stored - low) / (high - low), atol=1e-7)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(("dtype", "white"), [("u2", 65535), ("f4", 1)])
@pytest.mark.parametrize(
    ("photometric", "extra", "samples", "shown"),
    [
        ("rgb", None, [RGB], RGB),
        ("rgb", ["unspecified"], [RGB, ALPHA], RGB),
        ("rgb", ["unassalpha"], [RGB, ALPHA], RGB * ALPHA + 1 - ALPHA),
        ("rgb", ["assocalpha"], [RGB * ALPHA, ALPHA], RGB * ALPHA + 1 - ALPHA),
        ("minisblack", ["unassalpha"], [GREY, ALPHA], GREY[..., None] * ALPHA + 1 - ALPHA),
        ("separated", None, [1 - RGB, ALPHA], RGB * (1 - ALPHA)),
    ],
)
def test_every_layout_of_colour(path, photometric, extra, samples, shown, dtype, white, planar):
    stored = (np.dstack(samples) * white).astype(dtype)
    tifffile.imwrite(
        path,
        np.moveaxis(stored, -1, 0) if planar else stored,
        photometric=photometric,
        extrasamples=extra,
        planarconfig="separate" if planar else "contig",
        tile=(16, 16),
    )
    expected = np.broadcast_to(shown, RGB.shape)
    np.testing.assert_allclose(read_image(path, color=True), expected, atol=4e-5)


def test_white_may_be_zero(path):
    tifffile.imwrite(path, PAGES[0], photometric="miniswhite")
    np.testing.assert_allclose(read_image(path), 1 - PAGES[0] / 65535, atol=1e-7)


@pytest.mark.parametrize("step", [1, 256, 257])
def test_a_palette_at_each_scale_in_use(path, step):
    colors = np.stack([np.arange(256), np.arange(256)[::-1], np.full(256, 9)])
    indices = PAGES[0].astype(np.uint8)
    tifffile.imwrite(path, indices, colormap=(colors * step).astype(np.uint16))
    np.testing.assert_allclose(read_image(path, color=True), colors.T[indices] / 255, atol=1e-7)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("1", "raw"), ("RGB", "jpeg"), ("YCbCr", "jpeg"), ("LAB", "tiff_lzw")],
)
def test_what_scanners_write(path, mode, compression):
    picture = Image.fromarray((RGB * 255).astype(np.uint8)).convert(mode)
    picture.save(path, compression=compression)
    expected = np.asarray(picture.convert("RGB")) / 255
    np.testing.assert_allclose(read_image(path, color=True), expected, atol=0.05)


@pytest.mark.parametrize("thumbnail_first", [False, True])
def test_a_thumbnail_is_no_page(path, thumbnail_first):
    for pixels, kind in [(PAGES[0], 0), (PAGES[0, ::2, ::2], 1)][:: -1 if thumbnail_first else 1]:
        tifffile.imwrite(path, pixels, subfiletype=kind, append=True)
    np.testing.assert_allclose(read_image(path), PAGES[0] / 65535, atol=1e-7)
    assert read_images(path).names == [str(path)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metadata": None, "compression": "lzw", "byteorder": ">"},
        {"imagej": True},
        {"imagej": True, "truncate": True, "byteorder": ">"},
        {"ome": True},
        {"bigtiff": True},
        {"volumetric": True, "tile": (16, 16)},
    ],
    ids=str,
)
def test_pages_are_images_or_a_volume(path, options):
    tifffile.imwrite(path, PAGES, **options)
    names, images = read_images(path)
    assert names == [f"{path}[{index}]" for index in range(6)]
    np.testing.assert_allclose(images, PAGES / 65535, atol=1e-7)
    np.testing.assert_allclose(read_images(path, ndim=3).images, [PAGES / 65535], atol=1e-7)
    with pytest.raises(ValueError, match=r"several pages .* read_images"):
        read_image(path)


def test_appended_pages_keep_their_sizes_and_their_levels(path):
    pages = [PAGES[0] * np.float32(-1), PAGES[1, :3] * np.float32(2)]
    for page in pages:
        tifffile.imwrite(path, page, append=True)
    for image, page in zip(read_images(path).images, pages, strict=True):
        np.testing.assert_array_equal(image, page)
    with pytest.raises(ValueError, match="pages differ in size"):
        read_images(path, ndim=3)


def test_a_hyperstack_keeps_its_channels_and_volumes_apart(path):
    stack = PAGES.reshape(3, 2, 5, 7)
    tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "TCYX"})
    np.testing.assert_allclose(read_images(path).images, np.moveaxis(stack, 1, -1) / 65535, 1e-6)
    tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "TZYX"})
    np.testing.assert_allclose(read_images(path, ndim=3).images, stack / 65535, 1e-6)


def test_volumes_appended_in_turn_stay_apart(path):
    volumes = PAGES.reshape(3, 2, 5, 7)
    for volume in volumes:
        tifffile.imwrite(path, volume, append=True)
    np.testing.assert_allclose(read_images(path, ndim=3).images, volumes / 65535, 1e-6)
    tifffile.imwrite(path, PAGES, append=True)
    assert len(read_images(path).images) == 12
    with pytest.raises(ValueError, match="volumes of different sizes"):
        read_images(path, ndim=3)


def test_a_page_is_decoded_when_it_is_asked_for(path):
    tifffile.imwrite(path, PAGES, compression="zlib")
    with tifffile.TiffFile(path) as tiff, path.open("rb+") as file:
        file.seek(tiff.pages[2].dataoffsets[0])
        file.write(b"broken")
    images = read_images(path, lazy=True).images
    np.testing.assert_allclose(images[3], PAGES[3] / 65535, atol=1e-7)
    with pytest.raises(ValueError, match=r"a\.tif\[2\]: cannot read"):
        images[2]


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"imagej": True, "truncate": True}])
def test_a_cut_off_stack_is_not_taken_for_a_short_one(path, options):
    tifffile.imwrite(path, PAGES.repeat(9, axis=1), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match=r"a\.tif: .*cut off"):
        read_images(path)


@pytest.mark.parametrize("bigtiff", [False, True])
def test_a_stack_that_is_cut_anywhere_is_refused(path, bigtiff):
    with tifffile.TiffWriter(path, bigtiff=bigtiff) as file:
        for page in PAGES[:3]:
            file.write(page, metadata=None)
    whole = path.read_bytes()
    for length in range(4, len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"a\.tif"):
            read_images(path)


def test_scanimage_s_pages_are_not_taken_for_a_cut_off_file(path):
    with tifffile.TiffWriter(path) as file:
        for page in [*PAGES, *PAGES]:
            file.write(page, description="state.configPath = ''", metadata=None)
    np.testing.assert_allclose(read_images(path).images[6:], PAGES / 65535, atol=1e-7)
