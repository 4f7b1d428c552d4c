"""DINOv2-small (Oquab et al., 2023): a vision transformer whose patch tokens serve as cells."""

import functools
import math
import re
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real

from compjax.core.chunking import padded_sides
from compjax.core.matching import einsum
from compjax.front_ends.base import USUAL_PATCHES
from compjax.front_ends.function import Network
from compjax.io.pretrained import Pretrained
from compjax.io.storage import storable

_SOURCE = Pretrained("dinov2", "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056")

# The network's own constants, and the statistics of ImageNet by which it was trained.
_PATCH, _CHANNELS, _HEADS, _EPSILON = 14, 384, 6, 1e-6
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

_FINE_DEPTH, _CLOSE_DEPTH = 3, 9
_MOST_PATCHES = 64  # Along a side.
_CANVAS_STEP = 16  # Each size of canvas has a program of its own.
_LEAST_PADDED = 256  # Smaller pictures share one program, since resizing them costs so little.


@storable("dinov2")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Dinov2(Network):
    """The pretrained network facebook/dinov2-small. `Dinov2.pretrained()` makes one.

    Its weights are no part of the pytree or of a model file. They are read on first use, from the
    folder that the environment variable COMPJAX_DINOV2 names, or else from one fixed
    revision on the model hub.

    Attributes:
        tokens: The most patches that a picture is cut into. Time grows a little faster than this.
        checksum: The SHA-256 of the weights' file. Any other file is refused.
    """

    tokens: int = field(default=USUAL_PATCHES, metadata={"static": True})
    checksum: str = field(metadata={"static": True})

    def __post_init__(self) -> None:
        if not isinstance(self.tokens, int) or not 1 <= self.tokens <= _MOST_PATCHES**2:
            raise ValueError(f"tokens must be from 1 to {_MOST_PATCHES**2}, not {self.tokens!r}")

    @classmethod
    def pretrained(cls, tokens: int = USUAL_PATCHES) -> "Dinov2":
        """Find the weights, downloading their 88 MB the first time.

        Args:
            tokens: The most patches that a picture is cut into.

        Returns:
            The network, with the checksum of those weights.
        """
        return cls(tokens=tokens, checksum=_SOURCE.checksum())

    @property
    def name(self) -> str:
        """What `front_end=` calls it."""
        return _SOURCE.name

    def read_weights(self) -> None:
        """Read the weights now, so that a fault in them is not taken for a picture's."""
        _weights(self.checksum)

    def planes(
        self, picture: Real[ArrayLike, "row column 3"]
    ) -> tuple[Float[Array, "64 64 384"], Int[np.ndarray, " 2"]]:
        """The last layer's normalised patch tokens, for a picture resized to a grid of patches.

        Args:
            picture: RGB in 0..1, of any size. It may be traced.

        Returns:
            The tokens in the first corner of an array of fixed shape, with their last row and
            column repeated to fill it; and the rows and columns of their grid, which covers the
            whole picture.
        """
        patches, grid = self._cut(picture)
        return _transformer(_weights(self.checksum), patches, grid), grid

    def layers(self, picture: Real[ArrayLike, "row column 3"]) -> Float[np.ndarray, "_ _ 3 384"]:
        """The tokens of the third, the ninth and the last layer, on the grid of `planes`."""
        patches, grid = self._cut(picture)
        found = np.asarray(_at_depths(_weights(self.checksum), patches, grid))
        return found[: grid.prod()].reshape(*grid, *found.shape[1:])

    def with_patches(self, tokens: int) -> "Dinov2":
        """The same network, cutting a picture into at most so many patches."""
        return replace(self, tokens=tokens)

    def close_up(
        self, crops: Float[ArrayLike, "crop side side 3"]
    ) -> Float[Array, "crop row column 384"]:
        """The ninth layer's tokens of small squares in 0..1. They show shape better."""
        return _close_up(_weights(self.checksum), crops)

    def _cut(self, picture: Any) -> tuple[Float[Array, "token pixel"], Int[np.ndarray, " 2"]]:
        shape = np.shape(picture)
        if len(shape) != 3 or shape[2] != 3 or 0 in shape:
            raise ValueError(f"dinov2 takes one picture of shape (row, column, 3), not {shape}")
        size = np.array(shape[:2], np.int32)
        grid = np.array(patch_grid(shape[0], shape[1], self.tokens), np.int32)
        padded = padded_sides(picture, _LEAST_PADDED).astype(np.float32)
        least = math.isqrt(self.tokens)
        canvas = tuple(_CANVAS_STEP * math.ceil(max(n, least) / _CANVAS_STEP) for n in grid)
        return _patches(padded, size, grid, canvas, self.tokens), grid

    def _check_stored(self) -> None:
        if not re.fullmatch("[0-9a-f]{64}", self.checksum):
            raise ValueError("checksum is not a SHA-256")

    def __repr__(self) -> str:
        return f"Dinov2({self.tokens} tokens)"


