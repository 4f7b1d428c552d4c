"""Figures as their reader meets them: nodes whose parts are named points."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit

from compjax.core.boxes import centered
from compjax.inference.voting.points.placer import Figures, Placer
from compjax.inference.voting.points.shapes import as_pairs
from compjax.scenes import Node


class Placed(NamedTuple):
    """Objects in a picture's pixels. Their points have the picture's names, and a few modes each.

    Attributes:
        pose: Row, column, log-scale and degrees.
        chances: That a point is visible and within the tolerance of a mode, given its object.
        visible: That it is visible at all.
    """

    score: Float[np.ndarray, "*object"]
    pose: Float[np.ndarray, "*object 4"]
    mirrored: Bool[np.ndarray, "*object"]
    places: Float[np.ndarray, "*object point mode 2"]
    chances: Float[np.ndarray, "*object point mode"]
    spreads: Float[np.ndarray, "*object point mode"]
    visible: Float[np.ndarray, "*object point"]

    @classmethod
    def of(cls, placer: Placer, figures: Figures, n_views: int) -> "Placed":
        """Some selected figures. Each view that was searched has its own false alarms."""
        poses, modes, cell = figures.poses, placer.modes(figures), placer.fine.window.cell
        units = np.abs(poses.factor)
        places = poses.in_picture(modes.places.transpose(2, 0, 1)).transpose(1, 2, 0)
        chances = placer.chances.of_modes(modes, units, cell)
        visible = np.maximum(figures.posterior.sum(axis=-1), chances.sum(axis=-1))
        points = (
            as_pairs(places) - 0.5,
            chances,
            modes.spreads(cell) * units[:, None, None],
            visible,
        )
        # The points that were found place the whole more steadily than the rough look did.
        poses = placer.shape.aligned(places[..., 0], chances[..., 0], poses)
        size, angle = (
            np.log(np.abs(poses.factor) / placer.shape.unit),
            np.degrees(np.angle(poses.factor)),
        )
        return cls(
            placer.log_odds(figures) - math.log(n_views),
            np.column_stack([as_pairs(poses.center) - 0.5, size, angle]),
            poses.mirrored,
            *(placer.shape.renamed(x, poses.mirrored) for x in points),
        )

    def node(self, kind: str, names: Sequence[str], tolerance: float, given: bool) -> Node:
        """One object, with each point at its first mode. If it is `given`, it is surely there."""
        probability, scale = float(expit(self.score)), math.exp(self.pose[2])
        chances = self.chances[:, 0] * (1 if given else probability)
        scores = np.log(chances + 1e-9) - np.log1p(1e-9 - chances)
        places, present = self.places[:, 0], self.visible > 0.5
        boxes = centered(places + 0.5, np.full(2, 2 * tolerance))
        turned: Any = {"rotation": float(self.pose[3]), "mirrored": bool(self.mirrored)}
        columns = scores, boxes, places, present, chances, self.spreads[:, 0]
        parts = {
            name: Node(
                name,
                score,
                tuple(box),
                tuple(place),
                scale,
                {},
                present=seen,
                probability=chance,
                spread=spread,
                **turned,
            )
            for name, score, box, place, seen, chance, spread in zip(
                names, *(x.tolist() for x in columns), strict=True
            )
        }
        shown = boxes[present] if present.any() else boxes
        first, last = shown[:, :2].min(axis=0), (shown[:, :2] + shown[:, 2:]).max(axis=0)
        box, center = (*first.tolist(), *(last - first).tolist()), tuple(self.pose[:2].tolist())
        return Node(
            kind,
            float(self.score),
            box,
            center,
            scale,
            parts,
            probability=probability,
            visible=float(self.visible.mean()),
            **turned,
        )
