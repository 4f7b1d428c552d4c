"""Many people in a film, beside ByteTrack."""

from pathlib import Path
from typing import Any

import numpy as np
from byte_track import byte_track
from common import report, timed
from marked import fit, splits
from points import watch
from scipy.optimize import linear_sum_assignment
from scipy.special import expit

from compjax import io
from compjax.core.boxes import centered
from compjax.models.metrics import box_overlaps
from compjax.scenes import Tracks


def true_rows(path: Path) -> np.ndarray:
    """Frame, track, top, left, height and width."""
    rows = np.loadtxt(path, delimiter=",", skiprows=1)[:, [0, 1, 3, 2, 5, 4]]
    rows[:, 4:] -= rows[:, 2:4]
    return rows


def rows_of(tracks: Tracks) -> np.ndarray:
    each = enumerate(tracks.by_frame())
    return np.reshape([(t, i, *x.box) for t, own in each for i, x, p in own if p > 0.5], (-1, 6))


def idf1(found: np.ndarray, truth: np.ndarray) -> float:
    """The F1 score of boxes, when each track may stand for one true track alone."""
    shared = np.zeros([int(x[:, 1].max(initial=0)) + 1 for x in (found, truth)])
    for frame in np.unique(found[:, 0]):
        own, true = (x[x[:, 0] == frame] for x in (found, truth))
        shared[np.ix_(*(x[:, 1].astype(int) for x in (own, true)))] += (
            box_overlaps(own[:, 2:], true[:, 2:]) >= 0.5
        )
    return (
        2 * shared[linear_sum_assignment(shared, maximize=True)].sum() / (len(found) + len(truth))
    )


class Recorder:
    """A store that only shows what the first pass found."""

    def restore(self, *_: Any) -> tuple[None, list]:
        return None, []

    def keep(self, state: Any, film: list) -> None:
        self.film = [(centered(x.center + 0.5, x.size), expit(x.score)) for x, *_ in film]


def bench_people(data: Path, out: Path) -> None:
    model = fit(splits(data, "pedestrians")[0])
    for name in ("campus", "pets"):
        frames, store = io.read_frames(data / f"crowds/{name}.mp4", color=True), Recorder()
        tracks, seconds = timed(model.track, frames, store=store, progress=False)
        truth = true_rows(data / f"crowds/{name}.csv")
        report(name, idf1(rows_of(tracks), truth), target="0.78")
        peer = max(idf1(byte_track(store.film, x), truth) for x in np.arange(2, 9) / 10)
        report(
            f"{name}: ByteTrack", peer, given="Our detections, and its best threshold on this film"
        )
        report(f"{name}: a frame, s", seconds / len(frames))
        watch(name, tracks, frames, out)
