"""What the benchmarks of detection share: covering objects, and curves of hits against errors."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

# Tried in small steps: false detections double with each, and thousands take minutes to parse.
THRESHOLDS = range(-8, -33, -1)


class Judged(NamedTuple):
    """One picture: the score of each detection and whether it is right, and its true count."""

    detections: list[tuple[float, bool]]
    count: int


def covered(
    picture: np.ndarray, box: Sequence[float], photos: Sequence[np.ndarray], seed: int
) -> np.ndarray:
    """The picture with the left, middle or right third of `box` under a piece of a photograph."""
    rng, (top, left, height, width) = np.random.default_rng(seed), box
    left += rng.integers(3) * width / 3
    rows, columns = (
        slice(max(round(a), 0), max(round(a + n), 0)) for a, n in ((top, height), (left, width / 3))
    )
    result, photo = picture.astype(np.float32), photos[rng.integers(len(photos))]
    size = np.array(result[rows, columns].shape)
    corner = rng.integers(photo.shape - size)
    result[rows, columns] = photo[*map(slice, corner, corner + size)] * picture.max()
    return result


def curve(pictures: Sequence[Judged]) -> tuple[np.ndarray, np.ndarray]:
    """The false detections and the share of the objects found, as the threshold falls."""
    ranked = sorted((x for own in pictures for x in own.detections), key=lambda x: -x[0])
    right = np.array([hit for _, hit in ranked], bool)
    return np.cumsum(~right), np.cumsum(right) / sum(own.count for own in pictures)


def past_equal_error(at_threshold: Callable[[float], list[Judged]]) -> list[Judged]:
    """Lower the threshold until there are as many detections as objects, so no curve ends early."""
    for threshold in THRESHOLDS:
        pictures = at_threshold(threshold)
        if sum(len(own.detections) - own.count for own in pictures) >= 0:
            return pictures
    raise ValueError(f"even a threshold of {threshold} leaves fewer detections than objects")


def equal_error(pictures: Sequence[Judged]) -> float:
    """The share of the objects that are among as many best detections."""
    return float(curve(pictures)[1][: sum(own.count for own in pictures)][-1])


def draw_curves(results: Mapping[str, Mapping[str, Sequence[Judged]]], path: Path) -> None:
    """A panel for each condition, and in it a curve for each model."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for ax, (title, each) in zip(figure.subplots(1, 2, sharey=True), results.items(), strict=True):
        for name, pictures in each.items():
            ax.plot(*curve(pictures), label=name)
        ax.set(title=title, xlabel="false detections", xlim=(0, 60), ylim=(0, 1.01))
    ax.legend(loc="lower right")
    figure.axes[0].set_ylabel("share found")
    figure.savefig(path)
