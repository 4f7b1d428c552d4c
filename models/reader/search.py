"""Looking for lines of text: coarsely all over a picture, then closely at one of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from PIL import Image

from compjax.core.logs import possible
from compjax.inference.scenes.proposals import find_peaks, search_peaks, thinned
from compjax.models.reader.lines import FINDING, READING, Line, Points
from compjax.scenes import Grammar
from compjax.scenes.results.poses import likeliest_poses
from compjax.scenes.survey import survey

_SIZE_STEP = 1.19  # Four heights an octave.
_ROOTS_A_SIZE = 32  # One long string has about six peaks.
_PEAKS, _STRINGS = 8192, 256  # The most that are listed, and followed down, over all sizes.
_LEAST_SCORE = -10.0  # Below 0, since the finder's templates are coarse.
_LEVEL = 4.0  # Degrees. A line that slopes less is not tried with a slant.
_HEIGHT_STEP = 1.09  # Half a `_SIZE_STEP`.
_MOST_STEPS = 3  # Each costs a parse of the line's view.


class Candidate(NamedTuple):
    """A string: its coarse score, its line, and its characters' centres in the picture."""

    score: float
    line: Line
    centers: Points


def heights_between(least: float, most: float) -> list[float]:
    """Heights of characters, from the tallest down, close enough for one to find any between."""
    count = int(np.log(max(most / least, 1)) / np.log(_SIZE_STEP) + 0.5) + 1
    return np.geomspace(max(most, least), least, count).tolist()


def find_lines(
    finder: Grammar,
    picture: Float[np.ndarray, "row column"],
    heights: Sequence[float],
    aspects: Sequence[float],
    most: int,
) -> list[Candidate]:
    """The `most` likeliest rows of character-like blobs, after greedy non-maximum suppression.

    The first half of the finder's templates are dark characters, and the rest are light.
    """
    found = []
    for aspect in aspects:
        # One resampling makes the smallest characters the size of the finder's.
        wanted = np.divide((FINDING.height, FINDING.pitch / aspect), min(heights))
        rows, columns = np.maximum(np.rint(wanted * picture.shape), 1).astype(int).tolist()
        resized = Image.fromarray(picture).resize((columns, rows), Image.Resampling.BILINEAR)
        zoom = np.divide((rows, columns), picture.shape)
        scales = np.divide(heights, min(heights)).tolist()
        strings = _best_strings(finder, np.asarray(resized), scales, _LEAST_SCORE, _ROOTS_A_SIZE)
        for score, scale, centers, templates in strings:
            height = scale * min(heights)
            light = bool(np.mean(2 * templates >= finder.tables.groups[0].n_templates) > 0.5)
            # Only the lines that are kept get a centre and an angle.
            line = Line(center=(), height=height, pitch=height * aspect, light=light)
            found.append(Candidate(score, line, (centers + 0.5) / zoom - 0.5))
    kept: list[Candidate] = []
    for candidate in sorted(found, key=lambda x: -x.score):
        if len(kept) < most and not any(_is_duplicate(candidate, other) for other in kept):
            kept.append(candidate._replace(line=candidate.line.through(candidate.centers)))
    return kept


def best_string(grammar: Grammar, picture: np.ndarray, line: Line) -> Candidate:
    """The best string in the view of a line."""
    view = line.view(READING, picture)
    for score, _, centers, _ in _best_strings(grammar, view, [1], threshold=-np.inf, most=1):
        return Candidate(score, line, line.in_picture(READING, centers))
    return Candidate(-np.inf, line, np.array([line.center]))


def best_string_either_slant(grammar: Grammar, picture: np.ndarray, line: Line) -> Candidate:
    """`best_string` of a line that may slope because the plate is turned, or seen from one side."""
    lines = [line]
    if abs(line.angle) > _LEVEL:
        lines.append(replace(line, slant=-float(np.tan(np.radians(line.angle)))))
    return max((best_string(grammar, picture, x) for x in lines), key=lambda seen: seen.score)


def refine_line(grammar: Grammar, picture: np.ndarray, start: Candidate) -> Candidate:
    """Hill climbing on a line's height, with the line refitted to its characters at each step."""
    best = start
    for factor in (_HEIGHT_STEP, 1 / _HEIGHT_STEP):
        for _ in range(_MOST_STEPS):
            line = best.line.through(best.centers)
            tried = best_string(grammar, picture, replace(line, height=line.height * factor))
            if tried.score <= best.score:
                break
            best = tried
        has_grown = best.line.height > start.line.height * _HEIGHT_STEP**1.5
        if has_grown:
            break
    return best._replace(line=best.line.through(best.centers))


def _best_strings(
    grammar: Grammar, picture: np.ndarray, scales: Sequence[float], threshold: float, most: int
) -> list[tuple[float, float, Points, np.ndarray]]:
    """The score, scale, centres and templates of the `most` best strings at each scale."""
    poses = grammar.poses(scales, (0.0,), False)
    _, lattice, _, evidence = survey(grammar, picture, poses)
    listed, kept = (1, 1) if most * len(poses) == 1 else (_PEAKS, _STRINGS)
    chart, peaks = find_peaks(
        grammar.tables, lattice, evidence.log_ratio, threshold, capacity=listed
    )
    trees, candidates, _ = search_peaks(chart, thinned(lattice, peaks, most, kept), keep=1, beam=1)
    posed: Any = jax.device_get(likeliest_poses(chart, evidence.state, trees))
    strings = []
    for index, score in enumerate(np.asarray(candidates.score).tolist()):
        if possible(score):
            leaves = np.flatnonzero(posed.template[index] >= 0)
            leaves = leaves[np.argsort(posed.center[index, leaves, 1])]
            scale, centers = poses[posed.tree.level[index]].scale, posed.center[index, leaves]
            strings.append((score, scale, centers.astype(float), posed.template[index, leaves]))
    return strings


def _is_duplicate(candidate: Candidate, better: Candidate) -> bool:
    """Whether half of a string's characters are on a better one, of the same shade and size."""
    line = better.line
    if line.light != candidate.line.light or abs(np.log(line.height / candidate.line.height)) > 0.3:
        return False
    gaps = np.abs(candidate.centers[:, None] - better.centers) / (line.height / 2, line.pitch)
    return bool((gaps.max(axis=2) < 1).any(axis=1).mean() >= 0.5)
