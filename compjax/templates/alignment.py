"""The best template and pose of each image."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from compjax.core.poses import Pose
from compjax.templates.poses import PoseGrid, has_any_angle


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Alignment:
    """The most probable template and pose of each image.

    Attributes:
        template: The template's index.
        center: Where its centre lies, as (row, column) in 2-D.
        scale: The size of its pixels, in the image's.
        rotation: Degrees anticlockwise.
        correlation: Its normalised correlation with the image there.
        score: The image's `log_ratio`, which sums over all templates and poses.
        evidence: log P(image, t) - log P(image | null) for each template t, over all poses.
        mirrored: Whether the template was reversed before it was turned.
        bend: The B-spline coefficients of each image's field, or None if the model is rigid.
            `TemplateMixture.fields` turns them into displacements.
        axes: For scans whose voxels are not the model's, the matrix from its axes to each scan's;
            otherwise None. `center` is on the scan's own voxels, and the rest is in the model's.
    """

    template: Int[Array, " image"]
    center: Float[Array, "image axis"]
    scale: Float[Array, " image"]
    rotation: Float[Array, " image"]
    correlation: Float[Array, " image"]
    score: Float[Array, " image"]
    evidence: Float[Array, "image template"]
    mirrored: Bool[Array, " image"] | None = None
    bend: Float[Array, "image axis *knot"] | None = None
    axes: Float[Array, "image axis axis"] | None = None

    def __repr__(self) -> str:
        return f"Alignment({np.size(self.template)} images)"


class Hypothesis(NamedTuple):
    """That a template lies at some place of an image, in some pose. `bend` is None if it is rigid.

    Every array may have the same leading axes, for many at once.
    """

    template: Int[Array, "*batch"]
    center: Float[Array, "*batch axis"]
    pose: Pose
    bend: Float[Array, "... knot"] | None = None


def alignment_of(
    grid: PoseGrid, best: Hypothesis, reals: Float[Array, "image column"]
) -> Alignment:
    """`reals` holds each image's correlation, its score, and then each template's evidence."""
    scale, rotation, mirrored = best.pose
    return Alignment(
        template=best.template,
        center=best.center - grid.margins[None],
        scale=scale,
        rotation=rotation % 360 if has_any_angle(grid) else rotation,
        correlation=reals[:, 0],
        score=reals[:, 1],
        evidence=reals[:, 2:],
        mirrored=mirrored,
        bend=best.bend,
    )
