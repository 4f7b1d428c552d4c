"""The chart at one cell alone, for many small pictures that each hold an object in their middle."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from compjax.core.chunking import on_cpu
from compjax.core.pytrees import take
from compjax.scenes import Grammar
from compjax.scenes.chart.inside import message, rule_of
from compjax.scenes.writing.tables import Edges
from compjax.templates import TemplateMixture
from compjax.templates.projection import centred_bank
from compjax.templates.scanning import match, pose_centred
from compjax.templates.scoring import Posed

_CPU_CROPS, _ACCELERATOR_CROPS = 32, 256  # At once: a CPU's cache, or work for a whole device.


def score_crops(
    grammar: Grammar, cells: Float[np.ndarray, "crop row column channel"]
) -> dict[str, Float[np.ndarray, " crop"]]:
    """Each object's max-product score at the middle cell of each crop.

    Objects must be compositions of terminals, which stay within the crop. Each is scored only where
    its parent can reach it, which for a classifier is a thirtieth of the lattice.
    """
    edges, reach = grammar.tables.edges, np.array(grammar.tables.reach)
    count = _CPU_CROPS if on_cpu(None) else _ACCELERATOR_CROPS
    middle = np.array(cells.shape[1:3]) // 2
    chunks = np.resize(cells, (-(-len(cells) // count), count, *cells.shape[1:]))
    scores: dict[str, Any] = {symbol.name: 0 for symbol in grammar.symbols if symbol.is_object}
    for edge in (take(edges, index) for index in range(len(edges.child))):
        child = grammar.symbols[edge.child].name
        model = grammar.kinds[child].templates  # type: ignore[union-attr]
        bank, posed = centred_bank(model.poses), pose_centred(model)
        first = middle + edge.middle - reach - bank.centers[0].astype(int)
        windows = chunks[:, :, *map(slice, first, first + 2 * reach + bank.frame)]
        weight = grammar.overlaps[edge.child].weight
        found = [_part_scores(model, posed, weight, edge, x, grammar.tables.reach) for x in windows]
        scores[grammar.symbols[edge.parent].name] += np.concatenate(found)[: len(cells)]
    return scores


@partial(jax.jit, static_argnames="reach")
def _part_scores(
    model: TemplateMixture,
    posed: Posed,
    weight: float,
    edge: Edges,
    windows: Array,
    reach: tuple[int, ...],
) -> Float[Array, " crop"]:
    around = weight * match(model, posed, windows).log_ratio
    return jax.vmap(lambda x: message(rule_of(edge, reach), x, best=True))(around)[:, 0, 0]
