import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from compjax.io import read_image
from compjax.io.pictures import picture_size, pixels_of

GREY = np.arange(0, 240, 10, np.uint8).reshape(4, 6)
DEEP = GREY.astype(np.uint16) * 200 + 77


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *((f"a.{suffix}", "L") for suffix in ("png", "TIF", "bmp", "pgm")),
        *(("a.png", mode) for mode in ("RGB", "RGBA", "LA")),
        ("a.tiff", "CMYK"),
    ],
)
def test_formats_and_modes_give_the_same_picture(tmp_path, name, mode):
    Image.fromarray(GREY).convert(mode).save(tmp_path / name)
    image = read_image(tmp_path / name)
    assert image.dtype == np.float32
    np.testing.assert_allclose(image, GREY / 255, atol=1e-6)


@pytest.mark.parametrize("mode", ["L", "CMYK"])
def test_jpeg(tmp_path, mode):
    Image.fromarray(GREY).convert(mode).save(tmp_path / "a.JPG", quality=100)
    np.testing.assert_allclose(read_image(tmp_path / "a.JPG"), GREY / 255, atol=0.02)


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_sixteen_bit_grey_keeps_its_depth(tmp_path, suffix):
    Image.fromarray(DEEP).save(tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(read_image(tmp_path / f"a.{suffix}"), DEEP / 65535, atol=1e-7)


def png(width, height, depth, kind, rows, transparent=b""):
    def chunk(name, data):
        return (
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, kind, 0, 0, 0))
    header += chunk(b"tRNS", transparent) if transparent else b""
    pixels = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def test_sixteen_bit_colour_keeps_its_depth(tmp_path):
    rgb = np.stack([DEEP, DEEP // 2, DEEP // 3], axis=-1)
    (tmp_path / "a.png").write_bytes(png(6, 4, 16, 2, [x.astype(">u2").tobytes() for x in rgb]))
    np.testing.assert_allclose(read_image(tmp_path / "a.png", color=True), rgb / 65535, atol=1e-7)
    luma = rgb @ [0.299, 0.587, 0.114] / 65535
    np.testing.assert_allclose(read_image(tmp_path / "a.png"), luma, atol=1e-6)


def test_a_palette_is_looked_up(tmp_path):
    picture = Image.fromarray(GREY).convert("P")
    picture.putpalette(np.arange(255, -1, -1).repeat(3).tolist())
    picture.save(tmp_path / "a.png")
    np.testing.assert_allclose(read_image(tmp_path / "a.png"), 1 - GREY / 255, atol=1e-6)


def test_ink_on_a_transparent_sheet_shows(tmp_path):
    Image.fromarray(np.stack([0 * GREY] * 3 + [GREY], axis=-1)).save(tmp_path / "a.png")
    np.testing.assert_allclose(read_image(tmp_path / "a.png"), 1 - GREY / 255, atol=1e-6)


@pytest.mark.parametrize(("kind", "bands"), [(4, 1), (6, 3)])
def test_sixteen_bits_with_alpha(tmp_path, kind, bands):
    samples = np.stack([DEEP] * bands + [DEEP[::-1]], axis=-1).astype(">u2")
    (tmp_path / "a.png").write_bytes(png(6, 4, 16, kind, [row.tobytes() for row in samples]))
    grey, alpha = DEEP / 65535, DEEP[::-1] / 65535
    np.testing.assert_allclose(read_image(tmp_path / "a.png"), grey * alpha + 1 - alpha, atol=1e-6)


@pytest.mark.parametrize(
    ("depth", "kind", "row", "transparent", "shown"),
    [
        (4, 0, b"\x35", b"\0\3", [1, 5 / 15]),
        (16, 0, b"\1\2\1\3", b"\1\2", [1, 259 / 65535]),
        (16, 2, b"\1\2" * 3 + b"\1\3" * 3, b"\1\2" * 3, [1, 259 / 65535]),
    ],
)
def test_a_transparent_colour_is_white(tmp_path, depth, kind, row, transparent, shown):
    (tmp_path / "a.png").write_bytes(png(2, 1, depth, kind, [row], transparent))
    np.testing.assert_allclose(read_image(tmp_path / "a.png"), [shown], atol=1e-7)


@pytest.mark.parametrize("magic", ["P2", "P3", "P5", "P6"])
@pytest.mark.parametrize("white", [100, 255, 1023, 65535])
@pytest.mark.parametrize("first", b"\n #7")
def test_netpbm_at_any_depth(tmp_path, magic, white, first):
    samples = np.stack([DEEP, DEEP // 2, DEEP // 3][: 3 if magic in "P3 P6" else 1], -1) % white
    samples[0, 0, 0] = first * 256 if white == 65535 else first  # It looks like more header.
    if magic in "P2 P3":
        raster = " ".join(map(str, samples.ravel())).encode()
    else:
        raster = samples.astype(">u2" if white > 255 else "u1").tobytes()
    (tmp_path / "a.pnm").write_bytes(f"{magic}\n# 1 note\n6 4\n{white}\n".encode() + raster)
    expected = np.broadcast_to(samples / white, (4, 6, 3))
    np.testing.assert_allclose(read_image(tmp_path / "a.pnm", color=True), expected, atol=1e-7)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied(tmp_path, suffix, orientation):
    picture = Image.fromarray(GREY)
    picture.getexif()[0x0112] = orientation
    shown = np.asarray(ImageOps.exif_transpose(picture)) / 255
    picture.save(tmp_path / f"a.{suffix}", exif=picture.getexif())
    np.testing.assert_allclose(read_image(tmp_path / f"a.{suffix}"), shown, atol=1e-6)
    assert picture_size(tmp_path / f"a.{suffix}") == shown.shape
    with (tmp_path / f"a.{suffix}").open("rb") as file, Image.open(file) as opened:
        np.testing.assert_allclose(pixels_of(opened), shown, atol=1e-6)


def test_an_odd_exif_tag_does_not_matter(tmp_path):
    turned = struct.pack("<HHI4s", 274, 3, 1, b"\6")
    resolution_as_text = struct.pack("<HHI4s", 282, 2, 3, b"96")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + turned + resolution_as_text + bytes(4)
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "a.jpg", quality=100, exif=exif)
    np.testing.assert_allclose(read_image(tmp_path / "a.jpg"), GREY / 255, atol=0.02)


def test_damaged_exif_does_not_matter(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png", exif=b"Exif\0\0nonsense")
    np.testing.assert_allclose(read_image(tmp_path / "a.png"), GREY / 255, atol=1e-6)


@pytest.mark.parametrize(
    "modes", ["L", "P", "PA", "LA La", "RGBA RGBa", "RGBX", "CMYK", "YCbCr", "HSV", "RGB LAB"]
)
def test_a_pil_image_of_any_mode(modes):
    picture = Image.fromarray(GREY)
    for mode in modes.split():
        picture = picture.convert(mode)
    np.testing.assert_allclose(pixels_of(picture), GREY / 255, atol=0.006)
    assert pixels_of(picture, color=True).shape == (4, 6, 3)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "not a picture"),
        (png(60, 40, 8, 0, [bytes(range(i, i + 60)) for i in range(40)])[:90], "truncated"),
        (png(9000, 9000, 8, 0, []), "is over"),
    ],
    ids=["empty", "cut off", "huge"],
)
def test_a_bad_file_is_named(tmp_path, contents, message):
    (tmp_path / "bad.png").write_bytes(contents)
    with pytest.raises(ValueError, match=rf"bad\.png: .*{message}"):
        read_image(tmp_path / "bad.png")
