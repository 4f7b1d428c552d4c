"""One object, marked by one box, followed through a film."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray
from scipy import ndimage, special

from compjax.inference.parts.choosing import is_pretrained
from compjax.inference.templates.front_ends import (
    KINDS,
    FrontEndOption,
    check_kind,
    has_color,
    whitening_of,
)
from compjax.inference.tracking import single_object
from compjax.inference.tracking.appearance import PARTS, Appearance
from compjax.inference.tracking.filtering import filter_step
from compjax.inference.tracking.frames import each_frame
from compjax.inference.tracking.regions import crop_to_squares, planes, view_frame
from compjax.inference.tracking.single_object import LEAST_SIDE
from compjax.inference.tracking.smoothing import HYPOTHESES, tracks_of
from compjax.inference.tracking.state import Beliefs, Detections, Grid
from compjax.io.storage import storable
from compjax.io.validation import check_key, size_text
from compjax.scenes import Grammar, Motion, Node, Track, Tracks
from compjax.scenes.tracks import hidden_at
from compjax.templates import FrontEnd
from compjax.templates.dinov2 import Dinov2
from compjax.templates.features import AnyFrontEnd, FunctionFrontEnd, as_pytree, features_of
from compjax.templates.images import Images, Picture, check_picture
from compjax.templates.poses import rotation_matrix

_SHAPES = ((12, 12), (16, 8), (8, 16))  # A box is stretched to the nearest, so few are compiled.
_STRIDE = 4  # Samples along a side of a cell.
_COLOR_GAIN = 0.03  # It gives a cell's colours about the variance of its gradients in photographs.
_POLARITY = 0.5  # How much the sign of a gradient counts: 0 merges opposite directions.
_CHANNELS, _TOKENS = 24, 400  # For a network, which sees only the square about the object.
_CERTAIN = 50.0  # The log-ratio of the marked box: about that of a perfect match.
# Any background has up to about a quarter of the s that the marked frame's templates expect.
_EVEN_MEMORY, _MEMORY_WIDTH, _MEMORY_FRAMES = 0.25, 0.09, 3.0


@storable("tracker")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Tracker:
    """An outline and four parts, which adapt as they follow their object. `fit_tracker` makes one.

    Attributes:
        appearance: The templates of the marked frame, and the statistics behind them.
        front_end: What it sees frames through.
        box: The top, left, height and width that were marked.
        kind: What its track is called.
    """

    appearance: Appearance
    front_end: AnyFrontEnd
    box: tuple[float, ...] = field(metadata={"static": True})
    kind: str = field(default="object", metadata={"static": True})

    @property
    def grammar(self) -> Grammar:
        """Its first templates, in a frame that is stretched to make the box's cells square."""
        return single_object.grammar_of(
            self.appearance.mixtures(), self.appearance.shape, self.front_end
        )

    def track(self, frames: Images, *, progress: bool = True) -> Tracks:
        """Follow the object from its marked box in the first frame. The tracker is left unchanged.

        Args:
            frames: Pictures of one size, such as those of `io.read_frames`; or a path for that.
            progress: Show a progress bar on standard error.

        Returns:
            One track, with a box in every frame. While the object is hidden, that is a prediction.
        """
        grammar = self.grammar
        center, marked_form = _pose_of(self.box)
        form = marked_form
        pictures = each_frame(frames, grammar.viewer, progress)
        shape = next(pictures).shape[:2]
        _check_box(self.box, shape)
        motion, grid = _initial_motion(form), _grid(shape, _cell_size(form, self.appearance.shape))
        film = [_first_frame(center, form, self.appearance.shape)]
        beliefs, _ = filter_step(motion, grid, Beliefs.empty(1, HYPOTHESES), film[0].detections)
        appearance, tables = self.appearance, jax.device_put(grammar.tables)
        for index, picture in enumerate(pictures):
            centers = single_object.squares_to_search(
                jax.device_get(beliefs),
                film[-1].detections,
                motion,
                form,
                appearance.shape,
                shape,
                index,
            )
            view = view_frame(self.front_end, picture, centers, form, appearance.shape)
            appearance, beliefs, found = single_object.track_frame(
                tables,
                motion,
                grid,
                self.appearance,
                appearance,
                beliefs,
                view,
                centers,
                form,
                film[0].form,
            )
            film.append(found)
            form = film[-1].form

        def node_at(frame: int, row: int) -> Node:
            return _node(self.kind, film[frame], row, appearance.shape, marked_form)

        tracks = tracks_of([x.detections for x in film], node_at, motion, grid, 1, learns=True)
        track = _with_drift_discounted(tracks[0], [x.memory for x in film])
        return replace(tracks, tracks=(track,))

    def __repr__(self) -> str:
        size = size_text(tuple(map(round, self.box[2:])))
        return f"Tracker({self.kind} of {size} pixels, front end {self.front_end.name})"


