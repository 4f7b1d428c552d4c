"""Pictures of ROC curves."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from compjax.figures.canvas import ACCENT, axes
from compjax.models.roc import Curve, World, flat_world, hierarchical_world

_STYLES: dict[str, dict[str, Any]] = {
    "optimal": {"linestyle": ":", "color": "0.1", "linewidth": 2, "zorder": 3},
    "parts": {"linestyle": "-", "color": ACCENT},
    "null": {"linestyle": "--", "color": "#2e6f9e"},
}
_trivial_world = partial(hierarchical_world, composed=[[1.0]], chance=[[0.5, 0.5]] * 2)
_FIGURES: dict[str, tuple[Callable[[int], World], tuple[int, ...]]] = {
    "2.3": (flat_world, (3, 6, 9, 12)),
    "2.4": (hierarchical_world, (2, 5, 10, 50)),
    "2.5": (_trivial_world, (2, 5, 10, 50)),
    "2.6": (_trivial_world, (12, 15, 20, 25)),
}


def roc_curves(
    curves: World | Curve | Mapping[str, Curve], *, log: bool = False, ax: Axes | None = None
) -> Axes:
    """Plot ROC curves, with the area above each in the legend.

    Stars mark the corners of a hierarchical world's limit curve, unless `log` is set.

    Args:
        curves: A world, for its exact optimal, parts and null curves; one curve; or curves by name.
        log: Plot misses against false alarms on logarithmic axes, where curves that hug the corner
            come apart.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    ax = axes(ax, (4.2, 4))
    named = _by_name(curves)
    for name, curve in named.items():
        points = np.array([curve.false_alarm, curve.miss if log else curve.detection])
        if log:
            points = points[:, (points > 0).all(axis=0)]
        ax.plot(*points, label=f"{name}  {curve.area_above:.4g}", **_STYLES.get(name, {}))
    if isinstance(curves, World):
        if not (curves.is_flat or log):
            limit = curves.limit_curve("optimal")
            corners = (limit.false_alarm, limit.detection)
            ax.plot(*corners, "*", color="0.1", label="limit", clip_on=False, zorder=4)
        ax.set_title(f"n = {curves.n}")
    if log:
        least = min(curve.area_above or 1 for curve in named.values())
        span = (least / 1000, 1.5)
        ax.set(xscale="log", yscale="log", xlim=span, ylim=span, ylabel="miss rate")
    else:
        ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal", ylabel="detection rate")
    ax.set_xlabel("false-alarm rate")
    ax.spines[["top", "right"]].set_visible(False)
    style: dict[str, Any] = {"frameon": False, "fontsize": 8, "title_fontsize": 8}
    legend = ax.legend(title="area above", loc="lower left" if log else "lower right", **style)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return ax


def roc_figure(number: str, *, ax: Axes | None = None) -> Axes:
    """Redraw an ROC figure of Zhang's thesis, with exact curves in place of empirical ones.

    Args:
        number: The figure, which is "2.3", "2.4", "2.5" or "2.6".
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes, whose `child_axes` are the four panels.
    """
    if str(number) not in _FIGURES:
        raise ValueError(f"number must be one of {', '.join(_FIGURES)}, not {number!r}")
    world, sizes = _FIGURES[str(number)]
    ax = axes(ax, (8, 8))
    ax.set_axis_off()
    for index, n in enumerate(sizes):
        row, column = divmod(index, 2)
        panel = ax.inset_axes((0.08 + 0.5 * column, 0.56 - 0.5 * row, 0.4, 0.4))
        roc_curves(world(n), ax=panel)
    return ax


def _by_name(curves: World | Curve | Mapping[str, Curve]) -> Mapping[str, Curve]:
    if isinstance(curves, World):
        return {test: curves.curve(test) for test in ("optimal", "parts", "null")}
    return {"score": curves} if isinstance(curves, Curve) else curves
