"""What the benchmarks of detection share: covering objects, and curves of hits against errors."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

# Low enough for the curves to run well past the equal-error point.
THRESHOLD = -8.0

Detections = Sequence[tuple[float, bool]]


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


def curve(detections: Detections, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The false detections and the share of `count` objects found, as the threshold falls."""
    right = np.array([hit for _, hit in sorted(detections, key=lambda x: -x[0])], bool)
    return np.cumsum(~right), np.cumsum(right) / count


def equal_error(detections: Detections, count: int) -> float:
    """The share of `count` objects that are among the `count` best detections."""
    return float(curve(detections, count)[1][:count][-1])


def draw_curves(results: Mapping[str, Mapping[str, Detections]], count: int, path: Path) -> None:
    """A panel for each condition, and in it a curve for each model."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for ax, (title, each) in zip(figure.subplots(1, 2, sharey=True), results.items(), strict=True):
        for name, detections in each.items():
            ax.plot(*curve(detections, count), label=name)
        ax.set(title=title, xlabel="false detections", xlim=(0, 60), ylim=(0, 1.01))
    ax.legend(loc="lower right")
    figure.axes[0].set_ylabel("share found")
    figure.savefig(path)
