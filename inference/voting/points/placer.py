"""All that was learned of objects with named points, and how it searches a picture.

Votes propose a box. A rough look in that box gives the object's pose, and a fine look in that pose
gives its points.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Complex, Float
from scipy.special import expit

from compjax.core.boxes import centers, overlapping, sides
from compjax.core.poses import Pose, rotation_matrix
from compjax.core.pytrees import take
from compjax.inference.scenes.ownership import distinct
from compjax.inference.voting.exposure import Exposure
from compjax.inference.voting.finding import FLOOR, joined
from compjax.inference.voting.points.chances import OBJECT_WEIGHTS, Chances, Modes
from compjax.inference.voting.points.layout import Layout, marginals
from compjax.inference.voting.points.maps import PointLook, Spots, spots_of
from compjax.inference.voting.points.posing import posed
from compjax.inference.voting.points.shapes import Alignment, Shape, as_complex, as_pairs
from compjax.inference.voting.scene import Scene, features_at, scene_of
from compjax.inference.voting.sizes import Sizes, best_reading
from compjax.inference.voting.votes import FoldAt, Votes, features_of, propose
from compjax.io.schema import check_length
from compjax.io.storage import storable

SAME_OBJECT = 0.6  # The overlap from which two squares are one thing's.

_LEAST_VOTE, _LEAST_ROUGH = 0.4, 0.5  # Shares of the usual, from which a further look is certain.
_SPARE_BOXES, _SPARE_POSES = 4, 1  # So many more than there are objects get one in any case.
_LOYALTY = 0.3  # Of the fine look's strength: about two nats.
_OTHER_HEADING = 0.6  # In radians.
_SHARED = 0.12  # In units. A point so near to one of a better object is that one's.


class Posed(NamedTuple):
    """What a rough look makes of some boxes: each thing's pose, and its points' mean height."""

    boxes: Alignment
    poses: Alignment
    strength: Float[np.ndarray, " object"]


class Figures(NamedTuple):
    """Things that may be objects. Their points have the shape's own names.

    Attributes:
        boxes: The frames of the rough look.
        poses: Those of the fine look.
        strength: The mean height of the points under each look.
    """

    boxes: Alignment
    poses: Alignment
    spots: Spots
    posterior: Float[np.ndarray, "object point spot"]
    strength: Float[np.ndarray, "object 2"]

    @property
    def places(self) -> Complex[np.ndarray, "object point"]:
        """The likeliest spot of each point, in the picture."""
        best = self.posterior.argmax(axis=-1)[..., None]
        return self.poses.in_picture(np.take_along_axis(self.spots.places, best, -1)[..., 0])

    def selected(self, followed: Any = False) -> "Figures":
        """The best of each group that is one thing, best first.

        One that has `followed` its object from the frame before must be clearly beaten.
        """
        rank = self.strength.sum(axis=1) + _LOYALTY * self.strength[:, 1] * followed
        return take(self, distinct(self.poses.squares, rank, SAME_OBJECT)[0])

    def cues(self, usual: Any) -> Float[np.ndarray, "object 4"]:
        """What the log-odds of `selected` figures are linear in.

        The last is the share of its points that a better object has already.
        """
        strength, places = (self.strength / np.asarray(usual)).clip(max=1.3), self.places
        presence, shared = (
            expit(OBJECT_WEIGHTS[0] + strength @ OBJECT_WEIGHTS[1:3]),
            np.zeros(len(places)),
        )
        squares = self.poses.squares
        for own, better in zip(*overlapping(squares, squares)[:2], strict=True):
            if better < own:
                gaps = np.abs(places[own, :, None] - places[better]).min(axis=1)
                taken = np.mean(gaps < _SHARED * abs(self.poses.factor[better]))
                shared[own] = max(shared[own], taken * presence[better])
        return np.column_stack([np.ones(len(shared)), strength, shared])


@storable("placer")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Placer:
    """Shared parts that vote for objects, with the looks that place their points.

    Attributes:
        front_end: What gives the tokens. A built-in one says which fine cells are used alone.
        color: Whether it sees colour.
    """

    front_end: Any
    color: bool = field(metadata={"static": True})
    exposure: Exposure
    sizes: Sizes
    votes: Votes
    shape: Shape
    rough: PointLook
    fine: PointLook
    layout: Layout
    chances: Chances

    def scene(self, picture: np.ndarray, zoom: float, scales: Sequence[float]) -> Scene:
        """Checked pixels, as it sees them at one reading of their size."""
        sizes = self.sizes.scaled(scales)
        pixels = self.exposure.levelled(picture, self.color, sizes.searched[0] * zoom)
        patch = sizes.patch_in(pixels.shape, zoom, min(scales))
        return scene_of(self.front_end, pixels, features_at(self.front_end, pixels, patch))

    def log_odds(self, figures: Figures) -> Float[np.ndarray, " object"]:
        """That each of some selected figures is an object."""
        return figures.cues(self.chances.usual) @ np.asarray(self.chances.of_objects, float)

    def modes(self, figures: Figures) -> Modes:
        """Where their points may be."""
        return Modes.of(figures.spots, figures.posterior, self.fine.window.cell)

    def _check_stored(self) -> None:
        each = (
            self.layout.means,
            self.chances.biases,
            self.rough.readouts[0, 0],
            self.fine.readouts[0, 0],
        )
        for values in each:
            check_length("its points", values, len(self.shape.partners))


class Sighting(NamedTuple):
    """A scene, and the least and the greatest length that its objects' unit is expected to have."""

    scene: Scene
    units: tuple[float, float]
    fold_at: FoldAt | None = None

    def spots(self, look: PointLook, poses: Alignment) -> Spots:
        """`spots_of`, in training by the readouts that have not seen those places."""
        folds = (
            self.fold_at(as_pairs(poses.center)) if self.fold_at else np.full(len(poses.center), -1)
        )
        return spots_of(look, self.scene, poses, folds)


