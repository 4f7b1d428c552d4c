"""The first look: each cell at each size says how central it is in an object, and gives its box."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from compjax.core.boxes import centered
from compjax.core.matching import einsum
from compjax.core.mipmap import Frames, grid
from compjax.inference.scenes.ownership import distinct
from compjax.inference.voting.cells import MARGIN, projected, raw_cells
from compjax.inference.voting.ridge import responses
from compjax.inference.voting.scene import Scene
from compjax.io.schema import check_finite, check_shapes
from compjax.io.storage import storable

CELLS_ACROSS = 4.2  # An object is looked for at the level where its side has about so many cells.
TILE = 24

_LEVEL_STEP = 1.65
_LEAST_CELL = 1.0  # In pixels.
_OF_NEIGHBOURS = 0.5  # A cell votes if it has this share of the centrality of its best neighbour.
_SAME_OBJECT = 0.55  # The overlap from which two votes agree.

# From the places of some cells to the index of the readout that each is to use.
FoldAt = Callable[[np.ndarray], np.ndarray]


@storable("votes")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Votes:
    """The dictionary that all classes and the background share, and what each word says.

    Attributes:
        mean: Of the cells' fine detail.
        axes: Its principal axes.
        words: One-cell templates.
        gains: How much each feature counts in a response.
        readouts: From responses to centrality, and the offset and log-size of the box. In training
            there is one for each fold, and the last has seen them all.
        usual: The centrality of an object's middle, as held-out examples get it.
        edges: Whether gradients count, beside brightness and colour.
    """

    mean: Float[Array, " detail"]
    axes: Float[Array, "detail axis"]
    words: Float[Array, "word feature"]
    gains: Float[Array, " feature"]
    readouts: Float[Array, "fold word 5"]
    usual: float
    edges: bool = field(metadata={"static": True})

    def _check_stored(self) -> None:
        check_finite(self)
        n_words, n_features = np.shape(self.words)
        check_shapes(self, mean=np.shape(self.axes)[:1], gains=(n_features,))
        check_shapes(self, readouts=(1, n_words, 5))


class Tile(NamedTuple):
    """`TILE` cells each way at one level: their middles, their side, and which are inside."""

    places: Float[np.ndarray, "cell 2"]
    cell: float
    inside: np.ndarray
    frame: Frames


def tiles(size: np.ndarray, smallest: float, largest: float) -> Iterator[Tile]:
    """The tiles that cover a picture at every level, for objects with sides between two lengths."""
    cell = max(1.1 * smallest / CELLS_ACROSS, _LEAST_CELL)
    top = max(min(largest, 1.2 * math.sqrt(size.prod())) / CELLS_ACROSS * _LEVEL_STEP**0.5, cell)
    while cell <= top:
        shape = np.maximum(np.rint(size / cell), 1)
        corner = (size - shape * cell) / 2
        for index in np.ndindex(*np.ceil(shape / TILE).astype(int)):
            middle = corner + (np.add(index, 0.5) * TILE) * cell
            places = middle + grid(TILE) * cell
            frame = Frames(middle[None], cell * np.eye(2)[None])
            yield Tile(places, cell, (places < size).all(axis=1), frame)
        cell *= _LEVEL_STEP


def cells_in(scene: Scene, frames: Frames, side: int, edges: bool) -> tuple[Array, ...]:
    """The raw features of `side` cells each way in some frames."""
    return raw_cells(*scene.cut(frames, side + 2 * MARGIN), float(edges))


def propose(
    votes: Votes, cells: Iterator[tuple[Tile, Array]], floor: float, fold_at: FoldAt | None = None
) -> tuple[Float[np.ndarray, "proposal 4"], Float[np.ndarray, " proposal"]]:
    """Pool the votes that agree.

    Args:
        votes: The words.
        cells: Each tile of a picture with the features of its cells.
        floor: The least centrality that votes, as a share of the usual one.
        fold_at: In training, which readout each cell uses.

    Returns:
        Boxes, best first, and the centrality of each as a share of the usual one.
    """
    readouts = jax.device_put(votes.readouts)
    found = [(tile, _said(x, votes.words, votes.gains, readouts)) for tile, x in cells]
    ballots = [_ballots(tile, np.asarray(x), floor * votes.usual, fold_at) for tile, x in found]
    boxes, centrality = map(np.concatenate, zip(*ballots, strict=True))
    leaders, (leader, voter, overlap) = distinct(boxes, centrality, _SAME_OBJECT)
    weights = (overlap * centrality[voter]) ** 2
    sums = [np.bincount(leader, weights * x, len(boxes))[leaders] for x in (*boxes[voter].T, 1)]
    return np.column_stack(sums[:4]) / sums[4][:, None], centrality[leaders] / votes.usual


def features_of(
    scene: Scene, sides: tuple[float, float], mean: Any, axes: Any, edges: bool
) -> Iterator[tuple[Tile, Array]]:
    """Each tile for objects between two `sides`, with its cells' features."""
    for tile in tiles(scene.size, *sides):
        yield tile, projected(cells_in(scene, tile.frame, TILE, edges), mean, axes)


@jax.jit
def _said(cells: Array, words: Array, gains: Array, readouts: Array) -> Float[Array, "cell fold 5"]:
    return einsum("cw,fwo->cfo", responses(cells, words, gains), readouts)


def _ballots(
    tile: Tile, said: np.ndarray, floor: float, fold_at: FoldAt | None
) -> tuple[np.ndarray, np.ndarray]:
    """The boxes that a tile's cells vote for, and their centrality."""
    own = said[np.arange(len(said)), fold_at(tile.places) if fold_at else -1]
    centrality = np.where(tile.inside, own[:, 0], 0)
    padded = np.pad(centrality.reshape(TILE, TILE), 1)
    down = np.maximum.reduce([padded[:-2], padded[1:-1], padded[2:]])
    best = np.maximum.reduce([down[:, :-2], down[:, 1:-1], down[:, 2:]]).ravel()
    voting = centrality > np.maximum(floor, _OF_NEIGHBOURS * best)
    size = CELLS_ACROSS * tile.cell * np.exp(own[voting, 3:].clip(-2, 2))
    return centered(tile.places[voting] + own[voting, 1:3] * size, size), centrality[voting]