def fit_tracker(
    key: PRNGKeyArray,
    frame: Picture,
    box: Sequence[float] | Float[ArrayLike, " 4"],
    *,
    front_end: FrontEndOption = None,
    kind: str = "object",
    progress: bool = True,
) -> Tracker:
    """Learn an object from one box in one frame, to follow it with `.track(frames)`.

    Args:
        key: The source of randomness. The fit happens to need none.
        frame: The film's first frame, in colour if it has any.
        box: The object's top, left, height and width.
        front_end: A name or a function as `inference.fit_front_end` takes, or a front end. By
            default gradients, with colour if the frame has it.
        kind: What the track is called.
        progress: Accepted as by every fit. This one is too short for a bar.

    Returns:
        The tracker.

    Raises:
        ValueError: The box is not four numbers, is under 4 pixels a side, or is outside the frame.

    Examples:
        >>> photo = cj.datasets.photos()[0]
        >>> frames = np.stack([photo[t : t + 120, 2 * t : 2 * t + 160] for t in range(20)])
        >>> tracker = models.fit_tracker(jax.random.key(0), frames[0], (30, 90, 50, 44))
        >>> (track,) = tracker.track(frames)
        >>> np.allclose(track.boxes[-1], (11, 52, 50, 44), atol=3)
        True
    """
    check_key(key)
    picture, _ = check_picture(frame, (1.0,))
    marked = _check_box(box, picture.shape[:2])
    center, form = _pose_of(marked)
    shape = min(_SHAPES, key=lambda x: abs(np.log(x[0] / x[1]) - form[0] + form[1]))
    front = _front_end(front_end, picture, center, form, shape)
    cells = view_frame(front, picture, center[None], form, shape).about(center, form)
    appearance = single_object.first_appearance(cells, shape=shape)
    return Tracker(appearance, front, marked, kind)


def _check_box(box: Any, shape: tuple[int, ...]) -> tuple[float, ...]:
    values = np.asarray(box, float).ravel()
    if values.shape != (4,) or not np.isfinite(values).all() or values[2:].min() < LEAST_SIDE:
        raise ValueError(
            f"a box is a top, a left, and a height and width of {LEAST_SIDE} or more; not {box}"
        )
    center = values[:2] + values[2:] / 2
    if (center <= 0).any() or (center >= shape).any():
        marked = f"the box {values.tolist()} (top, left, height, width)"
        raise ValueError(f"{marked} is outside the frame of {size_text(shape)}")
    return tuple(values.tolist())


