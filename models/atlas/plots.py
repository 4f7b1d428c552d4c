"""A picture of an atlas."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from compjax.figures.canvas import as_picture, contact_sheet
from compjax.models.atlas.model import Atlas

_TINT = 0.45  # The opacity of a certain label, under which the template still shows.


def atlas(model: Atlas, *, ax: Axes | None = None) -> Axes:
    """Draw each template of an atlas, tinted by the probabilities of its labels.

    Args:
        model: The atlas. A volume shows its three middle slices.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    ndim, chances = model.mixture.poses.ndim, np.asarray(model.probabilities)
    inner = [index for index, label in enumerate(model.labels) if label != model.outside]
    colors = colormaps["tab10"](np.arange(len(inner)) % 10)[:, :3]
    pictures = []
    for template, own in zip(np.asarray(model.mixture.pixels), chances[..., inner], strict=True):
        grey = template.mean(axis=-1, keepdims=True)
        grey = (grey - grey.min()) / (np.ptp(grey) or 1)
        if grey.shape[:-1] != own.shape[:-1]:  # Under a front end a template has cells, not pixels.
            grey = np.zeros_like(own[..., :1])
        tinted = grey * (1 - _TINT * own.sum(axis=-1, keepdims=True)) + _TINT * own @ colors
        pictures.append(as_picture(tinted, ndim))
    return contact_sheet(ax, pictures, min(len(pictures), 3))
