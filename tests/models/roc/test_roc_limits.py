import numpy as np
import pytest

from compjax.models import roc


def test_rates_of_theorem_1():
    world = roc.flat_world(12, 0.3)
    rates = [world.decay_rate(test) for test in ("optimal", "parts", "null")]
    np.testing.assert_allclose(rates, [0.174353, 0.174353, 0.092853], atol=1e-6)


@pytest.mark.parametrize(
    ("prior", "parts", "test"),
    [(0.3, 4, "parts"), (0.3, 4, "null")]
    + [([0.9, 0, 0, 0.1], 2, test) for test in ("optimal", "parts", "null")],
)
def test_exact_areas_decay_at_the_stated_rate(prior, parts, test):
    near, far = (roc.flat_world(n, 0.3, prior, parts) for n in (300, 600))
    # An area is exp(-n * rate) over the square root of n, times a constant.
    measured = np.log(near.area_above(test) / far.area_above(test) / np.sqrt(2)) / 300
    assert near.decay_rate(test) == pytest.approx(measured, rel=0.01)


def test_limit_curves_of_theorem_2():
    world = roc.hierarchical_world(5)
    for test in ("optimal", "parts", "parts_max"):
        curve = world.limit_curve(test)
        np.testing.assert_allclose(curve.false_alarm, [0, 0.06, 0.31, 0.41, 0.56, 1])
        np.testing.assert_allclose(curve.detection, [0, 0.4, 0.8, 0.9, 1, 1])
        assert curve.area_above == pytest.approx(0.1705)
    assert world.limit_curve("null").area_above == pytest.approx(0.28)
    assert roc.flat_world(3).limit_curve("parts").area_above == 0


def test_in_the_trivial_case_the_parts_test_leads_and_then_is_overtaken():
    def excess(n, test):
        world = roc.hierarchical_world(n, 0.3, [[1.0]], [[0.5, 0.5]] * 2)
        return world.area_above(test) - world.limit_curve(test).area_above

    assert 0 < excess(25, "optimal") < excess(25, "parts") < excess(25, "null") / 2
    assert 0 < excess(250, "null") < excess(250, "parts") < 1e-11


@pytest.mark.parametrize(("n", "parts"), [(1, 2), (3, 2), (4, 3), (5, 1)])
def test_small_noise_ratio_is_the_limit_of_the_exact_areas(n, parts):
    world = roc.flat_world(n, 1e-8, parts=parts)
    ratio = world.area_above("parts") / world.area_above("null")
    assert world.small_noise_ratio() == pytest.approx(ratio, rel=1e-5)


def test_limits_refuse_worlds_that_they_do_not_describe():
    with pytest.raises(ValueError, match="limit_curve"):
        roc.hierarchical_world(3).decay_rate("parts")
    with pytest.raises(ValueError, match="flat world"):
        roc.hierarchical_world(3).small_noise_ratio()
    with pytest.raises(ValueError, match="one part alone"):
        roc.flat_world(3, prior=[0.9, 0, 0, 0.1]).small_noise_ratio()
