"""Whether images are of a size to be aligned, and which poses are too large to fit in them."""

import numpy as np
from jaxtyping import Int

from compjax.core.images import CheckedImages, ImageError, image_sizes, layout_hint
from compjax.io.validation import size_text
from compjax.templates.pose_search import pose_search
from compjax.templates.poses import PoseGrid
from compjax.templates.projection import banks

MAX_ALIGNED_VALUES = 2**22  # Aligning holds a whole image's scores at once, as a scan does not.

_MOST_LISTED = 24  # More poses would make a warning too long to read.


def check_alignable(images: CheckedImages, grid: PoseGrid, stride: int = 1) -> None:
    """Refuse an image of cells in which no pose of `grid` fits, or that is too large to align."""
    extents = np.concatenate([bank.extents for bank in banks(grid)])
    sizes, first = np.unique(image_sizes(images), axis=0, return_index=True)
    for index, size in sorted(zip(first, sizes, strict=True), key=lambda pair: pair[0]):
        text = size_text(size * stride)
        if size.prod() * images[0].shape[-1] > MAX_ALIGNED_VALUES:
            limit = f"{MAX_ALIGNED_VALUES:,} values"
            raise ImageError(index, f"{text} is over the limit of {limit}; shrink it")
        if not (extents - 2 * grid.margins <= size).all(axis=1).any():
            least = size_text((min(extents, key=np.prod) - 2 * grid.margins) * stride)
            hint = layout_hint(images[index].shape) if stride == 1 else ""
            raise ImageError(
                index, f"at {text} it is smaller than the template, which needs {least}{hint}"
            )


def lost_poses(
    sizes: Int[np.ndarray, "image axis"], grid: PoseGrid, stride: int = 1, *, in_all: bool = False
) -> str:
    """A warning that names the scales and rotations for which images have no room.

    Args:
        sizes: Those of the images, in cells.
        grid: The poses.
        stride: The side of a cell, in pixels.
        in_all: Name only the poses that fit in no image, and not all that miss one.

    Returns:
        The text, which is empty if nothing is lost or there is no choice of pose.
    """
    if not grid.projects or not pose_search(grid).skips_large_poses:
        return ""
    sizes = np.unique(sizes, axis=0)
    extents = np.stack([bank.extents for bank in banks(grid)]) - 2 * grid.margins
    extents = extents.reshape(len(grid.scales), len(grid.rotations), -1, grid.ndim)
    # A pose is tried if it fits at any of its sub-pixel offsets.
    fits = np.array([(extents <= size).all(axis=-1).any(axis=-1) for size in sizes])
    lost = np.asarray(~fits.any(axis=0) if in_all else ~fits.all(axis=0))
    if not lost.any():
        return ""
    cramped = sizes[~fits.all(axis=(1, 2))]
    where = size_text(min(cramped, key=np.prod) * stride)
    where += " and other sizes" * (len(cramped) > 1)
    shape = size_text([side * stride for side in grid.shape])
    needed = size_text(extents.max(axis=(0, 1, 2)) * stride)
    rounder = " or a round mask" if (lost.any(axis=1) & ~lost.all(axis=1)).any() else ""
    return (
        f"in images of {where}, a template of {shape} has no room for {_named(lost, grid)}, "
        f"so those poses are not tried; pad the images to {needed}, "
        f"or give the template a smaller shape{rounder}"
    )


def _named(lost: np.ndarray, grid: PoseGrid) -> str:
    """The poses that are true in a table of scales by rotations, in words."""
    phrases = []
    if (whole := np.asarray(lost.all(axis=1))).any():
        phrases.append(_some_of("scales", grid.scales, whole))
    for scale, row in zip(grid.scales, lost, strict=True):
        if row.any() and not row.all():
            at = f" at scale {scale:g}" * (len(grid.scales) > 1)
            phrases.append(_some_of("rotations", grid.rotations, row) + at)
    return ", nor for ".join(phrases)


def _some_of(name: str, values: tuple[float, ...], chosen: np.ndarray) -> str:
    texts = [f"{value:g}" for value in np.compress(chosen, values)]
    listing = ", ".join(texts[:_MOST_LISTED]) + ", ..." * (len(texts) > _MOST_LISTED)
    return f"{len(texts)} of {len(values)} {name} ({listing})"
