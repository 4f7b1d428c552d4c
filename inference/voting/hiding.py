"""Cells that may be hidden: each gives evidence for its object, and costs a bounded amount."""

import numpy as np
from jaxtyping import Bool, Float, Int

from compjax.inference.voting.looks import INNER, STEPS, Sight

# Corners hold background as often as not.
CELL_WEIGHTS = (1 - np.square(2 * STEPS).sum(axis=1)).clip(0) ** 0.5
CELL_WEIGHTS /= CELL_WEIGHTS.sum()

_SHRINKAGE = 0.3  # Of the covariance, towards a multiple of the identity.
_MOST_SEPARATION = 4.0  # In deviations. A few examples would promise more than new ones keep.
_MOST_LOG_RATIO = 3.0  # Nor can one cell prove an object.


def fit_cells(
    sight: Sight,
    objects: Bool[np.ndarray, " frame"],
    others: Bool[np.ndarray, " frame"],
    folds: Int[np.ndarray, " frame"],
    n_folds: int,
) -> Float[np.ndarray, "fold+1 cell channel+1"]:
    """A linear discriminant for each cell of an object against the background, as a log-ratio.

    There is one without each fold, and last one with all.
    """
    cells = _inner(sight)
    found = []
    for fold in range(n_folds + 1):
        seen = (folds != fold) | (n_folds == 1)
        own, rest = cells[objects & seen], cells[others & seen].reshape(-1, cells.shape[-1])
        if not (len(own) and len(rest)):
            found.append(np.zeros((INNER**2, cells.shape[-1] + 1)))
            continue
        means, usual = own.mean(axis=0), rest.mean(axis=0)
        residuals = (own - means).reshape(-1, len(usual)), rest - usual
        covariance = sum(x.T @ x / len(x) for x in residuals) / 2
        floor = _SHRINKAGE * np.trace(covariance) / len(usual) + 1e-6
        slopes = np.linalg.solve(covariance + floor * np.eye(len(usual)), (means - usual).T).T
        squared_separation = np.sum(slopes * (means - usual), axis=1, keepdims=True)
        slopes *= _MOST_SEPARATION**2 / np.maximum(squared_separation, _MOST_SEPARATION**2)
        found.append(np.column_stack([slopes, -np.sum(slopes * (means + usual) / 2, axis=1)]))
    return np.array(found, np.float32)


def log_ratios(
    discriminants: Float[np.ndarray, "fold cell channel+1"], sight: Sight, folds: np.ndarray | int
) -> Float[np.ndarray, "frame cell"]:
    """Each cell's log-ratio for showing its part of an object, against showing anything else."""
    own = np.asarray(discriminants)[folds]
    return np.sum(_inner(sight) * own[..., :-1], axis=-1) + own[..., -1]


def evidence(log_ratio: np.ndarray, p_hidden: float) -> np.ndarray:
    """log((1 - p) r + p): a cell that is hidden with probability p costs at most -log p."""
    with np.errstate(divide="ignore"):
        return np.logaddexp(
            np.log1p(-p_hidden) + log_ratio.clip(max=_MOST_LOG_RATIO), np.log(p_hidden)
        )


def p_seen(log_ratio: np.ndarray, p_hidden: float) -> np.ndarray:
    """The posterior probability that each cell is not hidden."""
    return 1 - p_hidden / ((1 - p_hidden) * np.exp(log_ratio.clip(-50, 50)) + p_hidden)


def _inner(sight: Sight) -> Float[np.ndarray, "frame cell channel"]:
    return np.asarray(sight.content)[:, 1:-1, 1:-1].reshape(
        len(sight.content), INNER**2, sight.content.shape[-1]
    )
