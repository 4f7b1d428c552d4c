"""The picture of a model of landmarks: its layout."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse

from compjax.figures.canvas import axes
from compjax.figures.colors import point_color
from compjax.models.landmarks.model import Landmarks

_MOST_NAMED = 30


def draw_layout(model: Landmarks) -> Axes:
    """Each point at its usual place in pixels, with an ellipse of one deviation, and the tree."""
    ax, layout, unit = axes(None, (6, 6)), model.placer.layout, model.placer.shape.unit
    means, count = unit * np.asarray(layout.means)[:, ::-1], len(model.points)
    for ends in layout.ends:
        ax.plot(*means[ends].T, color="0.4", linewidth=1)
    for index, (name, mean) in enumerate(zip(model.points, means, strict=True)):
        precisions, directions = np.linalg.eigh(np.asarray(layout.precisions[index]))
        angle, color = np.degrees(np.arctan2(*directions[:, 0])), point_color(index, count)
        ax.add_patch(
            Ellipse(mean, *(2 * unit / np.sqrt(precisions)), angle=angle, color=color, alpha=0.35)
        )
        ax.plot(*mean, "o", color=color, markeredgecolor="black")
        if count <= _MOST_NAMED:
            ax.annotate(name, mean, (4, 4), textcoords="offset points", size=8, parse_math=False)
    ax.set(
        aspect="equal",
        xlim=(-1.3 * unit, 1.3 * unit),
        ylim=(1.3 * unit, -1.3 * unit),
        xlabel="pixels",
    )
    ax.set_title(model.kind, parse_math=False)
    return ax
