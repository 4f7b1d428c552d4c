"""Pictures of what perturbation did."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from compjax.figures.canvas import ACCENT, axes
from compjax.inference import PerturbationFit
from compjax.plots.fits import objective

MAX_PANELS = 24

_COLUMNS = 4
_MAX_BARS = 64
_MAX_TICKS = 6
_WITNESSES = {
    "constructed": "constructed witness",
    "given": "given witness",
    "limit": "limit",
    "none": "last law",
}


def attribute_laws(
    fit: PerturbationFit, which: Sequence[int] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot each attribute's law P(a | G) before and after perturbation, with its target r(a).

    Args:
        fit: The result of `inference.perturb`.
        which: The indices of up to 24 constraints; by default, the first 24.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes, whose `child_axes` hold a panel for each constraint.
    """
    constraints = fit.model.constraints
    which = range(min(len(constraints), MAX_PANELS)) if which is None else which
    if not 1 <= len(which) <= MAX_PANELS or not set(which) <= set(range(len(constraints))):
        raise ValueError(f"pick 1 to {MAX_PANELS} of the {len(constraints)} constraints, by index")
    columns = min(len(which), _COLUMNS)
    rows = -(-len(which) // columns)
    ax = axes(ax, (max(2.8 * columns, 3.6), 1.9 * rows + 0.4))
    ax.set_axis_off()
    for place, index in enumerate(which):
        row, column = divmod(place, columns)
        corner = (column + 0.16) / columns, (rows - row - 0.84) / rows
        panel = ax.inset_axes((*corner, 0.8 / columns, 0.68 / rows))
        panel.set_title(constraints[index].event, size=9, parse_math=False)
        target = np.asarray(constraints[index].target)
        _laws(panel, fit.laws_before[index].ravel(), fit.laws_after[index].ravel(), target)
    handles = panel.get_legend_handles_labels()
    ax.legend(*handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax


def _laws(panel: Axes, before: np.ndarray, after: np.ndarray, target: np.ndarray) -> None:
    cells = np.arange(target.size)
    for law, shift, color, label in (before, -0.2, "0.7", "before"), (after, 0.2, ACCENT, "after"):
        if target.size <= _MAX_BARS:
            panel.bar(cells + shift, law, 0.4, color=color, label=label)
        else:
            panel.plot(law, drawstyle="steps-mid", color=color, linewidth=1, label=label)
    panel.hlines(target.ravel(), cells - 0.45, cells + 0.45, color="0.1", lw=1, label="target")
    ticks = cells[:: -(-target.size // _MAX_TICKS)]
    values = np.transpose(np.unravel_index(ticks, target.shape))
    panel.set_xticks(ticks, [",".join(map(str, value)) for value in values])
    panel.yaxis.set_major_locator(MaxNLocator(3))
    panel.tick_params(labelsize=8)
    panel.spines[["top", "right"]].set_visible(False)


def kl_trace(fit: PerturbationFit, *, ax: Axes | None = None) -> Axes:
    """Plot KL(W, P) after each sweep: the divergence that Theorem 4 says cannot rise.

    Args:
        fit: The result of `inference.perturb`.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    ax = objective(fit, ax=ax)
    ax.set(xlabel="sweep", ylabel=f"KL({_WITNESSES[fit.check]}, P)")
    return ax
