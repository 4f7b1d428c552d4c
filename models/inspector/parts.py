"""The parts of a framed picture: a short description of each of about a thousand cells."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scipy import ndimage
from scipy.linalg import block_diag

from compjax.core.matching import einsum
from compjax.front_ends.base import planes_of
from compjax.front_ends.dinov2 import patch_grid
from compjax.io.schema import check_finite, check_shapes
from compjax.io.storage import storable

CELLS = 1024

_CHANNELS = 384
_WINDOW = 4  # Without a network, a cell is so many of the front end's each way, at every second.
_PLACE_AXES, _NOISES = 24, (0.1, 1.0)


class Parts(NamedTuple):
    """One picture's cells, or with a first axis, those of several.

    Attributes:
        cells: What each shows.
        seen: 1 where the cell and its neighbours lie within the picture, and otherwise 0.
        detail: The mean length of its gradients.
    """

    cells: Float[Any, "... row column channel"]
    seen: Float[Any, "... row column"]
    detail: Float[Any, "... row column"]


def described(front: Any, pixels: np.ndarray, seen: Bool[np.ndarray, "row column"]) -> Parts:
    """The parts of a frame's pixels. Their cells are (layer, feature), for a `Basis` to shorten."""
    if front.is_pretrained:
        cells = front.function.layers(pixels.clip(0, 1))
    else:
        rows, columns = patch_grid(pixels.shape[0], pixels.shape[1], CELLS)
        own = np.moveaxis(front.of_planes(planes_of(pixels, front.color)), -1, 0)
        fine = np.dstack([_resized(x, (2 * rows, 2 * columns)) for x in own])
        padded = np.pad(fine, [(_WINDOW // 2 - 1,) * 2] * 2 + [(0, 0)], "edge")
        around = sliding_window_view(padded, (_WINDOW, _WINDOW), (0, 1))[::2, ::2]
        cells = around.reshape(rows, columns, 1, -1)
    covered = _resized(seen, cells.shape[:2])
    clear = (covered > 0.95) & (ndimage.minimum_filter(covered, 3) > 0.5)
    detail = ndimage.gaussian_gradient_magnitude(pixels, 1.5, axes=(0, 1)).mean(axis=-1)
    return Parts(cells, clear.astype(np.float32), _resized(detail, cells.shape[:2]))


def without_places(
    rng: np.random.Generator, front: Any, shape: tuple[int, int]
) -> Float[np.ndarray, "feature feature"]:
    """The projection that drops what a network's tokens say of their own places.

    That is what varies slowly across pictures of noise. With it, a part that has moved would look
    like a new one.
    """
    if not front.is_pretrained:
        return np.eye(front.channels * _WINDOW**2)
    noises = (0.5 + x * (rng.random((*shape, 3)) - 0.5) for x in _NOISES)
    tokens = np.sum([front.function.layers(x) for x in noises], axis=0)
    slow = ndimage.gaussian_filter(tokens - tokens.mean(axis=(0, 1)), 1.0, axes=(0, 1))
    layers = slow.reshape(-1, *slow.shape[2:]).swapaxes(0, 1)
    others = (np.linalg.eigh(x.T @ x)[1][:, :-_PLACE_AXES] for x in layers)
    return block_diag(*(x @ x.T for x in others))


@storable("inspection_basis")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Basis:
    """The principal axes of the good cells, in which each layer counts alike.

    A network's tokens all shift with the picture as a whole, so the share `own_mean` of each
    picture's mean cell is removed too.
    """

    mean: Float[Array, " feature"]
    axes: Float[Array, "feature channel"]
    own_mean: float = field(default=0.5, metadata={"static": True})

    @classmethod
    def of(cls, parts: Sequence[Parts], placeless: Float[np.ndarray, "feature feature"]) -> Self:
        """That of some results of `described`, after `without_places`."""
        cells = np.concatenate([x.cells.reshape(-1, *x.cells.shape[2:]) for x in parts])
        variances = cells.var(axis=0).mean(axis=1)
        if not variances.min() > 1e-12:
            raise ValueError("the good pictures are blank, so there is nothing to learn")
        gains = (variances**-0.5).repeat(cells.shape[2])
        rows, mean = cells.reshape(len(cells), -1), cells.mean(axis=0).ravel()
        rows, first = rows - mean, placeless * gains
        axes = np.linalg.eigh(first.T @ (rows.T @ rows) @ first)[1][:, ::-1][:, :_CHANNELS]
        return cls(jnp.asarray(mean, "float32"), jnp.asarray(first @ axes, "float32"))

    def shortened(self, parts: Parts) -> Parts:
        """A result of `described`, on these axes."""
        return parts._replace(cells=_projected(self, parts.cells))

    def _check_stored(self) -> None:
        check_finite(self)
        check_shapes(self, mean=np.shape(self.axes)[:1])


@jax.jit
def _projected(basis: Basis, cells: Array) -> Float[Array, "row column channel"]:
    centred = cells.reshape(*cells.shape[:2], -1) - basis.mean[None, None]
    short = einsum("rcf,fk->rck", centred, basis.axes)
    return short - basis.own_mean * short.mean(axis=(0, 1), keepdims=True)


def _resized(plane: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    image = Image.fromarray(plane.astype(np.float32))
    return np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BOX))
