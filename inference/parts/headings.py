"""Which way each boxed thing faces, since a box does not say."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy import special

from compjax.core.clustering import unit_rows
from compjax.core.poses import Pose
from compjax.inference.parts.tiles import Gallery, Tiles
from compjax.templates import FrontEnd

# Coarse gradients on a small tile, since every thing is cut out at every turn.
_FRONT_END = FrontEnd(8, stride=4, blur=0.5)
_SIDE = 12
_STARTS, _STEPS = 8, 6  # Congealing has local optima, so it starts from each of a few things.
_AS_MARKED = 1.0  # Nats in favour of the first turn: things are often photographed alike.
_LEAST_SPREAD = 0.05  # Of the best correlations, so that a few alike give no certainty.


def headings(
    gallery: Gallery,
    picture: np.ndarray,
    center: Float[np.ndarray, "mark 2"],
    size: Float[np.ndarray, "mark 2"],
    turns: Sequence[Pose],
) -> Float[np.ndarray, "mark turn"]:
    """The probability of each turn for each thing, by congealing: each is matched to the others.

    Args:
        gallery: The pictures.
        picture: Which of them each thing is in.
        center: Its centre.
        size: The height and width of the window that holds it at any of the turns.
        turns: The angles and mirrorings that it may have.

    Returns:
        The probabilities, in the frame in which most things have the first turn.
    """
    count = len(picture)
    if count == 1 or len(turns) == 1:
        return np.eye(len(turns))[np.zeros(count, int)]
    frames = np.array([x.turn for x in turns])
    matrices = frames[None] * size[:, None, None] / _SIDE
    picture, center = (x.repeat(len(turns), axis=0) for x in (picture, center))
    cells = gallery.cells(_FRONT_END, Tiles(picture, center, matrices.reshape(-1, 2, 2)), _SIDE)
    rows = unit_rows(cells).reshape(count, len(turns), -1)

    def correlations(chosen: np.ndarray) -> Float[np.ndarray, "mark turn"]:
        """Of each thing at each turn, with the mean of the others at their chosen turns."""
        own = rows[np.arange(count), chosen]
        return np.einsum("mtv,mv->mt", rows, unit_rows(own.sum(axis=0) - own))

    def congeal(chosen: np.ndarray) -> np.ndarray:
        for step in range(2 * _STEPS):  # Half at a time, or two things would swap turns for ever.
            moves = np.arange(count) % 2 == step % 2
            chosen = np.where(moves, correlations(chosen).argmax(1), chosen)
        return chosen

    starts = [np.zeros(count, int), *((rows @ x[0]).argmax(axis=1) for x in rows[:_STARTS])]
    best = max(map(congeal, starts), key=lambda x: correlations(x).max(axis=1).sum())
    # Turn the frame itself, so that the commonest turn becomes the first.
    wanted = frames[best] @ frames[np.bincount(best).argmax()].T @ frames[0]
    s = correlations(np.einsum("mij,tij->mt", wanted, frames).argmax(axis=1))
    # The log-ratio of two Gaussians of one variance, about the usual match and about 0.
    slope = max(s.max(axis=1).mean(), 0) / max(s.max(axis=1).std(), _LEAST_SPREAD) ** 2
    return special.softmax(slope * s + _AS_MARKED * (np.arange(len(turns)) == 0), axis=1)
