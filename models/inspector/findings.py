"""The report on a picture: its map, and the regions that are at fault."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from compjax.core.boxes import clipped
from compjax.core.mipmap import Frames
from compjax.models.inspector.distances import ANYWHERE, EXPECTED, IN_PLACE
from compjax.models.inspector.settings import Settings

Kind = Literal["unlike", "misplaced", "missing"]


@dataclass(frozen=True)
class Finding:
    """One region that is at fault.

    Attributes:
        kind: "unlike" any good part; a good part that is "misplaced", or one too many; or a part
            that is "missing".
        box: Its top, left, height and width. A missing part's is where it should be.
        score: The highest value of the map there.
    """

    kind: Kind
    box: tuple[float, float, float, float]
    score: float

    def __repr__(self) -> str:
        box = ", ".join(f"{x:.0f}" for x in self.box)
        return f"Finding({self.kind}, box ({box}), score {self.score:.2f})"


@dataclass(frozen=True, eq=False)
class Inspection:
    """What an `Inspector` says of one picture. `plots.inspection` draws it.

    Attributes:
        score: How unusual it is. A usual good picture has 1.
        threshold: The score above which a picture is faulty.
        map: The same for each pixel. It is 0 where the picture was not judged.
        findings: The gravest first. A good picture has none, and a faulty one at least one.
    """

    score: float
    threshold: float
    map: Float[np.ndarray, "row column"]
    findings: tuple[Finding, ...]

    @property
    def faulty(self) -> bool:
        """The verdict."""
        return self.score > self.threshold

    def __repr__(self) -> str:
        kinds = ", ".join(dict.fromkeys(x.kind for x in self.findings))
        verdict = f"faulty: {kinds}" if self.faulty else "good"
        return f"Inspection({verdict}; score {self.score:.2f}, threshold {self.threshold:.2f})"


class Clues(NamedTuple):
    """What is known of each cell.

    Attributes:
        placed: How unusual it is in its place.
        counted: How unusual the amount of it is; under 0 where the picture has too little.
        costs: Its distances, in the three ways.
        usual: A good cell's distance from those anywhere.
        detail: The picture's.
        expected_detail: That of the nearest layout.
    """

    placed: Float[np.ndarray, "row column"]
    counted: Float[np.ndarray, "row column"]
    costs: Float[np.ndarray, "3 row column"]
    usual: Float[np.ndarray, "row column"]
    detail: Float[np.ndarray, "row column"]
    expected_detail: Float[np.ndarray, "row column"]


def report(
    clues: Clues,
    score: float,
    threshold: float,
    at: Frames,
    shape: tuple[int, ...],
    settings: Settings,
) -> Inspection:
    """The report on a picture of `shape`, in which `at` has a step to each cell."""
    cells = np.maximum(clues.placed, np.abs(clues.counted))
    labels, count = ndimage.label((cells > threshold) & (score > threshold), np.ones((3, 3)))
    regions = [labels == number for number in range(1, count + 1)]
    regions.sort(key=lambda x: -np.sum(cells[x] - threshold))
    findings = (
        Finding(_kind(clues, x, settings), _box(x, at, shape), float(cells[x].max()))
        for x in regions
    )
    return Inspection(score, threshold, _on_pixels(cells, at, shape), tuple(findings))


def _kind(clues: Clues, region: np.ndarray, settings: Settings) -> Kind:
    placed, counted = clues.placed[region], clues.counted[region]
    if np.abs(counted).max() > placed.max():
        return "missing" if counted.sum() < 0 else "misplaced"
    weights = (placed - 0.9 * placed.min()) ** 2
    costs, usual = clues.costs[:, region] @ weights, clues.usual[region] @ weights
    is_bare = (
        clues.detail[region] @ weights < settings.bare * clues.expected_detail[region] @ weights
    )
    if is_bare and costs[EXPECTED] > settings.elsewhere * costs[IN_PLACE]:
        return "missing"
    is_known = costs[ANYWHERE] < min(settings.elsewhere * costs[IN_PLACE], settings.known * usual)
    return "misplaced" if is_known else "unlike"


def _box(region: np.ndarray, at: Frames, shape: tuple[int, ...]) -> Any:
    corners = np.argwhere(region)[:, None] + [(0, 0), (0, 1), (1, 0), (1, 1)]
    places = at.places(corners.reshape(-1, 2) - np.divide(region.shape, 2))[0]
    box = np.hstack([places.min(axis=0), np.ptp(places, axis=0)])
    return tuple(clipped(box, shape).tolist())


def _on_pixels(cells: np.ndarray, at: Frames, shape: tuple[int, ...]) -> np.ndarray:
    """A border of repeated cells holds the values up to the frame's edge, and zeros lie beyond."""
    padded, inverse = np.pad(cells, 1, "edge"), np.linalg.inv(at.matrix[0])
    offset = inverse @ (0.5 - at.center[0]) + (np.array(padded.shape) - 1) / 2
    return ndimage.affine_transform(padded, inverse, offset, shape, np.float32, order=1)
