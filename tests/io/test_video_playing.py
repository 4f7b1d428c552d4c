"""A video's frames, times and colours are those that a player shows."""

from fractions import Fraction

import av
import numpy as np
import pytest
import tifffile
from PIL import Image

from compjax import io
from compjax.io.video.timing import mended_times
from compjax.io.video.writer import write_video

COUNT = 150
UNEVEN = np.cumsum([0, 40, 40, 200, 10, 30, 40, 1500, 40, 70, 40, 40])  # Milliseconds.
COLORS = np.array([(200, 30, 30), (30, 200, 30), (30, 30, 200), (128, 128, 128)], np.uint8)
PATCHES = np.tile(COLORS.repeat(16, axis=0), (32, 1, 1))
LUMA = {1: (0.2126, 0.0722), 5: (0.299, 0.114), 9: (0.2627, 0.0593)}  # Kr and Kb, by the tag.


def bars(number):
    """A number in eight stripes. Such frames are so small that many share a packet of the file."""
    return np.tile(255 * np.unpackbits(np.uint8([number])).repeat(8), (32, 1))


def number_in(frame):
    return int(np.packbits(frame[16, 4::8] > 0.5)[0])


def encoded(path, codec, pictures, stamps=None, setup=None, **options):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 30, width=64, height=32, options=options)
        if stamps is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if setup:
            setup(stream)
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, "gray")
            if stamps is not None:
                frame.pts, frame.time_base = int(stamps[index]), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def ycbcr(matrix, is_full):
    """`PATCHES` by the standards' own formulae."""
    (kr, kb), (red, green, blue) = LUMA[matrix], np.moveaxis(PATCHES / 255, -1, 0)
    luma = kr * red + (1 - kr - kb) * green + kb * blue
    chroma = np.stack([(blue - luma) / (1 - kb), (red - luma) / (1 - kr)]) / 2
    planes = [255 * luma, *(128 + 255 * chroma)]
    return np.rint(planes if is_full else [16 + 219 * luma, *(128 + 224 * chroma)]).astype(np.uint8)


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize(("hflip", "vflip"), [(False, False), (True, False), (False, True)])
def test_every_display_matrix_is_applied(degrees, hflip, vflip, tmp_path):
    stored = np.zeros((32, 64), np.uint8)
    stored[:16, :16] = 255

    def setup(stream):
        stream.set_display_rotation(degrees, hflip=hflip, vflip=vflip)

    frames = io.read_frames(encoded(tmp_path / "a.mp4", "libx264", [stored] * 2, setup=setup))
    shown = np.rot90(stored, degrees // 90)[:: 1 - 2 * vflip, :: 1 - 2 * hflip]
    np.testing.assert_array_equal(frames[1] > 0.5, shown > 0)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mpg", "mpeg2video", {"bf": "2"}),
        ("a.vob", "mpeg2video", {"bf": "2", "g": "12"}),
        ("b.mpg", "mpeg1video", {}),
        ("c.mpg", "libx264", {}),
        ("a.ts", "mpeg2video", {"bf": "2"}),
        ("b.ts", "libx264", {"x264-params": "open-gop=1"}),
        ("a.avi", "mpeg4", {"bf": "2"}),
        ("a.m2v", "mpeg2video", {"bf": "2"}),
        ("a.h264", "libx264", {"x264-params": "b-adapt=0"}),
        ("a.mp4", "libx264", {"x264-params": "intra-refresh=1"}),
    ],
)
def test_no_frame_is_lost_or_depends_on_the_order(name, codec, options, tmp_path):
    path = encoded(tmp_path / name, codec, map(bars, range(COUNT)), **{"g": "15"} | options)
    frames = io.read_frames(path)
    in_order = list(frames)
    assert list(map(number_in, in_order)) == list(range(COUNT))
    for index in np.random.default_rng(0).permutation(COUNT)[:40]:
        np.testing.assert_array_equal(frames[index], in_order[index])
    assert frames.rate == 30
    np.testing.assert_allclose(frames.times, np.arange(COUNT) / 30, atol=1e-4)


def test_recordings_that_were_joined_or_began_midway(tmp_path):
    data = encoded(tmp_path / "a.mpg", "mpeg2video", map(bars, range(40)), bf="2").read_bytes()
    (tmp_path / "a.mpg").write_bytes(2 * data)
    frames = io.read_frames(tmp_path / "a.mpg")
    assert [number_in(x) for x in frames[::-1]] == 2 * list(range(39, -1, -1))
    np.testing.assert_allclose(frames.times, np.arange(80) / 30, atol=1e-4)

    data = encoded(tmp_path / "a.ts", "libx264", map(bars, range(COUNT)), g="20").read_bytes()
    (tmp_path / "a.ts").write_bytes(data[188 * 30 :])
    with av.open(str(tmp_path / "a.ts")) as container:
        played = [number_in(x.to_ndarray(format="gray") / 255) for x in container.decode(video=0)]
    assert played[0] > 0
    assert [number_in(x) for x in io.read_frames(tmp_path / "a.ts")] == played


