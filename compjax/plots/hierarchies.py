"""Pictures of bricks and their interpretations."""

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from compjax.bricks import Backbone, PerturbedPrior
from compjax.bricks.backbone import States, observed
from compjax.bricks.graph import Graph
from compjax.figures.canvas import ACCENT, axes

MAX_BRICKS = 2000

_MAX_INCHES = 16
_INCHES_A_LETTER = 0.07
_INCHES_A_GENERATION = 0.8


def brick_graph(model: Backbone | PerturbedPrior, *, ax: Axes | None = None) -> Axes:
    """Draw the bricks by generation, roots on top, with a line to each child that one can name.

    The constrained bricks of a perturbed prior are outlined. Names are left out if they cannot fit.

    Args:
        model: A backbone or a perturbed prior, of up to 2,000 bricks.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    return _draw(model, np.zeros(len(model.names), int), ax)


def interpretation(model: Backbone | PerturbedPrior, x: States, *, ax: Axes | None = None) -> Axes:
    """Draw one interpretation on the graph of bricks.

    The bricks that are on are filled, and show their states and their chosen edges.

    Args:
        model: A backbone or a perturbed prior, of up to 2,000 bricks.
        x: One interpretation, with a state for each brick in the order of `model.names`.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    rows = observed(model if isinstance(model, Backbone) else model.backbone, x)
    if len(rows) != 1:
        raise ValueError(f"x must be one interpretation, not {len(rows)}")
    return _draw(model, rows[0], ax)


def _draw(model: Backbone | PerturbedPrior, x: Int[np.ndarray, " brick"], ax: Axes | None) -> Axes:
    graph = model.graph if isinstance(model, Backbone) else model.backbone.graph
    constrained = set() if isinstance(model, Backbone) else {c.brick for c in model.constraints}
    if len(x) > MAX_BRICKS:
        raise ValueError(f"{len(x):,} bricks are too many to draw; the limit is {MAX_BRICKS:,}")
    labels = [
        f"{name}\n= {state}" if state else name for name, state in zip(graph.names, x, strict=True)
    ]
    sizes = np.bincount(graph.generation)
    letters = np.array([len(name) + 3 for name in graph.names])
    width = _INCHES_A_LETTER * (letters * sizes[graph.generation]).max()
    height = _INCHES_A_GENERATION * len(sizes)
    ax = axes(ax, (np.clip(width, 3, _MAX_INCHES), min(height, _MAX_INCHES) + 0.2))
    ax.set(xlim=(0, 1), ylim=(len(sizes) - 0.5, -0.5))
    ax.set_axis_off()

    places = _layout(graph)
    chosen = x[graph.edges[:, 0]] == graph.edges[:, 1]
    for edges, color, weight in (graph.edges, "0.75", 0.8), (graph.edges[chosen], ACCENT, 2):
        ends = places[np.unique(edges[:, ::2], axis=0)]
        ax.add_collection(LineCollection(list(_curves(ends)), color=color, linewidth=weight))

    fills = [ACCENT if state else "white" for state in x]
    rims = [2 if name in constrained else 0.6 for name in graph.names]
    if width > _MAX_INCHES or height > 2 * _MAX_INCHES:
        ax.scatter(
            places[:, 0], places[:, 1], 25, c=fills, edgecolors="0.2", linewidths=rims, zorder=3
        )
        return ax
    for place, label, fill, rim in zip(places, labels, fills, rims, strict=True):
        box = {
            "boxstyle": "round,pad=0.35",
            "facecolor": fill,
            "edgecolor": "0.2",
            "linewidth": rim,
        }
        ink = "0.1" if fill == "white" else "white"
        ax.annotate(
            label, place, ha="center", va="center", size=8, c=ink, bbox=box, parse_math=False
        )
    return ax


def _layout(graph: Graph) -> Float[np.ndarray, "brick 2"]:
    """The barycentre heuristic: each generation spread in order of its parents' mean places."""
    across = np.zeros(len(graph.names))
    for generation in range(graph.generation.max() + 1):
        bricks = np.flatnonzero(graph.generation == generation)
        means = [across[graph.parents[brick]].mean() if generation else 0 for brick in bricks]
        across[bricks[np.argsort(means, kind="stable")]] = (np.arange(len(means)) + 0.5) / len(
            means
        )
    return np.column_stack([across, graph.generation])


def _curves(ends: Float[np.ndarray, "edge 2 2"]) -> Float[np.ndarray, "edge point 2"]:
    """Straight lines, but bowed where they skip a generation and might run under its bricks."""
    t = np.linspace(0, 1, 17)[:, None]
    skips = ends[:, 1:, 1:] - ends[:, :1, 1:] > 1
    outward = np.where(ends[:, :, :1].mean(axis=1, keepdims=True) < 0.5, -1, 1)
    return ends[:, :1] * (1 - t) + ends[:, 1:] * t + skips * outward * t * (1 - t) * (0.5, 0)
