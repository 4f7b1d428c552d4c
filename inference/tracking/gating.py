"""The first pass with a grammar: gates about the predictions, and now and then the whole frame.

Its filter only says where to search. What it keeps of a frame are the detections.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from compjax.core.chunking import padded_length
from compjax.core.compiling import side_by_side
from compjax.core.logs import IMPOSSIBLE, possible
from compjax.core.mipmap import Frames
from compjax.core.poses import Pose
from compjax.core.pytrees import take
from compjax.inference.scenes.selection import ANY_NUMBER
from compjax.inference.tracking.assembling import tracks_of
from compjax.inference.tracking.detection import detect
from compjax.inference.tracking.filtering import filter_step
from compjax.inference.tracking.likeness import LENGTH, likenesses
from compjax.inference.tracking.settings import Settings
from compjax.inference.tracking.smoothing import HYPOTHESES
from compjax.inference.tracking.state import (
    FIRST_SLOTS,
    HIDDEN,
    LEAST_EXISTENCE,
    Beliefs,
    Detections,
    check_room,
)
from compjax.inference.tracking.windows import Windows
from compjax.scenes import Node, Tracks
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.pictures import prepared
from compjax.scenes.chart.subtrees import Tree
from compjax.scenes.results.poses import PosedTree
from compjax.scenes.writing.motion import Motion, expected_poses

_PEAKS_PER_OBJECT, _MOST_PEAKS = 256, 2**15  # Room for a chart's peaks: at first, and at most.
_LEAST_GATED_WEIGHT = 1e-3  # The least share of its slot with which a hypothesis gets a gate.
_GATES_PER_OBJECT = 2  # More would follow more hypotheses, but each is searched in every frame.
_LONGEST_GATED = 2.5  # Usual intervals. After a longer gap an object may be far from its gate.
# A site that the first guess at the motion gives less than this is of no use under the learned one.
_LEAST_LOG_WEIGHT = -20.0


class _Frame(NamedTuple):
    """What is kept of a frame: its pruned detections, and each one's tree, score and likeness."""

    detections: Detections
    posed: Any
    score: Float[np.ndarray, " detection"]
    likeness: Float[np.ndarray, "detection feature"]
    p_unlisted: float = np.nan


def _no_finds() -> _Frame:
    empty: Any = np.zeros(0)
    tree = Tree(*[empty] * len(Tree._fields))
    posed = PosedTree(tree, *[empty] * (len(PosedTree._fields) - 1))
    return _Frame(Detections.none(0), posed, empty, np.zeros((0, LENGTH), "f"))


class _State(NamedTuple):
    """After one frame. `n_peaks` is the room for peaks that the searches so far have needed."""

    beliefs: Any
    n_peaks: int = 0


class _Step(NamedTuple):
    """One frame's search. `missed_by_gates` if an object was born, or found outside every gate."""

    state: _State
    frame: _Frame
    missed_by_gates: bool


