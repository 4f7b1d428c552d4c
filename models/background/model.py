"""Patches of photographs: mostly flat, and otherwise an edge or a texture (Zhang, section 4.4)."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from compjax import datasets
from compjax.core.images import Images, as_grey, check_images
from compjax.core.randomness import host_generator
from compjax.inference import refine_templates
from compjax.io.schema import check_shapes
from compjax.io.storage import storable
from compjax.io.validation import size_text, whole_number
from compjax.templates import ExponentialLaw, ImageError, PoseGrid, TemplateMixture
from compjax.templates.flat import Flat
from compjax.templates.laws import EitherSignLaw


@storable("background")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Background:
    """A model of background patches, each of which holds a flat window or a template somewhere.

    Attributes:
        mixture: The templates and the flat component, for pixels in 0..1.
        patch: The size of the patches that it was fitted to.
    """

    mixture: TemplateMixture
    patch: tuple[int, int] = field(metadata={"static": True})

    @property
    def templates(self) -> Float[Array, "template row column"]:
        """The templates, heaviest first."""
        return self.mixture.templates

    @property
    def flat(self) -> Flat:
        """The flat component: its `weight`, and the `shape` and `rate` of its variance's law."""
        assert self.mixture.flat is not None
        return self.mixture.flat

    def log_ratio(self, patches: Images, full_range: float | None = None) -> Float[Array, " patch"]:
        """The log-likelihood ratio of each patch against noise.

        Args:
            patches: An array with a leading batch axis, or a list of patches.
            full_range: The difference between black and white, on which flatness depends. By
                default it is that of the patches' integer type, or 1 for floats. Integers of more
                than 16 bits need it.

        Returns:
            log P(patch | model) - log P(patch | uniform noise), for each patch.
        """
        return self.mixture.log_ratio(_in_unit_range(patches, full_range))

    def _check_stored(self) -> None:
        check_shapes(self, patch=(2,))

    def __repr__(self) -> str:
        flat = self.flat
        return (
            f"Background({size_text(self.templates.shape)} templates; flat with weight "
            f"{flat.weight:.3f}, shape {flat.shape:.2f}, rate {flat.rate:.0f})"
        )


def fit_background(
    key: PRNGKeyArray,
    photos: Images | None = None,
    *,
    improved: bool = True,
    n_templates: int = 32,
    shape: Sequence[int] = (10, 10),
    patch: Sequence[int] = (15, 15),
    max_patches: int = 14_000,
    max_steps: int = 20,
    full_range: float | None = None,
    progress: bool = True,
) -> Background:
    """Learn what ordinary patches of photographs look like.

    Args:
        key: The source of randomness.
        photos: Pictures of any sizes; by default, the built-in ones.
        improved: Give the flat windows' variance a gamma law and use each template with either
            sign. The basic model has an exponential law and one sign.
        n_templates: How many templates to learn.
        shape: Their size.
        patch: The size of the patches into which the photographs are cut.
        max_patches: The most patches to use, chosen at random.
        max_steps: The most EM steps.
        full_range: The difference between black and white, on which flatness depends. By default
            it is that of the pictures' integer type, or 1 for floats. Integers of more than 16 bits
            need it.
        progress: Show a progress bar on standard error.

    Returns:
        The model, with its templates and its flat component.

    Examples:
        >>> key = jax.random.key(0)
        >>> background = models.fit_background(key, cj.datasets.photos(), n_templates=16)
        >>> background.mixture.templates.shape
        (16, 10, 10)
    """
    rng = host_generator(key)
    grid, (rows, columns) = PoseGrid(tuple(shape)), PoseGrid(tuple(patch)).shape
    scaled = _in_unit_range(datasets.photos() if photos is None else photos, full_range)
    patches = np.concatenate([cut_patches(photo, (rows, columns)) for photo in scaled])
    if len(patches) < whole_number("n_templates", n_templates):
        raise ValueError(
            f"the photographs hold {len(patches)} patches of {size_text(patch)}, "
            f"which is too few for {n_templates} templates"
        )
    patches = rng.permutation(patches)[: whole_number("max_patches", max_patches, n_templates)]

    # The flat component takes all but patches of high contrast, so templates start from those.
    windows = patches[:, *map(slice, grid.shape)]
    strongest = np.argsort(-windows.std(axis=(1, 2)))[: max(len(windows) // 10, n_templates)]
    law = (EitherSignLaw if improved else ExponentialLaw)(jnp.asarray(3.0))
    start = TemplateMixture.from_templates(windows[np.sort(strongest)[:n_templates]], grid, law)
    flat = Flat(
        weight=jnp.array(0.5, float),
        shape=jnp.array(1, float),
        rate=jnp.array(100, float),
        learns_shape=improved,
    )
    fit = refine_templates(
        replace(start, flat=flat), patches, max_steps=max_steps, progress=progress
    )
    return Background(fit.model, (rows, columns))


def cut_patches(photo: ArrayLike, size: tuple[int, int]) -> Float[np.ndarray, "patch row column"]:
    """The whole patches of `size` that tile a photograph."""
    photo = np.asarray(photo)
    rows, columns = np.floor_divide(photo.shape, size)
    grid = photo[: rows * size[0], : columns * size[1]].reshape(rows, size[0], columns, size[1])
    return grid.swapaxes(1, 2).reshape(-1, *size)


def _in_unit_range(images: Images, full_range: float | None) -> list[np.ndarray]:
    if full_range is not None and not 0 < full_range < np.inf:
        raise ValueError(f"full_range must be above 0, not {full_range}")
    scaled = []
    for index, image in enumerate(check_images(images, 2)):
        limits = np.iinfo(image.dtype) if image.dtype.kind in "iu" else None
        span = full_range or (1 if limits is None else limits.max - limits.min)
        if image.dtype.itemsize > 2 and limits and not full_range:
            raise ImageError(index, f"{image.dtype} has no usual range; give full_range")
        grey = as_grey([image])[0].astype(np.float64)
        if np.ptp(grey) > 1.5 * span:
            raise ImageError(
                index, f"its values span {np.ptp(grey):g}, not {span:g} or less; give full_range"
            )
        scaled.append(((grey - grey.min()) / span).astype(np.float32))
    return scaled
