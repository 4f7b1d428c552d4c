"""The tree of points against a sum over every arrangement, and the detail against its windows."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special, stats

from compjax.inference.voting.cells import detail, detail_on_axes
from compjax.inference.voting.learning.points.layout import learn_layout
from compjax.inference.voting.points.layout import marginals
from compjax.inference.voting.points.shapes import Shape, as_complex

MEANS = np.array([(-0.8, 0), (0.8, 0), (-0.8, 0.8), (0.8, 0.8)])


@pytest.fixture(scope="module")
def layout():
    """Two limbs, each seen in two places that swing together."""
    rng = np.random.default_rng(0)
    places = MEANS + rng.normal(0, 0.03, (200, 4, 2))
    places[..., 1] += rng.normal(0, 0.3, (200, 2)).repeat(2, axis=1)
    places[:60, 3] = np.nan
    shape = Shape(MEANS, np.full(4, 0.04), 10.0, (1.0, 1.0), (0, 1, 2, 3), False, False)
    return learn_layout(shape, as_complex(places), 200)


def test_the_tree_joins_points_that_swing_together(layout):
    assert {(0, 1), (2, 3)} < {tuple(sorted(x)) for x in layout.edges}
    np.testing.assert_allclose(special.expit(layout.hidden), [0, 0, 0, 0.3], atol=0.01)
    np.testing.assert_allclose(np.linalg.inv(layout.precisions)[:, 1, 1], 0.09, rtol=0.3)


def test_the_marginals_are_sums_over_every_arrangement(layout):
    rng = np.random.default_rng(1)
    places, heights = MEANS[:, None] + rng.normal(0, 0.15, (4, 3, 2)), rng.uniform(0.1, 0.5, (4, 3))
    layout = jax.device_get(layout)
    gaps, (of_log, of_height, of_own, of_pair, of_hidden) = (
        places - layout.means[:, None],
        layout.gains,
    )

    def log_law(gap, precision):
        shape = np.linalg.inv(np.asarray(precision, float))
        student, gauss = (
            stats.multivariate_t(shape=shape, df=4),
            stats.multivariate_normal(cov=shape),
        )
        return student.logpdf(gap) - student.logpdf(0 * gap) + gauss.logpdf(0 * gap)

    own = np.array([log_law(*x) for x in zip(gaps, layout.precisions, strict=True)])
    peaks = np.array([[log_law(np.zeros(2), x)] for x in layout.precisions])
    seen = of_log * np.log(heights + 0.02) + of_height * heights + of_own * (own - peaks)
    unary, states = (
        np.column_stack([seen, of_hidden + layout.hidden]),
        list(itertools.product(range(4), repeat=4)),
    )
    weights = unary[range(4), states].sum(axis=1)
    for (a, b), precision in zip(layout.edges, layout.pair_precisions, strict=True):
        for i, j in np.ndindex(3, 3):
            pair = log_law(np.append(gaps[a, i], gaps[b, j]), precision) - own[a, i] - own[b, j]
            weights += of_pair * pair * (np.array(states)[:, [a, b]] == (i, j)).all(axis=1)
    expected = np.array([np.bincount(x, special.softmax(weights)) for x in np.transpose(states)])
    assert 0.02 < expected[3, -1] < 0.98  # Hiding plays a part.
    np.testing.assert_allclose(
        marginals(layout, places.astype("f"), heights.astype("f")), expected, atol=1e-4
    )


def test_detail_on_axes_is_that_of_each_window():
    rng = np.random.default_rng(0)
    fine, axes = rng.random((9, 9, 9), "f"), rng.standard_normal((441, 5), "f")
    windows = np.moveaxis(sliding_window_view(fine, (7, 7), (0, 1)), 2, -1).reshape(3, 3, 49, 9)
    expected = np.asarray(detail(jnp.asarray(windows), 1.0)) @ axes
    np.testing.assert_allclose(
        detail_on_axes(jnp.asarray(fine), 1.0, jnp.asarray(axes)), expected, atol=1e-3
    )
