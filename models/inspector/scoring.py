"""From a picture's distances and amounts to how unusual it is, and what is usual."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from compjax.core.warp import smooth
from compjax.io.schema import check_finite, check_range
from compjax.io.storage import storable
from compjax.models.inspector.distances import IN_PLACE
from compjax.models.inspector.parts import Parts
from compjax.models.inspector.settings import Settings

_USUAL_BLUR = 1.0  # In cells.
_PRIOR_PICTURES = 2  # What the mean over all words is worth, beside each word's own.
_LEAST_DISTANCE, _LEAST_SURPLUS = 0.004, 0.15  # So that pictures which are all alike allow noise.


class Comparison(NamedTuple):
    """A picture beside every layout: its `distances` and `surpluses`, and the cells it saw."""

    distances: Float[Array, "layout 3 row column"]
    surpluses: Float[Array, "layout word"]
    seen: Float[Array, "row column"]


class Departure(NamedTuple):
    """A picture beside the layouts that suit it best.

    Attributes:
        costs: Each cell's distances, in the three ways.
        weights: How much each cell counts. It is less where some good pictures ended.
        surplus: That of each word.
        nearest: The layout that is most like the picture.
        unseen: The share of that layout's detail at each cell that lies outside the picture.
    """

    costs: Float[Array, "3 row column"]
    weights: Float[Array, "row column"]
    surplus: Float[Array, " word"]
    nearest: Int[Array, ""]
    unseen: Float[Array, "row column"]


@storable("inspection_usual")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Usual:
    """How far a good picture departs from the others: at each place, and in each word."""

    costs: Float[Array, "3 row column"]
    surplus: Float[Array, " word"]

    def _check_stored(self) -> None:
        check_finite(self)
        check_range("what is usual", (self.costs, self.surplus), 1e-6, 1e6)


class Surprise(NamedTuple):
    """A departure over the usual one: at each cell, the worst few and each word; and `unseen`."""

    cells: Float[Array, "row column"]
    worst: Float[Array, ""]
    words: Float[Array, " word"]
    unseen: Float[Array, ""]


@jax.jit
def departure(
    compared: Comparison,
    good: Parts,
    used: Bool[Array, " layout"],
    settings: Settings,
) -> Departure:
    """That from those of the `good` layouts that are in use."""
    saw = used[:, None, None] * good.seen
    in_view = (saw.sum(axis=0) / used.sum()) ** 2
    weights = compared.seen * in_view
    patchwork = jnp.where(saw[:, None] > 0, compared.distances, 2).min(axis=0)
    each = jnp.where(saw[:, None] > 0, compared.distances, patchwork[None])
    overall = jnp.sum(each[:, IN_PLACE:] * weights[None, None], axis=(1, 2, 3))
    nearest = jnp.where(used, overall, jnp.inf).argmin()
    costs = patchwork + settings.one_layout * (each[nearest] - patchwork)
    most_alike = jnp.where(used, jnp.sum(compared.surpluses**2, axis=1), jnp.inf).argmin()
    detail = in_view * good.detail[nearest] ** 2
    unseen = (1 - compared.seen) * detail / (detail.sum() + 1e-12)
    return Departure(costs, weights, compared.surpluses[most_alike], nearest, unseen)


@jax.jit
def usual(departures: Departure, used: Bool[Array, " picture"], by_place: bool) -> Usual:
    """The mean of some departures, drawn towards that of all places and of all words."""
    weights = (used[:, None, None] * departures.weights)[:, None]
    total, count = jnp.sum(weights * departures.costs, axis=0), weights.sum(axis=0)
    level = total.sum(axis=(1, 2), keepdims=True) / (count.sum() + 1e-6) + _LEAST_DISTANCE
    total, count = (smooth(x, _USUAL_BLUR, (1, 2)) for x in (total, count))
    local = (total + 0.1 * level) / (count + 0.1)
    squares = jnp.sum(used[:, None] * departures.surplus**2, axis=0) / used.sum()
    trust = by_place * used.sum() / (used.sum() + _PRIOR_PICTURES)
    return Usual(
        costs=(jnp.where(by_place, local, level) + level) / 2,
        surplus=jnp.sqrt(trust * squares + (1 - trust) * squares.mean() + _LEAST_SURPLUS**2),
    )


@jax.jit
def surprise(found: Departure, expected: Usual, settings: Settings) -> Surprise:
    """A picture that departs a little everywhere, as under another light, is partly excused."""
    # Where parts have no fixed places, only the comparison with cells anywhere says much.
    precisions = (expected.costs[:1] / expected.costs) ** settings.trust
    ratios = jnp.sum(precisions * found.costs / expected.costs, axis=0) / precisions.sum(axis=0)
    level = jnp.sum(ratios * found.weights) / (found.weights.sum() + 1e-6)
    pooled = smooth(ratios * found.weights, settings.blur, (0, 1))
    pooled /= smooth(jnp.ones_like(ratios), settings.blur, (0, 1))
    cells = pooled / jnp.maximum(level, settings.least_level) ** settings.excused
    worst = jax.lax.top_k(cells.ravel(), settings.worst_cells)[0].mean()
    return Surprise(cells, worst, found.surplus / expected.surplus, found.unseen.sum())
