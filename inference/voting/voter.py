"""All that was learned, and how it searches a picture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from compjax.core.boxes import centered, centers, turned_sizes
from compjax.core.poses import Pose, rotation_matrix
from compjax.inference.voting.corrections import Corrections, Looks, looks_of
from compjax.inference.voting.exposure import Exposure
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
from compjax.inference.voting.outlines import Outlines, tightened
from compjax.inference.voting.scene import Scene, features_at, scene_of
from compjax.inference.voting.sizes import Sizes, best_reading
from compjax.inference.voting.votes import Votes, features_of, propose
from compjax.io.schema import check_length, check_shapes
from compjax.io.storage import storable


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
        corrections: What rejected and missed objects have taught it since.
    """

    front_end: Any
    color: bool = field(metadata={"static": True})
    needs_color: bool = field(metadata={"static": True})
    exposure: Exposure
    sizes: Sizes
    votes: Votes
    look: Look
    close: Look | None
    cells: Float[Array, "1 cell channel"]
    odds: Odds
    outlines: Outlines
    corrections: Corrections | None = None

    def _check_stored(self) -> None:
        check_shapes(self, cells=(1, INNER**2, np.shape(self.cells)[-1]))
        check_length("shapes", self.outlines.shapes, len(self.sizes.usual))
        for look in filter(None, (self.look, self.close)):
            check_length("a look's outputs", look.readouts[0, 0], 5 + len(self.sizes.usual))
        if own := self.corrections:
            check_shapes(own, readouts=(len(own.words), 1 + len(self.sizes.usual)))
            check_length("the corrections' gains", own.gains, len(self.look.mean) + 3)


class Search(NamedTuple):
    """A picture's selected candidates, with the log-odds that each is an object."""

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
    zooms = voter.sizes.zooms(picture.shape)
    least = voter.sizes.searched[0] * min(zooms) * min(x.scale for x in poses)
    pixels = voter.exposure.levelled(picture, voter.color, least)
    found = [_at_zoom(voter, pixels, zoom, poses) for zoom in zooms]
    best = found[best_reading([x.log_odds for x in found])]
    return corrected(voter, best, looks_in(voter, best)) if voter.corrections else best


def looks_in(voter: Voter, found: Search) -> Looks:
    """How each candidate of a search looks, as corrections compare them."""
    return looks_of(voter.look, found.scene, found.candidates.boxes, found.zoom, voter.votes.edges)


def corrected(voter: Voter, found: Search, looks: Looks) -> Search:
    """A search after any corrections that the voter has."""
    if voter.corrections is None:
        return found
    candidates, log_odds = voter.corrections.applied(looks, found.candidates, found.log_odds)
    return found._replace(candidates=candidates, log_odds=log_odds)


def _at_zoom(voter: Voter, pixels: np.ndarray, zoom: float, poses: Sequence[Pose]) -> Search:
    scales, front = [x.scale for x in poses], voter.front_end
    sizes = voter.sizes.scaled(scales)
    patch = sizes.patch_in(pixels.shape, zoom, min(scales))
    scene = scene_of(front, pixels, features_at(front, pixels, patch))
    reach = sizes.searched[0] * zoom, sizes.searched[1] * zoom
    n_close = math.ceil(CLOSE_LOOKS * max(scene.size.prod() / (zoom * sizes.pictures[2]) ** 2, 1))
    found = []
    for rotation, mirrored in dict.fromkeys(x[1:] for x in poses):
        view = scene.turned(rotation_matrix(rotation, 2, mirrored))
        own = _candidates(voter, view, reach, zoom * float(np.median(scales)), n_close)
        middles = view.corner + centers(own.boxes) @ view.turn.T
        found.append(
            own._replace(boxes=centered(middles, turned_sizes(own.boxes[:, 2:], view.turn)))
        )
    candidates = sizes.selected(joined(found), pixels.shape, zoom)
    candidates = sizes.selected(tightened(voter.outlines, scene, candidates), pixels.shape, zoom)
    # The odds were calibrated for one view, and each further one has its own false alarms.
    log_odds = voter.odds.of_objects(candidates) - math.log(len(found))
    return Search(scene, zoom, candidates, log_odds)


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