@dataclass(frozen=True, eq=False)
class GatedSearch:
    """A `Searcher` for a grammar's objects. The last frame of each `block` is searched whole."""

    windows: Windows
    motion: Motion
    settings: Settings
    block: int

    @property
    def n_objects(self) -> int | None:
        """Their number, if it is known."""
        return self.settings.n_objects

    def blank(self) -> tuple[_State, _Frame]:
        """The state before the first frame, and a frame with no detections."""
        return _State(Beliefs.empty(self.n_objects or FIRST_SLOTS, HYPOTHESES)), _no_finds()

    def begin(self, picture: np.ndarray) -> tuple[_State, _Frame]:
        """Search the first frame."""
        step = self._search_whole(self.blank()[0], picture, 1.0)
        return step.state, step.frame

    def advance(
        self, state: _State, pictures: list[np.ndarray], elapsed: list[float]
    ) -> tuple[_State, list[_Frame]]:
        """Search a block. If the gates may have missed something, search it all again, whole."""
        frames = list(zip(pictures, elapsed, strict=True))
        steps: list[_Step] = []
        first_gated = len(frames)
        for index, frame in enumerate(frames):
            before = steps[-1].state if steps else state
            gated = self._search_gates(before, *frame) if index < len(frames) - 1 else None
            first_gated = min(first_gated, index) if gated else first_gated
            steps.append(gated or self._search_whole(before, *frame))
        if any(step.missed_by_gates for step in steps):
            del steps[first_gated:]
            for frame in frames[first_gated:]:
                steps.append(self._search_whole(steps[-1].state if steps else state, *frame))
        return steps[-1].state, [step.frame for step in steps]

    def tracks(
        self, state: _State, film: list[_Frame], elapsed: Float[np.ndarray, " frame"]
    ) -> Tracks:
        """Smooth over the detections of all the frames."""

        def node_at(frame: int, row: int) -> Node:
            posed = take(film[frame].posed, row)
            node = self.windows.grammar.translator.node(posed, self.windows.poses[posed.tree.level])
            return replace(node, score=float(film[frame].score[row]))

        def nodes(frames: np.ndarray, rows: np.ndarray, motion: Motion) -> list[Node]:
            return list(map(node_at, frames, rows))

        detections, slots = [x.detections for x in film], len(state.beliefs.log_gone)
        estimates = [x.p_unlisted for x in film if np.isfinite(x.p_unlisted)]
        grid = self.windows.grid._replace(p_unlisted=float(np.median(estimates or [0])))
        seen = detections, [x.likeness for x in film], elapsed
        return tracks_of(*seen, nodes, self.settings, self.motion, grid, slots)

    def _search_whole(self, state: _State, picture: np.ndarray, elapsed: float) -> _Step:
        whole, gates = self.windows.whole, self._predictions(state.beliefs, elapsed)
        step = self._detect_and_filter(state, picture, elapsed, whole, np.arange(len(whole.level)))
        beliefs = step.state.beliefs

        def is_gated(slot: int) -> bool:
            best = beliefs.log_weight[slot].argmax()
            pose, mirrored = beliefs.mean[slot, best, :, 0], beliefs.mirrored[slot, best]
            return any(self.windows.covers(gate, pose, mirrored, margin=2) for gate in gates)

        visible = np.flatnonzero(_p_visible(beliefs) > 0.5).tolist()
        strayed = not all(map(is_gated, visible))
        return step._replace(missed_by_gates=step.missed_by_gates or strayed)

    def _search_gates(self, state: _State, picture: np.ndarray, elapsed: float) -> _Step | None:
        """A search of the gates alone, or None if the whole frame is needed.

        It is when an object has just been lost, which may only have outrun its gate.
        """
        if elapsed > _LONGEST_GATED:
            return None
        if not (expected := self._predictions(state.beliefs, elapsed)):
            return _Step(state, _no_finds(), missed_by_gates=False)
        windows = self.windows.about(expected)
        step = windows and self._detect_and_filter(state, picture, elapsed, *windows)
        return None if not step or _n_lost(step.state.beliefs) > _n_lost(state.beliefs) else step

    def _predictions(self, beliefs: Any, elapsed: float) -> list[tuple[np.ndarray, bool]]:
        """The pose and mirroring at the middle of each gate for the next frame."""
        expected = []
        for slot in np.flatnonzero(beliefs.log_gone < np.log1p(-LEAST_EXISTENCE)):
            own: list[tuple[np.ndarray, bool]] = []
            weights = np.exp(beliefs.log_weight[slot])
            n_likely = np.sum(weights > _LEAST_GATED_WEIGHT * weights.sum())
            for index in np.argsort(-weights)[:n_likely]:
                ahead = expected_poses(self.motion, beliefs.mean[slot, index], elapsed)
                pose = ahead, beliefs.mirrored[slot, index]
                if not any(self.windows.covers(gate, *pose) for gate in own):
                    own.append(pose)
            expected += own[:_GATES_PER_OBJECT]
        return expected

    def _detect_and_filter(
        self, state: _State, picture: np.ndarray, elapsed: float, lattice: Lattice, levels: Any
    ) -> _Step:
        """Search a lattice and take a step of the filter, with more room until everything fits.

        `levels` gives, for each level of `lattice`, the level of the whole that it is cut from.
        """
        grammar, beliefs, n_peaks = self.windows.grammar, state.beliefs, state.n_peaks
        seen = take(prepared(grammar.viewer, picture[None]), 0)
        n_faint = 1 + np.sum(beliefs.log_gone < np.log1p(-LEAST_EXISTENCE)) + (self.n_objects or 0)
        limits = self.settings.threshold, np.int32(self.n_objects or ANY_NUMBER), np.int32(n_faint)
        is_first = state.n_peaks == 0
        while True:
            slots = len(beliefs.log_gone)
            capacity = padded_length(slots, FIRST_SLOTS)
            n_peaks = max(n_peaks, _PEAKS_PER_OBJECT * capacity)
            found = side_by_side(detect, grammar.tables, lattice, seen, *limits, capacity, n_peaks)
            detections, posed, score, complete, n_found, p_unlisted = jax.device_get(found)
            if not complete and n_peaks < _MOST_PEAKS:
                n_peaks *= 4
                continue
            if self.n_objects and not is_first:
                detections = detections._replace(
                    log_birth=np.full_like(detections.log_birth, IMPOSSIBLE)
                )
            step = filter_step(self.motion, self.windows.grid, beliefs, detections, elapsed)
            after, trace = jax.device_get(step)
            if self.n_objects or not (trace.crowded or n_found > slots):
                break
            beliefs = _with_more_slots(beliefs, int(n_found))
        rows, detections = _prune_detections(detections, after)
        posed = take(posed._replace(tree=posed.tree._replace(level=levels[posed.tree.level])), rows)
        entered = np.any(trace.born & (after.log_gone < np.log(0.5)))
        pose = np.asarray(detections.pose)
        matrices = Pose(np.exp(pose[:, 2]), pose[:, 3], detections.mirrored).matrix
        looks = likenesses(picture, Frames(pose[:, :2] + 0.5, self.windows.grid.radius * matrices))
        frame = _Frame(detections, posed, score[rows], looks, float(p_unlisted))
        return _Step(_State(after, n_peaks), frame, missed_by_gates=bool(entered))


