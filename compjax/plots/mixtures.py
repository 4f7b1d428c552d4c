"""Pictures of template mixtures."""

import math
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes

from compjax.inference import Fit
from compjax.plots.canvas import ACCENT, Sheet, as_picture
from compjax.templates import Alignment, PoseGrid, TemplateMixture
from compjax.templates.images import Images
from compjax.templates.poses import rotation_matrix


def templates(
    model: TemplateMixture, *, columns: int | None = None, ax: Axes | None = None
) -> Axes:
    """Each template above its index and its weight."""
    pictures = [as_picture(template, model.poses.ndim) for template in np.asarray(model.templates)]
    widest = {1: 6, 2: 10, 3: 3}[model.poses.ndim]
    columns = columns or math.ceil(len(pictures) / math.ceil(len(pictures) / widest))
    sheet = Sheet(ax, math.ceil(len(pictures) / columns), columns, pictures[0], captions=True)
    for index, (picture, weight) in enumerate(zip(pictures, model.weights, strict=True)):
        sheet.draw(*divmod(index, columns), picture, f"#{index}  {weight:.1%}")
    return sheet.ax


def evolution(fit: Fit[TemplateMixture], *, rows: int = 7, ax: Axes | None = None) -> Axes:
    """The templates at up to `rows` steps of a fit, closer together early on, when most changes."""
    if not fit.history:
        raise ValueError("this fit has no history; pass keep_history=True to fit_templates")
    steps = np.unique(np.rint(np.geomspace(1, len(fit.history), rows)).astype(int)) - 1
    ndim = fit.model.poses.ndim
    table = [[as_picture(x, ndim) for x in np.asarray(fit.history[i].templates)] for i in steps]
    sheet = Sheet(ax, len(table), len(table[0]), table[0][0])
    for row, pictures in enumerate(table):
        for column, picture in enumerate(pictures):
            sheet.draw(row, column, picture)
    sheet.ax.set_yticks(np.arange(len(steps)) * sheet.pitch[1] + sheet.height / 2, map(str, steps))
    sheet.ax.tick_params(length=0)
    sheet.ax.set_ylabel("step")
    return sheet.ax


def aligned(
    model: TemplateMixture,
    images: Images,
    pose: Alignment | None = None,
    *,
    count: int = 12,
    ax: Axes | None = None,
) -> Axes:
    """The first `count` images with their poses outlined, above their crops and their templates.

    Pass the result of `model.align(images)` as `pose` to save finding it again.
    """
    shown = [np.asarray(image) for image in images[:count]]
    pose = jax.tree.map(lambda x: np.asarray(x)[:count], pose or model.align(shown))
    grid = model.poses
    table: list[Any] = [shown, model.crops(shown, pose), np.asarray(model.templates)[pose.template]]
    sheet = Sheet(ax, 3, len(shown), as_picture(shown[0], grid.ndim))
    for row, pictures in enumerate(table):
        for column, picture in enumerate(pictures):
            first, last = sheet.draw(row, column, as_picture(picture, grid.ndim))
            if row == 0 and (grid.ndim == 1 or (grid.ndim == 2 and model.channels in (1, 3))):
                where = (x[column] for x in (pose.center, pose.scale, pose.rotation))
                x, y = (first + (last - first) * _outline(grid, picture.shape, *where)).T
                sheet.ax.fill(x, y, fill=False, color=ACCENT, linewidth=1)
    middles = np.arange(3) * sheet.pitch[1] + sheet.height / 2
    sheet.ax.set_yticks(middles, ["input", "aligned", "template"])
    sheet.ax.tick_params(length=0)
    return sheet.ax


def _outline(
    grid: PoseGrid, size: tuple[int, ...], center: np.ndarray, scale: float, rotation: float
) -> np.ndarray:
    """The corners of a posed template as (x, y), in shares of the image's width and height."""
    square = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]]) / 2
    offsets = scale * square[:, -grid.ndim :] * grid.shape @ rotation_matrix(rotation, grid.ndim).T
    corners = (center + offsets + 0.5) / size[: grid.ndim]
    return corners[:, ::-1] if grid.ndim == 2 else np.column_stack([corners, square[:, 0] + 0.5])
