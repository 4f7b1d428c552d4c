"""Learning the first look, and choosing its poses, from cells near the marks and far from them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from compjax.core.boxes import centered, centers, overlapping, sides, turned_sizes
from compjax.core.chunking import in_batches
from compjax.core.mipmap import Frames, grid
from compjax.core.pytrees import take
from compjax.inference.voting.cells import principal_axes, projected
from compjax.inference.voting.marks import Folds, Marks, Poses, share_out
from compjax.inference.voting.ridge import Moments, Ridge, block_gains, solve
from compjax.inference.voting.scene import Scene
from compjax.inference.voting.votes import CELLS_ACROSS, Tile, Votes, cells_in

_COPY = 6  # The cells each way in a posed copy of an example.
_COPIES_AT_ONCE = 16
_STRETCH = 0.1
_OCTAVES = 1.15  # A cell is central for objects that are within so many of its own size.
_LEVELS_EACH = 3.5  # So many levels see an object. Its copies share their weight.
_DETAIL_AXES, _DETAIL_WHITENING = 64, 0.25
# Content, two rings, likeness and detail. Without tokens, content is mere colour, and says less.
_WITH_TOKENS, _WITHOUT_TOKENS = (0.5, 0.45, 0.3, 0.5, 0.6), (0.1, 0.1, 0.1, 0.5, 1.0)
_SHARPNESS = 0.6
_PENALTY, _BOX_PENALTY = 0.8, 0.3
_NEAR_WEIGHT, _FAR_WEIGHT = 0.4, 2000.0  # Of a cell that is near a mark; of all a picture's others.
_TILES_SAMPLED, _TRIED_FOR_EACH = 32, 6  # For the background: of a picture, and for a cell.
_UNLIKE_WEIGHT = 4.0
_WORDS_ON_OBJECTS = 0.7


class Examples(NamedTuple):
    """Cells with their centrality and box, their weight and their fold."""

    cells: Any
    targets: Float[np.ndarray, "cell 5"]
    weights: Float[np.ndarray, " cell"]
    folds: np.ndarray


class Statistics(NamedTuple):
    """The moments for centrality and for the box; and the weighted square of the former's targets."""

    centrality: Moments
    box: Moments
    square: float

    def plus(self, other: "Statistics", weight: float) -> "Statistics":
        """These and some others."""
        moments = (x.plus(y, weight) for x, y in zip(self[:2], other[:2], strict=True))
        return Statistics(*moments, self.square + weight * other.square)  # type: ignore[call-arg]


class Dictionary(NamedTuple):
    """The words, before they say anything."""

    mean: Array
    axes: Array
    ridge: Ridge
    edges: bool

    @classmethod
    def of(
        cls, rng: np.random.Generator, raw: Examples, count: int, edges: bool, has_tokens: bool
    ) -> "Dictionary":
        """Words drawn from some raw cells, most of them from within the objects."""
        mean, axes = principal_axes(raw.cells[-1], _DETAIL_AXES, _DETAIL_WHITENING)
        central = raw.targets[:, 0] + 1e-9
        chances = _WORDS_ON_OBJECTS * central / central.sum() + (1 - _WORDS_ON_OBJECTS) / len(
            central
        )
        drawn = rng.choice(len(chances), count, len(chances) < count, chances / chances.sum())
        words = projected(take(raw.cells, drawn), mean, axes)
        lengths = [x.shape[1] for x in raw.cells[:-1]] + [_DETAIL_AXES]
        ridge = Ridge.of(
            words, block_gains(lengths, _WITH_TOKENS if has_tokens else _WITHOUT_TOKENS, _SHARPNESS)
        )
        return cls(*jax.device_put((mean, axes)), ridge, edges)

    def statistics(self, examples: Iterator[Examples], n_folds: int) -> Statistics:
        """Those of examples that come a picture at a time."""
        centrality, box, square = self.ridge.blank(n_folds, 1), self.ridge.blank(n_folds, 4), 0.0
        for cells, targets, weights, folds in examples:
            self.ridge.add(centrality, cells, targets[:, :1], weights, folds)
            self.ridge.add(box, cells, targets[:, 1:], weights * targets[:, 0], folds)
            square += weights @ targets[:, 0] ** 2
        return Statistics(centrality, box, square)

    def votes(self, statistics: Statistics, centrality: np.ndarray | None = None) -> Votes:
        """What the words say, without each fold and with all. `centrality` may be solved already."""
        centrality = solved(statistics) if centrality is None else centrality
        weights = np.concatenate([centrality, solve(statistics.box, _BOX_PENALTY)], axis=-1)
        usual = max(
            float(np.sum(centrality[:-1] * statistics.centrality.cross)) / statistics.square, 0.02
        )
        usual = float(usual)
        words, gains, _ = self.ridge
        return Votes(
            self.mean, self.axes, words, gains, self.ridge.readouts(weights), usual, self.edges
        )


