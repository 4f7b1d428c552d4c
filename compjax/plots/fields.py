"""Pictures of templates that bend."""

import jax
import numpy as np
from matplotlib.axes import Axes

from compjax.core.images import Images, indexable
from compjax.figures.canvas import ACCENT, Sheet, as_picture, template_pictures
from compjax.templates import Alignment, TemplateMixture
from compjax.templates.frames import image_points
from compjax.templates.scans import in_frame

_LINES = 7  # Of a grid, along each axis.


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
