"""Any pure JAX function of a picture as a front end: a pretrained network, or a user's own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Real

from compjax.core.functions import as_pytree, name_of, recognised
from compjax.core.matching import einsum
from compjax.front_ends.base import AbstractFrontEnd, FeatureMap, Recipe, Sample, unit_range
from compjax.front_ends.whitening import principal_axes
from compjax.io.schema import check_finite, check_shapes
from compjax.io.storage import Supplied, storable

Function = Callable[[Array], Array]

_PROBE_SIDE, _PROBE_TOLERANCE = 64, 1e-2  # An accelerator may round a product to three digits.


class Network(ABC):
    """A pretrained function with a `name`. It is `storable`, so `load` need not be given it."""

    @classmethod
    @abstractmethod
    def pretrained(cls, tokens: int) -> Self:
        """The network that cuts a picture into at most so many patches."""

    @abstractmethod
    def with_patches(self, tokens: int) -> Self:
        """The same network with another number of patches."""

    @abstractmethod
    def close_up(self, crops: Float[ArrayLike, "crop side side 3"]) -> Array:
        """A grid of features for each of some small squares in 0..1, of 14 pixels to a patch."""

    @abstractmethod
    def layers(self, picture: Real[ArrayLike, "row column 3"]) -> np.ndarray:
        """For a picture in 0..1, (row, column, layer, feature): from fine detail to meaning."""

    @abstractmethod
    def read_weights(self) -> None:
        """Read its weights now, and raise if they are missing or wrong."""

    @abstractmethod
    def planes(self, picture: Real[ArrayLike, "row column 3"]) -> tuple[Any, Any]:
        """The fields of a `FeatureMap`, for a picture in 0..1."""


@storable("function_front_end")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class FunctionFrontEnd(AbstractFrontEnd):
    """A function's features, whitened and averaged over cells. `inference.fit_front_end` makes one.

    The function sees each picture once, upright and whole, and its features are resampled for each
    size and angle of object. So it may reach across the picture, but its channels do not turn.

    Attributes:
        function: From one picture in 0..1 to (row, column, feature), on a grid of any size that
            covers it. Its parameters are leaves if it is a pytree, as `jax.tree_util.Partial` is.
        mean: What is subtracted from the features.
        projection: What they are then multiplied by.
        stride: The side of a cell, in pixels.
        color: Whether the function takes (row, column, 3), and not (row, column).
    """

    function: Any
    mean: Float[ArrayLike, " feature"]
    projection: Float[ArrayLike, "feature channel"]
    stride: int = field(default=1, metadata={"static": True})
    color: bool = field(default=True, metadata={"static": True})

    @classmethod
    def of(cls, function: Any, color: bool) -> Self:
        """A function's front end before it is fitted, when it has no channels."""
        return cls(as_pytree(function), np.zeros(0), np.zeros((0, 0)), color=color)

    @property
    def channels(self) -> int:
        """The number of values a cell."""
        return np.shape(self.projection)[1]

    @property
    def name(self) -> str:
        """That of the network or the function."""
        return name_of(self.function)

    @property
    def is_pretrained(self) -> bool:
        """Whether its function is a `Network`."""
        return isinstance(self.function, Network)

    def features(self, picture: Real[ArrayLike, "row column plane"]) -> FeatureMap:
        """The function's own features."""
        return features_of(self.function, picture)

    def project(self, features: FeatureMap) -> FeatureMap:
        """The channels for some `features`."""
        return features._replace(values=_projected(features.values, self.mean, self.projection))

    def sized(self, recipe: Recipe) -> Self:
        """A network's weights are found now, and downloaded if need be."""
        function = self.function.pretrained(recipe.patches) if self.is_pretrained else self.function
        return replace(self, function=function, stride=recipe.stride)

    def fitted(self, sample: Sample, recipe: Recipe) -> Self:
        """Learn the projection."""
        mean, projection = principal_axes(sample.features(self), recipe.channels)
        return replace(self, mean=mean, projection=projection)

    def read_weights(self) -> None:
        """Read those of a network."""
        if self.is_pretrained:
            self.function.read_weights()

    def _check_stored(self) -> None:
        check_finite(self)
        check_shapes(self, projection=(*np.shape(self.mean), np.shape(self.projection)[-1]))

    def __repr__(self) -> str:
        return f"FunctionFrontEnd({self.name}, {self.channels} channels, stride {self.stride})"

    def _to_fields(self) -> dict[str, Any]:
        if self.is_pretrained:
            return dict(vars(self))
        return {**vars(self), "function": self.name, "probe": _probe(self.function, self.color)}

    @classmethod
    def _from_fields(cls, fields: Mapping[str, Any], supplied: Supplied) -> Self:
        own = dict(fields)
        if isinstance(name := own["function"], str):

            def unwrapped(given: Any) -> Any:
                return given.function if isinstance(given, cls) else as_pytree(given)

            def probe(given: Any) -> np.ndarray:
                return _probe(unwrapped(given), own["color"])

            stored = own.pop("probe")
            slack = _PROBE_TOLERANCE * np.abs(stored).max()
            own["function"] = unwrapped(
                recognised(supplied, "front_end", name, stored, slack, probe)
            )
        return cls(**own)


def features_of(function: Any, picture: Real[ArrayLike, "row column plane"]) -> FeatureMap:
    """A function's own features for one picture with a last axis of 1 or 3."""
    unit: Any = unit_range(picture)
    if isinstance(function, Network):
        return FeatureMap(*function.planes(unit))
    values = _applied(function, unit if unit.shape[-1] == 3 else unit[..., 0])
    if not isinstance(values, jax.core.Tracer) and not np.isfinite(values).all():
        raise ValueError("the front end gives NaN or infinite values")
    return FeatureMap.of(values)


@jax.jit
def _applied(function: Any, picture: Array) -> Float[Array, "row column feature"]:
    values = jnp.asarray(function(picture), float)
    if values.ndim not in (2, 3) or not values.size:
        raise ValueError(
            f"a front end turns one picture into (row, column, feature); from shape "
            f"{picture.shape} this one makes {values.shape}"
        )
    return jnp.atleast_3d(values)


@jax.jit
def _projected(values: Array, mean: Array, projection: Array) -> Array:
    return einsum("rcf,fk->rck", values - mean[None, None], projection)


def _probe(function: Any, color: bool) -> Float[np.ndarray, "3 feature"]:
    """A fingerprint of a function: statistics of its features for one picture of noise.

    Mirrored or inverted noise has the same mean and deviation, so a sum with random signs is added.
    """
    rng = np.random.RandomState(0)
    picture = rng.rand(_PROBE_SIDE, _PROBE_SIDE, 3 if color else 1)
    values = np.concatenate(features_of(function, picture).unpadded())
    mean, signs = values.mean(axis=0), rng.choice([-1, 1], len(values))
    return np.stack([mean, values.std(axis=0), signs @ (values - mean) / np.sqrt(len(values))])
