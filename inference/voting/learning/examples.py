"""The cells that the first look learns from: posed copies of the marks, and the background."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from compjax.core.boxes import centered, centers, overlapping, sides, turned_sizes
from compjax.core.chunking import in_batches
from compjax.core.mipmap import Frames, grid
from compjax.inference.voting.cells import projected
from compjax.inference.voting.learning.corpus import Corpus
from compjax.inference.voting.marks import Marks, Poses, share_out
from compjax.inference.voting.votes import CELLS_ACROSS, TILE, cells_in

_COPY = 6  # The cells each way in a copy.
_COPIES_AT_ONCE = 16
_SHIFT, _STRETCH = 0.15, 0.1  # Deviations: of a copy's middle over its size, and of its log-sides.
_OCTAVES = 1.15  # A cell is central for objects that are within so many of its own size.
_LEVELS_EACH = 3.5  # So many levels see an object. Its copies share their weight.
_NEAR, _ON = 0.08, 0.25  # The overlaps of a cell's own box with a mark that it is near, or on.
# The weight of a cell near a mark, of one on an unlike box, and of all a picture's others together.
_NEAR_WEIGHT, _UNLIKE_WEIGHT, _FAR_WEIGHT = 0.4, 4.0, 2000.0
_UNLIKE_COPIES = 8
_TILES_SAMPLED, _TRIED_FOR_EACH = 32, 6  # For the background: of a picture, and for a cell.
_COARSE_FAVOUR = 0.6  # Coarse levels have few cells, and a fair sample would hardly see them.


class Examples(NamedTuple):
    """Cells, with the centrality, offset and log-size that each should say."""

    cells: Any
    targets: Float[np.ndarray, "cell 5"]
    weights: Float[np.ndarray, " cell"]
    folds: Int[np.ndarray, " cell"]


def copies(
    rng: np.random.Generator,
    corpus: Corpus,
    marks: Sequence[Marks],
    poses: Poses,
    total: int,
    basis: Any,
) -> Iterator[Examples]:
    """For each picture, the cells of copies of its marks at random sizes and poses.

    With no `basis` for their detail, the cells are raw.
    """
    weight = _LEVELS_EACH * sum(len(x.boxes) for x in marks) / total
    for index, (own, shown) in enumerate(zip(marks, share_out(rng, marks, total), strict=True)):
        boxes = np.vstack([own.boxes[shown], own.unlike.repeat(_UNLIKE_COPIES, axis=0)])
        if not (count := len(boxes)):
            continue
        cell = sides(boxes) / CELLS_ACROSS * 2 ** rng.uniform(-_OCTAVES, _OCTAVES, count)
        stretch = np.exp(rng.normal(0, _STRETCH, (count, 1, 1)) * [1, -1])
        middles = centers(boxes) + rng.normal(0, _SHIFT, (count, 2)) * boxes[:, 2:]
        frames = Frames(middles, poses.draw(rng, count) * cell[:, None, None] * stretch)
        places = frames.places(grid(_COPY)).reshape(-1, 2)
        targets, weights = _targets(own, places, frames.matrix.repeat(_COPY**2, axis=0))
        inside = ((places > 0) & (places < corpus.scene(index).size)).all(axis=1)
        weights = np.nan_to_num(weights, nan=_NEAR_WEIGHT) * weight * inside
        folds = corpus.folds.at(index, places)
        yield Examples(_cells(corpus, index, frames, basis), targets, weights, folds)


def anywhere(rng: np.random.Generator, corpus: Corpus, index: int) -> Examples:
    """Raw cells at a few random places and sizes in a picture, for the words of the background."""
    least, most = np.log(corpus.searched(index) / CELLS_ACROSS)
    cell = np.exp(rng.uniform(least, most, (_COPIES_AT_ONCE, 1, 1)))
    frames = Frames(rng.random((_COPIES_AT_ONCE, 2)) * corpus.scene(index).size, cell * np.eye(2))
    count = _COPIES_AT_ONCE * _COPY**2
    cells = _cells(corpus, index, frames, None)
    return Examples(cells, np.zeros((count, 5)), np.ones(count), np.zeros(count, int))


def background(
    rng: np.random.Generator, corpus: Corpus, index: int, marks: Marks, count: int, basis: Any
) -> Examples:
    """About `count` of a picture's cells that are central in nothing, weighted to stand for all.

    They are sampled in three stages, each dearer for a cell: tiles, their targets, their features.
    """
    tiles = corpus.tiles(index)
    places, cell = np.vstack([x.places for x in tiles]), np.repeat([x.cell for x in tiles], TILE**2)
    share = np.concatenate([x.inside for x in tiles]) * cell**_COARSE_FAVOUR
    share /= share.sum()
    p_tile = np.minimum(_TILES_SAMPLED * share.reshape(len(tiles), -1).sum(axis=1), 1)
    is_open, p_tile = (x.repeat(TILE**2) for x in (rng.random(len(tiles)) < p_tile, p_tile))
    p_cell = np.minimum(_TRIED_FOR_EACH * count * share / p_tile, 1)
    tried = np.flatnonzero(is_open & (rng.random(len(share)) < p_cell))

    targets, near = _targets(marks, places[tried], cell[tried, None, None] * np.eye(2))
    weights = np.where(np.isnan(near), _FAR_WEIGHT * share[tried], near * (targets[:, 0] == 0))
    weights /= (p_tile * p_cell)[tried]
    p_kept = np.minimum(count * np.sqrt(weights) / max(np.sqrt(weights).sum(), 1e-9), 1)
    kept = rng.random(len(tried)) < p_kept

    tile, within = np.divmod(tried[kept], TILE**2)
    cells = [
        np.asarray(corpus.cells(index, x, tiles[x], basis))[within[tile == x]]
        for x in np.unique(tile).tolist() or [0]
    ]
    folds = corpus.folds.at(index, places[tried[kept]])
    return Examples(np.concatenate(cells), targets[kept], weights[kept] / p_kept[kept], folds)


def _cells(corpus: Corpus, index: int, frames: Frames, basis: Any) -> Any:
    def rows(count: int, values: Any) -> np.ndarray:
        return np.asarray(values).reshape(count, -1)

    def batch(own: Frames) -> Any:
        raw = cells_in(corpus.scene(index), own, _COPY, corpus.edges)
        return jax.tree.map(
            partial(rows, _COPIES_AT_ONCE), projected(raw, *basis) if basis else raw
        )

    by_copy = in_batches(batch, frames, _COPIES_AT_ONCE)
    return jax.tree.map(partial(rows, len(frames.center) * _COPY**2), by_copy)


def _targets(
    marks: Marks, places: np.ndarray, matrices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What some cells should say, and their weights, which are NaN far from any mark."""
    cell = np.sqrt(np.abs(np.linalg.det(matrices)))
    reach = centered(places, CELLS_ACROSS * cell[:, None])
    own, mark, _ = overlapping(reach, marks.boxes, _NEAR)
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
    weights[overlapping(reach, marks.unlike, _ON)[0]] = _UNLIKE_WEIGHT
    weights[targets[:, 0] > 0] = 1
    return targets, weights
