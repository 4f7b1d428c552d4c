"""A classifier's examples as templates that bend, and how a picture is scored against them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.core.images import Images, as_seen
from compjax.core.poses import rotation_matrix
from compjax.front_ends.function import AnyFrontEnd
from compjax.front_ends.orientations import turn_channels
from compjax.io.schema import check_finite, check_length, check_shapes
from compjax.io.storage import storable
from compjax.models.classifier.exemplars.cells import blocks, cells_of, features
from compjax.models.classifier.exemplars.framing import Moments, framed
from compjax.models.classifier.exemplars.matching import Starts, log_ratios, shortlist
from compjax.templates.bending import Bending, Spline, pixel_axes, prior_covariance

# Besides its own, a template that bends starts from these slight turns, slants and stretches.
# They are about as far apart as bending can reach.
NUDGES = [
    *(rotation_matrix(degrees, 2) for degrees in (-15, 15)),
    *(np.array([[1, 0], [slant, 1]]) for slant in (-0.25, 0.25)),
    *(np.diag([stretch, 1 / stretch]) for stretch in (0.89, 1.12)),
]
# How many templates of each class are mixed. Time is proportional to it, and bending is dear.
_BENT_NEIGHBOURS, _RIGID_NEIGHBOURS = 4, 10
_FAR_TURN = 30.0  # Past this many degrees, the corners of a picture leave its frame.
_READ_AT_ONCE, _SCORED_AT_ONCE = 1024, 8  # Images. These bound the memory.


@storable("exemplars")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Exemplars:
    """Each class is its examples, which are posed and bent to a picture and then mixed by parts.

    Attributes:
        templates: The examples' cells, class after class, each of length 1. A picture is compared
            with them in each form of `moments`, and its best form counts.
        counts: How many each class has.
        front_end: What turns a framed picture into cells.
        size: The rows and columns of a framed picture.
        moments: How an object on a plain ground is framed, or None to take pictures whole.
        bending: The prior on a template's field of displacement, or None if it is only posed.
        rotations: The angles at which templates are tried, in degrees.
        mirror: Whether their mirror images are too.
    """

    templates: Float[Array, "template form row column channel"]
    counts: tuple[int, ...] = field(metadata={"static": True})
    front_end: AnyFrontEnd
    size: tuple[int, ...] = field(metadata={"static": True})
    moments: Moments | None
    bending: Bending | None
    rotations: tuple[float, ...] = field(metadata={"static": True})
    mirror: bool = field(metadata={"static": True})

    def log_ratio(self, images: Images) -> Float[np.ndarray, "image class"]:
        """Minus the log of the share of each image that each class leaves unexplained."""
        seen, rows = as_seen(images, self.front_end.color), []
        for start in range(0, len(seen), _READ_AT_ONCE):
            pictures = [np.atleast_3d(x) for x in seen[start : start + _READ_AT_ONCE]]
            frames = framed(pictures, self.size, self.moments)
            rows.append(self.score(self.cells(frames, features(self.front_end, frames))))
        return np.concatenate(rows)

    def cells(
        self, frames: np.ndarray, found: np.ndarray
    ) -> Float[np.ndarray, "image form row column channel"]:
        """Framed pictures and their `features`, in the form that `templates` have."""
        objects, shape = None if self.moments is None else frames, self.templates.shape[2:4]
        return cells_of(self.front_end, found, objects, shape, turns_far(self.rotations))

    def score(
        self,
        cells: Float[np.ndarray, "image form row column channel"],
        hidden: Int[np.ndarray, "image class"] | None = None,
    ) -> Float[np.ndarray, "image class"]:
        """`log_ratio` from `cells`. `hidden` is an example of each class to leave out."""
        counts = np.array(self.counts)[:, None]
        slots = np.arange(counts.max())[None]
        members = np.where(slots < counts, counts.cumsum()[:, None] - counts + slots, -1)
        hidden = np.full((len(cells), len(counts)), -1) if hidden is None else hidden
        _, n_forms, *shape, channels = self.templates.shape
        poses = (self.rotations, self.mirror, self.bending is not None)
        starts = _starts(*poses, self.front_end.orientations, channels)
        basis, stiffness, neighbours = None, None, _RIGID_NEIGHBOURS
        if self.bending is not None:
            basis = _basis(Spline(tuple(shape), self.bending.intervals))
            stiffness, neighbours = self.bending.stiffness, _BENT_NEIGHBOURS

        def in_form(form: int) -> np.ndarray:
            templates, rows = jnp.asarray(np.asarray(self.templates)[:, form]), []
            inputs = (blocks(x, _SCORED_AT_ONCE) for x in (cells[:, form], hidden))
            for block, own in zip(*inputs, strict=True):
                found = shortlist(templates, members, starts, block, own, neighbours)
                rows.append(np.asarray(log_ratios(block, found, basis, stiffness)))
            return np.concatenate(rows)[: len(cells)]

        return np.max([in_form(form) for form in range(n_forms)], axis=0)

    def _check_stored(self) -> None:
        check_finite(self)
        counts, moments, sides = self.counts, self.moments, self.templates.shape[2:4]
        n_forms = 1 + bool(moments and moments.straightens)
        channels = self.front_end.channels + (moments is not None)
        check_shapes(self, templates=(sum(counts), n_forms, *sides, channels), size=(2,))
        if min(*counts, *self.size, len(self.rotations)) < 1:
            raise ValueError("counts, size and the number of rotations must be above 0")
        if (bending := self.bending) is not None:
            check_length("its bending's intervals", bending.intervals, 2)
            if np.greater(bending.intervals, sides).any():
                raise ValueError("its templates cannot bend on those knots")

    def __repr__(self) -> str:
        return f"Exemplars({len(self.templates)} templates on {self.front_end.name})"


def turns_far(rotations: Sequence[float]) -> bool:
    """Whether some of these angles are far from upright."""
    return bool((np.abs((np.array(rotations) + 180) % 360 - 180) > _FAR_TURN).any())


@functools.lru_cache(maxsize=16)
def _starts(
    rotations: tuple[float, ...], mirror: bool, bends: bool, orientations: int, channels: int
) -> Starts:
    """Every pose with every nudge. The first `orientations` channels turn with the pose."""
    # Among many angles, the neighbouring ones serve as further starts.
    nudges = [np.eye(2), *NUDGES] if bends and len(rotations) <= len(NUDGES) else [np.eye(2)]
    flips = (False, True) if mirror else (False,)
    poses = [rotation_matrix(x, 2, flip) for flip in flips for x in rotations]
    mixing = np.tile(np.eye(channels, dtype=np.float32), (len(poses), 1, 1))
    for own, pose in zip(mixing, poses, strict=True):
        if orientations and not np.allclose(pose, np.eye(2)):
            own[:orientations, :orientations] = turn_channels(np.eye(orientations), pose)
    matrices = np.array([pose @ nudge for pose in poses for nudge in nudges], np.float32)
    arrays = (matrices, np.linalg.inv(matrices), mixing.repeat(len(nudges), axis=0))
    return Starts(*map(jnp.asarray, arrays))


@functools.lru_cache(maxsize=16)
def _basis(spline: Spline) -> Float[np.ndarray, "cell mode"]:
    """The prior's principal fields along one axis, each as long as its standard deviation."""
    at_cells = np.kron(*spline.bases(pixel_axes(spline.shape)))
    fields = at_cells @ np.linalg.cholesky(prior_covariance(spline))
    modes, spreads, _ = np.linalg.svd(fields, full_matrices=False)
    # The knots outside the template add modes that hardly move it.
    count = np.prod(np.add(spline.intervals, 2))
    return (modes * spreads)[:, :count].astype(np.float32)
