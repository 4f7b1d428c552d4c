"""The parse of one line's view, as nodes in the picture with the doubt that remains in them."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit, log_softmax, logsumexp, softmax

from compjax.core.logs import IMPOSSIBLE
from compjax.evidence.interface import as_evidence
from compjax.inference.scenes.parsing import parse
from compjax.inference.templates.discrimination import score_windows
from compjax.models.reader.lines import READING, STRIDE, Line
from compjax.models.reader.settings import ReaderSettings
from compjax.models.reader.spelling import likeliest_readings
from compjax.models.reader.strings import SLOTS
from compjax.scenes import Grammar, Node
from compjax.scenes.results.nodes import box_around

_LEAST_ALTERNATIVE = 0.001  # A character that is less probable is not listed.


class LineModel(NamedTuple):
    """What it takes to read one line. Each field is the `Reader`'s of that name."""

    grammar: Grammar
    alphabet: str
    glyphs: Any
    spelling: Grammar | None
    height: float
    frame: tuple[float, float]
    settings: ReaderSettings


class Reading(NamedTuple):
    """The plates and the clutter along some lines."""

    plates: list[Node]
    clutter: list[Node]

    def extend(self, other: Self) -> None:
        """Add those of more lines."""
        self.plates.extend(other.plates)
        self.clutter.extend(other.clutter)


def read_line(model: LineModel, picture: np.ndarray, line: Line, threshold: float) -> Reading:
    """Parse the view of a line. A plate's parts are its characters and edges, side by side."""
    view = line.view(READING, picture)
    found = parse(model.grammar, view, threshold=threshold)
    strays = [stray for node in found.clutter for stray in _characters(node)]
    rows, columns = np.multiply(model.frame, line.height)
    height, margin = READING.height * rows / line.height, READING.pitch * columns / line.pitch

    plates = []
    for plate in found.objects:
        characters, p_text, log_factor = _with_alternatives(model, view, _characters(plate))
        text, score = "".join(str(x.text) for x in characters), plate.score + log_factor
        p_characters = [expit(x.score - model.settings.even_score) for x in characters]
        p_no_more = [
            expit(model.settings.even_score - x.score) for x in strays if _continues(x, characters)
        ]
        probability = float(np.prod([p_text, *p_characters, *p_no_more]) * expit(score))

        edges = {role: plate.parts[role] for role in ("top", "bottom")}
        flat = _flattened(plate, characters, edges)
        box = box_around(flat.center, (height, flat.box[3] + margin))
        plates.append(replace(flat, text=text, score=score, box=box, probability=probability))
    clutter = [_flattened(x, _characters(x), {}) if x.parts else x for x in found.clutter]
    scale = line.height / model.height
    return Reading(
        plates=[_in_picture(x, line, scale) for x in plates],
        clutter=[_in_picture(x, line, scale) for x in clutter],
    )


def _characters(node: Node) -> list[Node]:
    return [part for _, part in node.walk() if part.text and not part.parts]


def _continues(stray: Node, characters: list[Node]) -> bool:
    """Whether a character that the plate leaves out is in line with its text, and close to it."""
    gaps = np.abs(np.subtract([x.center for x in characters], stray.center))
    rows, columns = gaps[gaps[:, 1].argmin()] / (READING.height, READING.pitch)
    return bool(rows < 0.2 and 0.5 < columns < 4)


def _flattened(node: Node, characters: list[Node], others: dict[str, Node]) -> Node:
    """A nested string as one node about its characters, which are its parts "1", "2" and so on."""
    centers = np.array([x.center for x in characters])
    center = (centers.min(axis=0) + centers.max(axis=0)) / 2
    box = box_around(center, np.ptp(centers, axis=0) + np.array([READING.height, READING.pitch]))
    parts = {str(place): x for place, x in enumerate(characters, start=1)} | others
    return replace(node, center=tuple(center.tolist()), box=box, parts=parts)


def _with_alternatives(
    model: LineModel, view: np.ndarray, characters: list[Node]
) -> tuple[list[Node], float, float]:
    """Each character with the posterior of all that its slot allows, within a cell of its place.

    Also the chance that they are all right, and what the model's constraints add to their score.
    """
    alphabet, pattern = model.alphabet, "".join(node.kind[-1] for node in characters)
    allowed = [[SLOTS[slot](x) for x in alphabet] for slot in pattern]
    log_ratios = _log_ratios(model, view, np.array([x.center for x in characters]))
    log_probs = log_softmax(np.where(allowed, log_ratios, -np.inf), axis=1)
    best, marginals = [alphabet.index(str(x.text)) for x in characters], np.exp(log_probs)
    chance, log_factor = marginals[range(len(best)), best].prod(), 0.0
    if model.spelling and any(x.brick == pattern for x in model.spelling.constraints):
        readings, scores = likeliest_readings(model.spelling, alphabet, pattern, log_probs)
        scores = np.maximum(scores, IMPOSSIBLE)
        weights, log_factor = softmax(scores), float(logsumexp(scores))
        best, chance = readings[weights.argmax()].tolist(), weights.max()
        marginals = np.array([np.bincount(x, weights, len(alphabet)) for x in readings.T])
    nodes = []
    for node, index, odds in zip(characters, best, marginals, strict=True):
        likely = [i for i in np.argsort(-odds).tolist() if odds[i] >= _LEAST_ALTERNATIVE]
        chances = {alphabet[i]: float(odds[i]) for i in likely}
        sure = float(
            chances.get(alphabet[index], 0) * expit(node.score - model.settings.even_score)
        )
        nodes.append(replace(node, text=alphabet[index], probability=sure, alternatives=chances))
    return nodes, float(chance), log_factor


def _log_ratios(
    model: LineModel, view: np.ndarray, centers: np.ndarray
) -> Float[np.ndarray, "place character"]:
    """Each character's log-ratio, summed over its templates and the 3x3 cells about each centre."""
    margin = [((side - 1) // 2, side // 2) for side in READING.window]
    cells = np.pad(model.glyphs.front_end(view), [*margin, (0, 0)])
    every = np.moveaxis(sliding_window_view(cells, READING.window, (0, 1)), 2, -1)
    nearest = np.rint((centers + 0.5) / STRIDE - 0.5)
    near = nearest[:, None] + np.indices((3, 3)).reshape(2, -1).T - 1
    places = np.clip(near.reshape(-1, 2), 0, np.subtract(every.shape[:2], 1)).astype(int)
    joints = score_windows(as_evidence(model.glyphs), every[*places.T])
    return logsumexp(joints.reshape(len(centers), 9, len(model.alphabet), -1), axis=(1, 3))


def _in_picture(node: Node, line: Line, scale: float) -> Node:
    """A node of the view, in the picture. Its box is the upright one around its tilted self."""
    size = (READING.height, READING.pitch) if node.text and not node.parts else node.box[2:]
    center = line.in_picture(READING, node.center)
    return replace(
        node,
        kind=node.kind.split()[0],
        box=box_around(center, np.abs(line.axes(READING)) @ size),
        center=tuple(center.tolist()),
        scale=scale,
        rotation=line.angle,
        size=tuple((np.linalg.norm(line.axes(READING), axis=0) * size).tolist()),
        refinement=Node.refinement,
        parts={role: _in_picture(part, line, scale) for role, part in node.parts.items()},
    )
