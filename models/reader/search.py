"""Looking for lines of text: coarsely all over a picture, then closely at one of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from PIL import Image

from compjax.inference.scenes.proposals import find_peaks, search_peaks, thinned
from compjax.models.reader.lines import FINDING, READING, Line, Points
from compjax.scenes import Grammar
from compjax.scenes.poses import likeliest_poses
from compjax.scenes.survey import survey
from compjax.scenes.tables import possible

_SIZE_STEP = 1.19
_ROOTS_A_SIZE = 32  # One long string has about six peaks.
_PEAKS, _STRINGS = 8192, 256  # The most that are listed, and followed down, over all sizes.
_LEAST_PROMISE = -10.0
_LEVEL = 4.0  # Degrees.
_TALLER = 1.09
_MOST_CLIMBS = 3


class Sighting(NamedTuple):
    """A string: its coarse score, its line, and its characters' centres in the picture."""

    score: float
    line: Line
    centers: Points


def heights_between(least: float, most: float) -> list[float]:
    """Heights of characters, from the tallest down, close enough for one to find any between."""
    count = int(np.log(max(most / least, 1)) / np.log(_SIZE_STEP) + 0.5) + 1
    return np.geomspace(max(most, least), least, count).tolist()


def find(
    finder: Grammar,
    picture: Float[np.ndarray, "row column"],
    heights: Sequence[float],
    aspects: Sequence[float],
    most: int,
) -> list[Sighting]:
    """The likeliest strings, best first, without those that repeat a better one.

    The first half of the finder's templates are dark characters, and the rest are light.
    """
    found = []
    for aspect in aspects:
        # One resampling makes the smallest characters the size of the finder's.
        wanted = np.divide((FINDING.height, FINDING.pitch / aspect), min(heights))
        rows, columns = np.maximum(np.rint(wanted * picture.shape), 1).astype(int).tolist()
        resized = Image.fromarray(picture).resize((columns, rows), Image.Resampling.BILINEAR)
        zoom, scales = np.divide((rows, columns), picture.shape), np.divide(heights, min(heights))
        for score, scale, centers, templates in _strings(
            finder, np.asarray(resized), scales.tolist(), _LEAST_PROMISE, _ROOTS_A_SIZE
        ):
            height, centers = scale * min(heights), (centers + 0.5) / zoom - 0.5
            light = bool(np.mean(2 * templates >= len(finder.viewer.templates)) > 0.5)
            found.append(Sighting(score, Line((), height, height * aspect, light=light), centers))
    kept: list[Sighting] = []
    for sighting in sorted(found, key=lambda x: -x.score):
        if len(kept) < most and not any(_repeats(sighting, other) for other in kept):
            kept.append(sighting._replace(line=sighting.line.through(sighting.centers)))
    return kept


def look(grammar: Grammar, picture: np.ndarray, line: Line) -> Sighting:
    """The best string in the view of a line."""
    for score, _, centers, _ in _strings(grammar, line.view(READING, picture), [1], -np.inf, 1):
        return Sighting(score, line, line.in_picture(READING, centers))
    return Sighting(-np.inf, line, np.array([line.center]))


def first_look(grammar: Grammar, picture: np.ndarray, line: Line) -> Sighting:
    """`look`, at a line that slopes either because the plate is turned or is seen from one side."""
    lines = [line]
    if abs(line.angle) > _LEVEL:
        lines.append(replace(line, slant=-float(np.tan(np.radians(line.angle)))))
    return max((look(grammar, picture, x) for x in lines), key=lambda seen: seen.score)


def settle(grammar: Grammar, picture: np.ndarray, start: Sighting) -> Sighting:
    """Move a line onto its characters, and change its height for as long as they fit better."""
    best = start
    for factor in (_TALLER, 1 / _TALLER):
        for _ in range(_MOST_CLIMBS):
            line = best.line.through(best.centers)
            tried = look(grammar, picture, replace(line, height=line.height * factor))
            if tried.score <= best.score:
                break
            best = tried
        if best.line.height > start.line.height * _TALLER**1.5:
            break
    return best._replace(line=best.line.through(best.centers))


def _strings(
    grammar: Grammar, picture: np.ndarray, scales: Sequence[float], threshold: float, most: int
) -> list[tuple[float, float, Points, np.ndarray]]:
    """The score, scale, centres and templates of the `most` best strings at each scale."""
    poses = grammar.poses(scales, (0.0,), False)
    _, lattice, _, evidence = survey(grammar, picture, poses)
    listed, kept = (1, 1) if most * len(poses) == 1 else (_PEAKS, _STRINGS)
    chart, peaks = find_peaks(grammar.tables, lattice, evidence.log_ratio, threshold, room=listed)
    trees, claims, _ = search_peaks(chart, thinned(lattice, peaks, most, kept), keep=1, beam=1)
    posed: Any = jax.device_get(likeliest_poses(chart, evidence.state, trees))
    strings = []
    for index, score in enumerate(np.asarray(claims.score).tolist()):
        if possible(score):
            leaves = np.flatnonzero(posed.template[index] >= 0)
            leaves = leaves[np.argsort(posed.center[index, leaves, 1])]
            scale, centers = poses[posed.tree.level[index]].scale, posed.center[index, leaves]
            strings.append((score, scale, centers.astype(float), posed.template[index, leaves]))
    return strings


def _repeats(sighting: Sighting, better: Sighting) -> bool:
    """Whether half of a string's characters are on a better one, of the same shade and size."""
    line = better.line
    if line.light != sighting.line.light or abs(np.log(line.height / sighting.line.height)) > 0.3:
        return False
    gaps = np.abs(sighting.centers[:, None] - better.centers) / (line.height / 2, line.pitch)
    return bool((gaps.max(axis=2) < 1).any(axis=1).mean() >= 0.5)
