"""Which windows landmarks take for background. Each fit is stopped at its first plan."""

import jax
import numpy as np
import pytest

from compjax import models
from compjax.inference.parts.views import window_offsets

PICTURES = list(np.random.default_rng(0).random((2, 120, 200)))
POINTS = {"a": [[(20, 20)], [(20, 20)]], "b": [[(20, 36)], [(20, 36)]]}
CROWD = [[[30, 100, 80, 90]], []]


class PlannedError(Exception):
    pass


@pytest.fixture
def plan_of(monkeypatch):
    def stop(_rng, _front_end, _gallery, plan, *_):
        raise PlannedError(plan)

    def run(fit, *arguments, **options):
        monkeypatch.setattr(f"{fit.__module__}.choose_front_end", stop)
        with pytest.raises(PlannedError) as stopped:
            fit(jax.random.key(0), PICTURES, *arguments, progress=False, **options)
        return stopped.value.args[0]

    return run


def negatives(plan, picture):
    """The middles of the windows of one picture that the first terminal takes for background."""
    spec = next(iter(plan.specs.values()))
    middles = plan.backdrop.in_picture(window_offsets(plan.side, spec.shape))
    return middles[spec.clear & (plan.backdrop.picture == picture)[:, None, None]]


def count_in_crowd(places):
    rows, columns = places.T
    return np.sum((rows > 30) & (rows < 109) & (columns > 100) & (columns < 189))


def test_an_ignored_region_is_no_background(plan_of):
    fit, marks = models.fit_landmarks, {"points": POINTS}
    without, plan = plan_of(fit, **marks), plan_of(fit, **marks, ignore=CROWD)
    assert count_in_crowd(negatives(without, 0)) > 100
    assert count_in_crowd(negatives(plan, 0)) == 0
    np.testing.assert_array_equal(negatives(plan, 1), negatives(without, 1))
    with pytest.raises(ValueError, match="for each of the 2 pictures"):
        plan_of(fit, **marks, ignore=CROWD[:1])
    with pytest.raises(ValueError, match=r"image 1.* boxes to ignore"):
        plan_of(fit, **marks, ignore=[[], [1, 2, 3]])


def test_an_object_without_points_may_be_anywhere(plan_of):
    points = {name: [[*own[0], (np.nan, np.nan)], own[1]] for name, own in POINTS.items()}
    plan = plan_of(models.fit_landmarks, points)
    distances = [np.hypot(*(negatives(plan, x) - [[20, 28]]).T) for x in (0, 1)]
    assert 0 < distances[0].max() < 20 < 100 < distances[1].max()
