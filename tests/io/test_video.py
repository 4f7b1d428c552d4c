import sys
from fractions import Fraction

import av
import numpy as np
import pytest
import tifffile
from PIL import Image

from compjax import io

COUNT = 150


def pixels(index):
    """The index is written in eight stripes, which survive any compression."""
    stripes = 255 * np.unpackbits(np.uint8([index])).repeat(8)
    noise = np.random.default_rng(index).integers(0, 256, (16, 64))
    return np.vstack([np.tile(stripes, (16, 1)), noise]).astype(np.uint8)


def index_of(frame):
    return int(np.packbits(frame[8, 4::8] > 0.5)[0])


def encoded(path, codec="libx264", pix_fmt="yuv420p", options=None, setup=None):
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream(codec, 30, width=64, height=32, pix_fmt=pix_fmt)
        stream.codec_context.gop_size = 20
        if setup:
            setup(stream)
        for index in range(COUNT):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels(index), "gray")))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    "how",
    [("a.mp4",), ("A.MKV",), ("a.ts",), ("a.avi",), ("a.h264",), ("m.avi", "mjpeg", "yuvj420p")],
    ids=lambda how: how[0],
)
def test_frames_come_in_any_order(how, tmp_path):
    frames = io.read_frames(encoded(tmp_path / how[0], *how[1:]))
    assert [index_of(x) for x in frames] == list(range(COUNT))
    assert [index_of(frames[x]) for x in (0, 140, 33, 34, -1, 19)] == [0, 140, 33, 34, 149, 19]
    assert [index_of(x) for x in frames[100:10:-40]] == [100, 60, 20]
    assert (frames[0].shape, frames[0].dtype) == ((32, 64), np.float32)


def test_a_player_turns_and_stretches(tmp_path):
    turned = encoded(tmp_path / "a.mp4", setup=lambda x: x.set_display_rotation(90))
    frames = io.read_frames(turned, color=True)
    assert (frames.rate, frames[5].shape) == (30, (64, 32, 3))
    assert index_of(np.rot90(frames[5], -1)[..., 0]) == 5

    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    frame = io.read_frames(encoded(tmp_path / "b.mp4", setup=widen))[5]
    assert (frame.shape, index_of(frame[:, ::2])) == ((32, 128), 5)


def test_sixteen_bits_are_kept(tmp_path):
    levels = np.arange(32 * 64, dtype=np.uint16).reshape(32, 64)
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 30, width=64, height=32, pix_fmt="gray16le")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(levels, "gray16le")))
        container.mux(stream.encode())
    np.testing.assert_allclose(io.read_frames(tmp_path / "a.mkv")[0] * 65535, levels, atol=4)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.tif", "imagej.tif"])
def test_a_cut_off_file_gives_what_it_has_and_says_so(name, tmp_path):
    path = tmp_path / name
    if name == "a.tif":
        with tifffile.TiffWriter(path) as file:
            for index in range(COUNT):
                file.write(pixels(index), metadata=None)
    elif name == "imagej.tif":
        tifffile.imwrite(path, np.array(list(map(pixels, range(COUNT)))), imagej=True)
    elif name == "a.avi":
        encoded(path, "mjpeg", "yuvj420p")
    else:
        encoded(path, options={"movflags": "faststart"} if name == "a.mp4" else None)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.warns(UserWarning, match="damaged") as caught:
        found = [index_of(x) for x in io.read_frames(path)]
    assert "cut off" in str(caught[0].message)
    assert 55 < len(found) < 85
    assert found[:55] == list(range(55))


def test_damage_in_the_middle_keeps_the_later_frames_in_their_places(tmp_path):
    data = bytearray(encoded(tmp_path / "a.mp4").read_bytes())
    data[len(data) // 2 : len(data) // 2 + 3000] = bytes(3000)
    (tmp_path / "a.mp4").write_bytes(data)
    with pytest.warns(UserWarning, match="damaged"):
        found = [index_of(x) for x in io.read_frames(tmp_path / "a.mp4")]
    assert (found[:60], found[100:]) == (list(range(60)), list(range(100, COUNT)))


def test_folders_stacks_and_animations(tmp_path):
    pictures = [Image.fromarray(pixels(x)) for x in range(12)]
    (tmp_path / "folder").mkdir()
    for index, picture in enumerate(pictures):
        picture.save(tmp_path / "folder" / f"frame{index}.png")
    pictures[0].save(tmp_path / "a.gif", save_all=True, append_images=pictures[1:], duration=40)
    tifffile.imwrite(tmp_path / "a.tif", np.array(pictures))
    for name in ("folder", "a.tif", "a.gif"):
        assert [index_of(x) for x in io.read_frames(tmp_path / name)] == list(range(12))
    (tmp_path / "folder" / "frame5.png").write_bytes(b"spoilt")
    frames = io.read_frames(tmp_path / "folder")
    with pytest.warns(UserWarning, match="frame 5 is damaged"):
        assert [index_of(x) for x in frames[4:7]] == [4, 4, 6]


def test_what_is_no_film_is_refused_by_name(tmp_path, monkeypatch):
    (tmp_path / "a.mp4").write_text("not a film")
    with pytest.raises(ValueError, match=r"a\.mp4: cannot read this video"):
        io.read_frames(tmp_path / "a.mp4")
    with pytest.raises(FileNotFoundError):
        io.read_frames(tmp_path / "b.mp4")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ValueError, match=r"compjax\[video\]"):
        io.read_frames(tmp_path / "a.mp4")


def test_a_long_blank_tail_is_decoded_once(tmp_path, monkeypatch):
    path = encoded(tmp_path / "a.mp4", options={"movflags": "faststart"})
    data, opened, plain_open = path.read_bytes(), [], av.open
    path.write_bytes(data[: len(data) // 5].ljust(len(data), b"\0"))
    monkeypatch.setattr(av, "open", lambda *x, **y: opened.append(x) or plain_open(*x, **y))
    with pytest.warns(UserWarning, match="damaged"):
        assert 15 < len(io.read_frames(path)) < 40
    assert len(opened) < 5