def patch_grid(height: int, width: int, tokens: int) -> tuple[int, int]:
    """Of the largest grids within `tokens` and 64 a side, the nearest to a picture's aspect."""
    scale = min(math.sqrt(tokens / (height * width)), _MOST_PATCHES / max(height, width))
    longest = min(tokens, _MOST_PATCHES)
    sides = [
        sorted({min(max(whole(n * scale), 1), longest) for whole in (math.floor, math.ceil)})[::-1]
        for n in (height, width)
    ]
    grids = [(rows, columns) for rows, columns in product(*sides) if rows * columns <= tokens]
    return min(grids, key=lambda grid: abs(math.log(grid[0] * width / (grid[1] * height))))


class _Affine(NamedTuple):
    weight: Float[Array, "... input output"]
    bias: Float[Array, "... output"]


class _Layer(NamedTuple):
    """The gains of the layer norms and of LayerScale are folded into the maps beside them."""

    query_key_value: _Affine
    attended: _Affine
    expand: _Affine
    contract: _Affine


class _Weights(NamedTuple):
    embedding: _Affine
    class_token: Float[Array, " channel"]
    positions: Float[Array, "row column channel"]
    layers: _Layer
    gain: Float[Array, " channel"]
    offset: Float[Array, " channel"]


@functools.cache
def _weights(checksum: str) -> _Weights:
    arrays = _SOURCE.read(checksum)
    if np.shape(arrays.get("embeddings.cls_token", ())) != (1, 1, _CHANNELS):
        raise ValueError(f"{_SOURCE.variable} holds weights other than {_SOURCE.repository}'s")
    with jax.ensure_compile_time_eval():  # No tracer may get into the cache.
        return jax.device_put(jax.tree.map(lambda x: np.asarray(x, np.float32), _arranged(arrays)))


def _arranged(arrays: dict[str, Any]) -> _Weights:
    """The tensors of transformers' Dinov2Model, with the layers stacked."""

    def layer(prefix: str) -> _Layer:
        def after(norm: str, *names: str) -> _Affine:
            weight = np.concatenate([arrays[f"{prefix}{name}.weight"] for name in names])
            bias = np.concatenate([arrays[f"{prefix}{name}.bias"] for name in names])
            gain, offset = arrays[f"{prefix}{norm}.weight"], arrays[f"{prefix}{norm}.bias"]
            return _Affine((weight * gain).T, bias + weight @ offset)

        def before(scale: str, name: str) -> _Affine:
            gain = arrays[f"{prefix}{scale}.lambda1"]
            weight, bias = arrays[f"{prefix}{name}.weight"], arrays[f"{prefix}{name}.bias"]
            return _Affine(weight.T * gain, bias * gain)

        attention = [f"attention.attention.{x}" for x in ("query", "key", "value")]
        return _Layer(
            query_key_value=after("norm1", *attention),
            attended=before("layer_scale1", "attention.output.dense"),
            expand=after("norm2", "mlp.fc1"),
            contract=before("layer_scale2", "mlp.fc2"),
        )

    depth = sum(name.endswith("norm1.weight") for name in arrays)
    layers = [layer(f"encoder.layer.{index}.") for index in range(depth)]
    positions = arrays["embeddings.position_embeddings"][0]
    kernel = arrays["embeddings.patch_embeddings.projection.weight"]
    bias = arrays["embeddings.patch_embeddings.projection.bias"]
    side = math.isqrt(len(positions))
    return _Weights(
        embedding=_Affine(kernel.reshape(_CHANNELS, -1).T, bias),
        class_token=arrays["embeddings.cls_token"][0, 0] + positions[0],
        positions=positions[1:].reshape(side, side, _CHANNELS),
        layers=jax.tree.map(lambda *x: np.stack(x), *layers),
        gain=arrays["layernorm.weight"],
        offset=arrays["layernorm.bias"],
    )


