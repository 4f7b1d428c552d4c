"""Multi-object tracking with a grammar as the detector.

This first pass reads each frame once, and keeps its detections. Its filter serves only to gate the
search; `smoothing.py` makes the tracks.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from compjax.inference.scenes.selection import ANY_NUMBER
from compjax.inference.tracking.detection import detect
from compjax.inference.tracking.filtering import filter_step
from compjax.inference.tracking.frames import each_frame, prune_detections
from compjax.inference.tracking.smoothing import HYPOTHESES, tracks_of
from compjax.inference.tracking.state import HIDDEN, LEAST_EXISTENCE, Beliefs, Detections
from compjax.inference.tracking.windows import Windows
from compjax.io.validation import whole_number
from compjax.scenes import Grammar, Node
from compjax.scenes.lattice import Lattice, Rotations
from compjax.scenes.motion import Motion, checked_motion
from compjax.scenes.overlap import take
from compjax.scenes.pictures import as_floats, engine_input
from compjax.scenes.tracks import Tracks
from compjax.templates.compiling import padded_length, side_by_side
from compjax.templates.images import Images, check_picture
from compjax.templates.scoring import IMPOSSIBLE

MAX_OBJECTS = 512

_FIRST_ROOM = 8  # Slots for objects. They double when they run out, and each size is compiled.
_PEAKS_PER_OBJECT, _MOST_PEAKS = 256, 2**15  # Room for a chart's peaks: at first, and at most.
_LEAST_GATED_WEIGHT = 1e-3  # The least share of its slot with which a hypothesis gets a gate.
_GATES_PER_OBJECT = 2  # More would follow more hypotheses, but each is searched in every frame.
_P_JUMP = 1e-3  # With it, an object keeps its name across a cut or some dropped frames.


def track(
    grammar: Grammar,
    frames: Images,
    scales: Sequence[float] = (1.0,),
    *,
    rotations: Rotations = (0.0,),
    mirror: bool = False,
    threshold: float = 0.0,
    n_objects: int | None = None,
    motion: Motion | None = None,
    search_every: int = 12,
    progress: bool = True,
) -> Tracks:
    """Follow any number of objects through a film, as they enter, cross, hide and leave.

    Each frame is searched near the objects' predictions, and everywhere while one is lost.

    Args:
        grammar: The prior over each frame.
        frames: Pictures of one size, such as those of `io.read_frames`; or a path for that.
        scales: The sizes to look for, relative to the grammar's own.
        rotations: The angles to look for, in degrees anticlockwise, or "any".
        mirror: Whether to look for mirror images too.
        threshold: The least score with which an object starts a track. It is then followed through
            frames in which it scores less.
        n_objects: The number of objects, if it is known. They are there from the first frame to the
            last, though they may hide.
        motion: How they move. By default it is learned from the film.
        search_every: Every so many frames the whole is searched for newcomers, and if there is one,
            the frames since are searched again. An object that stays for less may be missed.
        progress: Show a progress bar on standard error.

    Returns:
        The tracks, best first, and the motion.

    Raises:
        ValueError: A setting or a frame is unusable. The message names it.

    Examples:
        >>> digits, labels = cj.datasets.digits()
        >>> seven = cj.TemplateMixture.from_templates(digits[labels == 7][:1, 6:26, 4:24])
        >>> grammar = cj.Grammar({"seven": cj.Terminal(seven)})
        >>> film = [np.pad(digits[labels == 7][0], [(4, 8), (t, 62 - t)]) for t in range(0, 40, 2)]
        >>> (track,) = inference.track(grammar, film)
        >>> track.centers[[0, -1]].round().tolist()
        [[20.0, 14.0], [20.0, 52.0]]
    """
    if not np.isfinite(threshold):
        raise ValueError(f"threshold must be a finite number, not {threshold}")
    if n_objects is not None and whole_number("n_objects", n_objects) > MAX_OBJECTS:
        raise ValueError(f"{n_objects:,} objects are over the limit of {MAX_OBJECTS:,}")
    whole_number("search_every", search_every)
    given, poses = motion and checked_motion(motion), grammar.poses(scales, rotations, mirror)
    pictures = each_frame(frames, grammar.viewer, progress)
    first = next(pictures)
    check_picture(first, scales, channels=first.shape[-1])  # For the limits on size.
    windows = Windows(grammar, poses, grammar.lattice(first.shape[:2], poses))
    motion = given or _initial_motion(windows)
    if n_objects is not None:
        motion = replace(motion, p_leave=0.0, p_jump=motion.p_jump or _P_JUMP)
    first_pass = _FirstPass(windows, motion, float(threshold), n_objects)

    state = first_pass.search_whole(first_pass.start(), first)
    film = [state.frame]
    while block := list(itertools.islice(pictures, search_every)):
        states = first_pass.search_block(state, block)
        state = states[-1]
        film += [x.frame for x in states]

    def node_at(frame: int, row: int) -> Node:
        posed = take(film[frame].posed, row)
        node = grammar.translator.node(posed, poses[posed.tree.level])
        return replace(node, score=float(film[frame].detections.log_ratio[row]))

    detections, slots = [x.detections for x in film], len(state.beliefs.log_gone)
    estimates = [x.p_unlisted for x in film if np.isfinite(x.p_unlisted)]
    grid = windows.grid._replace(p_unlisted=float(np.median(estimates or [0])))
    return tracks_of(detections, node_at, motion, grid, slots, learns=given is None)


def _initial_motion(windows: Windows) -> Motion:
    """A first guess, in proportion to the objects' size. It is loose enough for most films."""
    stride = windows.grammar.stride
    size = windows.size * stride * float(np.median([pose.scale for pose in windows.poses]))
    return Motion(
        acceleration=0.04 * size,
        drift=0.02 * size,
        jitter=0.5 * stride,
        speed=0.15 * size,
        persistence=0.95,
        growth=0.02,
        turn=5.0,
        p_jump=_P_JUMP,
    )


