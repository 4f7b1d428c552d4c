"""The layout: a tree of points, each of which swings about its parent or is hidden.

The prior is the product of each point's own law and, along each edge, the pair's law over those
of its ends. So a hidden point leaves its neighbours to their own laws. All are Student's.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import logsumexp
from jaxtyping import Array, Float, Int

from compjax.core.compiling import stage
from compjax.core.matching import einsum
from compjax.io.schema import check_finite, check_range, check_shapes
from compjax.io.storage import storable

# Of a spot's log-height and height, of the points' own laws and the pairs', and of being hidden.
PRIOR_GAINS = np.array([2.5, 8.0, 0.6, 1.2, 1.0], np.float32)

_DEGREES_OF_FREEDOM = 4.0
_FAINT = 0.02  # Heights well below this are alike.


@storable("layout")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Layout:
    """Where points lie in their object's units, and how that weighs against their spots.

    Attributes:
        edges: Children and their parents. A point's own children come before it.
        means: Of each point.
        precisions: Of each.
        pair_precisions: Of each edge's child and parent together.
        hidden: The prior log-odds that each point is hidden.
        gains: See `PRIOR_GAINS`.
    """

    edges: tuple[tuple[int, ...], ...] = field(metadata={"static": True})
    means: Float[Array, "point 2"]
    precisions: Float[Array, "point 2 2"]
    pair_precisions: Float[Array, "edge 4 4"]
    hidden: Float[Array, " point"]
    gains: Float[Array, " 5"]

    @property
    def ends(self) -> Int[np.ndarray, "edge 2"]:
        """`edges` as an array."""
        return np.array(self.edges, int).reshape(-1, 2)

    def _check_stored(self) -> None:
        check_finite(self)
        count = len(self.means)
        check_shapes(self, ends=(count - 1, 2), means=(count, 2), precisions=(count, 2, 2))
        check_shapes(self, pair_precisions=(count - 1, 4, 4), hidden=(count,), gains=(5,))
        check_range("edges", self.ends, 0, count - 1)


class Terms(NamedTuple):
    """What the gains multiply. A point's state is one of its spots, or last, hidden."""

    spots: Float[Array, "point spot 3"]
    pairs: Float[Array, "edge state state"]


@stage("arrays")
def marginals(
    layout: Layout, places: Float[Array, "point spot 2"], heights: Float[Array, "point spot"]
) -> Float[Array, "point state"]:
    """The posterior of each point's state."""
    return sum_product(layout, terms_of(layout, places, heights))


def terms_of(layout: Layout, places: Array, heights: Array) -> Terms:
    """Those of one object's spots."""
    gaps = places - layout.means[:, None]
    own = jax.vmap(_log_student)(gaps, layout.precisions)
    # Against its own peak, so that a point which swings far is not the likelier to be hidden.
    usual = own - jax.vmap(_log_student)(jnp.zeros_like(gaps), layout.precisions)
    child, parent = layout.ends.T
    both = jnp.concatenate(jnp.broadcast_arrays(gaps[child, :, None], gaps[parent, None]), axis=-1)
    joint = jax.vmap(_log_student)(both, layout.pair_precisions)
    pairs = jnp.pad(joint - own[child, :, None] - own[parent, None], [(0, 0), (0, 1), (0, 1)])
    return Terms(jnp.stack([jnp.log(heights + _FAINT), heights, usual], axis=-1), pairs)


def sum_product(layout: Layout, terms: Terms) -> Float[Array, "point state"]:
    """Messages go up the tree, and beliefs come down again."""
    seen = jnp.sum(terms.spots * layout.gains[None, None, :3], axis=-1)
    own = jnp.column_stack([seen, layout.gains[4] + layout.hidden])
    pairs = layout.gains[3] * terms.pairs

    def up(below: Array, edge: tuple[Array, Array]) -> tuple[Array, Array]:
        (child, parent), pair = edge
        joint = below[child][:, None] + pair
        return below.at[parent].add(logsumexp(joint, axis=0)), jax.nn.softmax(joint, axis=0)

    def down(beliefs: Array, edge: tuple[Array, Array]) -> tuple[Array, None]:
        (child, parent), given_parent = edge
        return beliefs.at[child].set(einsum("cp,p->c", given_parent, beliefs[parent])), None

    edges = jnp.asarray(layout.ends)
    below, conditionals = jax.lax.scan(up, own, (edges, pairs))
    return jax.lax.scan(down, jax.nn.softmax(below), (edges, conditionals), reverse=True)[0]


def _log_student(gaps: Array, precision: Array) -> Array:
    """The log-density at some gaps from the mean, with the normaliser of a Gaussian."""
    count, nu = len(precision), _DEGREES_OF_FREEDOM
    squares = sum(
        gaps[..., i] * precision[i, j] * gaps[..., j] for i, j in np.ndindex(count, count)
    )
    normaliser = (jnp.linalg.slogdet(precision)[1] - count * np.log(2 * np.pi)) / 2
    return normaliser - (nu + count) / 2 * jnp.log1p(squares / nu)
