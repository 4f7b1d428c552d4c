"""Objects followed through a film, as their reader meets them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from compjax.io.lazy import LazySequence
from compjax.scenes.results.nodes import Node
from compjax.scenes.writing.motion import Motion

_SHOWN_TRACKS, _SHOWN_SWAPS = 10, 5


@dataclass(frozen=True, eq=False)
class Track:
    """One object in a film. It stores only its stay, and answers for every frame of the film.

    Attributes:
        kind: Its kind's name.
        stay_probability: `probability` in the frames of its stay.
        stay_nodes: `nodes` in those frames.
        score: The sum of its log-ratios, each times the chance that it is visible.
        n_before: The number of the film's frames before its stay.
        n_after: The number after it.
        stay_swap: `p_swap` in the frames of its stay; None if its identity is not in doubt.
    """

    kind: str
    stay_probability: Float[np.ndarray, " stay"]
    stay_nodes: tuple[Node | None, ...]
    score: float = 0.0
    n_before: int = 0
    n_after: int = 0
    stay_swap: Float[np.ndarray, " stay"] | None = None

    @property
    def stay(self) -> range:
        """The frames from its entry until it has left."""
        return range(self.n_before, self.n_before + len(self.stay_nodes))

    @property
    def probability(self) -> Float[np.ndarray, " frame"]:
        """The chance that it is visible in each frame, given the whole film."""
        return np.pad(self.stay_probability, (self.n_before, self.n_after))

    @property
    def p_swap(self) -> Float[np.ndarray, " frame"]:
        """For each frame, the chance that from there on it follows another object than before."""
        own = np.zeros(len(self.stay)) if self.stay_swap is None else self.stay_swap
        return np.pad(own, (self.n_before, self.n_after))

    def swaps(self, least: float = 0.02) -> dict[int, float]:
        """The frames to check, where it may have been swapped with another object.

        Args:
            least: The least probability that is worth a look.

        Returns:
            `p_swap` by frame, where it is at least that.
        """
        own = self.trimmed().p_swap
        return {self.n_before + x: float(own[x]) for x in np.flatnonzero(own >= least).tolist()}

    @property
    def nodes(self) -> Sequence[Node | None]:
        """Its pose and parts in each frame; None before it enters and after it leaves.

        While it is hidden, they are where it is expected, and are not `present`.
        """
        stay = self.stay

        def node_in(frame: int) -> Node | None:
            return self.stay_nodes[frame - stay.start] if frame in stay else None

        return LazySequence(node_in, range(stay.stop + self.n_after))

    @property
    def boxes(self) -> Float[np.ndarray, "frame 4"]:
        """The top, left, height and width in each frame; NaN where there is no node."""
        return self._in_each_frame("box", 4)

    @property
    def centers(self) -> Float[np.ndarray, "frame 2"]:
        """The row and column in each frame, likewise."""
        return self._in_each_frame("center", 2)

    def trimmed(self) -> Self:
        """The track in its stay alone, whose arrays stay short however long the film is.

        Returns:
            A track whose frame 0 is the first of `stay`.
        """
        return replace(self, n_before=0, n_after=0)

    def _in_each_frame(self, name: str, width: int) -> Float[np.ndarray, "frame width"]:
        values = np.full((self.stay.stop + self.n_after, width), np.nan)
        for frame, node in zip(self.stay, self.stay_nodes, strict=True):
            if node:
                values[frame] = getattr(node, name)
        return values

    def __repr__(self) -> str:
        frames = [frame for frame, node in zip(self.stay, self.stay_nodes, strict=True) if node]
        span = f"frames {frames[0]} to {frames[-1]}" if frames else "no frames"
        swaps = list(map(str, self.swaps()))
        listed = ", ".join(swaps[:_SHOWN_SWAPS] + ["..."] * (len(swaps) > _SHOWN_SWAPS))
        doubt = f", may be swapped at {listed}" * bool(swaps)
        return (
            f"Track({self.kind}, {span}, visible in {np.sum(self.stay_probability > 0.5)}{doubt})"
        )


@dataclass(frozen=True, eq=False)
class Tracks(Sequence[Track]):
    """A sequence of tracks, best first.

    Attributes:
        tracks: The same as a tuple.
        n_frames: The length of the film.
        shape: The rows and columns of a frame.
        motion: How the objects were taken to move.
        times: Each frame's time in seconds, as `io.Frames` has it; None if the film has none.
    """

    tracks: tuple[Track, ...]
    n_frames: int
    shape: tuple[int, ...]
    motion: Motion
    times: Float[np.ndarray, " frame"] | None = None

    def by_frame(self) -> Iterator[list[tuple[int, Node, float]]]:
        """Go through the film, without looking at the tracks that are not in a frame.

        Returns:
            For each frame, the index, the node and the probability of each track that has a node.
        """
        entering = defaultdict(list)
        for index, track in enumerate(self.tracks):
            entering[track.stay.start].append(index)
        staying: list[int] = []
        for frame in range(self.n_frames):
            staying = sorted(x for x in staying + entering.pop(frame, []) if frame in self[x].stay)
            steps = ((x, self[x], frame - self[x].n_before) for x in staying)
            yield [
                (index, node, float(track.stay_probability[step]))
                for index, track, step in steps
                if (node := track.stay_nodes[step])
            ]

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
        unseen: Any = {"present": False, "score": 0.0, "spread": None, "probability": None}
        unseen["visible"] = None if own.visible is None else 0.0
        return replace(own, box=box, center=center, parts=parts, **unseen)

    return moved(node)


def point_names(found: Tracks, graded: bool = False) -> list[str]:
    """The roles of the tracks' parts; if `graded`, of those alone that have a probability."""
    parts = (x for own in found for node in own.stay_nodes if node for x in node.parts.items())
    return list(dict.fromkeys(role for role, x in parts if x.probability is not None or not graded))


def probability_of_part(part: Node | None, of_track: float) -> float:
    """That a part is visible and where it is put, given its track's chance of being visible."""
    if part is None:
        return 0.0
    return of_track * (part.present if part.probability is None else part.probability)
