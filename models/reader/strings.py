"""The grammar of a plate: characters make strings, and a string and its frame make a plate.

A string is its first character and the string after it, so the engine's coarse pass is exact
dynamic programming along the line, and formats that end alike share their bricks.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np

from compjax.core.pytrees import take
from compjax.io.storage import storable
from compjax.models.reader.lines import LONGEST_STEP, READING, STRIDE, Aligned, Gauge
from compjax.models.reader.settings import ReaderSettings
from compjax.scenes import Choice, Composition, Part, Terminal
from compjax.scenes.writing.kinds import Kind
from compjax.templates import TemplateMixture

MAX_LENGTH = 12
SLOTS = {"L": str.isalpha, "D": str.isdigit, "?": bool}

_PRIOR_STEPS = 20  # The default spacing counts as so many steps, which is about three plates.


@storable("spacing")
@dataclass(frozen=True)
class Spacing:
    """The law of where a character stands, given the one before it.

    Attributes:
        step: The deviation of its column from one pitch further on, in pitches.
        baseline: The deviation of its row, in heights.
        p_gap: The chance that a gap comes first.
    """

    step: float = 0.17
    baseline: float = 0.04
    p_gap: float = 0.15

    def fitted(self, strings: Sequence[Aligned]) -> Self:
        """The law of these strings, with this one as a prior worth a few steps."""
        moves = [np.diff(x.line.in_view(READING, x.centers), axis=0) for x in strings]
        down, steps = (np.concatenate(moves) / (READING.height, READING.pitch)).T
        wide = steps > LONGEST_STEP

        def mean(values: np.ndarray, prior: float) -> float:
            return float((values.sum() + _PRIOR_STEPS * prior) / (len(values) + _PRIOR_STEPS))

        return type(self)(
            step=mean((steps[~wide] - 1) ** 2, self.step**2) ** 0.5,
            baseline=mean(down**2, self.baseline**2) ** 0.5,
            p_gap=mean(wide, self.p_gap),
        )


def some_of(glyphs: Any, alphabet: str, wanted: Sequence[str]) -> Terminal:
    """The terminal that reads as one of the `wanted` characters of an alphabet."""
    texts = np.repeat(list(alphabet), len(glyphs.templates) // len(alphabet))
    kept = np.flatnonzero(np.isin(texts, list(wanted)))
    some = take(jax.device_get(replace(glyphs, front_end=None)), kept)
    some = jax.device_put(replace(some, weights=some.weights / some.weights.sum()))
    return Terminal(replace(some, front_end=glyphs.front_end), p_on=0, texts=texts[kept].tolist())


def text_kinds(
    slots: Mapping[str, Terminal],
    formats: Mapping[str, float],
    spacing: Spacing,
    gauge: Gauge,
    settings: ReaderSettings,
) -> dict[str, Kind]:
    """The kinds below "text": a string in one of `formats`, whose symbols name `slots`."""
    kinds: dict[str, Kind] = {_string(symbol): kind for symbol, kind in slots.items()}
    step: dict[str, Any] = {
        "at": (0, gauge.pitch),
        "spread": (spacing.baseline * gauge.height, spacing.step * gauge.pitch),
        "reach": (STRIDE, settings.step_reach * gauge.pitch),
    }
    half_gap = settings.widest_gap * gauge.pitch / 2
    gap: dict[str, Any] = {
        "at": (0, half_gap),
        "spread": (spacing.baseline * gauge.height, half_gap),
        "reach": (STRIDE, half_gap - STRIDE),
    }
    for ending in dict.fromkeys(x[start:] for x in formats for start in range(len(x) - 1)):
        first, rest = ending[0], ending[1:]
        kinds[f"gap {rest}"] = Composition([Part(_string(rest), **gap)])
        odds = (1 - spacing.p_gap, spacing.p_gap)
        kinds[f"next {rest}"] = Choice([_string(rest), f"gap {rest}"], odds)
        parts = [Part(_string(first), reach=0), Part(f"next {rest}", **step)]
        kinds[_string(ending)] = Composition(parts)
    kinds["text"] = Choice([_string(x) for x in formats], list(formats.values()), p_on=0.5)
    return kinds


def plate_kinds(
    text: Mapping[str, Kind], edge: TemplateMixture, shortest: int, settings: ReaderSettings
) -> dict[str, Kind]:
    """A plate on top of `text_kinds`. Edges, and strings under `shortest`, may be clutter."""
    kinds = {
        name: replace(kind, p_on=_p_clutter(name, shortest, settings))
        for name, kind in text.items()
    }
    kinds["edge"] = Terminal(edge, p_on=settings.p_edge)
    play = (0.15 * READING.height, 0.5 * READING.pitch)
    edges = [
        Part("edge", (rows, READING.pitch), spread=play, presence=0.5, role=role)
        for role, rows in (("top", -0.9 * READING.height), ("bottom", 0.9 * READING.height))
    ]
    kinds["plate"] = Composition([Part("text", reach=0), *edges], p_on=settings.p_plate)
    return kinds


def _string(symbols: str) -> str:
    return f"string {symbols}" if len(symbols) > 1 else f"character {symbols}"


def _p_clutter(name: str, shortest: int, settings: ReaderSettings) -> float:
    what, _, symbols = name.partition(" ")
    p_on = {"character": settings.p_stray, "string": settings.p_partial}
    return p_on.get(what, 0) * (len(symbols) < shortest)
