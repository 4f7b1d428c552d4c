"""The faces of LFPW, and crops of their parts."""

import csv
import functools
from pathlib import Path

import numpy as np

from compjax.io import read_image
from compjax.templates.frames import crop

PARTS = ("eye_l", "eye_r", "nose", "mouth")


@functools.cache
def faces(data: Path, split: str) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
    """The pictures of a split, and each part's (row, column) in them."""
    with (data / "lfpw/labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split]
    points = {p: np.array([(row[f"{p}_y"], row[f"{p}_x"]) for row in rows], float) for p in PARTS}
    return [read_image(data / "lfpw" / row["file"]) for row in rows], points


def face_parts(
    data: Path,
    split: str,
    part: str,
    size: tuple[int, int],
    eye_distance: float,
    *,
    jitter: float = 0,
    growth: float = 0,
    tilt: float = 0,
    largest: tuple[int, int] | None = None,
) -> list[np.ndarray]:
    """Upright crops of `size` with the eyes `eye_distance` apart, unless they are disturbed.

    Each moves by up to `jitter` pixels, grows or shrinks by up to the share `growth`, and turns by
    up to `tilt` degrees. With `largest`, its size runs from `size` to that as it grows.
    """
    images, points = faces(data, split)
    rng = np.random.default_rng([PARTS.index(part), len(images)])
    across = points["eye_r"] - points["eye_l"]
    found = []
    for image, center, (down, right) in zip(images, points[part], across, strict=True):
        grown, turn, *move = rng.uniform(-1, 1, 4)
        scale = np.hypot(down, right) / eye_distance / (1 + growth * grown)
        shape = np.rint(size + np.subtract(largest or size, size) * (1 + grown) / 2).astype(int)
        center = center + scale * jitter * np.array(move)
        angle = tilt * turn - np.degrees(np.arctan2(down, right))
        found.append(crop(image[..., None], tuple(shape), center, scale, angle)[..., 0])
    return [x.astype(np.float32) for x in found]


def dense_points(
    pictures: list[np.ndarray], points: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """68 points on each face: a drawing of one, moved by the affine map that fits its four."""

    def arc(row: float, column: float, radii: tuple[float, float], degrees: np.ndarray) -> list:
        angles = np.radians(degrees)
        return [*np.column_stack([np.sin(angles), np.cos(angles)]) * radii + (row, column)]

    # In eye distances, from between the eyes.
    drawing = np.array(
        arc(0.1, 0, (1.6, 1.1), np.linspace(0, 180, 17))  # The jaw.
        + [x for side in (-0.5, 0.5) for x in arc(-0.15, side, (0.2, 0.35), np.r_[210:331:30])]
        + [(row, 0) for row in (0, 0.2, 0.4, 0.6)]
        + arc(0.65, 0, (0.12, 0.22), np.r_[10:171:40])  # The nostrils.
        + [x for side in (-0.5, 0.5) for x in arc(0, side, (0.07, 0.2), np.r_[0:360:60])]
        + arc(1.1, 0, (0.2, 0.45), np.r_[0:360:30])
        + arc(1.1, 0, (0.06, 0.32), np.r_[0:360:45])
    )
    anchors = np.array([(0, -0.5, 1), (0, 0.5, 1), (0.62, 0, 1), (1.1, 0, 1)])
    weights = np.column_stack([drawing, np.ones(68)]) @ np.linalg.pinv(anchors)
    places = np.einsum("pa,aix->pix", weights, [points[name] for name in PARTS])
    last = np.array([picture.shape for picture in pictures]) - 1
    return {f"point {i}": np.clip(own, 0, last) for i, own in enumerate(places)}
