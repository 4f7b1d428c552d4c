"""A picture of digit strings."""

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from matplotlib.axes import Axes

from compjax.figures.canvas import ACCENT, Sheet, as_picture
from compjax.io.validation import check_key
from compjax.models.strokes.model import DigitStrings


def digit_strings(
    key: PRNGKeyArray, model: DigitStrings, rows: int = 5, *, ax: Axes | None = None
) -> Axes:
    """Draw digit strings sampled from the backbone, beside strings from the perturbed prior.

    This is Figure 1.4 of Zhang's thesis.

    Args:
        key: A JAX random key.
        model: The model of digit strings.
        rows: The number of strings on each side.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    if rows < 1:
        raise ValueError(f"rows must be 1 or more, not {rows}")
    keys = jax.random.split(check_key(key))
    sides = [model.interpret(keys[side], (rows,), perturbed=bool(side)) for side in (0, 1)]
    pictures = [[as_picture(-image, 2) for image in model.render(x)] for x in sides]
    sheet = Sheet(ax, rows, 2, pictures[0][0], captions=True)
    for side, x in enumerate(sides):
        for row, digits in enumerate(model.digits(x).tolist()):
            sheet.draw(row, side, pictures[side][row], "".join(map(str, digits)))
    sheet.ax.axvline((1 + sheet.pitch[0]) / 2, color=ACCENT, linewidth=1)
    sheet.ax.set_xticks(0.5 + sheet.pitch[0] * np.arange(2), ["backbone", "perturbed prior"])
    sheet.ax.tick_params(labeltop=True, labelbottom=False, length=0)
    return sheet.ax