def _pose_of(box: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A box's centre, and its form: its log-height, log-width and angle."""
    return np.add(box[:2], np.subtract(box[2:], 1) / 2), np.append(np.log(box[2:]), [0])


def _cell_size(form: np.ndarray, shape: tuple[int, int]) -> float:
    return float(np.exp(form[:2].mean()) / math.sqrt(math.prod(shape)))


def _front_end(
    option: Any, picture: np.ndarray, center: np.ndarray, form: np.ndarray, shape: Any
) -> AnyFrontEnd:
    if isinstance(option, AnyFrontEnd):
        return option
    option = option or ("color gradients" if has_color([picture]) else "gradients")
    check_kind(option)
    if isinstance(option, str) and option in KINDS:
        return _with_channel_weights(replace(KINDS[option].front, stride=_STRIDE))
    function = Dinov2.pretrained(_TOKENS) if is_pretrained(option) else as_pytree(option)
    color = is_pretrained(option) or has_color([picture])
    pixels, _ = crop_to_squares(planes(picture, color), center[None], form, shape)
    return FunctionFrontEnd(
        function, *whitening_of([features_of(function, pixels)], _CHANNELS), _STRIDE, color
    )


def _with_channel_weights(front: FrontEnd) -> FrontEnd:
    """Scale the colour channels down, and mix each gradient channel with its opposite.

    The surroundings whiten the templates, but s is normalised over the channels as they are.
    """
    if not (count := front.orientations):
        return front
    mixing = np.diag(np.where(np.arange(front.channels) < count, (1 + _POLARITY) / 2, _COLOR_GAIN))
    mixing[:count, :count] += np.roll(np.eye(count), count // 2, axis=1) * (1 - _POLARITY) / 2
    return replace(front, whitening=jax.numpy.asarray(mixing[:, None, None]))


def _initial_motion(form: np.ndarray) -> Motion:
    """The motion model for the first pass, in proportion to the object's size.

    A hand-held camera jerks, so much of the motion is drift, and velocity is soon forgotten.
    """
    size = float(np.exp(form[:2].mean()))
    noises: Any = {"acceleration": 0.06 * size, "drift": 0.2 * size, "jitter": 0.03 * size}
    return Motion(
        **noises,
        speed=0.2 * size,
        persistence=0.8,
        p_hide=0.01,
        p_show=0.1,
        p_leave=0.0,
        p_jump=0.01,
    )


def _grid(shape: tuple[int, ...], cell: float) -> Grid:
    """A detection's log-scale is that of its cell, and the filter follows only its place."""
    steps: Any = np.array([1.0, 1, 0, 0])
    frame_shape: Any = np.array(shape, float)
    n_poses: Any = np.array(math.prod(shape) / cell**2)
    return Grid(steps, frame_shape, n_poses)


def _first_frame(center: np.ndarray, form: np.ndarray, shape: tuple[int, int]) -> Any:
    """The first frame, in which the object is known to be in its box."""
    detections = Detections.none(single_object.PEAKS)
    detections.pose[0, :3] = (*center, np.log(_cell_size(form, shape)))
    detections.log_ratio[0], detections.log_birth[0] = _CERTAIN, 0
    return single_object.FrameResult(detections, form, single_object.usual_parts(shape), 1.0)


def _with_drift_discounted(track: Track, memories: list[float]) -> Track:
    """Lower a track's probability where its templates may have drifted onto the background.

    Adapted templates soon match whatever they follow, but those of the marked frame never do. So
    there are two more factors, each smoothed over a few frames: one for the adapted templates'
    score, and one for `memories`, the match of the marked frame's.
    """
    nodes: Any = track.nodes
    scores = ndimage.gaussian_filter1d([x.score for x in nodes], 1, mode="nearest")
    brief, lasting = (
        ndimage.gaussian_filter1d(memories, x, mode="nearest") for x in (1, _MEMORY_FRAMES)
    )
    memory = np.minimum(brief, lasting)
    remembered = special.expit((memory - _EVEN_MEMORY) / _MEMORY_WIDTH)
    discounted = track.probability * single_object.on_target(scores) * remembered
    probability = np.append([1], discounted[1:])  # The first frame was marked.
    shown = (
        node if chance > 0.5 else hidden_at(node, node.center)
        for node, chance in zip(nodes, probability, strict=True)
    )
    return replace(track, probability=probability, nodes=tuple(shown))


def _node(kind: str, found: Any, row: int, shape: tuple[int, int], marked: np.ndarray) -> Node:
    """One detection of a frame, with its parts. `marked` is the form of the first frame's box."""
    size, angle = np.exp(found.form[:2], dtype=float), float(found.form[2])
    turn, scale = rotation_matrix(angle, 2), float(np.exp(np.mean(found.form[:2] - marked[:2])))

    def node(name: str, center: np.ndarray, size: np.ndarray, score: float, **more: Any) -> Node:
        # A marked box seldom has its corners filled, so what turns is the ellipse within it.
        sides = np.linalg.norm(turn * size, axis=1)
        return Node(
            kind=name,
            score=float(score),
            box=(*(center - (sides - 1) / 2).tolist(), *sides.tolist()),
            center=tuple(center.tolist()),
            scale=scale,
            rotation=angle,
            size=tuple(size.tolist()),
            **more,
        )

    center = np.asarray(found.detections.pose[row, :2], float)
    parts = {}
    for name, part in zip(PARTS, found.parts, strict=True):
        offset, score = turn @ (part[:2] * size / shape), part[2]
        parts[name] = node(
            name, center + offset, size / 2, score, parts={}, present=bool(score > 0)
        )
    return node(kind, center, size, found.detections.log_ratio[row], parts=parts)
