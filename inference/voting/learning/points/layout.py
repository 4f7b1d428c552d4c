"""Learning the layout: Chow and Liu's tree, and the gains that suit held-out points."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float
from scipy.optimize import minimize
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.special import logit

from compjax.core.chunking import padded_rows
from compjax.core.compiling import stage
from compjax.inference.voting.points.layout import PRIOR_GAINS, Layout, Terms, sum_product, terms_of
from compjax.inference.voting.points.maps import Spots
from compjax.inference.voting.points.shapes import Shape, as_pairs

_PRIOR_OBJECTS = 4  # What the prior on the covariance is worth. Under it, near points move alike.
_ALIKE = 0.5  # The distance in units over which they do.
_LEAST_DEVIATION = 0.025
_GAIN_DEVIATIONS = np.array([0.7, 3.0, 0.35, 0.5, 2.0])
_POINTS_FOR_GAINS = 768


def learn_layout(shape: Shape, points: Complex[np.ndarray, "copy point"], n_objects: int) -> Layout:
    """From copies of so many objects, in frames that are a little off. Hidden points are NaN."""
    known, count = np.isfinite(points), points.shape[1]
    means = np.where(
        known.any(axis=0)[:, None],
        as_pairs(np.nansum(points, axis=0) / known.sum(axis=0).clip(1)),
        shape.mean,
    )
    gaps = np.nan_to_num(as_pairs(points) - means) * known[..., None]

    # For every pair, the covariance of both ends over the copies that have both.
    both = known.T.astype(float) @ known
    cross = np.einsum("nia,njb->ijab", gaps, gaps, optimize=True)
    own = np.einsum("nia,nib,nj->ijab", gaps, gaps, known.astype(float), optimize=True)
    seen = (
        np.block([[own, cross], [cross.swapaxes(0, 1), own.swapaxes(0, 1)]])
        * n_objects
        / len(points)
    )
    deviations = np.sqrt(np.asarray(shape.variances, float))
    alike = 0.9 * np.exp(-np.sum((means[:, None] - means) ** 2, axis=-1) / (2 * _ALIKE**2))
    first, second = np.meshgrid(deviations, deviations, indexing="ij")
    shared = alike * first * second
    prior = np.array([[first**2, shared], [shared, second**2]]).transpose(2, 3, 0, 1)
    worth = both * n_objects / len(points) + _PRIOR_OBJECTS
    joint = (seen + _PRIOR_OBJECTS * np.kron(prior, np.eye(2))) / worth[..., None, None]
    joint += _LEAST_DEVIATION**2 * np.eye(4)

    ends = np.linalg.det(joint[..., :2, :2]) * np.linalg.det(joint[..., 2:, 2:])
    information = np.log(ends / np.linalg.det(joint)) / 2 * both / len(points)
    tree = minimum_spanning_tree(np.triu(information.max() + 1 - information, 1))
    order, parents = breadth_first_order(tree, int(known.sum(axis=0).argmax()), directed=False)
    edges = np.column_stack([order, parents[order]])[:0:-1]
    n_hidden = n_objects * np.mean(~known, axis=0)
    fields = (
        means,
        np.linalg.inv(joint[range(count), range(count), :2, :2]),
        np.linalg.inv(joint[*edges.T]),
        logit((n_hidden + 0.3) / (n_objects + 3)),
        PRIOR_GAINS,
    )
    return Layout(
        tuple(map(tuple, edges.tolist())), *jax.device_put([x.astype(np.float32) for x in fields])
    )


def with_gains(
    layout: Layout, spots: Spots, right: Float[np.ndarray, "object point state"]
) -> Layout:
    """The layout under which held-out objects' points are likeliest to be in a right state."""
    count = int(np.clip(_POINTS_FOR_GAINS // right.shape[1], 8, 64))
    *rows, right = padded_rows((as_pairs(spots.places), spots.heights, right), count)
    terms, counted = (
        _terms(layout, *(x.astype("f") for x in rows)),
        np.arange(count) < len(spots.places),
    )

    def cost(departure: np.ndarray) -> tuple[float, np.ndarray]:
        gains = (PRIOR_GAINS + departure * _GAIN_DEVIATIONS).astype("f")
        value, slope = jax.device_get(_surprise(gains, layout, terms, right.astype("f"), counted))
        return value + departure @ departure / 2, slope * _GAIN_DEVIATIONS + departure

    bounds = [(-x, None) for x in (PRIOR_GAINS / _GAIN_DEVIATIONS)[:-1]] + [(None, None)]
    best = minimize(
        cost, np.zeros(len(PRIOR_GAINS)), jac=True, bounds=bounds, options={"maxfun": 15}
    )
    return replace(
        layout, gains=jax.device_put((PRIOR_GAINS + best.x * _GAIN_DEVIATIONS).astype("f"))
    )


_terms = stage("arrays")(jax.vmap(terms_of, (None, 0, 0)))


@stage("arrays")
@jax.value_and_grad
def _surprise(
    gains: Array, layout: Layout, terms: Terms, right: Array, counted: Array
) -> Float[Array, ""]:
    chances = jax.vmap(sum_product, (None, 0))(replace(layout, gains=gains), terms)
    return -jnp.sum(jnp.log(jnp.sum(chances * right, axis=-1) + 0.01) * counted[:, None])
