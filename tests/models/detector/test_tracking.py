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


def tracks_through(objects_at, n_frames=20, threshold=0.0, n_objects=None, motion=MOTION):
    def parse(picture, scales, threshold, n_objects):
        own = sorted(objects_at(int(picture.mean())), key=lambda x: -x.score)
        kept = own[:n_objects] if n_objects else [x for x in own if x.score > threshold]
        return Parse(tuple(replace(x, visible=0.9) for x in kept), (), SHAPE)

    searcher = WholeSearch(parse, ("a", "b"), SHAPE, Settings(threshold, n_objects, motion))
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


def test_a_still_likeness_is_no_surer_than_its_scores():
    def objects_at(t):
        return [
            node("a", 1.0 if t % 10 == 0 else 0.2, 5, 10),
            node("a", 0.5 if t == 0 else -0.6, 40, 60),
            node("a", 0.2, 25, 2 * t),
        ]

    moving, still = sorted(tracks_through(objects_at, 40), key=lambda x: -x.boxes[0, 0])
    assert moving.probability.min() > 0.95
    np.testing.assert_allclose(still.probability, 1 / (1 + np.exp(-0.28)), atol=0.02)


def test_a_vanished_object_does_not_pass_its_track_to_a_likeness():
    def objects_at(t):
        return [node("a", 6, 20, 10 + t)] * (t < 15) + [node("a", -0.7, 20, 32)]

    (track,) = tracks_through(objects_at, 40)
    assert np.flatnonzero(track.probability > 0.5).tolist() == list(range(15))


def test_an_object_outlasts_a_long_time_behind_another():
    def objects_at(t):
        return [node("a", 6, 15, 35, 30)] + [node("a", 6, 25, 10 + t / 3)] * (not 60 < t < 150)

    behind = replace(MOTION, p_leave=0.1, acceleration=0.001)
    found = tracks_through(objects_at, 180, motion=behind)
    assert [x.stay for x in found] == [range(180)] * 2


def meeting(shades):
    """Two discs meet, are one blob for a while, and go back the way that they came."""

    def lefts(t):
        return [45 + sign * max(2 * abs(t - 22) - 8, 0) for sign in (-1, 1)]

    def parse(picture, scales, threshold, n_objects):
        own = dict.fromkeys(lefts(int(picture[0, 0, 0] * 100 + 0.5)))
        return Parse(tuple(replace(node("a", 5, 20, x), visible=1.0) for x in own), (), SHAPE)

    film = np.random.default_rng(0).normal(0.5, 0.05, (44, *SHAPE))
    for t, frame in enumerate(film):
        for shade, left in zip(shades, lefts(t), strict=True):
            frame[20:30, left : left + 10] += shade
        frame[0, 0] = t / 100
    searcher = WholeSearch(
        parse, ("a",), SHAPE, Settings(0.0, None, replace(MOTION, acceleration=0.6))
    )
    return sorted(
        track_film(film, None, lambda _: searcher, False, None), key=lambda x: x.boxes[0, 1]
    )


def test_objects_that_look_different_keep_their_names_against_their_motion():
    left, right = meeting((0.4, -0.4))
    assert left.boxes[-1, 1] < 20 < 70 < right.boxes[-1, 1]
    assert max(left.p_swap[30:].max(), left.p_swap[:14].max()) == 0


def test_like_objects_say_where_they_may_have_been_swapped():
    for track in (found := meeting((0.4, 0.4))):
        assert track.p_swap.max() > 0.1
        assert set(track.swaps()) <= set(range(14, 31))
    assert "may be swapped at" in repr(found[0])


def test_a_film_is_searched_at_the_size_that_first_shows_an_object():
    asked = []

    def parse(picture, scales, threshold, n_objects):
        asked.append(scales)
        own = [replace(node("a", 5, 20, 20), visible=1.0)] * (
            scales == "small" and int(picture.mean()) > 9
        )
        return Parse(tuple(own), (), SHAPE)

    searcher = WholeSearch(parse, ("a",), SHAPE, Settings(0.0, None, MOTION), [None, "small"])
    (track,) = track_film(
        [np.full(SHAPE, float(x)) for x in range(20)], None, lambda _: searcher, False, None
    )
    assert track.stay == range(16, 20)
    assert asked == [None, "small", *[None] * 16, *["small"] * 4]


def test_an_object_that_is_known_to_be_there_may_still_be_hidden():
    def objects_at(t):
        return [node("a", 6, 20, 10 + t)] * (not 10 <= t < 30) + [node("a", -3.9, 22, 25)]

    (track,) = tracks_through(objects_at, 40, n_objects=1)
    assert np.flatnonzero(track.probability < 0.5).tolist() == list(range(10, 30))
