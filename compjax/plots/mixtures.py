"""Pictures of template mixtures."""

import math

import jax
import numpy as np
from matplotlib.axes import Axes

from compjax.inference import Fit, TemplateCount
from compjax.plots.canvas import ACCENT, Sheet, as_picture, as_strokes, axes, backdrop
from compjax.templates import Alignment, PoseGrid, ScoreMap, TemplateMixture
from compjax.templates.images import Images, Picture, indexable
from compjax.templates.poses import rotation_matrix

_LEFT_OUT = (0.75, 0.85, 1.0)


def templates(
    model: TemplateMixture, *, columns: int | None = None, ax: Axes | None = None
) -> Axes:
    """Each template above its index and its weight."""
    pictures = template_pictures(model)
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
    table = [template_pictures(fit.history[step]) for step in steps]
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
    arrays = indexable(images, model.poses.ndim, model.image_channels)
    shown = [np.asarray(image) for image in arrays[:count]]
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
                where = (x[column] for x in (pose.center, pose.scale * model.stride, pose.rotation))
                x, y = (first + (last - first) * _outline(grid, shown[column].shape, *where)).T
                sheet.ax.fill(x, y, fill=False, color=ACCENT, linewidth=1)
    middles = np.arange(3) * sheet.pitch[1] + sheet.height / 2
    sheet.ax.set_yticks(middles, ["input", "aligned", "template"])
    sheet.ax.tick_params(length=0)
    return sheet.ax


def score_map(found: ScoreMap, image: Picture, *, ax: Axes | None = None) -> Axes:
    """The positive log-ratios of one of `scan`'s maps, glowing over the picture."""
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
    """The held-out log-ratio for each number of templates, with the chosen one marked."""
    ax = axes(ax)
    ax.errorbar(choice.counts, choice.held_out, choice.errors, marker=".", color="0.2")
    ax.axvline(choice.best, color=ACCENT)
    ax.set(xlabel="templates", ylabel="held-out log-ratio", xticks=choice.counts)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def template_pictures(model: TemplateMixture) -> list[np.ndarray]:
    """Each template ready to draw, tinted where its learned mask leaves it out."""
    ndim, oriented = model.poses.ndim, model.front_end and model.front_end.orientations
    stack = np.asarray(model.pixels)
    if model.masks is not None:
        masks = np.asarray(model.masks)[..., None]
        masks = masks / masks.max(axis=tuple(range(1, masks.ndim)), keepdims=True)
        stack = stack * masks
    pictures = [as_strokes(x) if oriented else as_picture(x, ndim) for x in stack]
    if model.masks is not None and ndim == 2 and model.channels in (1, 3):
        return [m * x + (1 - m) * _LEFT_OUT for m, x in zip(masks, pictures, strict=True)]
    return pictures


def _outline(
    grid: PoseGrid, size: tuple[int, ...], center: np.ndarray, scale: float, rotation: float
) -> np.ndarray:
    """The corners of a posed template as (x, y), in shares of the image's width and height."""
    square = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]]) / 2
    offsets = scale * square[:, -grid.ndim :] * grid.shape @ rotation_matrix(rotation, grid.ndim).T
    corners = (center + offsets + 0.5) / size[: grid.ndim]
    return corners[:, ::-1] if grid.ndim == 2 else np.column_stack([corners, square[:, 0] + 0.5])
