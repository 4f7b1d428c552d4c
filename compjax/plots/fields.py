"""Pictures of templates that bend, and of the labels that they carry."""

import jax
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from compjax.core.images import Images, indexable
from compjax.models import Atlas
from compjax.plots.canvas import ACCENT, Sheet, as_picture, contact_sheet
from compjax.plots.mixtures import template_pictures
from compjax.templates import Alignment, TemplateMixture
from compjax.templates.frames import image_points
from compjax.templates.scans import in_frame

_LINES = 7  # Of a grid, along each axis.
_TINT = 0.45  # The opacity of a certain label, under which the template still shows.


def bent_grid(
    model: TemplateMixture,
    images: Images,
    pose: Alignment | None = None,
    *,
    count: int = 8,
    ax: Axes | None = None,
) -> Axes:
    """Draw each image under its template's posed and bent grid, and the template below it.

    A volume shows the slice through the template's centre, and the grid's middle layer.

    Args:
        model: A mixture, which need not bend.
        images: The images to align with it.
        pose: The result of `model.align(images)`, to save finding it again.
        count: How many images to show, from the first.
        ax: Where to draw; by default, a new figure.

    Returns:
        The axes.
    """
    ndim, shape = model.poses.ndim, tuple(side * model.stride for side in model.poses.shape)
    shown = [np.asanyarray(x) for x in indexable(images, ndim, model.image_channels)[:count]]
    pose = jax.tree.map(lambda x: np.asarray(x)[:count], pose or model.align(shown))
    if pose.axes is not None:  # A scan's own slices may cut across the template's layers.
        shown = [np.asarray(x) for x in in_frame(shown, model.poses.voxel_axes)]
        pose = jax.device_get(model.align(shown))
    grids, pictures = list(image_points(model, pose, shape, model.stride)), template_pictures(model)
    if ndim == 3:
        shown = [
            x[int(np.clip(at[0], 0, len(x) - 1))] for x, at in zip(shown, pose.center, strict=True)
        ]
        grids = [x[1:, shape[0] // 2] for x in grids]
        pictures = [_plane(x[shape[0] // 2], 2) for x in np.asarray(model.pixels)]
    flat = min(ndim, 2)
    sheet = Sheet(ax, 2, len(shown), _plane(shown[0], flat))
    for column, (image, grid) in enumerate(zip(shown, grids, strict=True)):
        first, last = sheet.draw(0, column, _plane(image, flat))
        sheet.draw(1, column, pictures[pose.template[column]])
        for line in _lines(grid, image.shape[:flat]):
            line[((line < 0) | (line > 1)).any(axis=1)] = np.nan  # It would stray over the next.
            sheet.ax.plot(*(first + (last - first) * line).T, color=ACCENT, linewidth=0.6)
    return sheet.ax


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


def _plane(image: np.ndarray, ndim: int) -> np.ndarray:
    """One panel, whatever the number of channels."""
    has_panels = image.ndim > ndim and image.shape[-1] != 3
    return as_picture(image.mean(axis=-1) if has_panels else image, ndim)


def _lines(grid: np.ndarray, size: tuple[int, ...]) -> list[np.ndarray]:
    """Lines of (x, y) along a grid of points, in shares of the image's width and height."""
    shares = (np.moveaxis(grid, 0, -1) + 0.5) / size
    picks = [np.rint(np.linspace(0, side - 1, _LINES)).astype(int) for side in grid.shape[1:]]
    if len(size) == 1:
        return [np.array([[x, 0], [x, 1]]) for x in shares[picks[0], 0]]
    return [*shares[picks[0], :, ::-1], *shares[:, picks[1], ::-1].swapaxes(0, 1)]
