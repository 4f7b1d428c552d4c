"""The state of a part: its offset in its whole's frame, which reverts to its mean over time."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from compjax.core.poses import Pose
from compjax.inference.tracking.series import smoothed
from compjax.scenes import Node

_FEWEST_FRAMES = 8  # In which a part must be seen, for its persistence to be learned.
_MOST_PERSISTENCE = 0.995
_LEAST_VARIANCE = 1e-4


def with_smooth_parts(
    frames: Int[np.ndarray, " node"], nodes: Sequence[Node], persistence: float | None
) -> tuple[list[Node], list[float]]:
    """One object's nodes in some frames, with each part where all the frames put it.

    A missing part is put between its sightings. Each counts by its `spread`.

    Returns:
        The nodes; and each part's persistence, which is learned if none is given.
    """
    sightings = defaultdict(list)
    for number, node in enumerate(nodes):
        for path, part in node.walk():
            if part is not node and part.spread is not None:
                sightings[path].append((number, *part.center, part.spread, part.present))
    if not sightings:
        return list(nodes), []
    centers, scales = np.array([x.center for x in nodes]), np.array([x.scale for x in nodes])
    matrices = Pose(
        scales, np.array([x.rotation for x in nodes]), np.array([x.mirrored for x in nodes])
    ).matrix
    inverses, found = np.linalg.inv(matrices), []
    shifts: list[dict[str, Any]] = [{} for _ in nodes]
    for path, rows in sightings.items():
        table = np.array(rows)
        index, seen = table[:, 0].astype(int), table[:, 4] > 0
        if seen.sum() < (_FEWEST_FRAMES if persistence is None else 2):
            continue
        offsets = np.einsum("nij,nj->ni", inverses[index], table[:, 1:3] - centers[index])
        variances = np.where(seen, (table[:, 3] / scales[index]) ** 2 / 2 + _LEAST_VARIANCE, np.inf)
        states, own = _states(frames[index] - frames[0], offsets, variances, persistence)
        found.append(own)
        moves = np.einsum("nij,nj->ni", matrices[index], states - offsets)
        for row, move in zip(index.tolist(), moves.tolist(), strict=True):
            shifts[row][path] = move
    return [_moved(node, own, "") for node, own in zip(nodes, shifts, strict=True)], found


def _states(
    steps: np.ndarray,
    offsets: Float[np.ndarray, "node 2"],
    variances: np.ndarray,
    persistence: float | None,
) -> tuple[np.ndarray, float]:
    """The smoothed offsets under x' = mean + persistence (x - mean) + noise, fitted by moments."""
    mean = np.average(offsets, axis=0, weights=np.isfinite(variances))
    values, precisions = np.zeros((steps[-1] + 1, 2)), np.zeros(steps[-1] + 1)
    values[steps], precisions[steps] = offsets - mean, 1 / variances
    # The error of measurement is no more than what changes from frame to frame.
    stated, both = 1 / np.median(precisions[precisions > 0]), (precisions[1:] * precisions[:-1]) > 0
    change = np.sum(np.diff(values, axis=0)[both] ** 2) / max(4 * both.sum(), 1) + _LEAST_VARIANCE
    noise = min(stated, 0.8 * change)
    variance = max(np.mean((offsets - mean)[np.isfinite(variances)] ** 2) - noise, _LEAST_VARIANCE)
    if persistence is None:
        persistence = float(np.clip(1 - (change - noise) / variance, 0, _MOST_PERSISTENCE))
    kept = min(persistence, _MOST_PERSISTENCE)
    states = smoothed(values, precisions * stated / noise, (-kept, 1), variance * (1 - kept**2))
    return states[steps] + mean, persistence


def _moved(node: Node, shifts: dict[str, Any], path: str) -> Node:
    parts = {role: _moved(part, shifts, f"{path}/{role}") for role, part in node.parts.items()}
    down, across = shifts.get(path, (0, 0))
    (row, column), (top, left, *size) = node.center, node.box
    return replace(
        node,
        center=(row + down, column + across),
        box=(top + down, left + across, *size),
        parts=parts,
    )
