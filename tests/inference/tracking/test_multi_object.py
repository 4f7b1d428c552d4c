import csv

import numpy as np
import pytest
from tiny_scenes import face, faces, painted

import compjax as cj
from compjax import plots
from compjax.cli import main
from compjax.inference.tracking.gating import GatedSearch
from compjax.io import Frames
from compjax.scenes import Motion

SIZE = (120, 200)


@pytest.fixture(scope="module")
def story():
    """One face runs right, hides for five frames and leaves. Another enters late, and stays."""
    frames = []
    for t in range(40):
        marks = face(30, 84 + 4 * t) * (t < 26 and not 8 <= t < 13) + face(90, 80 - t) * (t >= 15)
        frames.append(
            painted(SIZE, *marks, noise=0) + 0.3 * np.random.default_rng(t).normal(size=SIZE)
        )
    return np.array(frames)


@pytest.mark.slow
def test_objects_enter_hide_and_leave(story):
    tracks = faces().track(iter(story))
    runner, latecomer = sorted(tracks, key=lambda track: -track.probability[0])
    t = np.arange(40)
    np.testing.assert_allclose(runner.probability, (t < 26) & ~((t >= 8) & (t < 13)), atol=0.05)
    np.testing.assert_allclose(
        runner.centers[:26], np.column_stack([30 + 0 * t, 84 + 4 * t])[:26], atol=1
    )
    assert not runner.nodes[10].present
    assert runner.nodes[-1] is None
    np.testing.assert_allclose(latecomer.probability, t >= 15, atol=0.05)
    assert np.isnan(latecomer.boxes[:15]).all()
    assert latecomer.nodes[20].parts["mouth"].center == pytest.approx((96, 60), abs=1)
    assert tracks.motion.acceleration < 0.2

    ax = plots.tracks(tracks, story[0])
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), tracks[0].centers[tracks[0].stay, ::-1])
    frames, probability = ax.child_axes[0].lines[1].get_data()
    np.testing.assert_array_equal(probability, tracks[1].probability[frames])


@pytest.mark.slow
def test_like_objects_that_cross_keep_their_identities(key):
    options = {
        "starts": [(50, 30, 0.4, 2.8), (70, 170, -0.4, -2.8)],
        "motion": Motion(0.02, p_hide=0),
    }
    film, truth = faces().sample_film(key, SIZE, 50, {"face": 2}, **options)
    tracks = sorted(faces().track(film), key=lambda track: track.centers[0, 1])
    for found, true in zip(tracks, truth, strict=True):
        errors = np.abs(found.centers - true.centers).max(axis=1)
        assert max(errors[:15].max(), errors[-15:].max()) < 1


@pytest.mark.slow
def test_a_counted_object_is_found_again_after_a_cut(story):
    (track,) = faces().track(np.concatenate([story[:6], story[30:]]), n_objects=1)
    assert np.isfinite(track.boxes).all()
    np.testing.assert_allclose(track.centers[[5, -1]], [(30, 104), (90, 41)], atol=1)
    (late,) = faces().track(story[8:15], n_objects=1)
    np.testing.assert_allclose(late.probability, np.arange(8, 15) >= 13, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 1, 5, 9, 10, 13])
@pytest.mark.parametrize("n_others", [0, 1])
def test_nine_frames_get_a_track_wherever_they_lie(first, n_others):
    stay = range(first, first + 9)
    marks = (face(30, 40 + t) * n_others + face(90, 150 - 2 * t) * (t in stay) for t in range(22))
    tracks = faces().track(painted(SIZE, *x) for x in marks)
    assert len(tracks) == 1 + n_others
    assert np.flatnonzero(tracks[-1].probability > 0.5).tolist() == list(stay)


@pytest.mark.slow
def test_objects_keep_their_names_across_a_gap_in_time():
    """They pass each other meanwhile, so each turns up near where the other was."""
    ticks = np.r_[:10, 32:42]
    pictures = [painted(SIZE, *face(50, 38 + 3 * t), *face(72, 161 - 3 * t)) for t in ticks]
    tracks = faces().track(Frames(pictures.__getitem__, range(20), times=ticks / 30))
    np.testing.assert_array_equal(tracks.times, ticks / 30)
    rows = sorted(track.centers[:, 0].tolist() for track in tracks)
    np.testing.assert_allclose(rows, [[50] * 20, [72] * 20], atol=1)


