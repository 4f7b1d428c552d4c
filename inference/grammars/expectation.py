"""The E-step for a grammar: the inside pass, and its gradient as the outside pass.

The gradient of log P(picture) in the logarithm of a probability is the expected number of times
that the probability was used. Other expectations come from *probes*: a term is added to the
log-joint with a coefficient of 0, and the gradient in that coefficient is the term's expected sum.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int

from compjax.core.compiling import stage
from compjax.core.logs import IMPOSSIBLE
from compjax.core.pytrees import take
from compjax.inference.grammars.examples import PADDING, Example
from compjax.inference.grammars.queries import FREE, UNMARKED
from compjax.scenes.chart.inside import Rules, apply_rule, rules_of
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.pictures import Seen, on_lattice
from compjax.scenes.chart.scorers import scorer
from compjax.scenes.writing.tables import Group, Tables

_CLICK_SPREAD = 0.5  # Of a marked point about its brick, in cells: rounding, and little more.
_LAWS = ("log_rows", "log_columns", "log_present", "log_absent")  # Fields of `Rules`.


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


class Counts(NamedTuple):
    """The sufficient statistics of some examples. They add up over separate ones.

    Attributes:
        present: The expected number of times that each edge is taken.
        absent: That of times that its role is left empty.
        moments: For each axis, the sum of its child's offsets from `origins`, and of their squares.
        templates: For each group of mixtures, if templates are learned.
    """

    n_examples: Float[Array, ""]
    log_ratio: Float[Array, ""]
    present: Float[Array, " edge"]
    absent: Float[Array, " edge"]
    moments: Float[Array, "edge power axis"]
    templates: tuple[TemplateSums, ...]

    @classmethod
    def has_leaves(cls, count: int) -> bool:
        """Whether so many arrays make up the counts of some number of groups."""
        of_groups = count - (len(cls._fields) - 1)
        return of_groups >= 0 and of_groups % len(TemplateSums._fields) == 0

    @classmethod
    def from_leaves(cls, leaves: Sequence[Any]) -> "Counts":
        """The inverse of `jax.tree.leaves`, on the host. A checkpoint holds the leaves."""
        arrays: Any = [np.asarray(leaf) for leaf in leaves]
        first, each = len(cls._fields) - 1, len(TemplateSums._fields)
        groups = (TemplateSums(*arrays[x : x + each]) for x in range(first, len(arrays), each))
        return cls._make([*arrays[:first], tuple(groups)])


@stage("loops", static=("learns_templates", "width", "mesh"))
def e_step(
    tables: Tables,
    origins: Int[Array, "edge 2"],
    batch: Example,
    *,
    learns_templates: bool,
    width: int | None,
    mesh: Mesh | None,
) -> tuple[Counts, Float[Array, " example"]]:
    """Inside-outside: the expected counts of a batch, under the posterior over its trees.

    Args:
        tables: The grammar.
        origins: What each edge's offsets are counted from. It stays while the windows move.
        batch: A stack of examples.
        learns_templates: Whether to go on from the chart down to the pixels.
        width: How many examples a device works on at once; None for one.
        mesh: The devices that share the batch, or None.

    Returns:
        The counts, and each example's log-ratio.
    """
    one = jax.jit(partial(_counts, learns_templates=learns_templates))

    def on_one_device(tables: Tables, origins: Array, batch: Example) -> Any:
        shapes = one.eval_shape(tables, origins, take(batch, 0))
        zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)

        def unless_padding(example: Example) -> Counts:
            real = example.picture != PADDING
            return jax.lax.cond(real, one, lambda *_: zeros, tables, origins, example)

        each = jax.lax.map(unless_padding, batch, batch_size=width)
        total = jax.tree.map(lambda x: x.sum(axis=0), each)
        if mesh is None:
            return total, each.log_ratio
        axes = mesh.axis_names
        return jax.lax.psum(total, axes), jax.lax.all_gather(each.log_ratio, axes, tiled=True)

    if mesh is None:
        return on_one_device(tables, origins, batch)
    whole = PartitionSpec()
    specs: Any = {"in_specs": (whole, whole, PartitionSpec(mesh.axis_names)), "out_specs": whole}
    return jax.shard_map(on_one_device, mesh=mesh, check_vma=False, **specs)(tables, origins, batch)


def _counts(tables: Tables, origins: Array, example: Example, learns_templates: bool) -> Counts:
    """Those of one example, from one call of `value_and_grad`."""
    rules, seen = rules_of(tables), on_lattice(tables.front_end, example.seen, example.lattice)

    def log_ratio(laws: dict[str, Array], probes: tuple[TemplateSums, ...]) -> Array:
        leaves = _leaf_maps(tables, probes, seen, example)
        return _log_evidence(tables, rules._replace(**laws), leaves, example)

    laws = {name: getattr(rules, name) for name in _LAWS}
    probes = tuple(map(_blank_probes, _learners(tables))) if learns_templates else ()
    value, (expected, sums) = jax.value_and_grad(log_ratio, (0, 1))(laws, probes)

    moments = []
    for axis, name in enumerate(_LAWS[:2]):
        steps = jnp.arange(-tables.reach[axis], tables.reach[axis] + 1)
        offsets = (rules.middle - origins)[:, axis, None] + steps[None]
        moments.append(jnp.stack([(expected[name] * offsets**power).sum(1) for power in (1, 2)], 1))
    sums = tuple(_with_radial_part(*pair) for pair in zip(sums, _learners(tables), strict=False))
    return Counts(
        n_examples=jnp.ones(()),
        log_ratio=value,
        present=expected["log_present"],
        absent=expected["log_absent"],
        moments=jnp.stack(moments, axis=-1),
        templates=sums,
    )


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


def _leaf_maps(
    tables: Tables, probes: tuple[TemplateSums, ...], seen: Seen, example: Example
) -> Float[Array, "leaf tile side side"]:
    """The weighted log-ratio of each leaf of a query, summed over the templates that it allows."""
    lattice, query = example.lattice, example.query
    probed = dict(zip(_learners(tables), probes, strict=False))
    scorers = [
        _probed_scorer(tables, group, probed[group], seen, lattice)
        if group in probed
        else scorer(tables, group, seen, lattice, lattice.side)
        for group in tables.groups
    ]

    def by_template(joints: Any, count: int) -> Float[Array, "tile member template side side"]:
        table = joints.log_joint
        summed = jax.nn.logsumexp(table.reshape(*table.shape[:2], -1, count, *table.shape[3:]), 2)
        spare = (0, query.templates.shape[1] - count)
        return jnp.pad(summed, [(0, 0), (0, 0), spare, (0, 0), (0, 0)])

    def score(levels: Array, corners: Array) -> Array:
        pairs = zip(scorers, tables.groups, strict=True)
        found = [by_template(x(levels, corners), y.n_templates) for x, y in pairs]
        own = jnp.concatenate(found, axis=1)[:, query.terminal]
        total = jax.nn.logsumexp(
            jnp.where(query.templates[None, ..., None, None], own, IMPOSSIBLE), 2
        )
        total *= tables.symbols.weight[query.terminal][None, :, None, None]
        return jnp.where(lattice.held(levels, corners)[:, None], total, IMPOSSIBLE)

    return lattice.map(score).swapaxes(0, 1)


def _log_evidence(tables: Tables, rules: Rules, leaves: Array, example: Example) -> Array:
    """Sum-product inside pass: `Grammar.log_ratio`, over the trees that agree with the labels."""
    lattice, query = example.lattice, example.query
    cells = jax.vmap(lattice.cells_of)(lattice.corner)
    cell_sizes = (lattice.stride * lattice.levels.scale[lattice.level])[:, None, None]

    def step(inside: Array, row: tuple[Rules, Array, Array]) -> tuple[Array, None]:
        rule, mark, center_offset = row
        centers = jax.vmap(lattice.in_picture)(
            lattice.level, cells + center_offset[None, None, None]
        )
        gaps = centers - jnp.nan_to_num(example.points[mark])[None, None, None]
        log_click = -0.5 * jnp.square(gaps).sum(axis=-1) / (_CLICK_SPREAD * cell_sizes) ** 2
        child = inside[rule.child] + jnp.where(mark == UNMARKED, 0, log_click)
        return apply_rule(lattice, inside, rule, child, best=False), None

    branches = jnp.zeros((len(query.is_object) - len(leaves), *leaves.shape[1:]))
    offsets = tables.symbols.center_offset[rules.child[query.edge]]
    rows = (_query_rules(rules, query), query.mark, offsets)
    inside, _ = jax.lax.scan(step, jnp.concatenate([leaves, branches]), rows)

    counted = lattice.held(lattice.level, lattice.corner) & lattice.used[:, None, None]
    from_corner = (
        jax.vmap(lattice.in_picture)(lattice.level, cells) - example.box[None, None, None, :2]
    )
    slack = cell_sizes[..., None]
    outside = (from_corner < -slack) | (from_corner > example.box[None, None, None, 2:] + slack)
    counted &= ~outside.any(axis=-1)  # Nothing is outside a box of NaN.
    roots = jnp.where(query.is_object[:, None, None, None] & counted[None], inside, IMPOSSIBLE)
    n_roots = jnp.maximum(counted.sum() * tables.symbols.is_object.sum(), 1)
    return jax.nn.logsumexp(roots) - jnp.log(n_roots)


def _query_rules(rules: Rules, query: Any) -> Rules:
    """The rules of a query, each with the laws of its edge."""
    own, free = take(rules, query.edge), query.edge == FREE

    def in_place(log_probs: Array) -> Array:
        still = jnp.arange(log_probs.shape[1]) == log_probs.shape[1] // 2
        return jnp.where(free[:, None], jnp.where(still, 0, IMPOSSIBLE)[None], log_probs)

    return Rules(
        parent=query.parent,
        child=query.child,
        rank=query.rank,
        is_or=query.is_or,
        middle=jnp.where(free[:, None], 0, own.middle),
        log_rows=in_place(own.log_rows),
        log_columns=in_place(own.log_columns),
        log_present=jnp.where(query.may_fill, jnp.where(free, 0, own.log_present), IMPOSSIBLE),
        log_absent=jnp.where(query.may_skip, own.log_absent, IMPOSSIBLE),
    )
