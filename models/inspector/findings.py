"""The report on a picture: its map, and the regions that are at fault."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import ndimage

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
        usual: Those of a good cell.
        detail: The picture's.
        expected_detail: That of the nearest layout.
    """

    placed: Float[Any, "row column"]
    counted: Float[Any, "row column"]
    costs: Float[Any, "3 row column"]
    usual: Float[Any, "3 row column"]
    detail: Float[Any, "row column"]
    expected_detail: Float[Any, "row column"]


def report(
    clues: Clues,
    score: float,
    threshold: float,
    at: Frames,
    shape: tuple[int, ...],
    settings: Settings,
) -> Inspection:
    """The report on a picture of `shape`, in which `at` has a step to each cell."""
    cells = np.maximum(clues.placed, np.abs(clues.counted), dtype=float)
    is_odd, around = (cells > threshold) & (score > threshold), np.ones((3, 3))
    labels, count = ndimage.label(ndimage.binary_dilation(is_odd, around), around)
    regions = [is_odd & (labels == number) for number in range(1, count + 1)]
    regions.sort(key=lambda x: -np.sum(cells[x] - threshold))
    findings = (
        Finding(_kind(clues, x, settings), _box(x, at, shape), float(cells[x].max()))
        for x in regions
    )
    return Inspection(score, threshold, _on_pixels(cells, at, shape), tuple(findings))


def _kind(clues: Clues, region: np.ndarray, settings: Settings) -> Kind:
    placed, counted = clues.placed[region], clues.counted[region]
    if -counted.min() > placed.max():
        return "missing"
    is_excess, odd = counted.max() > placed.max(), np.maximum(placed, counted)
    weights = (odd - 0.9 * odd.min()) ** 2
    costs, usual = clues.costs[:, region] @ weights, clues.usual[:, region] @ weights
    detail, expected = (x[region] @ weights for x in (clues.detail, clues.expected_detail))
    is_bare = detail < settings.bare * expected
    # A part that should be there is further from what is there than that is from good cells.
    if settings.elsewhere * costs[EXPECTED] > costs[ANYWHERE if is_bare else IN_PLACE]:
        return "missing"
    ratios = costs / usual
    belongs_elsewhere = is_excess or ratios[ANYWHERE] < settings.elsewhere * ratios[IN_PLACE]
    is_known = ratios[ANYWHERE] < settings.known
    return "misplaced" if is_known and belongs_elsewhere else "unlike"


def _box(region: np.ndarray, at: Frames, shape: tuple[int, ...]) -> Any:
    corners = np.argwhere(region)[:, None] + [(0, 0), (0, 1), (1, 0), (1, 1)]
    places = at.places(corners.reshape(-1, 2) - np.divide(region.shape, 2))[0]
    # Even a part that lies beyond the edge gets a pixel.
    first = places.min(axis=0).clip(0, np.subtract(shape, 1))
    last = places.max(axis=0).clip(first + 1, shape)
    return tuple(np.hstack([first, last - first]).tolist())


def _on_pixels(cells: np.ndarray, at: Frames, shape: tuple[int, ...]) -> np.ndarray:
    """A border of repeated cells holds the values up to the frame's edge, and zeros lie beyond."""
    padded, inverse = np.pad(cells, 1, "edge"), np.linalg.inv(at.matrix[0])
    offset = inverse @ (0.5 - at.center[0]) + (np.array(padded.shape) - 1) / 2
    return ndimage.affine_transform(padded, inverse, offset, shape, np.float32, order=1)
