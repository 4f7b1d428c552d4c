"""Pictures of an inspection, and of an inspector."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from compjax.core.images import Picture
from compjax.figures.canvas import HALO, as_picture, axes, backdrop, contact_sheet, even_columns
from compjax.figures.outlines import box_outlines
from compjax.io.validation import size_text
from compjax.models.inspector.findings import Inspection
from compjax.models.inspector.model import Inspector

_STYLES = {"unlike": ("#ff5a36", "-"), "misplaced": ("#ffd21f", "-"), "missing": ("#3fd0ff", "--")}
_INCHES, _MOST_PIXELS, _MOST_COLUMNS = 5.0, 1500, 8
_FIRST_TINT, _MOST_OPAQUE = 0.8, 0.45  # A share of the threshold, and of the picture.


def inspection(report: Inspection, picture: Picture, *, ax: Axes | None = None) -> Axes:
    """Draw a picture, tinted where it is unusual, with a numbered box for each finding.

    Args:
        report: The result of `Inspector.inspect`.
        picture: The one that it judged.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    shown, (rows, columns) = backdrop(picture), report.map.shape
    if shown.shape[:2] != (rows, columns):
        sizes = size_text(shown.shape[:2]), size_text((rows, columns))
        raise ValueError(f"the picture is {sizes[0]}, but the report is of one of {sizes[1]}")
    width, height = _INCHES * np.divide((columns, rows), max(rows, columns))
    ax = axes(ax, (max(width, 3.4), height + 0.5))
    ax.imshow(shown)
    step = max(rows, columns) // _MOST_PIXELS + 1
    heat = report.map[::step, ::step] / report.threshold
    tint = colormaps["autumn_r"]((heat - _FIRST_TINT).clip(0, 1))
    tint[..., 3] = _MOST_OPAQUE * (2 * (heat - _FIRST_TINT)).clip(0, 1)
    ax.imshow(tint, extent=(-0.5, columns - 0.5, rows - 0.5, -0.5))
    ax.set_autoscale_on(False)
    for number, finding in enumerate(report.findings, start=1):
        (color, dashes), (top, left, _, across) = _STYLES[finding.kind], finding.box
        box_outlines(ax, np.array(finding.box), color, 1.8, dashes)
        on_right, at_top = left > 0.7 * columns, top < 0.06 * max(rows, columns)
        text = ax.text(left + on_right * across, top, f"{number} {finding.kind}", color=color)
        text.set(size=9, path_effects=HALO, in_layout=False)
        text.set(ha="right" if on_right else "left", va="top" if at_top else "bottom")
    verdict = "Faulty" if report.faulty else "Good"
    ax.set_title(f"{verdict}: score {report.score:.2f}, threshold {report.threshold:.2f}", size=10)
    ax.set_axis_off()
    return ax


def layouts(model: Inspector) -> Axes:
    """Each layout, with its cells' first three channels as colours."""
    cells = np.asarray(model.layouts.cells)[..., :3]
    pictures = np.split(as_picture(np.vstack(cells / cells.std(axis=(0, 1, 2))), 2), len(cells))
    return contact_sheet(None, pictures, even_columns(len(pictures), _MOST_COLUMNS))
