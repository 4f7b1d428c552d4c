import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from compjax.io import read_image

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


def png(width, height, depth, kind, rows):
    def chunk(name, data):
        return (
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, kind, 0, 0, 0))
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


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_exif_rotation_is_applied(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(tmp_path / f"a.{suffix}", exif=exif)
    np.testing.assert_allclose(read_image(tmp_path / f"a.{suffix}"), GREY / 255, atol=1e-6)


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