def test_only_real_gaps_survive_faulty_stamps():
    ticks = np.array([50, 51, 50, 51, 54, np.nan, 56, 66, 67, 3, 4, np.nan])
    expected = [0, 1, 2, 3, 4, 5, 6, 16, 17, 18, 19, 20]
    np.testing.assert_allclose(25 * mended_times(ticks / 25, 25), expected, atol=1e-9)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.gif"])
def test_uneven_frames_have_their_own_times(name, tmp_path):
    pictures = list(map(bars, range(len(UNEVEN))))
    if name == "a.gif":
        first, *rest = map(Image.fromarray, pictures)
        durations = [*np.diff(UNEVEN).tolist(), 900]
        first.save(tmp_path / name, save_all=True, append_images=rest, duration=durations)
    else:
        encoded(tmp_path / name, "libx264", pictures, UNEVEN + 5000, bf="0")
    frames = io.read_frames(tmp_path / name)
    assert list(map(number_in, frames)) == list(range(len(UNEVEN)))
    np.testing.assert_allclose(frames.times, UNEVEN / 1000, atol=1e-6)
    np.testing.assert_allclose(frames[3:8].times, UNEVEN[3:8] / 1000, atol=1e-6)


@pytest.mark.parametrize("matrix", LUMA)
@pytest.mark.parametrize("is_full", [False, True])
def test_colours_are_read_by_their_tags(matrix, is_full, tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 30, width=64, height=32, pix_fmt="yuv444p")
        frame = av.VideoFrame.from_ndarray(ycbcr(matrix, is_full), "yuv444p")
        for tagged in (stream.codec_context, frame):
            tagged.colorspace, tagged.color_range = matrix, 1 + is_full
        container.mux([*stream.encode(frame), *stream.encode()])
    read = io.read_frames(tmp_path / "a.mkv", color=True)[0]
    np.testing.assert_allclose(255 * read, PATCHES, atol=2)


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv", "a.avi"])
@pytest.mark.parametrize("times", [UNEVEN / 1000 + 7, np.arange(12) * 1001 / 30000, None])
def test_a_written_video_has_its_tags_and_times(name, times, tmp_path):
    rate = None if times is None else 11 / np.ptp(times)
    source = io.Frames(bars, range(12), rate, times, {"color_primaries": 9})
    for path in (tmp_path / name, tmp_path / f"again.{name}"):
        write_video(path, [PATCHES] * 12, source)
    assert path.read_bytes() == (tmp_path / name).read_bytes()
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
    expected = np.arange(12) / 25 if times is None else times - times[0]
    played = [float((x.dts if name == "a.avi" else x.pts) * x.time_base) for x in frames]
    np.testing.assert_allclose(played, expected, atol=1e-3)
    np.testing.assert_allclose(io.read_frames(path).times, expected, atol=1e-3)
    first = frames[0]
    tags = first.colorspace, first.color_range, first.color_primaries, first.color_trc
    assert tags == (1, 1, 9, 1)
    luma = first.to_ndarray()[16, 8::16]
    np.testing.assert_allclose(luma, ycbcr(1, is_full=False)[0, 16, 8::16], atol=3)


@pytest.mark.parametrize("odd", ["0.png", "5.jpg", "9.tif"])
def test_a_frame_of_another_size_is_refused_from_its_header(odd, tmp_path, monkeypatch):
    for number in (1, 2, 7):
        Image.fromarray(bars(number)).save(tmp_path / f"{number}.png")
    assert io.read_frames(tmp_path).times is None
    Image.fromarray(bars(0)[:20]).save(tmp_path / odd)
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", None)
    with pytest.raises(ValueError, match=f"{odd}: its size is 20x64, where .* 32x64"):
        io.read_frames(tmp_path)


def test_sizes_are_those_that_a_viewer_shows(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # A quarter turn.
    Image.fromarray(bars(1)).save(tmp_path / "1.jpg")
    Image.fromarray(np.rot90(bars(2))).save(tmp_path / "2.jpg", exif=exif)
    assert list(map(number_in, io.read_frames(tmp_path))) == [1, 2]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for rows in (32, 32, 30):
            file.write(bars(0)[:rows], metadata=None)
    with pytest.raises(ValueError, match=r"a\.tif\[2\]: its size is 30x64"):
        io.read_frames(tmp_path / "a.tif")