@functools.partial(jax.jit, static_argnames=("canvas", "tokens"))
def _patches(
    padded: Float[Array, "row column 3"],
    size: Int[Array, " 2"],
    grid: Int[Array, " 2"],
    canvas: tuple[int, int],
    tokens: int,
) -> Float[Array, "token pixel"]:
    """The patches, row by row, of a picture of `size` resized to `grid`, which `canvas` holds."""
    down, across = (
        _antialiased(padded.shape[axis], size[axis], canvas[axis] * _PATCH, grid[axis] * _PATCH)
        for axis in (0, 1)
    )
    resized = einsum("icw,jw->icj", einsum("ih,hwc->icw", down, padded), across)
    rows, columns = jnp.divmod(jnp.arange(tokens), grid[1])
    cut = resized.reshape(canvas[0], _PATCH, 3, canvas[1], _PATCH).transpose(0, 3, 2, 1, 4)
    return _normalised(cut.at[rows, columns].get(mode="clip"))


def _normalised(patches: Float[Array, "token 3 pixel pixel"]) -> Float[Array, "token pixel"]:
    mean, deviation = (np.array(x, np.float32).reshape(1, 3, 1, 1) for x in (_MEAN, _DEVIATION))
    return ((patches - mean) / deviation).reshape(len(patches), -1)


@jax.jit
def _close_up(weights: _Weights, crops: Array) -> Float[Array, "crop row column channel"]:
    count, side = len(crops), crops.shape[1] // _PATCH
    cut = crops.clip(0, 1).reshape(count, side, _PATCH, side, _PATCH, 3).transpose(0, 1, 3, 5, 2, 4)
    patches = _normalised(cut.reshape(-1, 3, _PATCH, _PATCH)).reshape(count, side**2, -1)
    early = weights._replace(layers=jax.tree.map(lambda x: x[:_CLOSE_DEPTH], weights.layers))
    found = jax.vmap(lambda x: _encoded(early, x, jnp.array([side, side])))(patches)
    return found.reshape(count, side, side, -1)


@jax.jit
def _transformer(
    weights: _Weights, patches: Float[Array, "token pixel"], grid: Int[Array, " 2"]
) -> Float[Array, "64 64 channel"]:
    rows, columns = (jnp.minimum(jnp.arange(_MOST_PATCHES), n - 1) for n in grid)
    return _encoded(weights, patches, grid)[rows[:, None] * grid[1] + columns[None]]


@jax.jit
def _at_depths(weights: _Weights, patches: Array, grid: Array) -> Float[Array, "token 3 channel"]:
    each = _states(weights, patches, grid)[1]
    depths = np.minimum([_FINE_DEPTH, _CLOSE_DEPTH, len(each)], len(each))
    return jnp.stack([_tokens(weights, each[depth - 1]) for depth in depths], axis=1)


def _encoded(weights: _Weights, patches: Array, grid: Array) -> Float[Array, "token channel"]:
    return _tokens(weights, _states(weights, patches, grid)[0])


def _tokens(weights: _Weights, state: Array) -> Float[Array, "token channel"]:
    return _standardised(state[1:]) * weights.gain[None] + weights.offset[None]


