"""Which of a point's modes holds in each frame: a hidden Markov chain in its object's frame."""

import numpy as np
from jaxtyping import Float

from compjax.core.poses import Pose
from compjax.inference.voting.points.parsing import Placed

_USUAL_STEP = 0.8  # The quantile of a point's steps that sets their scale.
# Against standing still: a point's leaping anywhere, and its becoming seen or unseen.
_LEAP, _CHANGE = 1e-4, 0.3


def steadied(placed: Placed, times: Float[np.ndarray, " frame"], tolerance: float) -> Placed:
    """One object in some frames, with each point's modes in the order that all the frames give.

    Successive frames make the same mistakes. So the others can take all of a mode's probability
    away, but add only half of what they would.
    """
    if len(times) < 2:
        return placed
    scale = np.exp(placed.pose[:, 2])
    inverse = np.linalg.inv(Pose(scale, placed.pose[:, 3], placed.mirrored).matrix)
    offsets = np.einsum("tij,tpmj->tpmi", inverse, placed.places - placed.pose[:, None, None, :2])
    steps = np.linalg.norm(offsets[1:, :, None] - offsets[:-1, :, :, None], axis=-1)
    steps /= np.diff(times)[:, None, None, None].clip(1) ** 0.75
    is_sure = np.minimum(placed.chances[1:, :, 0], placed.chances[:-1, :, 0]) > 0.5
    usual = (
        np.quantile(steps[..., 0, 0] * is_sure, _USUAL_STEP, axis=0)
        + tolerance / np.median(scale) / 2
    )
    moves = (1 + (steps / usual[:, None, None]) ** 2 / 6) ** -4 + _LEAP
    transitions = np.pad(moves, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=_CHANGE)
    transitions[..., -1, -1] = 1
    own = np.dstack([placed.chances, 1 - placed.chances.sum(axis=-1).clip(max=1 - 1e-6)])
    posterior = forward_backward(own, transitions)[..., :-1]

    chances = np.minimum(posterior, (posterior + placed.chances) / 2)
    order = np.argsort(-posterior, axis=-1)
    return placed._replace(
        places=np.take_along_axis(placed.places, order[..., None], 2),
        chances=np.take_along_axis(chances, order, 2),
        spreads=np.take_along_axis(placed.spreads, order, 2),
        visible=np.clip(placed.visible + (chances - placed.chances).sum(axis=-1), 0, 1),
    )


def forward_backward(
    weights: Float[np.ndarray, "frame point state"],
    transitions: Float[np.ndarray, "frame-1 point state state"],
) -> Float[np.ndarray, "frame point state"]:
    """The marginals of each point's chain, whose paths weigh the product of their factors."""
    forward, backward = weights.copy(), np.ones_like(weights)
    for index, own in enumerate(transitions):
        forward[index + 1] = _normalised(
            np.einsum("pa,pab->pb", forward[index], own) * weights[index + 1]
        )
    for index in reversed(range(len(transitions))):
        ahead = backward[index + 1] * weights[index + 1]
        backward[index] = _normalised(np.einsum("pab,pb->pa", transitions[index], ahead))
    return _normalised(forward * backward)


def _normalised(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(axis=-1, keepdims=True)
