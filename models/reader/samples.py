"""Labelled windows to learn from: characters in many poses, and all that is not a character."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Int
from numpy.lib.stride_tricks import sliding_window_view

from compjax.evidence import Margins
from compjax.inference.templates.discrimination import BACKGROUND, Windows, score_windows
from compjax.models.reader.lines import FINDING, READING, STRIDE, Aligned, Gauge, Line
from compjax.templates import FrontEnd

# The deviations of log-height, log-pitch, angle and slant that each gauge's templates must bear.
_JITTER = {READING: (0.045, 0.07, 1.0, 0.05), FINDING: (0.06, 0.13, 4.0, 0.06)}
_WRONG_SIZES = (0.5, 0.6, 0.7, 1.4, 1.6)  # Text at these sizes is background.
_NEAR_CELLS = 1.7  # A window this near a character is neither that character nor background.
# A view gives so many candidates for background. The highest-scoring and a few at random are kept.
_CANDIDATES, _HARD, _EASY = 48, 6, 4
_MINED_VIEWS = 64  # So many views wait for mining, which bounds the memory.

# A view, the centres of the characters in it, and their labels.
LabelledView = tuple[np.ndarray, np.ndarray, Sequence[int]]


def reading_views(
    rng: np.random.Generator, strings: Iterable[Aligned], alphabet: str
) -> Iterator[LabelledView]:
    """Each string with its characters labelled by their places in the alphabet."""
    for string in strings:
        yield _view(rng, READING, string, string.line, [alphabet.index(x) for x in string.text])
        if rng.random() < 0.15:
            inverted = replace(string.line, light=not string.line.light)
            wrong = _at_wrong_size(rng, string.line) if rng.random() < 0.6 else inverted
            yield _view(rng, READING, string, wrong, [])


def finding_views(rng: np.random.Generator, strings: Iterable[Aligned]) -> Iterator[LabelledView]:
    """Each string with its characters labelled 0 if they are dark, and 1 if they are light."""
    for string in strings:
        flip = int(rng.integers(2))
        line = replace(string.line, light=string.line.light != flip)
        yield _view(rng, FINDING, string, line, [flip] * len(string.text))
        if rng.random() < 0.3:
            yield _view(rng, FINDING, string, _at_wrong_size(rng, line), [])


def empty_views(
    rng: np.random.Generator, gauge: Gauge, photos: Sequence[np.ndarray], count: int
) -> Iterator[LabelledView]:
    """Views of random lines in photographs that hold no text."""
    for index in rng.integers(len(photos), size=count):
        center, height = rng.uniform(0.1, 0.9, 2) * photos[index].shape, 10 * 4 ** rng.random()
        pitch, angle = height * rng.uniform(0.45, 0.9), rng.choice([0, 0, 90]) + rng.normal(0, 4)
        line = Line(tuple(center), height, pitch, angle, light=rng.random() < 0.5)
        yield line.view(gauge, photos[index]), np.zeros((0, 2)), []


def labelled_windows(
    rng: np.random.Generator,
    gauge: Gauge,
    views: Iterable[LabelledView],
    front_end: FrontEnd,
    model: Margins | None,
) -> tuple[Windows, Int[np.ndarray, " window"]]:
    """The windows of each view's characters, and background by hard-negative mining on `model`."""
    half, labels = np.array(gauge.window) // 2, []
    windows: list[np.ndarray] = []
    candidates: list[np.ndarray] = []

    def mine_negatives() -> None:
        stack = np.stack(candidates)
        flat = stack.reshape(-1, *stack.shape[2:])
        scores = score_windows(model, flat).max(axis=1) if model else rng.random(len(flat))
        scores = scores.reshape(len(stack), -1)
        scores[:, :_EASY] = np.inf
        kept = np.argsort(-scores, axis=1)[:, : _HARD + _EASY]
        windows.extend(stack[np.arange(len(stack))[:, None], kept])
        labels.extend([BACKGROUND] * kept.size)
        candidates.clear()

    for view, centers, names in views:
        every = np.moveaxis(sliding_window_view(front_end(view), gauge.window, (0, 1)), 2, -1)
        counts, corners = np.array(every.shape[:2]), (centers + 0.5) / STRIDE - 0.5 - half
        nearest = np.rint(corners).astype(int)
        seen = ((nearest >= 0) & (nearest < counts)).all(axis=1)
        windows.append(every[*nearest[seen].T])
        labels.extend(np.compress(seen, names).tolist())

        # Most of the background comes from the line itself, where a string could take it in.
        places = np.indices(every.shape[:2]).reshape(2, -1).T
        odds = np.exp(-np.abs(places[:, 0] - (counts[0] - 1) / 2) / 1.5)
        odds *= np.exp(-2 * (2 * places[:, 1] / counts[1] - 1) ** 2)
        odds *= (np.abs(places[:, None] - corners).max(axis=2) > _NEAR_CELLS).all(axis=1)
        drawn = rng.choice(len(places), _CANDIDATES, p=odds / odds.sum())
        candidates.append(every[*places[drawn].T])
        if len(candidates) == _MINED_VIEWS:
            mine_negatives()
    if candidates:
        mine_negatives()
    return np.concatenate(windows), np.array(labels)


def _at_wrong_size(rng: np.random.Generator, line: Line) -> Line:
    size = rng.choice(_WRONG_SIZES)
    return replace(line, height=line.height * size, pitch=line.pitch * size)


def _view(
    rng: np.random.Generator, gauge: Gauge, string: Aligned, line: Line, labels: Sequence[int]
) -> LabelledView:
    """The view of a string along a line whose pose is jittered."""
    taller, wider, turn, lean = rng.normal(0, _JITTER[gauge])
    line = replace(
        line,
        center=tuple(line.center + rng.uniform(-1, 1, 2) * line.height / gauge.height),
        height=line.height * np.exp(taller),
        pitch=line.pitch * np.exp(wider),
        angle=line.angle + turn,
        slant=line.slant + lean,
    )
    centers = line.in_view(gauge, string.centers[: len(labels)])
    return line.view(gauge, string.picture), centers, labels
