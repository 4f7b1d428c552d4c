"""One parse of a picture, from those of its lines."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from compjax.core.compiling import stage
from compjax.core.logs import IMPOSSIBLE
from compjax.inference.scenes.selection import ANY_NUMBER, select
from compjax.models.reader.reading import Reading
from compjax.models.reader.strings import MAX_LENGTH
from compjax.scenes import Grammar, Node, Parse
from compjax.scenes.posterior.interpretation import interpret
from compjax.scenes.posterior.overlap import Candidates

_TERMINALS = MAX_LENGTH + 2  # A plate's characters, and its two edges.
_LEAST_CAPACITY = 256  # Trees are padded to a multiple of this, so that few shapes are compiled.


def without_legends(found: Reading, share: float) -> Reading:
    """The same, with text that is under `share` of the size of a plate about it made clutter."""
    return found._replace(plates=[_unless_legend(x, found.plates, share) for x in found.plates])


def one_parse(
    found: Reading,
    grammar: Grammar,
    shape: tuple[int, ...],
    threshold: float,
    n_objects: int | None,
    turns: int,
) -> Parse:
    """Lines may cross the same pixels, so the engine chooses among their trees as among its own."""
    roots = list(found.plates)
    roots += [x for x in found.clutter if (np.clip(x.center, 0, shape) == x.center).all()]
    roots = [replace(x, score=x.score - math.log(turns)) for x in roots]  # Angles share p_on.
    if not roots:
        return Parse((), (), shape, turns=turns)
    roots.sort(key=lambda root: (root.kind != "plate", -root.score))
    candidates = _candidates(roots, {name.split()[0]: x for name, x in grammar.weights.items()})
    is_plate = np.arange(len(candidates.score)) < sum(root.kind == "plate" for root in roots)
    on = select(
        candidates, is_plate, float(threshold), ANY_NUMBER if n_objects is None else n_objects
    )
    gains = np.asarray(_interpret(candidates, on)[1]).tolist()
    kept = [replace(roots[i], score=gains[i]) for i in np.flatnonzero(on)]
    kept.sort(key=lambda root: -root.score)
    plates = tuple(x for x in kept if x.kind == "plate")
    clutter = tuple(x for x in kept if x.kind != "plate")
    return Parse(plates, clutter, shape, sum(root.score for root in kept), turns)


def _holds(node: Node, point: Sequence[float]) -> bool:
    """Whether a point lies in a node's box."""
    return bool((2 * np.abs(np.subtract(point, node.center)) <= node.box[2:]).all())


def _unless_legend(plate: Node, plates: list[Node], share: float) -> Node:
    """A state's name is written like a plate's number, and is told from it only by its place."""
    hosts = [x for x in plates if _holds(x, plate.center) and 2 * x.score > plate.score]
    if any(plate.scale < share * host.scale for host in hosts):
        return replace(plate, kind="string", probability=None)
    return plate


_interpret = stage("glue")(interpret)


def _candidates(roots: list[Node], weights: dict[str, float]) -> Candidates:
    """The trees as the padded arrays that the engine's selection takes."""
    capacity = _LEAST_CAPACITY * math.ceil(len(roots) / _LEAST_CAPACITY)
    score, (center, half) = np.full(capacity, IMPOSSIBLE), np.zeros((2, capacity, _TERMINALS, 2))
    angle, evidence = np.zeros((2, capacity, _TERMINALS))
    for index, root in enumerate(roots):
        score[index] = root.score
        leaves = [node for _, node in root.walk() if node.template is not None]
        for rank, leaf in enumerate(leaves[:_TERMINALS]):
            center[index, rank], half[index, rank] = leaf.center, np.divide(leaf.size or 0, 2)
            angle[index, rank] = np.radians(leaf.rotation)
            evidence[index, rank] = max(weights[leaf.kind] * leaf.score, 0)
    distinct_roots = np.arange(capacity).repeat(2).reshape(-1, 2)
    return Candidates(score, distinct_roots, center, half, angle, np.ones_like(angle), evidence)  # type: ignore[arg-type]
