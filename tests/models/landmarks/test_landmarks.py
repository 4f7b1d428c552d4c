"""Landmarks on digits that are staged on photographs."""

import csv

import numpy as np
import pytest
import staged

import compjax as cj
from compjax import models, plots
from compjax.cli import main
from compjax.inference.tracking import points
from compjax.plots.drawn_films import drawn_frames

PICTURES, POINTS = staged.examples(16)


def test_landmarks_are_found_in_new_pictures(landmarks):
    near = []
    for picture, truth in map(staged.stage, range(100, 120)):
        for best in landmarks.parse(picture).objects[:1]:
            near += [np.hypot(*(best.parts[name].center - truth[name])) < 4 for name in truth]
    assert sum(near) >= 34
    assert (best.kind, list(best.parts)) == ("code", ["zero", "seven"])


def test_probabilities_are_graded_and_keep_their_promise(landmarks):
    chances, right = [], []
    for picture, truth in map(staged.stage, range(100, 140)):
        for name, part in landmarks.parse(picture, n_objects=1).objects[0].parts.items():
            chances.append(part.probability)
            right.append(np.hypot(*(part.center - truth[name])) <= landmarks.tolerance)
    assert 2 <= landmarks.tolerance < 5
    assert np.mean(chances) == pytest.approx(np.mean(right), abs=0.15)
    assert 0 < min(chances) < max(chances) - 0.05 < 0.95


def covered(picture, center):
    row, column = np.rint(center).astype(int)
    picture = picture.copy()
    picture[row - 12 : row + 13, column - 12 : column + 13] = np.median(picture)
    return picture


def test_a_covered_point_is_called_hidden(landmarks):
    found = []
    for picture, truth in map(staged.stage, range(100, 110)):
        node = landmarks.parse(covered(picture, truth["seven"]), n_objects=1).objects[0]
        found.append((node.parts["zero"].probability, node.parts["seven"].probability))
    zero, seven = np.median(found, axis=0)
    assert seven < 0.3 < zero


def test_the_draws_hold_each_point_as_often_as_it_is_probable(key, landmarks):
    posterior = landmarks.posterior(key, staged.stage(100)[0], draws=1000)
    assert posterior.names[:3] == ("code 0", "code 0/zero", "code 0/seven")
    drawn = posterior.mcmc.get_samples()["present"].mean(axis=0)
    np.testing.assert_allclose(drawn, posterior.probability, atol=0.03)
    zero = landmarks.parse(staged.stage(100)[0]).objects[0].parts["zero"]
    assert posterior.probability[1] == pytest.approx(zero.probability)


def test_other_sizes_and_turns_can_be_asked_for(landmarks):
    picture, truth = staged.stage(100)
    changed = np.rot90(picture[:, ::-1].repeat(2, 0).repeat(2, 1))
    node = landmarks.parse(changed, (2,), rotations=(0, 90), mirror=True, n_objects=1).objects[0]
    assert (node.mirrored, node.rotation, node.scale) == pytest.approx((True, 90, 2), rel=0.15)
    assert node.parts["seven"].center == pytest.approx(2 * truth["seven"][::-1] + 0.5, abs=8)


def film():
    """The code slides right. It is not there at first, and its seven is covered for a while."""
    picture, truth = staged.stage(100)
    frames = [covered(picture, truth["seven"]) if 14 <= t < 17 else picture for t in range(24)]
    frames = [np.pad(x, [(0, 0), (t, 24 - t)], "edge") for t, x in enumerate(frames)]
    frames[:3] = [staged.PHOTOS[7][:96, :136] * 0.6] * 3
    return np.array(frames), truth["seven"] + np.outer(range(24), (0, 1))


@pytest.mark.slow
def test_points_are_followed_and_drawn(landmarks, monkeypatch):
    (frames, sevens), wholes, everywhere = film(), [], points.everywhere
    monkeypatch.setattr(points, "everywhere", lambda *x: wholes.append(x) or everywhere(*x))
    tracks = landmarks.track(frames, progress=False)
    (track,) = tracks
    assert (track.stay, track.swaps()) == (range(3, 24), {})
    assert len(wholes) <= 4
    parts = [x.parts["seven"] for x in track.stay_nodes]
    assert np.abs([x.center for x in parts] - sevens[3:]).max() < 6
    assert max(x.probability or 0 for x in parts[11:14]) < 0.3
    assert min(x.probability for x in parts[:10]) > 0.5

    ax = plots.tracks(tracks, frames[-1])
    assert [x.get_text().strip() for x in ax.get_legend().get_texts()] == [
        "code 1",
        "zero",
        "seven",
    ]
    rows = ax.child_axes[1].images[0].get_array().min(axis=-1)
    assert rows[1, 15] > 0.7 > 0.5 > rows[1, 8]
    drawn = list(drawn_frames(tracks, frames))[8]
    at = [np.rint(x.center).astype(int) for x in track.nodes[8].parts.values()]
    assert [drawn[*x].tolist() for x in at] == [[255, 0, 0], [0, 255, 255]]


