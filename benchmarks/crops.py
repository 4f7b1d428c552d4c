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