class _Frame(NamedTuple):
    """What is kept of a frame: its pruned detections, and the tree behind each."""

    detections: Detections
    posed: Any
    p_unlisted: float = np.nan


class _State(NamedTuple):
    """After one frame.

    Attributes:
        missed_by_gates: Whether an object was born, or was found outside every gate.
        n_peaks: The room for peaks that the searches so far have needed.
    """

    beliefs: Any
    frame: Any
    missed_by_gates: bool
    is_first: bool = False
    n_peaks: int = 0


@dataclass(frozen=True, eq=False)
class _FirstPass:
    """The first pass over a film, in which the filter only says where to search."""

    windows: Windows
    motion: Motion
    threshold: float
    n_objects: int | None

    def start(self) -> _State:
        """Before the first frame."""
        slots = self.n_objects or _FIRST_ROOM
        return _State(
            Beliefs.empty(slots, HYPOTHESES), frame=None, missed_by_gates=False, is_first=True
        )

    def search_block(self, state: _State, block: list[np.ndarray]) -> list[_State]:
        """The states after some frames, of which the last is searched whole.

        If the gates may have missed something, all the frames are searched again, whole.
        """
        states, skipped = [state], False
        for picture in block[:-1]:
            found = self._search_gates(states[-1], picture)
            skipped |= found is not None
            states.append(found or self.search_whole(states[-1], picture))
        states.append(self.search_whole(states[-1], block[-1]))
        if skipped and any(x.missed_by_gates for x in states[1:]):
            states = list(itertools.accumulate(block, self.search_whole, initial=state))
        return states[1:]

    def search_whole(self, state: _State, picture: np.ndarray) -> _State:
        """The state after a search of the whole frame."""
        whole, gates = self.windows.whole, self._predictions(state.beliefs)
        after = self._detect_and_filter(state, picture, whole, np.arange(len(whole.level)))

        def is_gated(slot: int) -> bool:
            best = after.beliefs.log_weight[slot].argmax()
            pose, mirrored = (
                after.beliefs.mean[slot, best, :, 0],
                after.beliefs.mirrored[slot, best],
            )
            return any(self.windows.covers(gate, pose, mirrored, margin=2) for gate in gates)

        visible = np.flatnonzero(_p_visible(after.beliefs) > 0.5).tolist()
        strayed = not all(map(is_gated, visible)) and not _is_lost(state.beliefs)
        return after._replace(missed_by_gates=after.missed_by_gates or strayed)

    def _search_gates(self, state: _State, picture: np.ndarray) -> _State | None:
        """The state after a search of the gates alone, or None if the whole frame is needed."""
        if _is_lost(state.beliefs):
            return None
        if not (expected := self._predictions(state.beliefs)):
            return state._replace(frame=_Frame(Detections.none(0), None), missed_by_gates=False)
        windows = self.windows.about(expected)
        after = windows and self._detect_and_filter(state, picture, *windows)
        return None if not after or _is_lost(after.beliefs) else after

    def _predictions(self, beliefs: Any) -> list[tuple[np.ndarray, bool]]:
        """The pose and mirroring at the middle of each gate for the next frame."""
        expected = []
        for slot in np.flatnonzero(beliefs.log_gone < np.log1p(-LEAST_EXISTENCE)):
            own: list[tuple[np.ndarray, bool]] = []
            weights = np.exp(beliefs.log_weight[slot])
            n_likely = np.sum(weights > _LEAST_GATED_WEIGHT * weights.sum())
            for index in np.argsort(-weights)[:n_likely]:
                value, velocity = beliefs.mean[slot, index].T
                pose = value + self.motion.persistence * velocity, beliefs.mirrored[slot, index]
                if not any(self.windows.covers(gate, *pose) for gate in own):
                    own.append(pose)
            expected += own[:_GATES_PER_OBJECT]
        return expected

    def _detect_and_filter(
        self, state: _State, picture: np.ndarray, lattice: Lattice, levels: Any
    ) -> _State:
        """Search a lattice and take a step of the filter, with more room until everything fits.

        `levels` gives, for each level of `lattice`, the level of the whole that it is cut from.
        """
        grammar, beliefs, n_peaks = self.windows.grammar, state.beliefs, state.n_peaks
        seen = take(engine_input(grammar.front_end, as_floats(picture[None], grammar.viewer)), 0)
        n_faint = 1 + np.sum(beliefs.log_gone < np.log1p(-LEAST_EXISTENCE)) + (self.n_objects or 0)
        limits = self.threshold, np.int32(self.n_objects or ANY_NUMBER), np.int32(n_faint)
        while True:
            slots = len(beliefs.log_gone)
            room = padded_length(slots, _FIRST_ROOM)
            n_peaks = max(n_peaks, _PEAKS_PER_OBJECT * room)
            found = side_by_side(detect, grammar.tables, lattice, seen, *limits, room, n_peaks)
            detections, posed, complete, n_found, p_unlisted = jax.device_get(found)
            if not complete and n_peaks < _MOST_PEAKS:
                n_peaks *= 4
                continue
            if self.n_objects and not state.is_first:
                detections = detections._replace(
                    log_birth=np.full_like(detections.log_birth, IMPOSSIBLE)
                )
            step = filter_step(self.motion, self.windows.grid, beliefs, detections)
            after, trace = jax.device_get(step)
            if self.n_objects or not (trace.crowded or n_found > slots):
                break
            beliefs = _with_more_slots(beliefs, int(n_found))
        rows, detections = prune_detections(detections, after)
        posed = take(posed._replace(tree=posed.tree._replace(level=levels[posed.tree.level])), rows)
        entered = np.any(trace.born & (after.log_gone < np.log(0.5)))
        frame = _Frame(detections, posed, float(p_unlisted))
        return _State(after, frame, missed_by_gates=bool(entered), n_peaks=n_peaks)


def _with_more_slots(beliefs: Any, wanted: int) -> Any:
    slots = len(beliefs.log_gone)
    if max(slots + 1, wanted) > MAX_OBJECTS:
        raise ValueError(f"the film has over {MAX_OBJECTS} objects at once; raise the threshold")
    more = Beliefs.empty(max(2 * slots, 1 << (wanted - 1).bit_length()) - slots, HYPOTHESES)
    return jax.tree.map(lambda *x: np.concatenate(x), beliefs, more)


def _p_visible(beliefs: Any) -> np.ndarray:
    return np.sum(np.exp(beliefs.log_weight) * (beliefs.detection != HIDDEN), axis=1)


def _is_lost(beliefs: Any) -> bool:
    """Whether some object is more likely hidden than visible or gone."""
    return bool(np.any(1 - np.exp(beliefs.log_gone) - _p_visible(beliefs) > 0.5))
