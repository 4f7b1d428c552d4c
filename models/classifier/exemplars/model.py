"""A classifier's examples as templates that bend, and how a picture is scored against them."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.core.chunking import chunk_length, in_chunks, spans
from compjax.core.images import Images, as_seen
from compjax.core.poses import rotation_matrix
from compjax.front_ends.base import AbstractFrontEnd
from compjax.front_ends.orientations import turn_channels
from compjax.io.schema import check_finite, check_length, check_shapes
from compjax.io.storage import storable
from compjax.models.classifier.exemplars.cells import cells_of, features
from compjax.models.classifier.exemplars.framing import Moments, framed
from compjax.models.classifier.exemplars.matching import Matching, Starts, log_ratios, shortlist
from compjax.templates.bending import Bending, Spline, pixel_axes, prior_covariance

NUDGES = Matching().nudges  # Those of a new model.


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
        matching: The numbers by which a picture is matched.
    """

    templates: Float[Array, "template form row column channel"]
    counts: tuple[int, ...] = field(metadata={"static": True})
    front_end: AbstractFrontEnd
    size: tuple[int, ...] = field(metadata={"static": True})
    moments: Moments | None
    bending: Bending | None
    rotations: tuple[float, ...] = field(metadata={"static": True})
    mirror: bool = field(metadata={"static": True})
    matching: Matching = field(default=Matching(), metadata={"static": True})

    def log_ratio(self, images: Images) -> Float[np.ndarray, "image class"]:
        """Minus the log of the share of each image that each class leaves unexplained."""
        seen, rows = as_seen(images, self.front_end.color), []
        for span in spans(len(seen), chunk_length(math.prod(self.size))):
            frames = framed([np.atleast_3d(x) for x in seen[span]], self.size, self.moments)
            rows.append(self.score(self.cells(frames, features(self.front_end, frames))))
        return np.concatenate(rows)

    def cells(
        self, frames: np.ndarray, found: np.ndarray
    ) -> Float[np.ndarray, "image form row column channel"]:
        """Framed pictures and their `features`, in the form that `templates` have."""
        objects, shape = None if self.moments is None else frames, self.templates.shape[2:4]
        how = shape, self.front_end.log, self.matching.turns_far(self.rotations), self.matching
        return in_chunks(lambda x: cells_of(x[0], x[1], *how), (found, objects), 8 * found[0].size)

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
        matching, bends = self.matching, None if self.bending is None else self.matching
        starts = _starts(self.rotations, self.mirror, bends, self.front_end.orientations, channels)
        basis, stiffness, neighbours = None, None, matching.rigid_neighbours
        if self.bending is not None:
            basis = _basis(Spline(tuple(shape), self.bending.intervals, self.bending.kernel))
            stiffness, neighbours = self.bending.stiffness, matching.bent_neighbours
        # An image holds its bent templates, and its correlation with every template at every start.
        values_each = max(512 * math.prod(shape), members.size * len(starts.matrices))

        def in_form(form: int) -> np.ndarray:
            templates = jnp.asarray(np.asarray(self.templates)[:, form])

            def of_chunk(chunk: Any) -> Array:
                (images, own), classes = chunk, matching.bent_classes
                found = shortlist(templates, members, starts, images, own, classes, neighbours)
                return log_ratios(images, found, basis, stiffness, matching)

            return in_chunks(of_chunk, (cells[:, form], hidden), values_each)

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


@functools.lru_cache(maxsize=16)
def _starts(
    rotations: tuple[float, ...],
    mirror: bool,
    bends: Matching | None,
    orientations: int,
    channels: int,
) -> Starts:
    """Every pose with every nudge of `bends`. The first `orientations` channels turn with it."""
    # Among many angles, the neighbouring ones serve as further starts.
    nudges = [np.eye(2), *(bends.nudges if bends and len(rotations) <= len(bends.nudges) else ())]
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
