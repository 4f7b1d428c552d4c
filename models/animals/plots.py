"""A picture of the part-sharing experiment."""

import math

from matplotlib.axes import Axes

from compjax.figures.canvas import ACCENT, axes
from compjax.models.animals.sharing import LearningCurves


def learning_curves(curves: LearningCurves, *, ax: Axes | None = None) -> Axes:
    """Plot the mean error against the number of examples, with bars of one standard error.

    Args:
        curves: The result of `models.animals.part_sharing`.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    ax = axes(ax)
    for (name, errors), color in zip(curves.errors.items(), (ACCENT, "0.2"), strict=False):
        bars = errors.std(axis=0) / math.sqrt(max(len(errors) - 1, 1))
        style = {"marker": "o", "markersize": 3, "capsize": 2, "color": color, "label": name}
        ax.errorbar(curves.sizes, errors.mean(axis=0), bars, **style)  # type: ignore[arg-type]
    ax.set(xscale="log", xlabel="examples", ylabel="error", title=f"noise {curves.noise:g}")
    ax.set_xticks(curves.sizes, map(str, curves.sizes))
    ax.minorticks_off()
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    return ax
