"""An atlas: templates that bend, with the chance and the look of each label at each pixel.

The bent template gives a pixel its prior. Bayes' rule then weighs the pixel's own brightness, which
places an edge more finely than a smooth field can.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray
from scipy import ndimage, special

from compjax import inference
from compjax.core.images import Images, Picture, check_images, indexable
from compjax.core.pytrees import take
from compjax.io.atomic import PathLike
from compjax.io.conversion import as_image
from compjax.io.resampling import labels_on_grid, voxel_text
from compjax.io.schema import check_shapes
from compjax.io.segmentations import read_segmented
from compjax.io.sources import spatial_axes
from compjax.io.storage import storable
from compjax.io.validation import check_key, size_text
from compjax.templates import Alignment, ImageError, TemplateMixture
from compjax.templates.scans import in_one_frame

MAX_LABELS = 256

# An axis this short is colour. A thinner volume would have no room to bend.
_MOST_COLORS = 4
# A label's look at a pixel pools its neighbours, under a Gaussian of this many pixels, and this
# share of an image with its look over the whole template.
_POOLING, _PRIOR_IMAGES = 1.0, 0.1


@storable("atlas")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Atlas:
    """A probabilistic atlas, which labels a new volume or picture by bending a template onto it.

    Attributes:
        mixture: The templates.
        probabilities: The chance of each label at each pixel of each template.
        means: Each label's brightness there, in an image of mean 0 and variance 1 on the template.
        variances: The variance of that brightness.
        labels: The numbers that the segmentations used, in rising order.
        outside: The label of what lies past a template's edges.
        least_variance: Added to `variances`, so that no label that was flat rules out all else.
    """

    mixture: TemplateMixture
    probabilities: Float[Array, "template *shape label"]
    means: Float[Array, "template *shape label channel"]
    variances: Float[Array, "template *shape label channel"]
    labels: tuple[int, ...] = field(metadata={"static": True})
    outside: int = field(metadata={"static": True})
    least_variance: float = field(default=0.01, metadata={"static": True})

    @property
    def voxel_size(self) -> tuple[float, ...] | None:
        """That which scans are brought to, or None if it was not learned from scans."""
        return self.mixture.poses.voxel_size

    def segment(self, image: Picture) -> Int[np.ndarray, "*size"]:
        """The most probable label of each pixel.

        Args:
            image: One volume or picture, like those that the atlas was fitted to.

        Returns:
            Labels on the image's own grid.
        """
        return np.array(self.labels)[self.predict_proba(image).argmax(axis=-1)]

    def predict_proba(self, image: Picture) -> Float[np.ndarray, "*size label"]:
        """The chance of each label at each pixel, given its brightness and the best bent template.

        Args:
            image: One volume or picture, like those that the atlas was fitted to.

        Returns:
            Probabilities on the image's own grid, in the order of `labels`.
        """
        mixture, ndim = self.mixture, self.mixture.poses.ndim
        pixels = as_image(image, ndim, mixture.image_channels)
        pose = jax.device_get(mixture.align([pixels]))
        pixels = np.asarray(pixels)
        prior, means, variances = (
            _pasted(mixture, np.asarray(x)[pose.template], pose, pixels.shape[:ndim])
            for x in (self.probabilities, self.means, self.variances)
        )
        prior[..., self.labels.index(self.outside)] += np.maximum(1 - prior.sum(axis=-1), 0)
        variances += self.least_variance
        errors = _brightness(mixture, pixels, pose)[..., None, :] - means
        log_likelihood = -(errors**2 / variances + np.log(variances)).sum(axis=-1) / 2
        return special.softmax(special.xlogy(1, prior) + log_likelihood, axis=-1)

    def _check_stored(self) -> None:
        mixture, labels = self.mixture, self.labels
        sides = (side * mixture.stride for side in mixture.poses.shape)
        table = (len(mixture.templates), *sides, len(labels))
        by_channel = (*table, *np.shape(self.means)[-1:])
        check_shapes(self, probabilities=table, means=by_channel, variances=by_channel)
        if self.outside not in labels:
            raise ValueError("outside is none of the labels")
        if not 0 < self.least_variance < np.inf:
            raise ValueError("least_variance must be above 0")

    def __repr__(self) -> str:
        count, shape = len(self.probabilities), size_text(np.shape(self.probabilities)[1:-1])
        if axes := self.mixture.poses.voxel_axes:
            shape += f" voxels of {voxel_text(axes)}"
        return f"Atlas({count} template{'s' * (count > 1)} of {shape}, {len(self.labels)} labels)"


def fit_atlas(
    key: PRNGKeyArray,
    images: Images,
    segmentations: Iterable[ArrayLike] | PathLike,
    *,
    n_templates: int = 1,
    shape: Iterable[int] | None = None,
    progress: bool = True,
    **options: Any,
) -> Atlas:
    """Learn templates that bend from the images alone, and average the labels in their frames.

    Args:
        key: The source of randomness.
        images: Volumes or pictures, which may differ in size. Scans are brought to one frame by
            their headers; other arrays must share their axes and the size of a pixel.
        segmentations: For each, whole numbers on its grid, or a scan of them on any. They say how
            many axes are spatial. If both are given as folders or files, they pair up by name.
        n_templates: How many templates to learn.
        shape: Their size; by default, the images' median.
        progress: Show a progress bar on standard error.
        **options: For `inference.fit_templates`, such as `rotations` or `stiffness`.

    Returns:
        The atlas.

    Examples:
        >>> key, (digits, labels) = jax.random.key(0), cj.datasets.digits()
        >>> zeros = digits[labels == 0][:13]
        >>> atlas = models.fit_atlas(key, zeros[:12], zeros[:12] > 0.5)
        >>> bool(np.mean(atlas.segment(zeros[12]) == (zeros[12] > 0.5)) > 0.95)
        True
    """
    check_key(key)
    given: Any = segmentations
    if (label_files := _paths(segmentations)) and (files := _paths(images)):
        _, images, given = read_segmented(files, label_files, spatial_axes(files))
    elif label_files:
        raise ValueError("files of segmentations pair up by name, so give the images as files too")
    maps = [_checked_labels(x, index) for index, x in enumerate(given)]
    if not maps:
        raise ValueError("there are no segmentations")
    ndim = maps[0].ndim
    checked = list(indexable(images, ndim))
    maps = _paired(checked, maps)
    labels = np.unique(np.concatenate([np.unique(x) for x in maps]))
    if len(labels) > MAX_LABELS:
        raise ValueError(f"{len(labels):,} labels are over the limit of {MAX_LABELS}")

    framed = list(in_one_frame(checked, ndim))
    sizes = np.array([np.shape(x)[:ndim] for x in framed])
    sides = np.median(sizes, axis=0).astype(int) if shape is None else np.array(list(shape))
    # Room for the smallest image, and for new ones that are smaller still.
    lack = np.maximum(sides - sizes.min(axis=0), 0) if len(sides) == ndim else 0
    overhang = np.minimum((lack + 1) // 2 + sides // 8, sides)
    options = {"deform": True, "overhang": overhang, "progress": progress} | options
    fit = inference.fit_templates(key, framed, n_templates, sides.tolist(), **options)

    codes = [np.searchsorted(labels, x) for x in maps]
    # What lies past a template is taken to have the commonest label of the images' borders.
    edges = [x.take(end, axis).ravel() for x in codes for axis in range(ndim) for end in (0, -1)]
    outside = int(np.bincount(np.concatenate(edges)).argmax())
    pose = jax.device_get(fit.model.align(checked))
    sums = _label_sums(fit.model, checked, pose, codes, len(labels))
    chances, means, variances = (jnp.asarray(x, float) for x in _label_tables(sums, outside))
    return Atlas(
        mixture=fit.model,
        probabilities=chances,
        means=means,
        variances=variances,
        labels=tuple(labels.tolist()),
        outside=int(labels[outside]),
    )


def _paths(given: Any) -> list[Path]:
    """The path or the list of paths that was given, or else none."""
    items = given if isinstance(given, list | tuple) else [given]
    return list(map(Path, items)) if all(isinstance(x, str | os.PathLike) for x in items) else []


def _checked_labels(segmentation: ArrayLike, index: int) -> np.ndarray:
    values = np.asanyarray(segmentation)
    is_real = values.dtype.kind in "biuf" and np.isfinite(values).all()
    if not is_real or (values % 1).any():
        raise ImageError(index, "its segmentation must hold whole numbers, one for each label")
    if not 1 <= values.ndim <= 3 or min(values.shape) <= _MOST_COLORS:
        raise ImageError(
            index, f"its segmentation has shape {values.shape}, and needs one number a pixel"
        )
    return values.astype(np.int64)


def _paired(images: Any, maps: list[np.ndarray]) -> list[np.ndarray]:
    """Each segmentation on its image's grid."""
    check_images(images, maps[0].ndim)
    if len(images) != len(maps):
        raise ValueError(f"there are {len(maps)} segmentations for {len(images)} images")
    paired = []
    for index, (image, labels) in enumerate(zip(images, maps, strict=True)):
        try:
            paired.append(labels_on_grid(labels, image, maps[0].ndim))
        except ValueError as error:
            raise ImageError(index, str(error)) from error
    return paired


