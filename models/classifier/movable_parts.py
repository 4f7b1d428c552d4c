"""Classes as grids of movable parts. Files of format 1 hold these; nothing fits them now."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float
from PIL import Image

from compjax.core.chunking import chunk_length, in_chunks, spans
from compjax.core.images import Images, as_grey
from compjax.core.pytrees import take
from compjax.io.schema import check_shapes
from compjax.io.storage import storable
from compjax.scenes import Grammar
from compjax.scenes.chart.rules import message, rule_of
from compjax.scenes.writing.tables import Edges
from compjax.templates import TemplateMixture
from compjax.templates.projection import centred_bank
from compjax.templates.scanning import match, pose_centred
from compjax.templates.scoring import Posed


@storable("movable_parts")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class MovableParts:
    """A grammar whose objects are the classes, called "0", "1" and so on.

    Attributes:
        grammar: Each class names a terminal for each square of a grid.
        size: The size to which images are resampled.
    """

    grammar: Grammar
    size: tuple[int, ...] = field(metadata={"static": True})

    def log_ratio(self, images: Images) -> Float[np.ndarray, "image class"]:
        """The score of each class's best parse at the middle of each image."""
        grey, front, rows = as_grey(images), self.grammar.front_end, []
        assert front is not None
        for span in spans(len(grey), chunk_length(math.prod(self.size))):
            cells = front(_framed(grey[span], self.size, front.stride))
            scores = score_crops(self.grammar, cells)
            rows.append(np.column_stack([scores[name] for name in sorted(scores, key=int)]))
        return np.concatenate(rows)

    def _check_stored(self) -> None:
        check_shapes(self, size=(2,))


def score_crops(
    grammar: Grammar, cells: Float[np.ndarray, "crop row column channel"]
) -> dict[str, Float[np.ndarray, " crop"]]:
    """Each object's max-product score at the middle cell of each crop.

    Objects must be compositions of terminals, which stay within the crop. Each is scored only where
    its parent can reach it, which for a classifier is a thirtieth of the lattice.
    """
    edges, reach = grammar.tables.edges, np.array(grammar.tables.reach)
    middle = np.array(cells.shape[1:3]) // 2
    scores: dict[str, Any] = {symbol.name: 0 for symbol in grammar.symbols if symbol.is_object}
    for edge in (take(edges, index) for index in range(len(edges.child))):
        child = grammar.symbols[edge.child].name
        model = grammar.kinds[child].templates  # type: ignore[union-attr]
        bank, posed = centred_bank(model.poses), pose_centred(model)
        first = middle + edge.middle - reach - bank.centers[0].astype(int)
        windows = cells[:, *map(slice, first, first + 2 * reach + bank.frame)]
        weight = grammar.structure.overlaps[edge.child].weight
        score = partial(_part_scores, model, posed, weight, edge, reach=grammar.tables.reach)
        scores[grammar.symbols[edge.parent].name] += in_chunks(score, windows, 8 * windows[0].size)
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


def _framed(
    images: Sequence[np.ndarray], size: tuple[int, ...], stride: int
) -> Float[np.ndarray, "image row column"]:
    """Images at `size`, with a margin of one cell for the parts to move into."""
    resized = []
    for image in images:
        values = np.asarray(image, np.float64) - float(image.min())
        picture = Image.fromarray((values / (values.max() or 1)).astype(np.float32))
        resized.append(np.asarray(picture.resize((size[1], size[0]), Image.Resampling.BILINEAR)))
    margin = (stride, stride)
    return np.pad(np.stack(resized), [(0, 0), margin, margin], mode="edge")
