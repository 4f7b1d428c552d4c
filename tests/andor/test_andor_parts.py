import itertools
import math
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import stats

import compjax as cj
from compjax import andor

PATTERNS = np.array([[1, 1, 1, 0, 0, 0], [0, 1, 0, 1, 1, 1]])
ALL_BITS = np.array(list(itertools.product([0, 1], repeat=6)))
FLIPS = np.abs(ALL_BITS[:, None] - PATTERNS).sum(axis=-1)
JOINT = 0.8**6 * np.array([0.7, 0.3]) * 0.25**FLIPS
BACKGROUND = np.where(ALL_BITS, 0.2, 0.8).prod(axis=1)


@pytest.fixture(scope="module")
def part():
    means = (0.1 + 0.8 * PATTERNS).reshape(2, 2, 3)
    return andor.BernoulliMixture.from_templates(means, 0.2, [0.7, 0.3])


def test_part_follows_its_formula_under_jit(part):
    @jax.jit
    def run(part, x):
        return part.log_prob(x), part.score(x), part.responsibilities(x), part.predict(x)

    log_prob, score, responsibilities, labels = run(part, ALL_BITS.reshape(-1, 2, 3))
    total = JOINT.sum(axis=1)
    np.testing.assert_allclose(np.exp(log_prob), total, rtol=1e-5)
    np.testing.assert_allclose(np.exp(score), total / BACKGROUND, rtol=1e-5)
    np.testing.assert_allclose(responsibilities, JOINT / total[:, None], rtol=1e-5)
    np.testing.assert_array_equal(labels, JOINT.argmax(axis=1))


def test_samples_follow_the_law(key, part):
    codes = np.asarray(part.sample(key, (50_000,))).reshape(-1, 6) @ 2 ** np.arange(6)[::-1]
    assert stats.chisquare(np.bincount(codes), 50_000 * JOINT.sum(axis=1)).pvalue > 1e-3


def test_rates_are_those_of_the_detector():
    part = andor.BernoulliMixture.from_templates(PATTERNS[1:], 0.2)
    thresholds = np.arange(-2, 9)
    detected = np.array([part.detect(ALL_BITS, k) for k in thresholds])
    misses = ~detected @ JOINT[:, 1] / 0.3
    np.testing.assert_allclose(andor.miss_rate(6, 0.2, thresholds), misses)
    np.testing.assert_allclose(andor.false_alarm_rate(6, 0.2, thresholds, 4), detected @ BACKGROUND)


def test_rates_match_the_reference_and_keep_their_tails():
    assert andor.miss_rate(9, 0.1, 4) == pytest.approx(0.00089092)
    assert andor.false_alarm_rate(9, 0.1, 4) == pytest.approx(0.00089092)
    assert andor.miss_rate(100, 0.1, 99) == pytest.approx(1e-100, rel=1e-9, abs=0)


def test_threshold_for_a_wanted_rate():
    assert andor.threshold_for(9, 0.1, miss=1e-3, false_alarm=1e-3) == 4
    k = andor.threshold_for(40, 0.2, miss=0.01)
    assert stats.binom.sf(k, 40, 0.2) <= 0.01 < stats.binom.sf(k - 1, 40, 0.2)
    k = andor.threshold_for(40, 0.2, false_alarm=0.01)
    assert stats.binom.cdf(k, 40, 0.8) <= 0.01 < stats.binom.cdf(k + 1, 40, 0.8)


def test_bounds_match_the_slides():
    sizes = {"depth": 2, "and_branching": 5, "or_branching": 5, "terminals": 4050}
    assert andor.capacity(**sizes) == pytest.approx(5191.545, abs=1e-3)
    assert andor.capacity(**sizes, locality=450) == pytest.approx(4092.933, abs=1e-3)
    assert math.log10(andor.dnf_capacity(50, 4050)) == pytest.approx(180, abs=0.5)
    assert andor.sample_size(5192, 0.1, 0.001) == 51_990
    assert andor.dnf_capacity(10**6, 4050) == math.inf


def test_saved_parts_open(tmp_path, part):
    cj.save(tmp_path / "part.cjx", part)
    fixture = Path(__file__).parents[1] / "fixtures/bernoulli_mixture_v1.cjx"
    for path in (tmp_path / "part.cjx", fixture):
        log_prob = cj.load(path).log_prob(ALL_BITS.reshape(-1, 2, 3))
        np.testing.assert_allclose(np.exp(log_prob), JOINT.sum(axis=1), rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda part: part.score(np.full((2, 3), 255)), "binary.*255"),
        (lambda part: part.score(np.zeros(6)), "shape"),
        (lambda part: part.from_templates([[0, 2]], 0.1), "0..1"),
        (lambda _: andor.threshold_for(9, 0.1, miss=1e-6, false_alarm=1e-6), "larger part"),
        (lambda _: andor.threshold_for(9, 0.1), "give miss"),
        (lambda _: andor.miss_rate(9, -0.1, 4), "noise"),
        (lambda _: andor.miss_rate(10**9, 0.1, 4), "limit"),
        (lambda _: andor.capacity(0, 5, 5, 100), "depth"),
        (lambda _: andor.capacity(2, 5, 5, 100, locality=200), "locality"),
        (lambda _: andor.sample_size(10, 0, 0.1), "epsilon"),
        (lambda _: andor.sample_size(math.inf, 0.1, 0.1), "finite"),
    ],
)
def test_bad_input_is_refused(part, call, message):
    with pytest.raises(ValueError, match=message):
        call(part)
