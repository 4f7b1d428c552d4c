"""A picture of a reader."""

import numpy as np
from matplotlib.axes import Axes

from compjax.figures.canvas import as_strokes, contact_sheet
from compjax.models.reader.model import Reader


def glyphs(reader: Reader, *, ax: Axes | None = None) -> Axes:
    """Draw the most used template of each character that a reader knows.

    Args:
        reader: The reader.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    weights = np.reshape(reader.glyphs.weights, (len(reader.alphabet), -1))
    most_used = np.arange(len(weights)) * weights.shape[1] + weights.argmax(axis=1)
    pictures = [as_strokes(x) for x in np.asarray(reader.glyphs.templates)[most_used]]
    return contact_sheet(ax, pictures, min(len(pictures), 12), list(reader.alphabet))