def _with_more_slots(beliefs: Any, wanted: int) -> Any:
    slots = len(beliefs.log_gone)
    check_room(max(slots + 1, wanted))
    more = Beliefs.empty(max(2 * slots, 1 << (wanted - 1).bit_length()) - slots, HYPOTHESES)
    return jax.tree.map(lambda *x: np.concatenate(x), beliefs, more)


def _p_visible(beliefs: Any) -> np.ndarray:
    return np.sum(np.exp(beliefs.log_weight) * (beliefs.detection != HIDDEN), axis=1)


def _n_lost(beliefs: Any) -> int:
    """How many objects are more likely hidden than visible or gone."""
    return int(np.sum(1 - np.exp(beliefs.log_gone) - _p_visible(beliefs) > 0.5))


def _prune_detections(detections: Any, beliefs: Any) -> tuple[np.ndarray, Detections]:
    """Drop the sites at which no object, old or new, is at all likely to be.

    Returns:
        The rows that remain, and their detections with the sites numbered again.
    """
    wanted = beliefs.detection[(beliefs.detection >= 0) & (beliefs.log_weight > _LEAST_LOG_WEIGHT)]
    sites = np.union1d(detections.site[wanted], detections.site[possible(detections.log_birth)])
    rows = np.flatnonzero(np.isin(detections.site, sites) & possible(detections.log_ratio))
    kept = take(detections, rows)
    return rows, kept._replace(site=np.unique(kept.site, return_inverse=True)[1])
