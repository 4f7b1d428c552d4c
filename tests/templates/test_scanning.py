from dataclasses import replace

import numpy as np
import pytest
import twin
from scipy import ndimage, special

from compjax import TemplateMixture
from compjax.templates import FrontEnd, PoseGrid, scanning

TEMPLATES = twin.smooth_noise(0, (3, 5, 6))
MODEL = TemplateMixture.from_templates(TEMPLATES)


def test_maps_match_each_window_across_tiles():
    picture = np.random.default_rng(0).integers(0, 255, (41, 75)) + 1e4
    picture[:10, :10] = 1e4
    (found,) = MODEL.scan(picture, correlations=True)
    windows = np.lib.stride_tricks.sliding_window_view(picture, (5, 6))
    s = np.array([[[twin.correlation(w, t) for w in row] for row in windows] for t in TEMPLATES])
    each = twin.log_ratio(MODEL.law, 0, "gaussian", s, 30)
    np.testing.assert_allclose(found.correlations, s, atol=1e-4)
    np.testing.assert_allclose(found.log_ratio, special.logsumexp(each, 0, b=1 / 3), atol=1e-3)
    np.testing.assert_array_equal(found.template[10:], each.argmax(axis=0)[10:])
    assert (found.rows[0], found.columns[0]) == (2, 2.5)


def test_an_accelerators_larger_tiles_give_the_same_map(monkeypatch):
    picture = np.random.default_rng(0).normal(size=(41, 75))
    (expected,) = MODEL.scan(picture)
    monkeypatch.setattr(scanning, "on_cpu", lambda _: False)
    np.testing.assert_allclose(MODEL.scan(picture)[0].log_ratio, expected.log_ratio, atol=1e-3)


def test_poses_share_one_centre():
    model = TemplateMixture.from_templates(TEMPLATES[:1], PoseGrid((5, 6), (1, 1.5), (0, 30)))
    picture = np.random.default_rng(0).normal(size=(14, 15))
    (found,) = model.scan(picture, correlations=True)
    center = (found.rows[1], found.columns[2])
    there = [s for pose, (_, s) in twin.joint(model, picture).items() if pose[3:] == center]
    assert len(there) == 4
    assert found.correlations[0, 1, 2] == pytest.approx(max(there), abs=1e-4)


def test_an_enlarged_object_peaks_at_its_scale_and_place():
    picture = np.random.default_rng(0).normal(size=(50, 60)) / 10
    picture[20:30, 32:44] += ndimage.zoom(TEMPLATES[1], 2, order=0, grid_mode=True, mode="nearest")
    best = max(MODEL.scan(picture, [1, 2, 3]), key=lambda found: found.log_ratio.max())
    row, column = np.unravel_index(best.log_ratio.argmax(), best.log_ratio.shape)
    assert (best.scale, best.rows[row], best.columns[column]) == (2, 24.5, 37.5)
    assert best.template[row, column] == 1


def test_blocks_leave_no_seams(monkeypatch):
    cells = TemplateMixture.from_templates(twin.smooth_noise(0, (1, 4, 4, 8)), PoseGrid((4, 4)))
    model = replace(cells, front_end=FrontEnd(8, stride=2, blur=1.0))
    picture = np.random.default_rng(0).random((130, 151))
    (whole,) = model.scan(picture)
    monkeypatch.setattr(scanning, "_BLOCK", 24)
    np.testing.assert_allclose(model.scan(picture)[0].log_ratio, whole.log_ratio, atol=1e-3)


def test_small_pictures_give_empty_maps_and_no_size_compiles_anew():
    MODEL.scan(np.eye(20))
    before = scanning.match._cache_size()
    assert [found.log_ratio.size for found in MODEL.scan(np.eye(7), [1, 2, 9])] == [6, 0, 0]
    MODEL.scan(np.eye(131))
    assert scanning.match._cache_size() == before


@pytest.mark.parametrize(
    ("picture", "scales", "message"),
    [
        (np.full((9, 9), np.nan), [1], "NaN"),
        (np.eye(9), [0], "scales must be"),
        (np.eye(9), [1e-4], "over the limit"),
        (np.ones((9, 9, 3)), [1], "3 channels"),
        ("photo.png", [1], "read_image"),
    ],
)
def test_bad_pictures_are_refused(picture, scales, message):
    with pytest.raises(ValueError, match=message):
        MODEL.scan(picture, scales)
