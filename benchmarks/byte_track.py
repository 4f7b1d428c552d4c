"""The peer for crowds: the method of ByteTrack (Zhang and others, 2022), with its usual settings.

Each box has a Kalman filter. Sure detections are matched first, by overlap, and then the doubtful
ones to the tracks that are left.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from compjax.core.boxes import centered, centers
from compjax.models.metrics import box_overlaps

FAINTEST, BUFFER = 0.1, 30
STEP = np.eye(8) + np.eye(8, k=4)


def measured(box: np.ndarray) -> np.ndarray:
    """Row, column, aspect and height."""
    return np.array([*centers(box), box[3] / box[2], box[2]])


def noise(height: float, share: float, aspect: float) -> np.ndarray:
    return np.array([share * height, share * height, aspect, share * height]) ** 2


@dataclass
class Tracklet:
    number: int
    mean: np.ndarray
    covariance: np.ndarray
    is_confirmed: bool
    lost_for: int = 0

    @property
    def box(self) -> np.ndarray:
        return centered(self.mean[:2], self.mean[3] * np.array([1, self.mean[2]]))

    def predict(self) -> None:
        self.mean[7] *= not self.lost_for
        own = np.append(noise(self.mean[3], 1 / 20, 1e-2), noise(self.mean[3], 1 / 160, 1e-5))
        self.mean, self.covariance = (
            STEP @ self.mean,
            STEP @ self.covariance @ STEP.T + np.diag(own),
        )
        self.lost_for += 1

    def update(self, box: np.ndarray) -> None:
        spread = self.covariance[:4, :4] + np.diag(noise(self.mean[3], 1 / 20, 0.1))
        gain = self.covariance[:, :4] @ np.linalg.inv(spread)
        self.mean = self.mean + gain @ (measured(box) - self.mean[:4])
        self.covariance = self.covariance - gain @ spread @ gain.T
        self.is_confirmed, self.lost_for = True, 0


def matched(
    tracks: list[Tracklet], boxes: np.ndarray, weights: np.ndarray, least: float
) -> np.ndarray:
    """Update the tracks that are matched, and say which boxes are left."""
    left = np.ones(len(boxes), bool)
    if tracks and len(boxes):
        gains = box_overlaps(np.array([x.box for x in tracks]), boxes) * weights - least
        for row, column in zip(*linear_sum_assignment(gains.clip(0), maximize=True), strict=True):
            if gains[row, column] > 0:
                tracks[row].update(boxes[column])
                left[column] = False
    return left


def byte_track(film: Sequence[tuple[np.ndarray, np.ndarray]], sure: float) -> np.ndarray:
    """Rows of frame, track and box, from each frame's boxes and probabilities."""
    tracks, rows, count = [], [], 0
    for frame, (boxes, chances) in enumerate(film):
        for track in tracks:
            track.predict()
        high, low = chances > sure, (chances > FAINTEST) & (chances <= sure)
        new = [x for x in tracks if not x.is_confirmed]
        left = matched([x for x in tracks if x.is_confirmed], boxes[high], chances[high], 0.2)
        matched([x for x in tracks if x.is_confirmed and x.lost_for == 1], boxes[low], 1, 0.5)
        boxes, chances = boxes[high][left], chances[high][left]
        left = matched(new, boxes, chances, 0.3)
        for box in boxes[left & (chances > sure + 0.1)]:
            spread = np.append(noise(box[2], 1 / 10, 1e-2), noise(box[2], 1 / 16, 1e-5))
            tracks.append(
                Tracklet(
                    count := count + 1, np.pad(measured(box), (0, 4)), np.diag(spread), frame == 0
                )
            )
        tracks = [x for x in tracks if x.lost_for <= BUFFER * x.is_confirmed]
        rows += [(frame, x.number, *x.box) for x in tracks if x.is_confirmed and not x.lost_for]
    return np.reshape(rows, (-1, 6))
