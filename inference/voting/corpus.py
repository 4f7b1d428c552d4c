"""Marked pictures as one front end sees them."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Array

from compjax.core.boxes import sides
from compjax.front_ends.base import AbstractFrontEnd
from compjax.front_ends.function import FunctionFrontEnd
from compjax.inference.voting.cells import principal_axes, projected
from compjax.inference.voting.marks import Folds, Marks
from compjax.inference.voting.scene import PATCHES, Scene, features_at, levelled, scene_of
from compjax.inference.voting.votes import TILE, Tile, cells_in, tiles

_PATCHES_ACROSS = 6  # A smallish object should span so many patches, if time allows.
_FEWEST_PATCHES = 676
_CHANNELS, _WHITENING = 96, 0.35
_TOKENS_TO_WHITEN = 8000
_SCENES_KEPT, _TILES_KEPT = 24, 256  # About 400 MB, and 250 MB.
_FEW_MARKS = 20  # So few do not show how much sizes vary.


class Corpus:
    """Pictures with their marks, which keeps the work that learning asks for again.

    Attributes:
        front: The front end, fitted to them.
        patch: The side of a network's patch, in the pixels of a usual picture.
        sides: The least and greatest side of an object that is looked for, likewise.
        edges: Whether the front end has gradients.
    """

    def __init__(
        self,
        pictures: Sequence[np.ndarray],
        marks: Sequence[Marks],
        front: AbstractFrontEnd,
        color: bool,
    ) -> None:
        self.pictures, self.marks, self.color = pictures, list(marks), color
        self.folds = Folds.of(marks)
        own_sides = np.concatenate([sides(x.boxes) / x.zoom for x in marks])
        room = 1.5 if len(own_sides) < _FEW_MARKS else 1.1
        self.sides = float(np.quantile(own_sides, 0.03)) / room, float(own_sides.max()) * room * 1.2
        area = np.median(
            [x.shape[0] * x.shape[1] / y.zoom**2 for x, y in zip(pictures, marks, strict=True)]
        )
        patches = area / (np.quantile(own_sides, 0.3) / _PATCHES_ACROSS) ** 2
        # However large the picture, a small object should span a patch.
        most = max(PATCHES[-1], area / max(self.sides[0] * room, 14) ** 2)
        self.patch = float(np.sqrt(area / np.clip(patches, _FEWEST_PATCHES, most)))
        self.edges = isinstance(front, FunctionFrontEnd) or front.orientations > 0
        self._features = [
            features_at(front, self.pixels(i), self.patch * x.zoom) for i, x in enumerate(marks)
        ]
        self.front = self._fitted(front) if isinstance(front, FunctionFrontEnd) else front
        self.scene = functools.lru_cache(_SCENES_KEPT)(self._scene)
        self._cells: dict[Any, Array] = {}

    def __len__(self) -> int:
        return len(self.pictures)

    @property
    def n_marks(self) -> int:
        """The number of marked objects."""
        return sum(len(x.boxes) for x in self.marks)

    def pixels(self, index: int) -> np.ndarray:
        """A picture, `levelled`."""
        return levelled(self.pictures[index], self.color)

    def tiles(self, index: int) -> list[Tile]:
        """Those that cover a picture."""
        size = np.array(self.pictures[index].shape[:2])
        return list(tiles(size, *np.multiply(self.sides, self.marks[index].zoom)))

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
        return scene_of(self.front, self.pixels(index), self._features[index])

    def _fitted(self, front: FunctionFrontEnd) -> FunctionFrontEnd:
        """Whiten the features in part, with as many from within the boxes as from anywhere."""
        each = _TOKENS_TO_WHITEN // (2 * len(self)) + 1
        rows = np.concatenate([x[:: len(x) // each + 1] for x in self._tokens() if len(x)])
        mean, projection = principal_axes(rows, _CHANNELS, _WHITENING)
        return replace(front, mean=mean, projection=projection, stride=max(round(self.patch), 1))

    def _tokens(self) -> Iterator[np.ndarray]:
        for features, picture, marks in zip(self._features, self.pictures, self.marks, strict=True):
            grid: Any = features
            boxed = np.zeros(grid.shape[:2], bool)
            for box in marks.boxes * np.tile(np.divide(boxed.shape, picture.shape[:2]), 2):
                boxed[
                    *map(slice, box[:2].clip(0).astype(int), np.ceil(box[:2] + box[2:]).astype(int))
                ] = True
            yield from (grid.reshape(boxed.size, -1), grid[boxed])
