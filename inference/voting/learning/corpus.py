"""Marked pictures as one front end sees them."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array

from compjax.front_ends.base import AbstractFrontEnd
from compjax.front_ends.function import FunctionFrontEnd
from compjax.inference.voting.cells import principal_axes, projected
from compjax.inference.voting.exposure import Exposure
from compjax.inference.voting.finding import Candidates
from compjax.inference.voting.marks import Folds, Marks
from compjax.inference.voting.scene import Scene, features_at, scene_of
from compjax.inference.voting.sizes import Sizes
from compjax.inference.voting.votes import TILE, Tile, cells_in, tiles

_CHANNELS, _WHITENING = 96, 0.3
_TOKENS_TO_WHITEN, _PICTURES_TO_WHITEN = 8000, 24
_SCENES_KEPT, _TILES_KEPT = 24, 256  # About 400 MB, and 250 MB.


class Effort(NamedTuple):
    """How much is learned from: words, posed copies for each look, and pieces of background."""

    words: int
    copies: int
    second_copies: int
    cells: int
    random_boxes: int


# A few marks in a picture or two call for little, and must be answered at once. But they make
# few proposals, so random boxes must show the second look what the background is.
_FEW_MARKS, _FEW_PICTURES = 15, 2
_LITTLE, _MUCH = Effort(256, 128, 192, 3072, 1024), Effort(768, 1024, 768, 30_000, 192)


class Corpus:
    """Pictures with their marks, which keeps the work that learning asks for again.

    Attributes:
        front: The front end, fitted to them.
        sizes: Those of the pictures and the marks.
        exposure: The ranges of brightness that they have.
        has_tokens: Whether the front end is a network or a function.
        edges: Whether the front end has gradients.
    """

    def __init__(
        self,
        pictures: Sequence[np.ndarray],
        marks: Sequence[Marks],
        front: AbstractFrontEnd,
        color: bool,
        in_runs: bool = False,
    ) -> None:
        self.pictures, self.color, self.folds = pictures, color, Folds.of(marks, in_runs)
        self.sizes, self.marks = Sizes.of([x.shape[:2] for x in pictures], marks)
        self.exposure = Exposure.of(
            [x for x, own in zip(pictures, marks, strict=True) if len(own.boxes)],
            self.sizes.searched[0],
        )
        self.has_tokens = isinstance(front, FunctionFrontEnd)
        self.edges = self.has_tokens or front.orientations > 0
        self.front: Any = front
        self._features: dict[int, Any] = {}
        if isinstance(front, FunctionFrontEnd):
            self.front = self._fitted(front)
        self.scene: Callable[[int], Scene] = functools.lru_cache(_SCENES_KEPT)(self._scene)
        self._cells: dict[Any, Array] = {}

    def __len__(self) -> int:
        return len(self.pictures)

    @property
    def n_marks(self) -> int:
        """The number of marked objects."""
        return sum(len(x.boxes) for x in self.marks)

    @property
    def effort(self) -> Effort:
        """How much to learn from."""
        return _LITTLE if self.n_marks <= _FEW_MARKS and len(self) <= _FEW_PICTURES else _MUCH

    def spread_over(self, count: int) -> list[int]:
        """At most so many of the marked pictures, and a quarter as many of the others."""
        is_marked = np.array([len(x.boxes) > 0 for x in self.marks])
        groups = (np.flatnonzero(is_marked), count), (np.flatnonzero(~is_marked), count // 4)
        # Fewer of them are among more, so that a network need not see others.
        return sorted(i for own, most in groups for i in _shuffled(own)[:most].tolist())

    def subset(self, indices: Sequence[int]) -> "Corpus":
        """Some of the pictures, with the same front end, sizes and folds."""

        def some(values: Sequence[Any]) -> list[Any]:
            return [values[x] for x in indices]

        own = copy.copy(self)
        own.pictures, own.marks, own._cells = some(self.pictures), some(self.marks), {}
        own.folds = Folds(self.folds.count, some(self.folds.anchors), some(self.folds.folds))
        own.scene = lambda index: self.scene(indices[index])
        return own

    def pixels(self, index: int) -> np.ndarray:
        """A picture, levelled."""
        return self.exposure.levelled(self.pictures[index], self.color, self.searched(index)[0])

    def patch(self, index: int) -> float:
        """The side of a network's patch in a picture."""
        return self.sizes.patch_in(self.pictures[index].shape, self.marks[index].zoom)

    def searched(self, index: int) -> np.ndarray:
        """The least and the greatest side of an object that is looked for in a picture."""
        return np.multiply(self.sizes.searched, self.marks[index].zoom)

    def selected(self, candidates: Sequence[Candidates]) -> list[Candidates]:
        """`Sizes.selected` for each picture."""
        each = zip(candidates, self.pictures, self.marks, strict=True)
        return [self.sizes.selected(x, picture.shape, marks.zoom) for x, picture, marks in each]

    def tiles(self, index: int) -> list[Tile]:
        """Those that cover a picture."""
        size = np.array(self.pictures[index].shape[:2])
        return list(tiles(size, *self.searched(index)))

    def cells(self, index: int, number: int, tile: Tile, basis: Any) -> Array:
        """The features of a picture's tile. `basis` must be the same in every call."""
        if (found := self._cells.get((index, number))) is None:
            found = projected(cells_in(self.scene(index), tile.frame, TILE, self.edges), *basis)
            if len(self._cells) < _TILES_KEPT:
                self._cells[index, number] = found
        return found

    def fold_at(self, index: int) -> Any:
        """From places in a picture to their folds."""
        return functools.partial(self.folds.at, index)

    def _scene(self, index: int) -> Scene:
        return scene_of(self.front, self.pixels(index), self._features_of(index))

    def _features_of(self, index: int) -> Any:
        """They are made when they are asked for, since a network that loses sees few pictures."""
        if self.has_tokens and index not in self._features:
            self._features[index] = features_at(self.front, self.pixels(index), self.patch(index))
        return self._features.get(index)

    def _fitted(self, front: FunctionFrontEnd) -> FunctionFrontEnd:
        """Whiten the features in part, with as many from within the boxes as from anywhere."""
        some = self.spread_over(_PICTURES_TO_WHITEN)
        each = _TOKENS_TO_WHITEN // (2 * len(some)) + 1
        rows = np.concatenate([x[:: len(x) // each + 1] for x in self._tokens(some) if len(x)])
        mean, projection = principal_axes(rows, _CHANNELS, _WHITENING)
        return replace(
            front, mean=mean, projection=projection, stride=max(round(self.sizes.patch), 1)
        )

    def _tokens(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        for index in indices:
            grid, picture, marks = self._features_of(index), self.pictures[index], self.marks[index]
            boxed = np.zeros(grid.shape[:2], bool)
            for box in marks.boxes * np.tile(np.divide(boxed.shape, picture.shape[:2]), 2):
                boxed[
                    *map(slice, box[:2].clip(0).astype(int), np.ceil(box[:2] + box[2:]).astype(int))
                ] = True
            yield from (grid.reshape(boxed.size, -1), grid[boxed])


def _shuffled(values: np.ndarray) -> np.ndarray:
    """In an order of which every beginning is evenly spread: by multiples of the golden ratio."""
    return values[np.argsort(np.arange(len(values)) * (5**0.5 - 1) / 2 % 1)]