def solved(statistics: Statistics) -> np.ndarray:
    """The weights for centrality."""
    return solve(statistics.centrality, _PENALTY)


def held_out_loss(weights: np.ndarray, judge: Statistics) -> float:
    """The squared error of centrality on held-out cells, as a share of that of saying nothing."""
    return 1 + judge.centrality.loss(weights[:-1]) / judge.square


def copies(
    rng: np.random.Generator,
    scene_at: Callable[[int], Scene],
    marks: Sequence[Marks],
    folds: Folds,
    poses: Poses,
    total: int,
    features: Callable[[Scene, Frames], Any],
) -> Iterator[Examples]:
    """For each picture, the cells of copies of its objects at random sizes and poses."""
    weight = _LEVELS_EACH * sum(len(x.boxes) for x in marks) / total
    for index, shown in enumerate(share_out(rng, marks, total)):
        if not len(shown):
            continue
        own, scene = marks[index], scene_at(index)
        boxes = own.boxes[shown]
        cell = sides(boxes) / CELLS_ACROSS * 2 ** rng.uniform(-1.1, 1.1, len(shown))
        stretch = np.exp(rng.normal(0, _STRETCH, (len(shown), 1, 1)) * [1, -1])
        middles = centers(boxes) + rng.normal(0, 0.15, (len(shown), 2)) * boxes[:, 2:]
        frames = Frames(middles, poses.draw(rng, len(shown)) * cell[:, None, None] * stretch)
        places = frames.places(grid(_COPY)).reshape(-1, 2)
        targets, weights = _targets(own, places, frames.matrix.repeat(_COPY**2, axis=0))
        weights = np.where(np.isnan(weights), _NEAR_WEIGHT, weights) * weight
        weights *= ((places > 0) & (places < scene.size)).all(axis=1)
        cells = in_batches(
            lambda x, scene=scene: _by_copy(features(scene, x)), frames, _COPIES_AT_ONCE
        )  # type: ignore[misc]
        cells = jax.tree.map(lambda x: x.reshape(len(places), -1), cells)  # noqa: B023
        yield Examples(cells, targets, weights, folds.at(index, centers(boxes)).repeat(_COPY**2))


def raw_features(edges: bool) -> Callable[[Scene, Frames], Any]:
    """The `features` for `copies`, before there is a dictionary."""
    return lambda scene, frames: cells_in(scene, frames, _COPY, edges)


def whole_features(dictionary: Dictionary) -> Callable[[Scene, Frames], Any]:
    """The `features` for `copies` that the words respond to."""
    raw = raw_features(dictionary.edges)
    return lambda scene, frames: projected(raw(scene, frames), dictionary.mean, dictionary.axes)