def _states(
    weights: _Weights, patches: Float[Array, "token pixel"], grid: Int[Array, " 2"]
) -> tuple[Array, Array]:
    """The forward pass: the last state, and every layer's. Tokens past the grid are hidden."""
    index = jnp.arange(len(patches))
    down, across = (_bicubic(len(weights.positions), n) for n in grid)
    positions = einsum("jw,iwc->ijc", across, einsum("ih,hwc->iwc", down, weights.positions))
    positions = positions.at[jnp.divmod(index, grid[1])].get(mode="clip")
    x = jnp.vstack([weights.class_token[None], _affine(weights.embedding, patches) + positions])
    visible = jnp.arange(len(x)) <= grid.prod()

    @jax.checkpoint  # Or a gradient would keep every layer's attention matrices.
    def block(x: Array, layer: _Layer) -> tuple[Array, Array]:
        mixed = _attention(_affine(layer.query_key_value, _standardised(x)), visible)
        x += _affine(layer.attended, mixed)
        hidden = _affine(layer.expand, _standardised(x))
        hidden *= (1 + jax.lax.erf(hidden / math.sqrt(2))) / 2  # GELU
        x += _affine(layer.contract, hidden)
        return x, x

    return jax.lax.scan(block, x, weights.layers)


def _attention(
    projected: Float[Array, "token 3*channel"], visible: Bool[Array, " token"]
) -> Float[Array, "token channel"]:
    def head(own: tuple[Array, ...]) -> Array:
        query, key, value = own
        logits = einsum("qd,dk->qk", query, key)
        odds = jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=1, keepdims=True)))
        sums = einsum("qk,kd->qd", odds, value)
        return sums[:, :-1] / sums[:, -1:]

    # Masking and summing the logits would each cost a pass over them. So a hidden token takes the
    # first one's key and a value of 0, and a last column of ones gives the sums.
    query, key, value = projected.reshape(len(projected), 3, _HEADS, -1).transpose(1, 2, 0, 3)
    key = jnp.where(visible[None, :, None], key, key[:, :1]).swapaxes(1, 2)
    value = jnp.pad(value, [(0, 0), (0, 0), (0, 1)], constant_values=1) * visible[None, :, None]
    mixed = jax.lax.map(head, (query / math.sqrt(query.shape[-1]), key, value))
    return mixed.swapaxes(0, 1).reshape(len(projected), -1)


def _affine(map: _Affine, x: Float[Array, "token input"]) -> Float[Array, "token output"]:
    return einsum("ti,io->to", x, map.weight) + map.bias[None]


def _standardised(x: Float[Array, "token channel"]) -> Float[Array, "token channel"]:
    x -= x.mean(axis=1, keepdims=True)
    return x * jax.lax.rsqrt(jnp.mean(x**2, axis=1, keepdims=True) + _EPSILON)


def _antialiased(padded: int, old: Array, canvas: int, new: Array) -> Float[Array, "canvas padded"]:
    """The matrix of Pillow's bicubic resizing from `old` pixels to `new`."""
    source, step = jnp.arange(padded)[None], old / new
    gaps = (_centres(canvas, old, new)[:, None] - source) / jnp.maximum(step, 1)
    taps = jnp.where(source < old, _keys(gaps, -0.5), 0).astype(jnp.float32)
    return taps / taps.sum(axis=1, keepdims=True)


def _bicubic(old: int, new: Array) -> Float[Array, "64 old"]:
    """The matrix of PyTorch's bicubic interpolation, which repeats the edge and does not smooth."""
    source = np.arange(-2, old + 2)
    taps = _keys(_centres(_MOST_PATCHES, old, new)[:, None] - source[None], -0.75)
    nearest = np.eye(old, dtype=np.float32)[source.clip(0, old - 1)]
    return einsum("is,so->io", taps.astype(jnp.float32), nearest)


def _centres(count: int, old: Any, new: Array) -> Float[Array, " count"]:
    """Where each new sample lies among the old. Those past the last lie with it."""
    return (jnp.minimum(jnp.arange(count), new - 1) + 0.5) * (old / new) - 0.5


def _keys(gaps: Array, a: float) -> Array:
    """Keys' cubic convolution kernel."""
    x = jnp.abs(gaps)
    near, far = ((a + 2) * x - (a + 3)) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4)
    return jnp.where(x < 1, near, jnp.where(x < 2, far, 0))
