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
from compjax.models.inspector.settings import Settings

CELLS = 1024

_CHANNELS, _STRONG = 384, 192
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


def described(
    front: Any, pixels: np.ndarray, seen: Bool[np.ndarray, "row column"], settings: Settings
) -> Parts:
    """The parts of a frame's pixels. Their cells are (layer, feature), for a `Basis` to shorten."""
    grainy = pixels + settings.grain * np.random.RandomState(0).randn(*seen.shape, 1)
    detail = np.hypot(*np.gradient(ndimage.gaussian_filter(pixels, (1.5, 1.5, 0)), axis=(0, 1)))
    detail = detail.mean(axis=-1)
    cells = front.function.layers(grainy) if front.is_pretrained else _windows(front, grainy)
    covered = resized(seen, cells.shape[:2])
    clear = (covered > 0.95) & (ndimage.minimum_filter(covered, 3) > 0.5)
    return Parts(cells, clear.astype(np.float32), resized(detail, cells.shape[:2]))


def _windows(front: Any, pixels: np.ndarray) -> Float[np.ndarray, "row column 1 feature"]:
    grid = patch_grid(len(pixels), pixels.shape[1], CELLS)
    planes = np.moveaxis(front.of_planes(planes_of(pixels, front.color)), -1, 0)
    fine = np.dstack([resized(x, np.multiply(grid, 2)) for x in planes])
    padded = np.pad(fine, [(_WINDOW // 2 - 1,) * 2] * 2 + [(0, 0)], "edge")
    return sliding_window_view(padded, (_WINDOW, _WINDOW), (0, 1))[::2, ::2].reshape(*grid, 1, -1)


def without_places(
    rng: np.random.Generator, front: Any, shape: tuple[int, int]
) -> Float[np.ndarray, "feature feature"] | None:
    """The projection that drops what a network's tokens say of their own places.

    That is what varies slowly across pictures of noise. With it, a part that has moved would look
    like a new one.
    """
    if not front.is_pretrained:
        return None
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
    """The strong principal axes of the good cells, in which each layer counts alike.

    A fault may lie along any of the weak axes, so those are kept too, in random mixtures.
    A network's tokens all shift with the picture as a whole, so the share `own_mean` of each
    picture's mean cell is removed too.
    """

    mean: Float[Array, " feature"]
    axes: Float[Array, "feature channel"]
    own_mean: float = field(default=0.5, metadata={"static": True})

    @classmethod
    def of(
        cls,
        rng: np.random.Generator,
        parts: Sequence[Parts],
        placeless: Float[np.ndarray, "feature feature"] | None,
    ) -> Self:
        """That of some results of `described`, after any projection `without_places`."""
        cells = np.concatenate([x.cells.reshape(-1, *x.cells.shape[2:]) for x in parts])
        variances = cells.var(axis=0).sum(axis=1) / _CHANNELS
        if not variances.min() > 1e-12:
            raise ValueError("the good pictures are blank, so there is nothing to learn")
        gains = (variances**-0.5).repeat(cells.shape[2])
        rows, mean = cells.reshape(len(cells), -1), cells.mean(axis=0).ravel()
        rows, first = rows - mean, np.diag(gains) if placeless is None else placeless * gains
        axes = np.linalg.eigh(first.T @ (rows.T @ rows) @ first)[1][:, ::-1]
        if len(axes) > _CHANNELS:
            strong, weak = np.split(axes, [_STRONG], axis=1)
            mixing = np.linalg.qr(rng.normal(size=(weak.shape[1], _CHANNELS - _STRONG)))[0]
            axes = np.hstack([strong, weak @ mixing * np.sqrt(np.divide(*mixing.shape))])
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


def resized(plane: np.ndarray, shape: Any, smoothly: bool = False) -> np.ndarray:
    """A plane with other numbers of rows and columns: by plain means, or under a cubic filter."""
    method = Image.Resampling.BICUBIC if smoothly else Image.Resampling.BOX
    return np.asarray(
        Image.fromarray(plane.astype(np.float32)).resize((shape[1], shape[0]), method)
    )
