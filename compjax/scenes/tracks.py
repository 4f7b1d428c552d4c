"""Objects followed through a film, as their reader meets them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from compjax.scenes.motion import Motion
from compjax.scenes.nodes import Node

_SHOWN_TRACKS = 10


@dataclass(frozen=True, eq=False)
class Track:
    """One object through all the frames of a film.

    Attributes:
        kind: Its kind's name.
        probability: The chance that it is visible in each frame, given the whole film.
        nodes: Its pose and parts in each frame; None before it enters and after it leaves. While it
            is hidden, they are where it is expected, and are not `present`.
        score: The sum of its log-ratios, each times that chance.
    """

    kind: str
    probability: Float[np.ndarray, " frame"]
    nodes: tuple[Node | None, ...]
    score: float = 0.0

    @property
    def boxes(self) -> Float[np.ndarray, "frame 4"]:
        """The top, left, height and width in each frame; NaN where there is no node."""
        return np.array([x.box if x else [np.nan] * 4 for x in self.nodes]).reshape(-1, 4)

    @property
    def centers(self) -> Float[np.ndarray, "frame 2"]:
        """The row and column in each frame, likewise."""
        return np.array([x.center if x else [np.nan] * 2 for x in self.nodes]).reshape(-1, 2)

    def __repr__(self) -> str:
        frames = [index for index, node in enumerate(self.nodes) if node]
        span = f"frames {frames[0]} to {frames[-1]}" if frames else "no frames"
        return f"Track({self.kind}, {span}, visible in {np.sum(self.probability > 0.5)})"


@dataclass(frozen=True, eq=False)
class Tracks(Sequence[Track]):
    """A sequence of tracks, best first.

    Attributes:
        tracks: The same as a tuple.
        n_frames: The length of the film.
        shape: The rows and columns of a frame.
        motion: How the objects were taken to move.
    """

    tracks: tuple[Track, ...]
    n_frames: int
    shape: tuple[int, ...]
    motion: Motion

    def __len__(self) -> int:
        return len(self.tracks)

    def __getitem__(self, index: Any) -> Any:
        return self.tracks[index]

    def __repr__(self) -> str:
        rest = len(self.tracks[_SHOWN_TRACKS:])
        lines = [
            f"Tracks({len(self)} in {self.n_frames:,} frames)",
            *map(repr, self[:_SHOWN_TRACKS]),
        ]
        return "\n".join(lines + [f"and {rest:,} more"] * bool(rest))


def hidden_at(node: Node, center: Sequence[float] | np.ndarray) -> Node:
    """A node that was seen, moved to where it is expected while it is not."""
    shift = np.subtract(center, node.center)

    def moved(own: Node) -> Node:
        box = (*(own.box[:2] + shift).tolist(), *own.box[2:])
        parts = {role: moved(part) for role, part in own.parts.items()}
        center = tuple((own.center + shift).tolist())
        return replace(
            own, box=box, center=center, parts=parts, present=False, score=0.0, spread=None
        )

    return moved(node)