def _brightness(
    model: TemplateMixture, image: ArrayLike, pose: Alignment
) -> Float[np.ndarray, "*size channel"]:
    """One image, with mean 0 and variance 1 under its template, so that no gain counts."""
    pixels = np.asarray(image, float).reshape(*np.shape(image)[: model.poses.ndim], -1)
    under = model.crops([pixels], pose)
    return (pixels - under.mean()) / (under.std() or 1)


def _pasted(
    model: TemplateMixture, table: np.ndarray, pose: Alignment, size: tuple[int, ...]
) -> np.ndarray:
    """`paste` for one table, which may have several axes after the template's."""
    rest = table.shape[1 + len(size) :]
    (pasted,) = model.paste(table.reshape(*table.shape[: 1 + len(size)], -1), pose, size)
    return pasted.reshape(*size, *rest)


def _label_sums(
    model: TemplateMixture, images: Any, pose: Alignment, codes: list[np.ndarray], n_labels: int
) -> Float[np.ndarray, "template *shape label channel power"]:
    """Over each template's images, the sum of each label's brightness to the powers 0, 1 and 2."""
    sums = None
    for index, (image, own) in enumerate(zip(images, codes, strict=True)):
        one = take(pose, slice(index, index + 1))
        powers = _brightness(model, image, one)[..., None] ** np.arange(3)
        for label in np.unique(own):
            masked = np.where((own == label)[..., None], powers.reshape(*own.shape, -1), 0)
            (crop,) = model.crops([masked], one)
            if sums is None:
                shape = (len(model.templates), *crop.shape[:-1], n_labels, *powers.shape[-2:])
                sums = np.zeros(shape)
            sums[one.template[0], ..., label, :, :] += crop.reshape(*crop.shape[:-1], -1, 3)
    assert sums is not None
    return sums


def _label_tables(
    sums: Float[np.ndarray, "template *shape label channel power"], outside: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The three tables of an `Atlas`. A template with no image has the label `outside` alone."""
    counts, space = sums[..., 0, 0].copy(), tuple(range(1, sums.ndim - 3))
    counts[..., outside] += counts.sum(axis=-1) == 0
    # With one more pixel of mean 0 and variance 1, so that a label that is never seen has a law.
    overall = sums.sum(axis=(0, *space)) + np.array([1, 0, 1])
    pooled = ndimage.gaussian_filter(sums, _POOLING, axes=space)
    pooled += _PRIOR_IMAGES * overall / overall[..., :1]
    _, means, squares = np.moveaxis(pooled / pooled[..., :1], -1, 0)
    return counts / counts.sum(axis=-1, keepdims=True), means, np.maximum(squares - means**2, 0)
