"""What every front end can do, and what it is told when it is fitted."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Real

from compjax.core.chunking import padded_sides
from compjax.core.images import as_rgb
from compjax.core.pytrees import is_traced
from compjax.io.validation import refuse_masks

USUAL_PATCHES = 676  # A network's grid of 26x26.

_LEAST_PADDED = 64  # Smaller maps share one program.
_MOST_PICTURES = 32  # Enough for a covariance of features, each of which costs a forward pass.

# From a first cell, and the one past the last, to the cells between them.
CellReader = Callable[[np.ndarray, np.ndarray], Float[np.ndarray, "row column channel"]]


class FeatureMap(NamedTuple):
    """Features on a grid of `size` that covers a picture. Its edges repeat to fill the array."""

    values: Float[Array, "row column channel"]
    size: Int[Array, " 2"]

    @classmethod
    def of(cls, values: Float[ArrayLike, "row column channel"]) -> Self:
        """Features in an array of one of a few sizes, so that few programs are compiled."""
        size: Any = np.array(np.shape(values)[:2])
        return cls(padded_sides(values, _LEAST_PADDED), size)

    def unpadded(self) -> Float[np.ndarray, "row column channel"]:
        """The features on the grid alone."""
        return np.asarray(self.values)[: self.size[0], : self.size[1]]


class Recipe(NamedTuple):
    """What a learner asks of its front end. Each front end reads the fields that apply to it.

    Attributes:
        stride: The side of a cell, in pixels.
        blur: The deviation of a Gaussian that smooths the picture first.
        whitening: Filters are whitened over neighbouring "cells"; or their channels get
            "fixed" weights, or "none".
        orientations: The number of gradient directions, or None for the front end's own.
        channels: The most that learned features are projected on. Correlations cost in proportion.
        patches: How many a network cuts a picture into.
    """

    stride: int
    blur: float = 0.0
    whitening: Literal["cells", "fixed", "none"] = "cells"
    orientations: int | None = None
    channels: int = 64
    patches: int = USUAL_PATCHES


class Sample(NamedTuple):
    """The pictures that a front end is fitted to, as the learner will see them.

    Attributes:
        color: Whether any has colour.
        cells: From a front end to grids of its cells.
        features: From a front end to its `features` of a few of the pictures.
    """

    color: bool
    cells: Callable[["AbstractFrontEnd"], Sequence[np.ndarray]]
    features: Callable[["AbstractFrontEnd"], Sequence[FeatureMap]]

    @classmethod
    def of(cls, pictures: Any) -> Self:
        """Whole and upright pictures, each checked and with a last axis of channels."""
        few = pictures[:: -(-len(pictures) // _MOST_PICTURES)]
        return cls(
            has_color(pictures),
            lambda front: [front.of_planes(planes_of(x, front.color)) for x in pictures],
            lambda front: [front.features(planes_of(x, front.color)) for x in few],
        )


class Pyramid(Protocol):
    """A search's scales, angles and mirrorings, and the two ways to get cells at all of them."""

    def resampled(self, features: FeatureMap) -> Array:
        """Cells that are sampled from the features of the upright picture."""

    def filtered(
        self, planes: Array, shrink: int, margins: tuple[int, int], pool: Any, normalise: Any
    ) -> Array:
        """Cells from posed pixels. `built_in.py` shows the two halves and their margins."""


