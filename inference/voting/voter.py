"""All that was learned, and how it searches a picture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from compjax.core.boxes import centered, centers, clipped, turned_sizes
from compjax.core.poses import Pose, rotation_matrix
from compjax.core.pytrees import take
from compjax.inference.voting.finding import (
    CLOSE_LOOKS,
    FLOOR,
    Candidates,
    after_close_look,
    for_a_close_look,
    joined,
    second_look,
)
from compjax.inference.voting.looks import INNER, Look, frames_of, judge, see
from compjax.inference.voting.odds import Odds
from compjax.inference.voting.outlines import Outlines
from compjax.inference.voting.scene import PATCHES, Scene, features_at, levelled, scene_of
from compjax.inference.voting.votes import Votes, features_of, propose
from compjax.io.schema import check_length, check_range, check_shapes
from compjax.io.storage import storable

_OTHER_ZOOM = 1.4  # A second reading of a picture's size is tried if it differs by this factor.
_TO_PREFER = 1.3  # The finer reading must find so much more, since it has more to mistake.
_NATIVE_PATCH = 14


@storable("sizes")
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sizes:
    """The sizes of training, in the pixels of its usual picture.

    Attributes:
        pictures: The side of the smallest picture, of the usual one, and of the largest.
        with_frame: Whether objects grew with their pictures, as in photographs.
        objects: The least and the greatest side of an object that is looked for.
        usual: The height and width of each class.
        patch: The side of a network's patch.
        overhang: Whether boxes reached past the edges of their pictures.
    """

    pictures: tuple[float, float, float] = field(metadata={"static": True})
    with_frame: bool = field(metadata={"static": True})
    objects: tuple[float, float] = field(metadata={"static": True})
    usual: tuple[tuple[float, float], ...] = field(metadata={"static": True})
    patch: float = field(metadata={"static": True})
    overhang: bool = field(metadata={"static": True})

    def zooms(self, side: float) -> list[float]:
        """A picture of another size shows more of the world, or the same at another resolution."""
        least, usual, most = self.pictures
        same_view = side / usual
        same_pixels = float(np.clip(side, least, most)) / usual if self.with_frame else 1.0
        if abs(math.log(same_view / same_pixels)) < math.log(_OTHER_ZOOM):
            return [same_view if self.with_frame else same_pixels]
        return [same_view, same_pixels]

    def _check_stored(self) -> None:
        check_shapes(self, pictures=(3,), objects=(2,), usual=(len(self.usual), 2))
        check_range("sizes", (self.pictures, self.objects, self.usual, self.patch), 0.01, 1e6)


@storable("voter")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Voter:
    """Shared parts that vote, with the looks that check them.

    Attributes:
        front_end: What gives the tokens. A built-in one says which fine cells are used alone.
        color: Whether it sees colour.
        needs_color: Whether it fails to know its own examples in grey.
        votes: The first look.
        look: The second.
        close: The look for which the network sees each proposal by itself, if it helps.
        cells: For each of an object's cells, a linear log-ratio against the background.
    """

    front_end: Any
    color: bool = field(metadata={"static": True})
    needs_color: bool = field(metadata={"static": True})
    sizes: Sizes
    votes: Votes
    look: Look
    close: Look | None
    cells: Float[Array, "1 cell channel"]
    odds: Odds
    outlines: Outlines

    def _check_stored(self) -> None:
        check_shapes(self, cells=(1, INNER**2, np.shape(self.cells)[-1]))
        check_length("shapes", self.outlines.shapes, len(self.sizes.usual))
        for look in filter(None, (self.look, self.close)):
            check_length("a look's outputs", look.readouts[0, 0], 5 + len(self.sizes.usual))


class Search(NamedTuple):
    """A picture's selected candidates, best first, with the log-odds that each is an object."""

    scene: Scene
    zoom: float
    candidates: Candidates
    log_odds: Float[np.ndarray, " candidate"]


def search(voter: Voter, picture: np.ndarray, poses: Sequence[Pose]) -> Search:
    """Find every candidate in a picture.

    Args:
        voter: What was learned.
        picture: Checked pixels, with a last axis of channels.
        poses: Views to search: sizes and turns of the objects, beyond those that it has learned.
    """
    pixels = levelled(picture, voter.color)
    zooms = voter.sizes.zooms(math.sqrt(picture.shape[0] * picture.shape[1]))
    found = [_at_zoom(voter, pixels, zoom, poses) for zoom in sorted(zooms, reverse=True)]
    gains = [np.logaddexp(0, x.log_odds[x.log_odds > -1]).sum() for x in found]
    return found[-1] if gains[-1] > _TO_PREFER * gains[0] else found[0]


def tidied(candidates: Candidates, size: Any, overhang: bool) -> Candidates:
    """The selected candidates that lie in a picture, cut off at its edges unless they may overhang."""
    within = clipped(candidates.boxes, size)
    candidates = candidates if overhang else candidates._replace(boxes=within)
    return take(candidates, within[:, 2:].min(axis=1) >= 1).selected()


def _at_zoom(voter: Voter, pixels: np.ndarray, zoom: float, poses: Sequence[Pose]) -> Search:
    sizes, scales = voter.sizes, [x.scale for x in poses]
    side = math.sqrt(pixels.shape[0] * pixels.shape[1])
    # Beyond the usual number of patches, enlarging a picture costs more than it shows.
    patch = max(
        sizes.patch * zoom * min(*scales, 1), min(_NATIVE_PATCH, side / math.sqrt(PATCHES[-1]))
    )
    scene = scene_of(voter.front_end, pixels, features_at(voter.front_end, pixels, patch))
    reach = sizes.objects[0] * zoom * min(scales), sizes.objects[1] * zoom * max(scales)
    n_close = math.ceil(CLOSE_LOOKS * max((side / zoom / sizes.pictures[2]) ** 2, 1))
    found = []
    for rotation, mirrored in dict.fromkeys(x[1:] for x in poses):
        view = scene.turned(rotation_matrix(rotation, 2, mirrored))
        own = _candidates(voter, view, reach, zoom * float(np.median(scales)), n_close)
        middles = view.corner + centers(own.boxes) @ view.turn.T
        found.append(
            own._replace(boxes=centered(middles, turned_sizes(own.boxes[:, 2:], view.turn)))
        )
    candidates = tidied(joined(found), scene.size, sizes.overhang)
    return Search(scene, zoom, candidates, voter.odds.of_objects(candidates))


def _candidates(
    voter: Voter, scene: Scene, reach: tuple[float, float], zoom: float, n_close: int
) -> Candidates:
    votes = voter.votes
    proposals = propose(
        votes, features_of(scene, reach, votes.mean, votes.axes, votes.edges), FLOOR
    )
    found = second_look(voter.look, voter.cells, scene, proposals, zoom, votes.edges)
    if voter.close is None or not len(found.boxes):
        return found
    chosen = for_a_close_look(found, n_close)
    sight = see(scene, frames_of(found.boxes[chosen]), zoom, voter.front_end.function)
    return after_close_look(
        found, chosen, judge(voter.close, sight, found.boxes[chosen], votes.edges, -1)
    )
