"""The terminals' maps in an E-step, with the probes whose slopes say how templates should move."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from compjax.core.logs import IMPOSSIBLE
from compjax.inference.grammars.queries import Query
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.pictures import Seen
from compjax.scenes.chart.scorers import scorer
from compjax.scenes.writing.tables import Group, Tables


class TemplateSums(NamedTuple):
    """Sums over windows, weighted by responsibility r, for one terminal or a group of them.

    Attributes:
        counts: Of r.
        statistics: Of r times what the law's `fit` needs.
        slopes: Of r l'(s) s.
        tangents: Of r l'(s) times the unit window: the direction in which a template gains.
    """

    counts: Float[Array, "*member pose template"]
    statistics: Float[Array, "*member template statistic"]
    slopes: Float[Array, "*member template"]
    tangents: Float[Array, "..."]


def template_probes(tables: Tables) -> tuple[TemplateSums, ...]:
    """Zeros, for each group whose evidence has an M-step."""
    return tuple(map(_blank_probes, _learners(tables)))


def template_sums(tables: Tables, slopes: tuple[TemplateSums, ...]) -> tuple[TemplateSums, ...]:
    """From the gradient in those probes."""
    return tuple(map(_with_radial_part, slopes, _learners(tables)))


def leaf_maps(
    tables: Tables,
    probes: tuple[TemplateSums, ...],
    seen: Seen,
    lattice: Lattice,
    query: Query | None,
) -> Float[Array, "leaf tile side side"]:
    """The log-ratio of each terminal; or of each leaf of a query, over the templates it allows."""
    probed = dict(zip(_learners(tables), probes, strict=False))
    scorers = [
        _probed_scorer(tables, group, probed[group], seen, lattice)
        if group in probed
        else scorer(tables, group, seen, lattice, lattice.side)
        for group in tables.groups
    ]
    most = max(group.n_templates for group in tables.groups)

    def by_template(joints: Any, count: int) -> Float[Array, "tile member template side side"]:
        table = jnp.maximum(joints.log_joint, IMPOSSIBLE)
        summed = jax.nn.logsumexp(table.reshape(*table.shape[:2], -1, count, *table.shape[3:]), 2)
        spare = [(0, 0), (0, 0), (0, most - count), (0, 0), (0, 0)]
        return jnp.pad(summed, spare, constant_values=IMPOSSIBLE)

    def score(levels: Array, corners: Array) -> Array:
        pairs = zip(scorers, tables.groups, strict=True)
        own = jnp.concatenate([by_template(x(levels, corners), y.n_templates) for x, y in pairs], 1)
        if query is not None:
            allowed = query.templates[None, ..., None, None]
            own = jnp.where(allowed, own[:, query.terminal], IMPOSSIBLE)
        held = lattice.held(levels, corners)[:, None]
        return jnp.where(held, jax.nn.logsumexp(own, axis=2), IMPOSSIBLE)

    return lattice.map(score).swapaxes(0, 1)


def _learners(tables: Tables) -> list[Group]:
    """The groups whose evidence has an M-step."""
    return [group for group in tables.groups if group.evidence.mixture is not None]


def _blank_probes(group: Group) -> TemplateSums:
    models, grid = group.evidence.mixture, group.evidence.poses
    members, templates = models.weights.shape
    n_poses = len(grid.scales) * len(grid.rotations) * grid.n_variants
    return TemplateSums(
        counts=jnp.zeros((members, n_poses, templates)),
        statistics=models.law.statistics(jnp.zeros((members, templates))) * 0,
        slopes=jnp.zeros((members, templates)),
        tangents=jnp.zeros_like(models.templates),
    )


def _with_radial_part(sums: TemplateSums, group: Group) -> TemplateSums:
    """A correlation ignores its template's length, so the gradient lacks the part along it."""
    along = jax.vmap(jax.vmap(jnp.multiply))(jnp.abs(sums.slopes), group.evidence.mixture.templates)
    return sums._replace(tangents=sums.tangents + along)


def _probed_scorer(
    tables: Tables, group: Group, probes: TemplateSums, seen: Seen, lattice: Lattice
) -> Any:
    """`scorer`, with each probe placed where its gradient is that field of `TemplateSums`."""
    models = group.evidence.mixture
    moved = group.evidence.replaced(templates=models.templates + probes.tangents)

    def log_joint(s: Float[Array, "lead member pose template window"], *window: Array) -> Array:
        gained = s * (1 + probes.slopes[None, :, None, :, None])
        statistics = models.law.statistics(jax.lax.stop_gradient(s))
        probed = (statistics * probes.statistics[None, :, None, :, None]).sum(axis=-1)
        return group.evidence.log_joints(gained, *window) + probes.counts[None, ..., None] + probed

    return scorer(tables, replace(group, evidence=moved), seen, lattice, lattice.side, log_joint)