class AbstractFrontEnd(ABC):
    """Turns a picture into a grid of cells with channels.

    A subclass is a frozen dataclass that is a pytree and `storable`. It needs `stride`, `color`,
    `name`, `channels` and `features`; the other members then see each picture once, upright and
    whole. A line in `registry.py` makes its name an option of every model and command.

    Attributes:
        stride: The side of a cell, in pixels.
        color: Whether it takes red, green and blue, and not grey.
        orientations: How many of the first channels stand for directions around the circle, and so
            turn with a template, as `turn_channels` says. The others stay as they are.
        log: Whether it sees the logarithm of brightness, where the finest detail counts most.
    """

    stride: int
    color: bool
    orientations: int = 0
    log: bool = False

    @property
    @abstractmethod
    def name(self) -> str:
        """What `front_end=` calls it."""

    @property
    @abstractmethod
    def channels(self) -> int:
        """The number of values in each cell."""

    @property
    def reach(self) -> float:
        """How many cells away a pixel can still affect a cell; infinite unless it is local."""
        return math.inf

    @property
    def is_local(self) -> bool:
        """Whether it works on a piece of a picture, which may be posed or padded first."""
        return self.reach < math.inf

    @property
    def is_pretrained(self) -> bool:
        """Whether it is a network, each of whose cells knows its surroundings already."""
        return False

    def __call__(
        self, images: Real[ArrayLike, "*batch row column"]
    ) -> Float[np.ndarray, "*batch cell_row cell_column channel"]:
        """The cells of each image. Images have a last axis of red, green and blue if `color`."""
        return self.of_planes(self._with_planes(images))

    def of_planes(self, images: Any, **options: Any) -> Any:
        """The cells of images that have a last axis of three planes if `color`, or else of one."""
        *batch, rows, columns, _ = images.shape
        shape = (*batch, rows // self.stride, columns // self.stride, self.channels)
        if 0 in shape:
            return np.zeros(shape, np.float32)
        return self._cells(images.reshape(-1, *images.shape[-3:]), **options).reshape(shape)

    @abstractmethod
    def features(self, picture: Real[ArrayLike, "row column plane"]) -> Any:
        """The work on one picture that no pose and no fit changes: a `FeatureMap`, unless local."""

    def project(self, features: Any) -> Any:
        """What `posed` takes for a picture, from its `features`."""
        return features

    def posed(self, prepared: Any, pyramid: Pyramid) -> Float[Array, "tile side side channel"]:
        """A picture's cells at every pose of a search, from the result of `project`."""
        return pyramid.resampled(prepared)

    def reader(self, picture: Float[np.ndarray, "row column plane"]) -> CellReader:
        """Blocks of the cells of a picture that may be large."""
        cells = self.of_planes(picture)
        return lambda first, last: cells[*map(slice, first, last)]

    def sized(self, recipe: Recipe) -> Self:
        """The first step of a fit, which needs no pictures."""
        return replace(self, stride=recipe.stride)  # type: ignore[type-var]

    def fitted(self, sample: Sample, recipe: Recipe) -> Self:
        """The second step of a fit, which learns from the sample."""
        return self

    def read_weights(self) -> None:  # noqa: B027
        """Read what its model's file lacks now, so that no fault in it is taken for a picture's."""

    def _with_planes(self, images: Any) -> Any:
        """Images with a last axis of planes. For a grey front end, colour is averaged."""
        refuse_masks(images)
        given = images if is_traced(images) else np.asarray(images)
        if self.color and given.shape[-1] != 3:
            raise ValueError(f"a colour front end takes a last axis of 3, not shape {given.shape}")
        if self.color or (given.ndim > 2 and 3 <= given.shape[-1] <= 4 < min(given.shape[-3:-1])):
            return planes_of(given, self.color)
        return given[..., None]

    def _cells(self, stack: Any) -> Any:
        size = np.array(stack.shape[1:3])
        shape = (*(size // self.stride).tolist(), self.channels)
        maps = (self.project(self.features(picture)) for picture in stack)
        found = [_resized(x, size / np.asarray(grid) / self.stride, shape) for x, grid in maps]
        return (jnp if is_traced(found) else np).stack(found)


def planes_of(picture: Any, color: bool) -> Any:
    """A picture's channels as three planes of colour, or as one of grey."""
    return as_rgb(picture) if color else picture.mean(axis=-1, keepdims=True)


def has_color(pictures: Iterable[np.ndarray]) -> bool:
    """Whether any of some checked pictures has red, green and blue that differ."""
    return any(x.shape[-1] in (3, 4) and (x[..., :2] != x[..., 1:3]).any() for x in pictures)


def unit_range(images: Any) -> Float[Array, "*batch row column plane"]:
    """Each image stretched over 0..1, in NumPy or in JAX as it came."""
    xp: Any = np if isinstance(images, np.ndarray) else jnp
    values = images.astype(float)
    values = values - values.min(axis=(-3, -2, -1), keepdims=True)
    span = values.max(axis=(-3, -2, -1), keepdims=True)
    return values / xp.where(span > 0, span, 1)


@partial(jax.jit, static_argnames="shape")
def _resized(values: Array, zoom: Array, shape: tuple[int, ...]) -> Array:
    return jax.image.scale_and_translate(values, shape, (0, 1), zoom, jnp.zeros(2), "linear")
