"""Clustering windows by their correlations, to start a learner that has several templates."""

import numpy as np
from jaxtyping import Float, Int


def unit_rows(windows: np.ndarray) -> Float[np.ndarray, "window value"]:
    """Windows flattened, centred and of norm 1; or 0 if they are flat."""
    rows = windows.reshape(len(windows), np.prod(windows.shape[1:]))
    rows = rows - rows.mean(axis=1, keepdims=True)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)


def spherical_k_means(
    rows: Float[np.ndarray, "window value"], start: Int[np.ndarray, " window"], k: int, steps: int
) -> tuple[Float[np.ndarray, "cluster value"], Int[np.ndarray, " window"]]:
    """The unit centres of `k` clusters of `unit_rows`, and the cluster of each, from a `start`.

    Every centre also counts the mean of all the rows once, so an empty cluster has a centre too.
    """
    cluster = start
    for _ in range(steps):
        members = np.eye(k, dtype=rows.dtype)[cluster]
        centers = unit_rows(members.T @ rows + rows.mean(axis=0))
        cluster = (rows @ centers.T).argmax(axis=1)
    return centers, cluster