def anywhere(rng: np.random.Generator, scene: Scene, sizes: Any, edges: bool) -> Examples:
    """Raw cells at a few random places and sizes, for the words of the background."""
    cell = np.exp(rng.uniform(*np.log(sizes), _COPIES_AT_ONCE)) / CELLS_ACROSS
    frames = Frames(rng.random((_COPIES_AT_ONCE, 2)) * scene.size, cell[:, None, None] * np.eye(2))
    cells = jax.device_get(cells_in(scene, frames, _COPY, edges))
    count = len(cells[0])
    return Examples(cells, np.zeros((count, 5)), np.ones(count), np.zeros(count, int))


def background(
    rng: np.random.Generator,
    tiles: Sequence[Tile],
    cells_of: Callable[[int], Array],
    marks: Marks,
    fold_at: Callable[[np.ndarray], np.ndarray],
    count: int,
) -> Examples:
    """About `count` of a picture's cells that are central in nothing, weighted to stand for all."""
    places = np.concatenate([x.places for x in tiles])
    cell = np.repeat([x.cell for x in tiles], len(tiles[0].places))
    inside = np.concatenate([x.inside for x in tiles])
    # Coarse levels have few cells, and would hardly be seen in a fair sample.
    share = inside * cell**0.6
    share *= 1 / share.sum()
    of_tiles = np.minimum(_TILES_SAMPLED * share.reshape(len(tiles), -1).sum(axis=1), 1)
    is_open = (rng.random(len(tiles)) < of_tiles).repeat(len(tiles[0].places))
    of_tiles = of_tiles.repeat(len(tiles[0].places))
    of_cells = np.minimum(_TRIED_FOR_EACH * count * share / of_tiles, 1)
    tried = np.flatnonzero(is_open & (rng.random(len(share)) < of_cells))
    targets, near = _targets(marks, places[tried], cell[tried, None, None] * np.eye(2))
    weights = np.where(np.isnan(near), _FAR_WEIGHT * share[tried], near * (targets[:, 0] == 0))
    weights /= (of_tiles * of_cells)[tried]
    chances = np.minimum(count * np.sqrt(weights) / max(np.sqrt(weights).sum(), 1e-9), 1)
    kept = rng.random(len(tried)) < chances
    tile, within = np.divmod(tried[kept], len(tiles[0].places))
    cells = [np.asarray(cells_of(x))[within[tile == x]] for x in np.unique(tile).tolist() or [0]]
    folds = fold_at(places[tried[kept]])
    return Examples(np.concatenate(cells), targets[kept], weights[kept] / chances[kept], folds)


def _by_copy(cells: Any) -> Any:
    return jax.tree.map(lambda x: np.asarray(x).reshape(_COPIES_AT_ONCE, -1), cells)


def _targets(
    marks: Marks, places: np.ndarray, matrices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What some cells should say, and their weights, which are NaN far from any mark."""
    cell = np.sqrt(np.abs(np.linalg.det(matrices)))
    reach = centered(places, CELLS_ACROSS * cell[:, None])
    own, mark, _ = overlapping(reach, marks.boxes, 0.08)
    inverse = np.linalg.inv(matrices[own])
    size = turned_sizes(marks.boxes[mark, 2:], inverse)
    offset = np.einsum("pij,pj->pi", inverse, centers(marks.boxes[mark]) - places[own]) / size
    log_size = np.log(size / CELLS_ACROSS)
    in_place = (1 - 2 * np.abs(offset)).clip(0).prod(axis=1)
    in_size = (1 - (log_size.mean(axis=1) / np.log(2) / _OCTAVES) ** 2).clip(0)
    order = np.argsort(in_place * in_size)
    targets, weights = np.zeros((len(places), 5)), np.full(len(places), np.nan)
    targets[own[order]] = np.column_stack([in_place * in_size, offset, log_size])[order]
    weights[own] = _NEAR_WEIGHT
    weights[marks.ignores(reach)] = 0
    weights[overlapping(reach, marks.unlike, 0.25)[0]] = _UNLIKE_WEIGHT
    weights[targets[:, 0] > 0] = 1
    return targets, weights
