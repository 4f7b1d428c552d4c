"""A detector's tracks: on parses that are written by hand, and on drawn discs."""

from dataclasses import replace

import numpy as np
import pytest
import shapes
from canned import node

from compjax.inference.tracking.frames import track_film
from compjax.inference.tracking.settings import Settings
from compjax.inference.tracking.whole_frames import WholeSearch
from compjax.scenes import Motion, Parse

SHAPE = (60, 100)
MOTION = Motion(acceleration=0.1, jitter=0.5, speed=3.0, growth=0.01)


def tracks_through(objects_at, n_frames=20, threshold=0.0, n_objects=None):
    def parse(picture, threshold, n_objects):
        own = sorted(objects_at(int(picture.mean())), key=lambda x: -x.score)
        kept = own[:n_objects] if n_objects else [x for x in own if x.score > threshold]
        return Parse(tuple(replace(x, visible=0.9) for x in kept), (), SHAPE)

    searcher = WholeSearch(parse, ("a", "b"), SHAPE, Settings(threshold, n_objects, MOTION))
    film = [np.full(SHAPE, float(number)) for number in range(n_frames)]
    return track_film(film, None, lambda _: searcher, False, None)


def test_like_objects_that_cross_keep_their_names():
    def objects_at(t):
        return [node("a", 5, 20, 10 + 3 * t)] + [node("a", 4, 23, 70 - 3 * t)] * (t != 10)

    right, left = tracks_through(objects_at)
    np.testing.assert_allclose(right.boxes[:, 1], 10 + 3 * np.arange(20))
    np.testing.assert_allclose(left.boxes[:, 1], 70 - 3 * np.arange(20))
    seen, hidden = left.nodes[9], left.nodes[10]
    assert (seen.kind, seen.score, seen.visible, seen.center) == ("a", 4, 0.9, (27.5, 47.5))
    assert seen.probability == pytest.approx(1 / (1 + np.exp(-4)))
    assert (hidden.present, hidden.visible, hidden.probability) == (False, 0, None)


def fading(t):
    """One that fades, one that enters, and a faint likeness."""
    late = [node("b", 4, 40, 2 * t)] * (t >= 12)
    return [node("a", 3 if t < 6 else -1, 5, 10 + t), node("a", -1.5, 40, 80), *late]


def test_a_track_starts_above_the_threshold_and_goes_on_below_it():
    found = {x.kind: x for x in tracks_through(fading)}
    assert (found["a"].stay, found["b"].stay) == (range(20), range(12, 20))
    assert found["a"].probability.min() > 0.9
    assert [len(tracks_through(fading, threshold=x)) for x in (-2, 0, 3.5, 9)] == [3, 2, 1, 0]


def test_a_known_number_of_objects_start_in_the_first_frame():
    found = tracks_through(fading, n_objects=2)
    assert sorted((x.boxes[0, 0], len(x.stay)) for x in found) == [(5, 20), (40, 20)]


def test_an_empty_film_has_no_tracks_and_a_crowd_is_refused():
    assert not tracks_through(lambda _: [], 3)
    with pytest.raises(ValueError, match="over 512 objects"):
        tracks_through(lambda _: [node("a", 5, 0, 0)] * 513, 1)


def test_faults_are_named(detector):
    picture = shapes.discs(0, ["red"])[0]
    for options, message in [
        ({"threshold": np.nan}, "^threshold must"),
        ({"rotations": "all"}, '^(?!frame).*"any"'),
        ({"scales": [0]}, "^scales must"),
        ({}, "^frame 1: the picture is grey"),
    ]:
        with pytest.raises(ValueError, match=message):
            detector.track([picture, picture[..., 0]], progress=False, **options)
