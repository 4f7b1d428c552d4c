"""Coarse-to-fine search of a large picture, as in section 1.6 of Zhang's thesis.

An object shows faintly at the poses next to its own. So a first look takes only enough levels for
each of the others to have one nearby, and the full search is kept to where that look saw most.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.spatial import KDTree

from compjax.core.compiling import side_by_side, stage
from compjax.core.logs import IMPOSSIBLE
from compjax.core.poses import Pose
from compjax.core.pytrees import take
from compjax.inference.scenes.proposals import upper_bounds
from compjax.inference.scenes.search import Roots, chart_and_peaks, search_evidence
from compjax.inference.scenes.selection import ANY_NUMBER
from compjax.scenes import Grammar
from compjax.scenes.chart.inside import Chart
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.pictures import Seen, on_lattice
from compjax.scenes.chart.terminals import score_terminals
from compjax.scenes.chart.tiling import bucket, only, with_sample
from compjax.scenes.writing.symbols import largest_radius
from compjax.scenes.writing.tables import Tables

LEAST_TILES = 2048  # Fewer are searched in full within a second or two.

_NEARBY = 2.0  # One level stands for another if no object's rim moves by more cells between them.
_MOST_SHARE = 0.5  # A first look at more of the tiles would save too little.
_BLOCK = 4  # It ranks squares of so many cells a side.
# All that come within so many nats of the threshold are followed up; and then the next best, until
# the second look has this share of the tiles.
_SLACK, _SECOND_SHARE = 3.0, 0.18
# Where it sees an object that passes by fewer nats, others may show at no coarse level at all.
_CLEAR = 8.0
_MOST_PLACES = 4096  # If more must be followed up, the picture is crowded, and is searched in full.
_APART = 2.0**30  # The distance between levels, when their cells are points of one space.


@dataclass(frozen=True, eq=False)
class CoarseToFine:
    """The search of pictures of one size. `coarse` holds the tiles of the first look."""

    grammar: Grammar
    poses: tuple[Pose, ...]
    lattice: Lattice
    coarse: Int[np.ndarray, " tile"]

    @classmethod
    def of(
        cls, grammar: Grammar, poses: tuple[Pose, ...], lattice: Lattice
    ) -> "CoarseToFine | None":
        """None if the picture is small, or its poses are far apart."""
        if lattice.count < LEAST_TILES:
            return None
        level = np.asarray(lattice.level)[: lattice.count]
        chosen = _covering(grammar, poses, np.bincount(level, minlength=len(poses)))
        coarse = np.flatnonzero(np.isin(level, chosen))
        is_worth = len(coarse) <= _MOST_SHARE * len(level)
        return cls(grammar, poses, lattice, coarse) if is_worth else None

    def search(self, picture: Seen, threshold: Any, max_objects: int) -> tuple[Roots, Array] | None:
        """As `search_evidence` for the picture; or None if it is crowded, or has a faint object."""
        tables, sampled = self.grammar.tables, with_sample(self.lattice)
        limits, capacity = (
            (threshold, np.asarray(ANY_NUMBER), max_objects),
            bucket(len(self.coarse)),
        )
        first = only(sampled, self.coarse, capacity)
        margins = np.asarray(side_by_side(_first_look, tables, first, picture, *limits))
        margins = margins[: len(self.coarse)]
        if (n_sure := int((margins > -_SLACK).sum())) > _MOST_PLACES:
            return None
        count = min(_MOST_PLACES, margins.size)
        best = np.argpartition(-margins.ravel(), count - 1)[:count]
        best = best[np.argsort(-margins.ravel()[best], kind="stable")]
        tile, *block = np.unravel_index(best, margins.shape)
        level = np.asarray(self.lattice.level)[self.coarse[tile]]
        places = self._in_picture(self.coarse[tile], _BLOCK * (np.transpose(block) + 0.5))
        if self._has_faint_object(places, margins.ravel()[best]):
            return None

        roots, rank = self._nearby_roots(level, places)
        tiles, trusted = self._around(roots, rank, max(n_sure, 1))
        if len(tiles) > capacity:
            return None
        n_scored = trusted.any(axis=(1, 2)).sum()
        lattices = only(sampled, tiles, capacity), only(sampled, tiles[:n_scored], capacity)
        trusted = np.pad(trusted, [(0, capacity - len(tiles)), (0, 0), (0, 0)])
        return side_by_side(_second_look, tables, *lattices, trusted, picture, *limits)

    def _in_picture(
        self, tiles: Int[np.ndarray, " place"], within: Float[np.ndarray, "place 2"]
    ) -> Float[np.ndarray, "place 2"]:
        own = take(self.lattice.levels, self.lattice.level[tiles])
        steps = (self.lattice.corner[tiles] + within) * self.lattice.stride
        return np.einsum("pij,pj->pi", own.matrix, steps) + own.origin

    def _has_faint_object(self, places: np.ndarray, margins: np.ndarray) -> bool:
        """Whether any place passes that is neither clear nor overlaps an object that is."""
        gaps, _ = KDTree(places[margins > _CLEAR]).query(places[margins > 0])
        cell = self.lattice.stride * max(pose.scale for pose in self.poses)
        return bool((gaps > 2 * cell * largest_radius(self.grammar.symbols)).any())

    def _nearby_roots(
        self, level: Int[np.ndarray, " place"], in_picture: Float[np.ndarray, "place 2"]
    ) -> tuple[Float[np.ndarray, "root 3"], Int[np.ndarray, " root"]]:
        """Some places, as points in each level near their own; and which place each one is."""
        lattice = self.lattice
        place, other = np.nonzero(_are_nearby(self.grammar, self.poses, level))
        near = take(lattice.levels, other)
        there = np.linalg.solve(near.matrix, (in_picture[place] - near.origin)[..., None])[..., 0]
        return np.column_stack([other * _APART, there / lattice.stride]), place

    def _around(
        self, roots: np.ndarray, rank: np.ndarray, least: int
    ) -> tuple[Int[np.ndarray, " tile"], Bool[np.ndarray, "tile block block"]]:
        """The tiles for the roots of the first ranks, and where their terminals may stand.

        The tiles that have no such block come last. They only give the others their surround.
        """
        lattice, (reach, halo) = self.lattice, _reaches(self.grammar)
        corners = np.column_stack([lattice.level * _APART, lattice.corner])[: lattice.count]
        middles = KDTree(corners + np.array([0, 0.5, 0.5]) * lattice.side)
        pairs = middles.sparse_distance_matrix(
            KDTree(roots), lattice.side / 2 + reach + halo, np.inf, output_type="ndarray"
        )
        first_rank = np.full(len(corners), _MOST_PLACES)
        np.minimum.at(first_rank, pairs["i"], rank[pairs["j"]])
        followed = max(least, np.sort(first_rank)[int(_SECOND_SHARE * len(corners))])
        tiles = np.flatnonzero(first_rank < followed)

        across = lattice.side // _BLOCK
        blocks = _BLOCK * (np.moveaxis(np.indices((across, across)), 0, -1) + 0.5)
        points = corners[tiles, None, None] + np.pad(blocks, [(0, 0), (0, 0), (1, 0)])
        gaps, _ = KDTree(roots[rank < followed]).query(points, p=np.inf)
        trusted = gaps <= reach - _BLOCK / 2
        order = np.argsort(~trusted.any(axis=(1, 2)), kind="stable")
        return tiles[order], trusted[order]


def _first_look(tables: Tables, lattice: Lattice, picture: Seen, *limits: Any) -> Array:
    evidence = score_terminals(tables, on_lattice(tables.front_end, picture, lattice), lattice)
    chart, _ = chart_and_peaks(tables, lattice, evidence, *limits)  # One program serves both looks.
    return _margins(chart, limits[0])


def _second_look(
    tables: Tables, wide: Lattice, lattice: Lattice, trusted: Array, picture: Seen, *limits: Any
) -> tuple[Roots, Array]:
    seen = on_lattice(tables.front_end, picture, wide)
    evidence = score_terminals(tables, seen, replace(wide, count=lattice.count))
    evidence = evidence._replace(log_ratio=_kept_to(trusted, evidence.log_ratio))
    return search_evidence(tables, lattice, evidence, *limits)


@stage("loops")
def _margins(chart: Chart, threshold: Array) -> Float[Array, "tile block block"]:
    """By how much the best root of each block passes its threshold."""
    tables, across = chart.tables, chart.lattice.side // _BLOCK

    def add(number: Array, so_far: Array) -> Array:
        _, bounds, least = upper_bounds(chart, take(tables.roots, number), threshold)
        return jnp.maximum(so_far, bounds - least)

    cells = jax.lax.fori_loop(0, tables.n_roots, add, jnp.full(chart.inside.shape[1:], IMPOSSIBLE))
    cells = jnp.where(jnp.isnan(chart.inside).any(axis=0), jnp.inf, cells)  # So it is reported.
    return cells.reshape(-1, across, _BLOCK, across, _BLOCK).max(axis=(2, 4))


@stage("loops")
def _kept_to(trusted: Bool[Array, "tile block block"], log_ratio: Array) -> Array:
    return jnp.where(trusted.repeat(_BLOCK, 1).repeat(_BLOCK, 2)[None], log_ratio, IMPOSSIBLE)


def _reaches(grammar: Grammar) -> tuple[float, float]:
    """In cells: how far a place's terminals may stand from it, and how much further they see."""
    tables, front = grammar.tables, grammar.front_end
    windows = [max(x.extent) / 2 for x in grammar.symbols if x.form == "terminal"]
    box = float((abs(tables.symbols.center_offset) + tables.symbols.upright_extent / 2).max())
    reach = box - min(windows) + tables.depth * max(tables.reach) + _NEARBY + 1.5 * _BLOCK
    if front is None:
        return reach, 0
    return reach, 1.5 * max(windows) + (front.reach if front.is_local else 0)


def _are_nearby(
    grammar: Grammar, poses: tuple[Pose, ...], levels: Any
) -> Bool[np.ndarray, "level other"]:
    scale, rotation, mirrored = np.transpose(poses)
    turned, own = scale * np.exp(1j * np.radians(rotation)), np.reshape(levels, (-1, 1))
    moves = abs(turned - turned[own]) / np.maximum(scale, scale[own])
    return (largest_radius(grammar.symbols) * moves <= _NEARBY) & (mirrored == mirrored[own])


def _covering(grammar: Grammar, poses: tuple[Pose, ...], costs: np.ndarray) -> list[int]:
    """Levels such that every level has one nearby, at little cost: a greedy set cover."""
    chosen, waiting = [], costs.copy()
    while waiting.any():
        (candidates,) = np.nonzero(_are_nearby(grammar, poses, waiting.argmax())[0] & (costs > 0))
        covered = _are_nearby(grammar, poses, candidates)
        best = np.argmax(covered @ waiting / costs[candidates])
        chosen.append(candidates[best])
        waiting[covered[best]] = 0
    return chosen
