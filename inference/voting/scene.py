"""A picture as the words see it: its pixels, and the tokens of a network, at every octave."""

import hashlib
import itertools
import math
from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float
from PIL import Image

from compjax.core.mipmap import Frames, Mipmap, windows
from compjax.front_ends.base import AbstractFrontEnd, FeatureMap
from compjax.front_ends.function import FunctionFrontEnd

# The numbers of patches that a network is compiled for. The last takes under a second on two cores.
PATCHES = (64, 144, 256, 400, 676, 1024, 1444)
PIXELS_PER_CELL = 4  # Samples along a cell's side.

_SLACK = 1.25  # A picture that wants this many times the most patches is still taken in one piece.
_PIECE, _RIM = 32, 3  # In patches: a piece of a larger picture, and what is dropped at its cuts.
_LOG_FLOOR = 0.02  # Of the range of brightness. Noise below it would dominate a logarithm.
_REMEMBERED_BYTES = 2**27
_remembered: OrderedDict[Any, np.ndarray] = OrderedDict()


class Scene(NamedTuple):
    """A picture, ready to be sampled.

    Attributes:
        size: Its rows and columns.
        pixels: Red, green and blue in about 0..1; all three are alike if the front end is grey.
        tokens: The channels of a network or of a user's function; None with a built-in front end.
        turn: For a turned view of the picture, the map from its places to the picture's. Then
            `size` is that of the view.
        corner: Where the view's corner lies in the picture.
    """

    size: np.ndarray
    pixels: Mipmap
    tokens: Mipmap | None
    turn: np.ndarray = np.eye(2)
    corner: np.ndarray = np.zeros(2)

    def turned(self, turn: Float[np.ndarray, "2 2"]) -> "Scene":
        """The view in which things that were turned so in the picture stand upright."""
        size = np.abs(turn.T) @ self.size
        return self._replace(size=size, turn=turn, corner=(self.size - turn @ size) / 2)

    def sample(self, mipmap: Mipmap, frames: Frames, side: int, density: int = 1) -> Array:
        """`windows` of one of its maps."""
        center, matrix = self.corner + frames.center @ self.turn.T, self.turn @ frames.matrix
        return windows(mipmap, Frames(center.astype("f"), matrix.astype("f")), side, density)

    def cut(self, frames: Frames, side: int) -> tuple[Array, Array | None]:
        """The pixels and the tokens of `side` cells each way in each frame."""
        tokens = self.tokens and self.sample(self.tokens, frames, side)
        return self.sample(self.pixels, frames, side, PIXELS_PER_CELL), tokens


def scene_of(front: AbstractFrontEnd, pixels: np.ndarray, features: np.ndarray | None) -> Scene:
    """The scene of some levelled pixels and their `features_at`."""
    size, tokens = np.array(pixels.shape[:2]), None
    if isinstance(front, FunctionFrontEnd) and features is not None:
        channels = (features - np.asarray(front.mean)) @ np.asarray(front.projection)
        channels /= np.linalg.norm(channels, axis=-1, keepdims=True) + 1e-9
        tokens = Mipmap.of(channels, size, np.zeros(channels.shape[2]))
    if front.log:
        pixels = np.log1p(pixels.clip(0) / _LOG_FLOOR) / math.log1p(1 / _LOG_FLOOR)
    # Beyond its edges lies its usual colour, so that a thing that is cut off seems to end there.
    usual = np.median(pixels[:: size[0] // 64 + 1, :: size[1] // 64 + 1], axis=(0, 1))
    return Scene(size, Mipmap.of(pixels, size, usual), tokens)


def features_at(
    front: AbstractFrontEnd, pixels: np.ndarray, patch: float
) -> Float[np.ndarray, "row column feature"] | None:
    """A function's own features of a picture; a network's with patches of about `patch` pixels."""
    if not isinstance(front, FunctionFrontEnd):
        return None
    if not front.is_pretrained:
        return front.features(pixels if front.color else pixels[..., :1]).unpadded()
    wanted = np.maximum(np.array(pixels.shape[:2]) / patch, 1)
    if wanted.prod() <= _SLACK * PATCHES[-1] and wanted.max() <= 2 * _PIECE:
        return _tokens(front.function.with_patches(nearest_patches(wanted.prod())), pixels)
    return _tokens_in_pieces(front.function.with_patches(_PIECE**2), pixels, np.rint(wanted))


def nearest_patches(wanted: float) -> int:
    """The one of `PATCHES` that is nearest in ratio."""
    return min(PATCHES, key=lambda count: abs(math.log(count / wanted)))


def _tokens(network: Any, pixels: np.ndarray) -> np.ndarray:
    """The last few pictures' tokens are remembered, so that one more mark costs no forward pass."""
    key = network, pixels.shape, hashlib.blake2b(pixels.tobytes()).digest()
    if key not in _remembered:
        _remembered[key] = FeatureMap(*network.planes(pixels.clip(0, 1))).unpadded().copy()
    _remembered.move_to_end(key)
    while sum(x.nbytes for x in _remembered.values()) > _REMEMBERED_BYTES:
        _remembered.popitem(last=False)
    return _remembered[key]


def _tokens_in_pieces(network: Any, pixels: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """A grid of tokens of `shape`, from overlapping pieces, since attention costs their square."""
    patch, found = np.array(pixels.shape[:2]) / shape, None
    for rows, columns in itertools.product(*(_pieces(int(n)) for n in shape)):
        (top, left), (bottom, right) = np.rint(np.array([rows[:2], columns[:2]]).T * patch).astype(
            int
        )
        own = _tokens(network, pixels[top:bottom, left:right])
        own = _resized(own, rows[1] - rows[0], columns[1] - columns[0])
        found = np.zeros((*shape.astype(int), own.shape[2]), "f") if found is None else found
        fresh = own[rows[2] - rows[0] :, columns[2] - columns[0] :]
        found[rows[2] : rows[1], columns[2] : columns[1]] = fresh
    return np.asarray(found)


def _pieces(length: int) -> list[tuple[int, int, int]]:
    """Along one axis, each piece's start and end, and where it takes over from the one before."""
    count = max(math.ceil((length - 2 * _RIM) / (_PIECE - 2 * _RIM)), 1)
    starts = np.linspace(0, max(length - _PIECE, 0), count).round().astype(int).tolist()
    takeovers = [0, *((a + b + _PIECE) // 2 for a, b in itertools.pairwise(starts))]
    return [(a, min(a + _PIECE, length), b) for a, b in zip(starts, takeovers, strict=True)]


def _resized(tokens: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """A narrow piece has had more patches than it asked for."""
    if tokens.shape[:2] == (rows, columns):
        return tokens
    planes = (Image.fromarray(x) for x in tokens.transpose(2, 0, 1))
    return np.dstack(
        [np.array(x.resize((columns, rows), Image.Resampling.BILINEAR)) for x in planes]
    )
