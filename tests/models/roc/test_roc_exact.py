import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compjax.models import roc

THREE = ("optimal", "parts", "null")
TESTS = (*THREE, "parts_max")


@pytest.mark.parametrize(
    ("n", "areas"),
    [
        (3, (1.402790e-1, 1.725126e-1, 1.492038e-1)),
        (12, (1.811859e-2, 2.109995e-2, 3.277828e-2)),
        (50, (1.418988e-5, 1.440396e-5, 5.393397e-4)),
        (200, (3.259453e-17, 3.259458e-17, 2.563520e-10)),
    ],
)
def test_flat_areas_match_the_reference(n, areas):
    world = roc.flat_world(n, 0.3, [0.49, 0.21, 0.21, 0.09])
    np.testing.assert_allclose([world.area_above(test) for test in THREE], areas, rtol=4e-7)


@pytest.mark.parametrize(
    ("n", "areas"),
    [
        (2, (0.292259, 0.334103, 0.338947)),
        (10, (0.181459, 0.186451, 0.279993)),
        (50, (0.170501, 0.170501, 0.277369)),
    ],
)
def test_hierarchical_areas_match_the_reference(n, areas):
    world = roc.hierarchical_world(n)
    np.testing.assert_allclose([world.area_above(test) for test in THREE], areas, atol=6e-7)


def rational_scenes(world):
    """Every scene's probability with the object and without, and its ratios, with no rounding."""
    exact = np.vectorize(lambda x: Fraction(x).limit_denominator(10**6), otypes=[object])
    present, absent, prior = exact(world.present), exact(world.absent), exact(world.prior)
    noise, sizes = exact(world.noise).item(), present.shape
    on = (slice(1, None),) * len(sizes)

    def likelihoods(pixels, size):
        return np.array(
            [
                math.prod(1 - noise if pixel == state else noise / (size - 1) for pixel in pixels)
                for state in range(size)
            ]
        )

    for scene in itertools.product(*(itertools.product(range(s), repeat=world.n) for s in sizes)):
        each = list(map(likelihoods, scene, sizes))
        joint = math.prod(np.ix_(*each))
        with_object, without = (present * joint).sum(), (absent * joint).sum()
        ratios = {"optimal": with_object / without, "null": with_object / joint.flat[0]}
        for name, join in (("parts", np.sum), ("parts_max", np.max)):
            stages = []
            for part, values in enumerate(each):
                states = np.array([np.sum(prior.take(s, part)) for s in range(1, len(values))])
                stages.append(join(values[1:] * states) / states.sum() / values[0])
            if absent[on].any():
                stages.append(join((present * joint)[on]) / join((absent * joint)[on]))
            ratios[name], ratios[name, "stages"] = min(stages), stages
        yield scene, with_object, without, ratios


SMALL_WORLDS = [
    roc.flat_world(3, 0.2, [0.4, 0.3, 0.0, 0.3]),
    roc.flat_world(2, 0.1, np.arange(1, 9).reshape(2, 2, 2) / 36),
    roc.flat_world(4, 0.25, parts=1),
    roc.hierarchical_world(2),
    roc.hierarchical_world(2, 0.4, [[0.7, 0, 0.3]], [[0.5, 0.5], [0.1, 0.2, 0.3, 0.4]], 0.25),
    roc.hierarchical_world(1, 0.1, [[[0.9, 0.1]]], [[0.5, 0.5], [0.8, 0.2], [0.2, 0.3, 0.5]]),
]


@pytest.mark.parametrize("world", SMALL_WORLDS, ids=repr)
def test_scores_and_areas_match_rational_arithmetic_over_every_scene(world):
    pixels, present, absent, ratios = zip(*rational_scenes(world), strict=True)
    for test in TESTS:
        ratio = np.array([row[test] for row in ratios])
        np.testing.assert_allclose(np.exp(world.score(pixels, test)), ratio.astype(float))
        rank = np.unique(ratio, return_inverse=True)[1]
        outscored = (1 + np.sign(rank[None] - rank[:, None])) / 2
        area = np.array(present, float) @ outscored @ np.array(absent, float)
        assert world.area_above(test) == pytest.approx(area, rel=1e-10)


@pytest.mark.parametrize("world", SMALL_WORLDS, ids=repr)
@pytest.mark.parametrize("test", ["parts", "parts_max"])
def test_work_saved_matches_running_the_stages_on_every_scene(world, test):
    spent = 0.0
    for _, with_object, without, ratios in rational_scenes(world):
        stages = ratios[test, "stages"]
        costs = np.arange(1, len(stages) + 1)
        run = 1 + len(list(itertools.takewhile(lambda ratio: ratio >= 1, stages[:-1])))
        spent += (without + world.base_rate * (with_object - without)) * costs[:run].sum()
    assert world.work_saved(0.0, costs, test) == pytest.approx(1 - spent / costs.sum(), abs=1e-12)


@given(st.integers(0, 10**6), st.integers(1, 6), st.floats(0.01, 0.49))
def test_no_test_beats_the_optimal_one_anywhere(seed, n, noise):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(1, 4, 2)
    chance = [rng.dirichlet(np.ones(size + 1)) for size in (a, b)]
    world = roc.hierarchical_world(n, noise, rng.dirichlet(np.ones(a * b)).reshape(a, b), chance)
    best = world.curve("optimal")
    for test in TESTS[1:]:
        curve = world.curve(test)
        bound = np.interp(curve.false_alarm + 1e-12, best.false_alarm, best.detection)
        assert (curve.detection <= bound + 1e-9).all()


@pytest.mark.parametrize("world", [roc.flat_world(6, parts=3), roc.hierarchical_world(5)], ids=repr)
@pytest.mark.parametrize("test", TESTS)
def test_simulation_agrees_with_the_sums(key, world, test):
    simulated, exact = world.simulate(key, test, 40_000), world.curve(test)
    assert simulated.area_above == pytest.approx(exact.area_above, abs=0.005)
    rates = np.linspace(0.1, 1, 10)
    heights = [np.interp(rates, c.false_alarm, c.detection) for c in (simulated, exact)]
    np.testing.assert_allclose(*heights, atol=0.02)


def test_many_parts_are_exact_for_two_tests_and_simulated_for_the_third(key):
    world = roc.flat_world(12, prior=0.8, parts=9)
    for test in ("parts", "null"):
        simulated = world.simulate(key, test, 10_000).area_above
        assert world.area_above(test) == pytest.approx(simulated, abs=0.01)
    with pytest.raises(ValueError, match="use simulate"):
        world.curve("optimal")
    assert world.simulate(key, "optimal", 10_000).area_above < world.area_above("parts")
