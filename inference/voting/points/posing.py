"""An object's pose from the spots of a rough look: EM from every heading, and both ways round."""

import numpy as np
from jaxtyping import Float

from compjax.core.pytrees import take
from compjax.inference.voting.points.maps import Spots
from compjax.inference.voting.points.shapes import Alignment, Shape, as_complex

_HEADINGS = 12
_SPOTS = 16  # Of each point.
_SLACKS = (0.3, 0.2, 0.12, 0.08, 0.06)  # In each round, added to the points' deviations.
_UNSEEN = 0.003  # What a point counts that is at none of its spots.


def posed(
    shape: Shape, spots: Spots, sizes: Float[np.ndarray, " object"]
) -> tuple[Alignment, Float[np.ndarray, " object"]]:
    """Each object's likeliest pose in its frame, and the mean height of its points there.

    Args:
        shape: The usual places of the points.
        spots: Those of the points, by their names in the picture.
        sizes: The prior's length of each object's unit, in that of its frame.
    """
    headings = np.exp(2j * np.pi * np.arange(_HEADINGS if shape.turns else 1) / _HEADINGS)
    turns, mirrored = (
        x.reshape(-1, 1) for x in np.meshgrid(headings, np.arange(1 + shape.mirror) > 0)
    )
    poses = Alignment(*np.broadcast_arrays(0j * sizes, turns, mirrored))
    prior = poses._replace(factor=sizes * turns)
    places, heights = (
        shape.renamed(np.stack([x[..., :_SPOTS]] * len(turns)), poses.mirrored) for x in spots
    )
    for slack in _SLACKS:
        expected = poses.in_picture(as_complex(shape.mean))
        gaps = np.abs(places - expected[..., None]) / np.abs(poses.factor)[..., None, None]
        shares = (
            heights**3
            / (1 + gaps**2 / (4 * (np.asarray(shape.variances)[:, None] + slack**2))) ** 3
        )
        total = shares.sum(axis=-1) + _UNSEEN
        seen = np.sum(shares * places, axis=-1) / (total - _UNSEEN + 1e-30)
        poses = shape.aligned(seen, 1 - _UNSEEN / total, prior)
    best = np.log(total).sum(axis=-1).argmax(axis=0), np.arange(len(sizes))
    return take(poses, best), np.cbrt(shares.max(axis=-1)).mean(axis=-1)[best]