def search(
    placer: Placer, picture: np.ndarray, views: Sequence[Pose], count: int
) -> tuple[Figures, float]:
    """The selected figures of a picture, and its zoom.

    Args:
        placer: What was learned.
        picture: Checked pixels, with a last axis of channels.
        views: Sizes and turns of the objects, beyond those that it has learned.
        count: How many objects are expected at least.
    """
    zooms = placer.sizes.zooms(picture.shape)
    found = [
        everywhere(placer, sighting_of(placer, picture, x, views), x, views, count) for x in zooms
    ]
    best = best_reading([placer.log_odds(x) for x in found])
    return found[best], zooms[best]


def sighting_of(
    placer: Placer, picture: np.ndarray, zoom: float, views: Sequence[Pose]
) -> Sighting:
    """A picture at one reading of its size."""
    scales, unit = [x.scale for x in views], placer.shape.unit * zoom
    return Sighting(placer.scene(picture, zoom, scales), (unit * min(scales), unit * max(scales)))


def everywhere(
    placer: Placer, sighting: Sighting, zoom: float, views: Sequence[Pose], count: int
) -> Figures:
    """The selected figures of a whole scene."""
    least, most = placer.sizes.scaled([x.scale for x in views]).searched
    votes, found = placer.votes, []
    for rotation, mirrored in dict.fromkeys(x[1:] for x in views):
        view = sighting.scene.turned(rotation_matrix(rotation, 2, mirrored))
        cells = features_of(view, (least * zoom, most * zoom), votes.mean, votes.axes, votes.edges)
        turn = np.exp(1j * math.radians(rotation)), mirrored
        frame = Alignment(*map(np.array, (as_complex(view.corner), *turn)))
        found.append(worth_a_look(propose(votes, cells, FLOOR), count).then(frame))
    # Where too little has a vote, objects that are known to be there must still be put somewhere.
    lacking = max(count - sum(len(x.center) for x in found), 0)
    middles = as_complex(sighting.scene.size) * (np.arange(lacking) + 0.5) / max(lacking, 1)
    found.append(
        Alignment(middles, np.full(lacking, sighting.units[0], complex), np.zeros(lacking, bool))
    )
    return about(placer, sighting, joined(found), count + _SPARE_POSES)


def worth_a_look(proposals: Iterable[np.ndarray], count: int) -> Alignment:
    """The frames of the better boxes from `propose`."""
    boxes, vote = proposals
    boxes = boxes[: max(np.sum(vote > _LEAST_VOTE), count + _SPARE_BOXES)]
    return Alignment(as_complex(centers(boxes)), sides(boxes) / 2 + 0j, np.zeros(len(boxes), bool))


def rough_poses(shape: Shape, rough: PointLook, sighting: Sighting, boxes: Alignment) -> Posed:
    """The distinct things in some boxes, best first."""
    units = np.abs(boxes.factor)
    poses, strength = posed(
        shape, sighting.spots(rough, boxes), units.clip(*sighting.units) / units
    )
    poses = poses.then(boxes)
    return take(Posed(boxes, poses, strength), distinct(poses.squares, strength, SAME_OBJECT)[0])


def about(
    placer: Placer, sighting: Sighting, boxes: Alignment, count: int, headed: bool = False
) -> Figures:
    """The selected figures in some boxes, with `count` of them however faint.

    If the boxes are `headed` as their objects just were, that heading is tried too.
    """
    found = rough_poses(placer.shape, placer.rough, sighting, boxes)
    n_strong = np.sum(found.strength > _LEAST_ROUGH * float(placer.chances.usual[0]))
    found = take(found, slice(max(n_strong, count)))
    followed = np.full(len(found.strength), headed)
    if headed:  # A rough look may take head for tail.
        poses, old = found.poses, found.boxes.factor
        kept = poses._replace(factor=old * np.abs(poses.factor / old))
        differs = (np.abs(np.angle(poses.factor / old)) > _OTHER_HEADING) & ~poses.mirrored
        rivals = take((found._replace(poses=kept), followed), differs)
        found, followed = joined([(found, ~differs), rivals])
    spots = sighting.spots(placer.fine, found.poses)
    return figures_of(placer.layout, found, spots).selected(followed)


def figures_of(layout: Layout, found: Posed, spots: Spots) -> Figures:
    """Some objects' spots under the layout."""
    each = zip(as_pairs(spots.places).astype("f"), spots.heights.astype("f"), strict=True)
    states = jax.device_get([marginals(layout, *x) for x in each])
    posterior = np.reshape([x[:, :-1] for x in states], spots.heights.shape).astype(float)
    fine = np.average(spots.heights, -1, posterior + 1e-30).mean(axis=-1)
    strength = np.column_stack([found.strength, fine])
    return Figures(found.boxes, found.poses, spots, posterior, strength)
