"""One parse of a picture, from those of its lines."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from compjax.inference.scenes.selection import ANY_NUMBER, select
from compjax.models.reader.reading import Reading
from compjax.models.reader.strings import MAX_LENGTH
from compjax.scenes import Grammar, Node, Parse
from compjax.scenes.overlap import Claims
from compjax.scenes.posterior import interpret
from compjax.templates.compiling import stage
from compjax.templates.scoring import IMPOSSIBLE

LEGEND = (
    0.75  # Text inside a plate's box, and smaller than this share of it, is that plate's legend.
)

_TERMINALS = MAX_LENGTH + 2
_LEAST_ROOM = 256


def one_parse(
    found: Reading,
    grammar: Grammar,
    shape: tuple[int, ...],
    threshold: float,
    n_objects: int | None,
) -> Parse:
    """Lines may cross the same pixels, so the engine chooses among their trees as among its own."""
    roots = [_unless_legend(plate, found.plates) for plate in found.plates]
    roots += [
        x for x in found.clutter if np.all((np.array(x.center) >= 0) & np.less(x.center, shape))
    ]
    if not roots:
        return Parse((), (), shape)
    roots.sort(key=lambda root: (root.kind != "plate", -root.score))
    claims = _claims(roots, {name.split()[0]: x for name, x in grammar.weights.items()})
    is_plate = np.arange(len(claims.score)) < sum(root.kind == "plate" for root in roots)
    on = select(claims, is_plate, float(threshold), ANY_NUMBER if n_objects is None else n_objects)
    gains = np.asarray(_interpret(claims, on)[1]).tolist()
    kept = [replace(roots[i], score=gains[i]) for i in np.flatnonzero(on)]
    kept.sort(key=lambda root: -root.score)
    plates, clutter = (tuple(x for x in kept if (x.kind == "plate") == y) for y in (True, False))
    return Parse(plates, clutter, shape, sum(root.score for root in kept))


def holds(node: Node, point: Sequence[float]) -> bool:
    """Whether a point lies in a node's box."""
    return bool((2 * np.abs(np.subtract(point, node.center)) <= node.box[2:]).all())


def _unless_legend(plate: Node, plates: list[Node]) -> Node:
    """A state's name is written like a plate's number, and is told from it only by its place."""
    hosts = [x for x in plates if holds(x, plate.center) and 2 * x.score > plate.score]
    if any(plate.scale < LEGEND * host.scale for host in hosts):
        return replace(plate, kind="string", probability=None)
    return plate


_interpret = stage("glue")(interpret)


def _claims(roots: list[Node], weights: dict[str, float]) -> Claims:
    room = _LEAST_ROOM * -(-len(roots) // _LEAST_ROOM)
    table, score = np.zeros((room, _TERMINALS, 6)), np.full(room, IMPOSSIBLE)
    for index, root in enumerate(roots):
        score[index] = root.score
        leaves = [node for _, node in root.walk() if node.template is not None]
        for row, leaf in zip(table[index], leaves, strict=False):
            evidence = max(weights[leaf.kind] * leaf.score, 0)
            row[:] = (
                *leaf.center,
                *np.divide(leaf.size or 0, 2),
                np.radians(leaf.rotation),
                evidence,
            )
    names = np.arange(room).repeat(2).reshape(-1, 2)
    center, half, (angle, evidence) = (
        table[..., :2],
        table[..., 2:4],
        np.moveaxis(table[..., 4:], -1, 0),
    )
    return Claims(score, names, center, half, angle, np.ones_like(angle), evidence)  # type: ignore[arg-type]
