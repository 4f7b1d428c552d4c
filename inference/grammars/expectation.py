"""The E-step for a grammar: the likelihood of some examples, and its gradient as counts."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Bool, Float, Int

from compjax.core.compiling import stage
from compjax.core.pytrees import take
from compjax.inference.grammars.counts import Counts, expected_counts
from compjax.inference.grammars.examples import PADDING, Example
from compjax.inference.grammars.labelled import log_labelled_total
from compjax.inference.grammars.leaves import leaf_maps, template_probes, template_sums
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.layouts import USUAL_DRAWS, Summation
from compjax.scenes.chart.pictures import on_lattice
from compjax.scenes.likelihood import log_blank, log_roots, log_total
from compjax.scenes.writing.tables import Tables


@stage("loops", static=("summation", "learns_templates", "width", "mesh"))
def e_step(
    tables: Tables,
    origins: Int[Array, "edge 2"],
    batch: Example,
    *,
    summation: Summation,
    learns_templates: bool,
    width: int | None,
    mesh: Mesh | None,
) -> tuple[Counts, Float[Array, " example"]]:
    """Inside-outside: the expected counts of a batch, under the posterior over its trees.

    Args:
        tables: The grammar.
        origins: What each edge's offsets are counted from. It stays while the windows move.
        batch: A stack of examples.
        summation: How to sum over the trees of an example with no text or points.
        learns_templates: Whether to go on from the chart down to the pixels.
        width: How many examples a device works on at once; None for one.
        mesh: The devices that share the batch, or None.

    Returns:
        The counts, and each example's log-ratio. Both are before the share of `blank_counts`.
    """
    one = jax.jit(partial(_counts, summation=summation, learns_templates=learns_templates))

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


@stage("loops", static=("summation",))
def blank_counts(
    tables: Tables, origins: Int[Array, "edge 2"], lattice: Lattice, summation: Summation
) -> Counts:
    """Those of a picture that says nothing: of the prior, over the trees that fit in it."""
    return expected_counts(tables, origins, lambda own, _: log_blank(own, lattice, summation)[0])


def _counts(
    tables: Tables, origins: Array, example: Example, summation: Summation, learns_templates: bool
) -> Counts:
    lattice, query = example.lattice, example.query
    seen = on_lattice(tables.front_end, example.seen, lattice)
    roots = log_roots(tables, lattice, _cells_in_box(example))

    def log_ratio(own: Tables, probes: Any) -> Array:
        leaves = leaf_maps(tables, probes, seen, lattice, query)
        if query is None:
            return log_total(own, lattice, leaves, roots, summation)[0]
        leaves *= tables.symbols.weight[query.terminal][:, None, None, None]
        is_markov = summation == Summation() and tables.factors is None
        return log_labelled_total(
            own, example, query, leaves, roots, 0 if is_markov else USUAL_DRAWS
        )

    probes = template_probes(tables) if learns_templates else ()
    counts = expected_counts(tables, origins, log_ratio, probes)
    return counts._replace(templates=template_sums(tables, counts.templates))


def _cells_in_box(example: Example) -> Bool[Array, "tile side side"]:
    """Those within a cell of the example's box. Nothing is outside a box of NaN."""
    lattice, box = example.lattice, example.box[None, None, None]
    cells = jax.vmap(lattice.cells_of)(lattice.corner)
    from_corner = jax.vmap(lattice.in_picture)(lattice.level, cells) - box[..., :2]
    slack = (lattice.stride * lattice.levels.scale[lattice.level])[:, None, None, None]
    outside = (from_corner < -slack) | (from_corner > box[..., 2:] + slack)
    return lattice.valid & ~outside.any(axis=-1)