@pytest.mark.slow
def test_the_command_writes_each_layout(story, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("film.npy", story[:20])
    cj.save("faces.cjx", faces())
    for flags in (
        "a.csv --video a.mp4 --plot a.png",
        "b.csv --format MOT",
        "c.csv --format deeplabcut",
    ):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(f"track faces.cjx film.npy --out {flags}".split())
    ours, mot, deeplabcut = (
        list(csv.reader((tmp_path / f"{x}.csv").read_text().splitlines())) for x in "abc"
    )
    first = dict(zip(ours[0], ours[1], strict=True))
    assert [float(first[x]) for x in ("frame", "x", "y", "mouth_y")] == pytest.approx(
        [0, 84, 30, 36], abs=1
    )
    assert (len(ours), len(mot), len(deeplabcut)) == (1 + 25, 20, 4 + 20)
    assert first["time"] == ""
    assert list(map(float, mot[0])) == pytest.approx([1, 1, 74, 21, 23, 21, 1, -1, -1, -1], abs=0.6)
    assert [row[1] for row in deeplabcut[:4]] == ["compjax", "individual1", "left", "x"]
    assert list(map(float, deeplabcut[4][:4])) == pytest.approx([0, 77, 24, 1], abs=0.6)
    assert ours[0][-1] == "p_swap"
    drawn = cj.io.read_frames("a.mp4", color=True)
    assert len(drawn) == 20
    colorful = np.ptp(drawn[0], axis=-1) > 0.5
    on_face, on_nothing, on_legend = colorful[15:45, 68:100], colorful[60:104], colorful[108:]
    assert (on_face.any(), on_nothing.any(), on_legend.any()) == (True, False, True)


def test_a_sampled_film_follows_its_motion(key):
    motion = Motion(acceleration=0, p_hide=0.3, p_show=0.6, p_leave=1e-9)
    film, (track,) = faces().sample_film(
        key, (30, 100), 120, {"face": 1}, motion=motion, starts=[(15, 10, 0, 1)]
    )
    assert film.shape == (120, 30, 100)
    assert [node is None for node in track.nodes] == [t >= 90 for t in range(120)]
    assert track.probability[:90].mean() == pytest.approx(2 / 3, abs=0.12)
    assert np.abs(track.centers[:90, 1] - np.arange(10, 100)).mean() < 1
    eye = np.ravel(faces().kinds["eye"].templates.templates)
    for frame, node in zip(film[5:70], track.nodes[5:70], strict=True):
        row, column = np.rint(node.parts["left"].center).astype(int)
        s = np.corrcoef(frame[row - 4 : row + 5, column - 4 : column + 5].ravel(), eye)[0, 1]
        assert (s > 0.6) == node.present


@pytest.mark.parametrize(
    ("frames", "options", "message"),
    [
        ([], {}, "no images"),
        (iter([]), {}, "no frames"),
        ([np.full((30, 30), np.nan)], {}, "frame 0: it has NaN"),
        (np.zeros((2, 30, 30)), {"n_objects": 0}, "n_objects"),
        (np.zeros((2, 30, 30)), {"motion": Motion(p_hide=2)}, "p_hide must be from 0 to 1"),
    ],
)
def test_bad_input_is_refused(frames, options, message):
    with pytest.raises(ValueError, match=message):
        faces().track(frames, **options)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("film.npy", "a model and a video"),
        ("film.npy --box 1,2,3", "not four numbers"),
        ("film.npy --box 90,90,9,9", "lies outside"),
        ("film.npy --box 1,1,9,9 --n-objects 2", "--n-objects is for"),
        ("film.npy --box 1,1,9,9 --frames 3", "is not FIRST:END"),
        ("film.npy --box 1,1,9,9 --frames 2:", "holds none of its 2 frames"),
        ("film.npy --box 1,1,9,9 --video out.txt", "should end in"),
        ("film.npy --box 1,1,9,9 --out film.npy", "would be overwritten"),
    ],
)
def test_a_bad_command_gets_one_line(line, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("film.npy", np.zeros((2, 30, 30)))
    with pytest.raises(SystemExit, match=r"^1$"):
        main(["track", *line.split()])
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error


@pytest.mark.slow
def test_a_lost_object_does_not_cost_a_whole_search_in_every_frame(monkeypatch):
    wholes, search = [], GatedSearch._search_whole
    monkeypatch.setattr(GatedSearch, "_search_whole", lambda *x: wholes.append(0) or search(*x))
    film = [painted(SIZE, *face(30, 40 + t) * (not 10 <= t < 50)) for t in range(55)]
    (track,) = faces().track(film, n_objects=1)
    assert np.flatnonzero(track.probability < 0.5).tolist() == list(range(10, 50))
    assert len(wholes) < 20
