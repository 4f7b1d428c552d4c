from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import ndimage
from staged import PHOTOS

import compjax as cj
from compjax import models
from compjax.inference.tracking.appearance import SIDE, Appearance
from compjax.inference.tracking.palette import Palette
from compjax.models.metrics import box_overlaps

SAVED = Path(__file__).parents[1] / "fixtures" / "tracker_v2.cjx"
HIDDEN = range(20, 26)


def film():
    """A piece of one photograph crosses another as it grows, hides, and comes back elsewhere."""
    frames, boxes, thing = [], [], PHOTOS[0][20:100, 70:150]
    for t in range(40):
        side, top, left = 32 + t // 4, 20 + t // 2 + 40 * (t >= HIDDEN.stop), 10 + 3 * t
        frames.append(PHOTOS[4][:140, :200].copy())
        if t not in HIDDEN:
            frames[-1][top : top + side, left : left + side] = ndimage.zoom(
                thing, side / 80, order=1
            )
        boxes.append((top, left, side, side))
    return np.array(frames), np.array(boxes, float)


@pytest.mark.slow
def test_a_box_is_followed_lost_and_found_again(key, tmp_path):
    frames, boxes = film()
    tracker = models.fit_tracker(key, frames[0], boxes[0])
    (track,) = tracker.track(frames)
    np.testing.assert_allclose(track.boxes[0], boxes[0], atol=1e-3)
    assert np.isfinite(track.boxes).all()
    seen = np.r_[: HIDDEN.start - 1, HIDDEN.stop + 2 : 40]
    assert np.diag(box_overlaps(track.boxes, boxes))[seen].min() > 0.7
    assert track.probability[seen].min() > 0.8
    assert track.probability[HIDDEN[1:-1]].max() < 0.3
    assert track.nodes[-1].scale == pytest.approx(41 / 32, rel=0.1)
    corner = track.nodes[10].parts["top left"]
    assert corner.center == pytest.approx(boxes[10, :2] + boxes[10, 2:] / 4, abs=3)
    assert 0.5 < corner.spread < 4

    cj.save(tmp_path / "tracker.cjx", tracker)
    loaded = cj.load(tmp_path / "tracker.cjx")
    np.testing.assert_array_equal(
        loaded.track(frames[:9])[0].boxes, tracker.track(frames[:9])[0].boxes
    )
    assert {np.asarray(leaf).dtype.kind for leaf in jax.tree.leaves(loaded)} == {"f"}
    assert np.isfinite(tracker.track(0 * frames[:3])[0].boxes).all()
    assert len(tracker.track(frames[:1])[0].nodes) == 1
    with pytest.raises(ValueError, match="frame 1: its size is 99x200"):
        tracker.track([frames[0], frames[1, :99]])
    with pytest.raises(ValueError, match="flat patch"):
        models.fit_tracker(key, 0 * frames[0] + 0.5, boxes[0])


def test_a_template_is_the_ridge_regression_over_all_shifts():
    cells, shape = np.random.default_rng(0).normal(size=(SIDE, SIDE, 2)).cumsum(axis=1), (4, 6)
    found = jax.jit(Appearance.of, static_argnums=1)(cells, shape)
    fade = np.hanning(SIDE + 2)[1:-1]
    faded, rows, labels = cells * np.outer(fade, fade)[..., None], [], []
    for shift in np.ndindex(SIDE, SIDE):
        rows.append(np.roll(faded, shift, (0, 1))[22:26, 21:27].ravel())
        labels.append(
            np.exp(-0.5 * np.sum(np.minimum(shift, np.subtract(SIDE, shift)) ** 2) / 0.75**2)
        )
    rows = np.array(rows)
    ridge = 0.5 * np.mean(np.abs(np.fft.rfft2(faded, axes=(0, 1))) ** 2)
    expected = np.linalg.solve(rows.T @ rows + ridge * np.eye(rows.shape[1]), rows.T @ labels)
    np.testing.assert_allclose(
        found.filters[0].ravel(), expected, atol=1e-3 * np.abs(expected).max()
    )


def test_format_2_holds_a_tracker():
    tracker = cj.load(SAVED)
    assert repr(tracker) == "Tracker(object of 32x32 pixels, front end pixels)"
    assert len(tracker.grammar.kinds["object"].parts) == 5


@pytest.mark.parametrize("box", [(1, 2, 3), (5, 5, 2, 20), (5, 5, np.nan, 9), (200, 5, 9, 9)])
def test_a_bad_box_is_refused(key, box):
    with pytest.raises(ValueError, match="box"):
        models.fit_tracker(key, np.zeros((50, 50)), box)


def test_a_network_is_refused(key):
    with pytest.raises(ValueError, match="takes no pretrained network"):
        models.fit_tracker(key, PHOTOS[0], (30, 90, 50, 44), front_end="dinov2")


def test_the_palette_prefers_the_box_that_holds_the_objects_colours():
    def picture(row, column):
        pixels = np.random.default_rng(row).normal(0.5, 0.05, (96, 96, 3))
        rows, columns = np.indices((96, 96))
        pixels[np.hypot(rows - row, columns - column) < 11] += (0.3, -0.2, -0.2)
        return pixels

    center, form = np.full(2, 47.5), np.append(np.log([24, 24]), 0)
    palette = Palette.of(picture(47, 47), center, form)
    (evidence,) = palette.evidence(picture(57, 31), center[None], form, (12, 12), SIDE)
    best = np.argwhere(evidence > evidence.max() - 0.02).mean(axis=0)
    np.testing.assert_allclose(center + 2 * (best + 1 - SIDE / 2), (57, 31), atol=1.5)
    assert evidence[5, 40] < -0.3 < 0.1 < evidence.max()
