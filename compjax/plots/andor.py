"""Pictures of bits, and of the parts and graphs that explain them."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from jaxtyping import ArrayLike
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from compjax.andor import AndOrGraph, BernoulliMixture
from compjax.andor.rules import parts_of, terminals_of
from compjax.figures.canvas import ACCENT, Sheet, axes, even_columns, weight_captions
from compjax.io.validation import refuse_masks
from compjax.models.animals.drawings import strokes

MAX_CELLS = 400

_PAPER = 0.96  # Not quite white, so that each example shows its extent.
_INCHES = 1.4  # The width of an example.


def sketches(
    bits: ArrayLike,
    captions: Sequence[str] | None = None,
    *,
    columns: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a stack of binary examples or templates, with values in 0..1 as shades of ink.

    An example with three axes is a grid of sketches: those of the animal faces if there are 18
    kinds, and otherwise evenly turned lines. One with two is pixels, and a row is folded.

    Args:
        bits: The examples along the first axis, each with 1 to 3 axes of its own.
        captions: A caption for each example.
        columns: The number of examples in a row; by default, up to 7.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    refuse_masks(bits)
    stack = np.asarray(bits)
    if not 2 <= stack.ndim <= 4 or not stack.size:
        raise ValueError(f"bits must be a stack of examples with 1 to 3 axes, not {stack.shape}")
    if captions is not None and len(captions) != len(stack):
        raise ValueError(f"there are {len(captions)} captions for {len(stack)} examples")
    columns = columns or even_columns(len(stack), 7)
    sheet = _sheet(ax, math.ceil(len(stack) / columns), columns, stack[0], captions is not None)
    for index, example in enumerate(stack):
        _draw(sheet, *divmod(index, columns), example, "" if captions is None else captions[index])
    return sheet.ax


def bernoulli_templates(model: BernoulliMixture, *, ax: Axes | None = None) -> Axes:
    """Draw each template of a Bernoulli mixture above its index and its weight.

    Args:
        model: The mixture.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    return sketches(model.templates, weight_captions(model.weights), ax=ax)


def and_or_graph(graph: AndOrGraph, *, ax: Axes | None = None) -> Axes:
    """Draw an AND-OR graph, with a column for each node.

    Each branch in a column shows its terminals, its parts and its weight.

    Args:
        graph: A graph whose examples have 1 to 3 axes.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    if len(graph.shape) > 3:
        raise ValueError(f"only examples with 1 to 3 axes can be drawn, not {graph.shape}")
    blank = np.zeros(graph.shape)
    sheet = _sheet(ax, max(map(len, graph.branches)), len(graph.names), blank, captions=True)
    for column, (name, branches) in enumerate(graph.rules.items()):
        middle = sheet.pitch[0] * column + 0.5
        sheet.ax.text(middle, -0.04, name, ha="center", va="bottom", size=9, parse_math=False)
        for row, branch in enumerate(branches):
            example = blank.copy()
            example.flat[terminals_of(branch)] = 1
            corners = _draw(sheet, row, column, example, f"{graph.weights[column][row]:.0%}")
            parts = textwrap.fill(", ".join(parts_of(branch)), 15, max_lines=7)
            x, y = corners.mean(axis=0)
            sheet.ax.text(
                x, y, parts, ha="center", va="center", size=8, color=ACCENT, parse_math=False
            )
    return sheet.ax


def _sheet(ax: Axes | None, rows: int, columns: int, like: np.ndarray, captions: bool) -> Sheet:
    if rows * columns > MAX_CELLS:
        raise ValueError(f"{rows}x{columns} pictures are over the limit of {MAX_CELLS}")
    paper = _paper(like)
    aspect = min(paper.shape[0] / paper.shape[1], 3)
    size = (_INCHES * columns + 0.3, _INCHES * rows * (aspect + 0.25 * captions) + 0.4)
    return Sheet(axes(ax, (min(size[0], 40), min(size[1], 40))), rows, columns, paper, captions)


def _paper(example: np.ndarray) -> np.ndarray:
    """The pixels of an example, or for sketches the blank grid that they are drawn on."""
    ink = np.zeros(example.shape[:2]) if example.ndim == 3 else np.clip(example, 0.0, 1.0)
    grey = _PAPER * (1 - ink)
    if grey.ndim == 1:
        width = math.ceil(math.sqrt(len(grey)))
        grey = np.pad(grey, (0, -len(grey) % width), constant_values=1).reshape(-1, width)
    return grey[..., None].repeat(3, axis=-1)


def _draw(sheet: Sheet, row: int, column: int, example: np.ndarray, caption: str) -> np.ndarray:
    corners = sheet.draw(row, column, _paper(example), caption)
    if example.ndim == 3:
        alphabet = _alphabet(example.shape[-1])
        cell = (corners[1] - corners[0]) / example.shape[1::-1]
        on = np.argwhere(example > 0.05)
        lines = [corners[0] + cell * (alphabet[kind] + np.array([x, y])) for y, x, kind in on]
        ink = np.zeros((len(on), 4))
        ink[:, 3] = np.minimum(example[tuple(on.T)], 1.0) ** 2
        width = min(12 / max(example.shape[:2]), 0.8)
        sheet.ax.add_collection(LineCollection(lines, colors=ink, linewidths=width))
    return corners


def _alphabet(kinds: int) -> list[np.ndarray]:
    if kinds == len(strokes()):
        return list(strokes().values())
    angles = np.pi * np.arange(kinds) / kinds
    return [0.5 + np.outer([-0.5, 0.5], [np.cos(angle), -np.sin(angle)]) for angle in angles]
