"""Pictures of template mixtures."""

import jax
import numpy as np
from matplotlib.axes import Axes

from compjax.core.images import Images, Picture, indexable
from compjax.figures.canvas import (
    ACCENT,
    Sheet,
    as_picture,
    axes,
    backdrop,
    contact_sheet,
    even_columns,
    template_pictures,
    weight_captions,
)
from compjax.inference import Fit, TemplateCount
from compjax.templates import Alignment, ScoreMap, TemplateMixture
from compjax.templates.frames import image_points


def templates(
    model: TemplateMixture, *, columns: int | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each template of a mixture above its index and its weight.

    Args:
        model: The mixture.
        columns: The number in a row; by default up to 10, or 6 for series and 3 for volumes.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    pictures = template_pictures(model)
    widest = {1: 6, 2: 10, 3: 3}[model.poses.ndim]
    columns = columns or even_columns(len(pictures), widest)
    return contact_sheet(ax, pictures, columns, weight_captions(model.weights))


def evolution(fit: Fit[TemplateMixture], *, rows: int = 7, ax: Axes | None = None) -> Axes:
    """Draw the templates as they were at several steps of a fit, a row for each step.

    The steps are closer together early on, when most changes.

    Args:
        fit: The result of `inference.fit_templates` with `keep_history=True`.
        rows: The most steps to show.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    if not fit.history:
        raise ValueError("this fit has no history; pass keep_history=True to fit_templates")
    steps = np.unique(np.rint(np.geomspace(1, len(fit.history), rows)).astype(int)) - 1
    table = [template_pictures(fit.history[step]) for step in steps]
    sheet = Sheet(ax, len(table), len(table[0]), table[0][0])
    sheet.draw_rows(table)
    sheet.label_rows(steps)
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
    """Draw images with their poses outlined, above their aligned crops and their templates.

    Args:
        model: The mixture.
        images: The images to align with it.
        pose: The result of `model.align(images)`, to save finding it again.
        count: How many images to show, from the first.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    arrays = indexable(images, model.poses.ndim, model.image_channels)
    shown = [np.asanyarray(image) for image in arrays[:count]]
    pose = jax.tree.map(lambda x: np.asarray(x)[:count], pose or model.align(shown))
    grid = model.poses
    pictures = template_pictures(model)
    table = [[as_picture(x, grid.ndim) for x in row] for row in (shown, model.crops(shown, pose))]
    table.append([pictures[index] for index in pose.template])
    outlined = grid.ndim == 1 or (grid.ndim == 2 and np.shape(shown[0])[2:] in ((), (1,), (3,)))
    sheet = Sheet(ax, 3, len(shown), as_picture(shown[0], grid.ndim))
    for row, pictures in enumerate(table):
        for column, picture in enumerate(pictures):
            first, last = sheet.draw(row, column, picture)
            if row == 0 and outlined:
                x, y = (first + (last - first) * _outline(model, pose, column, shown[column])).T
                sheet.ax.fill(x, y, fill=False, color=ACCENT, linewidth=1)
    sheet.label_rows(["input", "aligned", "template"])
    return sheet.ax


def score_map(found: ScoreMap, image: Picture, *, ax: Axes | None = None) -> Axes:
    """Draw the positive log-ratios of a score map as a heat map over its picture.

    Args:
        found: One of the maps that `scan` returns.
        image: The picture that was scanned.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    ax = axes(ax)
    ax.imshow(backdrop(image))
    if found.log_ratio.size:
        glow = np.maximum(found.log_ratio, 0)
        alpha = np.sqrt(glow / (glow.max() or 1))
        mesh = ax.pcolormesh(found.columns, found.rows, glow, cmap="inferno", alpha=alpha)
        ax.figure.colorbar(mesh, ax=ax, label="log-ratio")
    ax.set(xticks=[], yticks=[], title=f"scale {found.scale:g}")
    return ax


def template_count(choice: TemplateCount, *, ax: Axes | None = None) -> Axes:
    """Plot the held-out log-ratio for each number of templates, with the chosen one marked.

    Args:
        choice: The result of `inference.choose_n_templates`.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    ax = axes(ax)
    ax.errorbar(choice.counts, choice.held_out, choice.errors, marker=".", color="0.2")
    ax.axvline(choice.best, color=ACCENT)
    ax.set(xlabel="templates", ylabel="held-out log-ratio", xscale="log")
    ax.set_xticks(choice.counts, map(str, choice.counts))
    ax.set_xticks([], minor=True)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _outline(model: TemplateMixture, pose: Alignment, index: int, image: np.ndarray) -> np.ndarray:
    """The edge of a posed template as (x, y), in shares of the image's width and height."""
    grid = model.poses
    shape = tuple(side * model.stride + 1 for side in grid.shape)  # The corners of its pixels.
    own = jax.tree.map(lambda x: x[index : index + 1], pose)
    (points,) = image_points(model, own, shape, model.stride)
    if grid.ndim == 1:
        left, right = (points[0, [0, -1]] + 0.5) / len(image)
        return np.clip([[left, 0], [right, 0], [right, 1], [left, 1]], 0, 1)
    # Down the left of the mask's rows, and back up their right.
    support = grid.support.repeat(model.stride, axis=0).repeat(model.stride, axis=1)
    rows = np.flatnonzero(support.any(axis=1))
    left, right = support[rows].argmax(axis=1), shape[1] - 1 - support[rows, ::-1].argmax(axis=1)
    top, bottom = np.arange(left[0], right[0]), np.arange(left[-1], right[-1])
    sides = [
        (rows, left),
        (rows[-1] + 1, bottom),
        (rows[::-1] + 1, right[::-1]),
        (rows[0], top[::-1]),
    ]
    edge = np.hstack([points[:, row, column] for row, column in sides]).T
    return np.clip((edge + 0.5) / image.shape[:2], 0, 1)[:, ::-1]
