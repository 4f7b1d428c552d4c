"""Paths, cut into the pieces within which an object's identity is not in doubt."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.ndimage import minimum_filter1d
from scipy.spatial import KDTree

from compjax.inference.tracking.smoothing import Path
from compjax.inference.tracking.state import HIDDEN, Detections, Grid

# As a share of the gap at which two boxes touch: near enough to hide each other, and to merge.
_NEAR, _PINCH = 0.9, 0.5
_PINCH_FRAMES = 7
_FOR_VELOCITY = 6  # Detections.


class End(NamedTuple):
    """A piece's first or last frame, and its pose and velocity there with the latter's variance.

    That variance is a multiple of a detection's.
    """

    frame: Int[np.ndarray, " piece"]
    pose: Float[np.ndarray, "piece 4"]
    velocity: Float[np.ndarray, "piece 2"]
    variance: Float[np.ndarray, " piece"]


class Pieces(NamedTuple):
    """Runs of detections, path after path and in the order of time.

    Attributes:
        weight: How many clear views of the object each has.
        total: The sum of its likenesses, each times how clear it is.
        halves: The mean likeness of its first half, and of its second.
    """

    path: Int[np.ndarray, " piece"]
    kind: Int[np.ndarray, " piece"]
    first: End
    last: End
    weight: Float[np.ndarray, " piece"]
    total: Float[np.ndarray, "piece feature"]
    halves: Float[np.ndarray, "piece 2 feature"]


def cut(
    film: Sequence[Detections],
    likenesses: Sequence[np.ndarray],
    times: np.ndarray,
    paths: Sequence[Path],
    grid: Grid,
) -> Pieces:
    """Cut where an object hides; and where another that is near hides, shows, or is nearest."""
    seen = [np.flatnonzero(x.detection != HIDDEN) for x in paths]

    def gathered(values: Any) -> list[np.ndarray]:
        return [
            np.array([values[x.first + i][x.detection[i]] for i in own])
            for x, own in zip(paths, seen, strict=True)
        ]

    poses, looks, kinds = (
        gathered(x) for x in ([x.pose for x in film], likenesses, [x.kind for x in film])
    )
    frames = [x.first + own for x, own in zip(paths, seen, strict=True)]
    rows = []
    for index, (gaps, events) in enumerate(_meetings(frames, poses, grid)):
        own, pose = frames[index], poses[index]
        is_pinch = (gaps < _PINCH) & (gaps == minimum_filter1d(gaps, _PINCH_FRAMES))
        starts = 1 + np.flatnonzero((np.diff(own) > 1) | (events | is_pinch)[1:])
        clear = np.clip((gaps - _PINCH) / (_NEAR - _PINCH), 0.05, 1)
        for run in np.split(np.arange(len(own)), starts):
            after, before = (
                np.s_[run[0] : run[0] + _FOR_VELOCITY],
                np.s_[max(run[-1] + 1 - _FOR_VELOCITY, 0) : run[-1] + 1],
            )
            ends = (
                (own[i], pose[i], *_velocity(times[own[near]], pose[near, :2]))
                for i, near in ((run[0], after), (run[-1], before))
            )
            halves = [
                np.average(looks[index][x], 0, clear[x])
                for x in (run[: (len(run) + 1) // 2], run[len(run) // 2 :])
            ]
            rows.append(
                (
                    index,
                    kinds[index][0],
                    *ends,
                    clear[run].sum(),
                    clear[run] @ looks[index][run],
                    halves,
                )
            )
    path, kind, first, last, *rest = zip(*rows, strict=True)
    start, end = (End(*map(np.array, zip(*x, strict=True))) for x in (first, last))
    return Pieces(np.array(path), np.array(kind), start, end, *map(np.array, rest))


def _meetings(
    frames: Sequence[np.ndarray], poses: Sequence[np.ndarray], grid: Grid
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each path's detections: the gap to the nearest other, and if one near hides or shows."""
    spans = [np.arange(x[0], x[-1] + 2) for x in frames]
    frame = np.concatenate(spans)
    pose = np.vstack(
        [
            np.column_stack([np.interp(span, own, x) for x in values.T[:3]])
            for span, own, values in zip(spans, frames, poses, strict=True)
        ]
    )
    shown = [np.isin(span, own) for span, own in zip(spans, frames, strict=True)]
    changes = np.concatenate([np.diff(x, prepend=False) for x in shown])
    places, sizes = pose[:, :2] / np.maximum(np.asarray(grid.reach), 1e-3), np.exp(pose[:, 2])
    reach = 2 * sizes.max()
    tree = KDTree(np.column_stack([2 * reach * frame, places]))
    pairs = tree.query_pairs(reach, np.inf, output_type="ndarray")
    own, other = np.vstack([pairs, pairs[:, ::-1]]).T
    gap = np.abs(places[own] - places[other]).max(axis=1) / (sizes[own] + sizes[other])
    gaps, events = np.ones(len(frame)), np.zeros(len(frame), bool)
    np.minimum.at(gaps, own, gap)
    events[own[(gap < _NEAR) & changes[other]]] = True
    ends = np.cumsum([len(x) for x in spans])[:-1]
    return [
        (a[x], b[x])
        for a, b, x in zip(np.split(gaps, ends), np.split(events, ends), shown, strict=True)
    ]


def _velocity(times: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, float]:
    centred = times - times.mean()
    precision = centred @ centred + 1e-3
    return centred @ places / precision, 1 / precision
