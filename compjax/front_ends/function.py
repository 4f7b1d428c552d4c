"""Any pure JAX function of a picture as a front end: a pretrained network, or a user's own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Real

from compjax.core.chunking import padded_length
from compjax.core.matching import einsum
from compjax.front_ends.built_in import FrontEnd, grey_plane, unit_range
from compjax.front_ends.dinov2 import Dinov2
from compjax.io.schema import check_finite, check_shapes
from compjax.io.storage import Supplied, storable

Function = Callable[[Array], Array]

_LEAST_PADDED = 64  # Smaller maps share one program.
_PROBE_SIDE, _PROBE_TOLERANCE = 64, 1e-2  # An accelerator may round a product to three digits.


class FeatureMap(NamedTuple):
    """Features on a grid of `size` that covers a picture. Its edges repeat to fill the array."""

    values: Float[Array, "row column channel"]
    size: Int[Array, " 2"]


@storable("function_front_end")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class FunctionFrontEnd:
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

    @property
    def orientations(self) -> int:
        """None of its channels is known to stand for a direction."""
        return 0

    @property
    def channels(self) -> int:
        """The number of values a cell."""
        return np.shape(self.projection)[1]

    @property
    def name(self) -> str:
        """That of the network or the function."""
        inner = getattr(self.function, "func", self.function)
        return getattr(inner, "name", None) or getattr(inner, "__name__", type(inner).__name__)

    def project(self, raw: FeatureMap) -> FeatureMap:
        """The channels for a result of `features_of`."""
        return raw._replace(values=_projected(raw.values, self.mean, self.projection))

    def __call__(
        self, images: Real[ArrayLike, "*batch row column"]
    ) -> Float[np.ndarray, "*batch cell_row cell_column channel"]:
        """The cells of each image. Images have a last axis of red, green and blue if `color`."""
        xp: Any = jnp if isinstance(images, jax.core.Tracer) else np
        given = xp.asarray(images) if self.color else grey_plane(xp.asarray(images))
        size = np.array(given.shape[-3:-1])
        shape = (*(size // self.stride).tolist(), self.channels)
        if 0 in (*given.shape, *shape):
            return np.zeros((*given.shape[:-3], *shape), np.float32)
        found = []
        for picture in given.reshape(-1, *given.shape[-3:]):
            values, grid = self.project(features_of(self.function, picture))
            zoom = size / np.asarray(grid) / self.stride
            found.append(_resized(values, zoom, shape))
        xp = jnp if isinstance(found[0], jax.core.Tracer) else np
        return xp.stack(found).reshape(*given.shape[:-3], *shape)

    def _check_stored(self) -> None:
        check_finite(self)
        check_shapes(self, projection=(*np.shape(self.mean), np.shape(self.projection)[-1]))

    def __repr__(self) -> str:
        return f"FunctionFrontEnd({self.name}, {self.channels} channels, stride {self.stride})"

    def _to_fields(self) -> dict[str, Any]:
        if isinstance(self.function, Dinov2):
            return dict(vars(self))
        return {**vars(self), "function": self.name, "probe": _probe(self.function, self.color)}

    @classmethod
    def _from_fields(cls, fields: Mapping[str, Any], supplied: Supplied) -> Self:
        own = dict(fields)
        if isinstance(name := own["function"], str):
            own["function"] = _recognised(supplied, name, own.pop("probe"), own["color"])
        return cls(**own)


AnyFrontEnd = FrontEnd | FunctionFrontEnd


def as_pytree(function: Function) -> Any:
    """A function that can be a field of a model."""
    is_leaf = jax.tree_util.all_leaves([function])
    return jax.tree_util.Partial(function) if is_leaf else function


def features_of(function: Any, picture: Real[ArrayLike, "row column plane"]) -> FeatureMap:
    """A function's own features for one picture with a last axis of 1 or 3."""
    unit: Any = unit_range(picture)
    if isinstance(function, Dinov2):
        return FeatureMap(*function.planes(unit))  # type: ignore[arg-type]
    values = _applied(function, unit if unit.shape[-1] == 3 else unit[..., 0])
    if not isinstance(values, jax.core.Tracer) and not np.isfinite(values).all():
        raise ValueError("the front end gives NaN or infinite values")
    return padded_map(values)


def padded_map(values: Float[ArrayLike, "row column channel"]) -> FeatureMap:
    """Features in an array of one of a few sizes, so that few programs are compiled for them."""
    xp: Any = jnp if isinstance(values, jax.core.Tracer) else np
    size: Any = np.array(np.shape(values)[:2])
    extra = [(0, padded_length(n, _LEAST_PADDED) - n) for n in size.tolist()]
    return FeatureMap(xp.pad(values, [*extra, (0, 0)], mode="edge"), size)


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


@partial(jax.jit, static_argnames="shape")
def _resized(values: Array, zoom: Array, shape: tuple[int, ...]) -> Array:
    return jax.image.scale_and_translate(values, shape, (0, 1), zoom, jnp.zeros(2), "linear")


def _probe(function: Any, color: bool) -> Float[np.ndarray, "3 feature"]:
    """A fingerprint of a function: statistics of its features for one picture of noise.

    Mirrored or inverted noise has the same mean and deviation, so a sum with random signs is added.
    """
    rng = np.random.RandomState(0)
    picture = rng.rand(_PROBE_SIDE, _PROBE_SIDE, 3 if color else 1)
    padded, (rows, columns) = features_of(function, picture)
    values = np.asarray(padded)[:rows, :columns].reshape(rows * columns, -1)
    mean, signs = values.mean(axis=0), rng.choice([-1, 1], len(values))
    return np.stack([mean, values.std(axis=0), signs @ (values - mean) / np.sqrt(len(values))])


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Absent:
    """Stands for the function in a model that was loaded only to be inspected."""

    name: str
    message: str

    def __call__(self, _: Array) -> Array:
        raise ValueError(self.message)


def _recognised(supplied: Supplied, name: str, probe: np.ndarray, color: bool) -> Any:
    """The function that the caller passed to `load`, if it is the one that was saved."""
    missing = f"its front end is the function {name!r}; pass that to `load` as front_end="
    given = supplied.front_end
    if given is None and supplied.attributes is False:
        return _Absent(name, missing)
    if not callable(given):
        raise ValueError(missing)
    function = given.function if isinstance(given, FunctionFrontEnd) else as_pytree(given)
    own, slack = _probe(function, color), _PROBE_TOLERANCE * np.abs(probe).max()
    if own.shape != probe.shape or not np.allclose(own, probe, rtol=0, atol=slack):
        raise ValueError(f"front_end is not the function {name!r} that it was saved with")
    return function
