"""Pictures of how a fit went."""

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from compjax.figures.canvas import ACCENT, axes
from compjax.inference import Fit
from compjax.inference.fit import steps_text


def objective(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """Plot a fit's objective after each step.

    Args:
        fit: The result of a fit.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    ax = axes(ax)
    ax.plot(fit.objective, marker=".", color=ACCENT)
    status = fit.status.name.lower().replace("_", " ")
    ax.set(xlabel="step", ylabel="objective", title=f"{steps_text(fit.steps)}: {status}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.ticklabel_format(useOffset=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
