"""Expected counts, as the gradient of a sum over trees: the outside pass.

They come from *probes*. A term is added to the log-joint with a coefficient of 0, and the gradient
of the log of the sum in that coefficient is the term's expected total.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.core.matching import einsum
from compjax.inference.grammars.leaves import TemplateSums
from compjax.scenes.writing.tables import Probes, Tables

_MARKOV_FIELDS = 5  # Those of `Counts` before `templates`.


class Counts(NamedTuple):
    """The sufficient statistics of some examples. They add up over separate ones.

    Attributes:
        present: The expected number of times that each edge is taken.
        absent: That of times that its role is left empty.
        moments: For each axis, the sum of its child's offsets from `origins`, and of their squares.
        templates: For each group of mixtures, if templates are learned.
        layouts: For each joint Gaussian, the sum of x x', where x is 1 and then the offsets of its
            parts from `origins`. They are the moments that would give the likelihood's gradient if
            no part were missing, rounded or cut to a window.
        factors: The slopes in the constraints' `log_tables`, and last in their `log_means`.
    """

    n_examples: Float[Array, ""]
    log_ratio: Float[Array, ""]
    present: Float[Array, " edge"]
    absent: Float[Array, " edge"]
    moments: Float[Array, "edge power axis"]
    templates: tuple[TemplateSums, ...] = ()
    layouts: Float[Array, "layout term term"] | None = None
    factors: tuple[Array, ...] = ()

    @classmethod
    def has_leaves(cls, count: int) -> bool:
        """Whether so many arrays make up the `leaves` for some number of groups."""
        return count >= _MARKOV_FIELDS and (count - _MARKOV_FIELDS) % len(TemplateSums._fields) == 0

    @classmethod
    def from_leaves(cls, leaves: Sequence[Any], perturbations: Any = None) -> "Counts":
        """On the host, from the `leaves` and the last two fields, as a checkpoint holds them."""
        arrays, each = [np.asarray(leaf) for leaf in leaves], len(TemplateSums._fields)
        starts = range(_MARKOV_FIELDS, len(arrays), each)
        groups = tuple(TemplateSums._make(arrays[x : x + each]) for x in starts)
        rest = jax.device_get(perturbations or (None, ()))
        return cls._make([*arrays[:_MARKOV_FIELDS], groups, *rest])

    @property
    def leaves(self) -> tuple[Any, ...]:
        """The arrays of all but the last two fields."""
        return tuple(jax.tree.leaves(self[:-2]))

    def plus(self, other: "Counts", times: float) -> "Counts":
        """With a multiple of other counts of the prior's choices, and the same examples."""
        own = self._replace(templates=())
        total = jax.tree.map(lambda x, y: x + times * np.asarray(y, float), own, other)
        return total._replace(n_examples=self.n_examples, templates=self.templates)


def expected_counts(
    tables: Tables,
    origins: Int[Array, "edge 2"],
    log_total: Callable[[Tables, Any], Array],
    templates: tuple[TemplateSums, ...] = (),
) -> Counts:
    """Those of one example, from one call of `value_and_grad`.

    Args:
        tables: The grammar.
        origins: What each edge's offsets are counted from. It stays while the windows move.
        log_total: From the tables and the probes of the templates, to the log of a sum over trees.
        templates: Those probes, if templates are learned.
    """
    edges, factors = tables.edges, tables.factors

    def probed(probes: Probes, gaussians: Any, logs: Any, templates: Any) -> Array:
        own = replace(tables, edges=edges._replace(probes=probes))
        if logs:
            own = replace(own, factors=replace(factors, log_tables=logs[:-1], log_means=logs[-1]))
        return log_total(_with_gaussians(own, *gaussians) if gaussians else own, templates)

    zeros = jnp.zeros_like(edges.probability)
    blank = Probes(zeros, zeros, jnp.zeros((len(zeros), 2, 2)))
    gaussians = () if tables.covariances is None else (edges.mean, tables.covariances)
    logs = () if factors is None else (*factors.log_tables, factors.log_means)
    value, slopes = jax.value_and_grad(probed, range(4))(blank, gaussians, logs, templates)

    (present, absent, from_middle), shift = slopes[0], edges.middle - origins
    first = from_middle[:, 0] + present[:, None] * shift
    second = from_middle[:, 1] + shift * (first + from_middle[:, 0])
    layouts = _moments(tables, origins, present + absent, *slopes[1]) if gaussians else None
    moments = jnp.stack([first, second], axis=1)
    return Counts(jnp.ones(()), value, present, absent, moments, slopes[3], layouts, slopes[2])


def _with_gaussians(tables: Tables, means: Array, covariances: Array) -> Tables:
    """Each part's own law takes its variances from its whole's covariance."""
    edges, variances = tables.edges, jnp.diagonal(covariances, axis1=1, axis2=2)
    own = variances.reshape(len(variances), -1, 2).at[edges.layout, edges.rank].get(mode="clip")
    variance = jnp.where(edges.alternatives[:, None] > 0, edges.variance, own)
    return replace(
        tables, edges=edges._replace(mean=means, variance=variance), covariances=covariances
    )


def _moments(
    tables: Tables, origins: Array, uses: Array, mean_slopes: Array, covariance_slopes: Array
) -> Float[Array, "layout term term"]:
    """A Gaussian's slopes g and G are those of data with the moments S g and n S + 2 S G S."""
    edges, covariances = tables.edges, jnp.asarray(tables.covariances)
    count, side, _ = covariances.shape
    layout = jnp.where(edges.alternatives > 0, count, edges.layout)  # An OR's edges are dropped.

    def by_layout(values: Array) -> Array:
        placed = jnp.zeros((count, side // 2, *values.shape[1:]))
        return placed.at[layout, edges.rank].set(values, mode="drop").reshape(count, -1)

    def of_layout(n: Array, mean: Array, covariance: Array, g: Array, slope: Array) -> Array:
        first = einsum("ij,j->i", covariance, g)
        second = einsum("ij,jk,kl->il", covariance, slope + slope.T, covariance) + n * covariance
        about_mean = jnp.block([[n[None, None], first[None]], [first[:, None], second]])
        moved = jnp.eye(1 + side).at[1:, 0].set(mean)
        return einsum("ij,jk,lk->il", moved, about_mean, moved)

    n, means = by_layout(uses)[:, 0], by_layout(edges.mean - origins)
    return jax.vmap(of_layout)(n, means, covariances, by_layout(mean_slopes), covariance_slopes)