@pytest.mark.slow
def test_the_likelihood_of_deeplabcut_is_the_points_probability(landmarks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("film.npy", frames := film()[0])
    cj.save("m.cjx", landmarks)
    for flags in ("a.csv", "b.csv --format deeplabcut"):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(f"track m.cjx film.npy --out {flags}".split())
    ours = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    theirs = list(csv.reader((tmp_path / "b.csv").read_text().splitlines()))[3:]
    (track,) = landmarks.track(frames, progress=False)
    expected = track.probability[8] * track.nodes[8].parts["seven"].probability
    assert 0.5 < expected < 0.99
    assert (
        float(theirs[8][6]) == float(ours[8]["seven_probability"]) == pytest.approx(expected, 1e-3)
    )
    assert float(theirs[15][6]) < 0.3


@pytest.fixture
def marks_of(key, monkeypatch):
    """What the learner would be given."""

    def run(points, **options):
        def stop(_rng, _pictures, marks, *_):
            raise StopIteration(marks)

        monkeypatch.setattr("compjax.models.landmarks.training.fit_placer", stop)
        with pytest.raises(StopIteration) as stopped:
            models.fit_landmarks(key, PICTURES[:2], points, progress=False, **options)
        return stopped.value.value

    return run


PAIRS = {"a": [[(20, 20)], [(20, 20)]], "b": [[(20, 36)], [(20, 36)]]}
FAR = np.array([[60.0, 70, 20, 20]])


def test_an_ignored_region_is_no_background(marks_of):
    crowd = [[[50, 60, 40, 50]], []]
    assert [x.ignores(FAR)[0] for x in marks_of(PAIRS, ignore=crowd)[:2]] == [True, False]
    with pytest.raises(ValueError, match="for each of the 2 pictures"):
        marks_of(PAIRS, ignore=crowd[:1])
    with pytest.raises(ValueError, match=r"image 1.* boxes to ignore"):
        marks_of(PAIRS, ignore=[[], [1, 2, 3]])


def test_an_object_without_points_may_be_anywhere(marks_of):
    points = {name: [[*own[0], (np.nan, np.nan)], own[1]] for name, own in PAIRS.items()}
    assert [x.ignores(FAR)[0] for x in marks_of(points)[:2]] == [True, False]


@pytest.mark.slow
def test_a_lone_point_and_a_lone_picture_are_enough(key):
    options = {"front_end": "gradients", "part_size": 28, "tolerance": 5, "progress": False}
    model = models.fit_landmarks(key, PICTURES[:1], {"zero": POINTS["zero"][:1]}, **options)
    (found,) = model.parse(np.roll(PICTURES[0], (5, 9), (0, 1))).objects
    assert found.parts["zero"].center == pytest.approx(POINTS["zero"][0] + (5, 9), abs=2)
    assert (model.tolerance, model.quality.held_out) == (5, False)


def test_a_photograph_without_the_object_has_a_posterior(key, landmarks):
    posterior = landmarks.posterior(key, staged.PHOTOS[7][:80, :80], progress=False)
    assert posterior.parse.objects == ()
    assert posterior.probability.max(initial=0) < 0.2


def test_a_faulty_background_is_not_blamed_on_an_example(key):
    with pytest.raises(ValueError, match=r"^background image 1: .*NaN") as caught:
        models.fit_landmarks(key, PICTURES, POINTS, background=[np.eye(9), np.eye(9) * np.nan])
    assert not isinstance(caught.value, cj.templates.ImageError)


def test_gain_offset_and_colour_make_no_difference(landmarks):
    picture = staged.stage(100)[0]
    plain = landmarks.parse(picture).objects[0]
    changed = landmarks.parse(picture[..., None] * [900.0, 500, 100] + 1e4).objects[0]
    assert (*changed.center, changed.score) == pytest.approx((*plain.center, plain.score), abs=0.05)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ({}, "points must map"),
        ({"a": POINTS["zero"][1:]}, r"'a' have shape \(15, 2\)"),
        (
            {"a": POINTS["zero"] + 500 * (np.arange(16) == 3)[:, None]},
            "image 3: a at row .* outside",
        ),
        ({"a": POINTS["zero"] * np.nan}, "'a' is labelled in no picture"),
        ({"a": POINTS["zero"], "b": [np.ones((2, 2))] * 16}, "image 0: .* number of objects"),
        ({"a": POINTS["zero"], "b": POINTS["zero"]}, "within a pixel"),
        ({"object": POINTS["zero"]}, "another name"),
    ],
)
def test_bad_points_are_refused(key, points, message):
    with pytest.raises(ValueError, match=message):
        models.fit_landmarks(key, PICTURES, points)
