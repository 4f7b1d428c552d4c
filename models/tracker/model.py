"""One object, marked by one box, followed through a film."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from compjax.core.images import Images, Picture, check_picture
from compjax.front_ends.base import AbstractFrontEnd, Recipe, Sample, has_color
from compjax.front_ends.registry import FrontEndOption, build, channels_for, is_pretrained
from compjax.inference.tracking import single_object
from compjax.inference.tracking.appearance import Adaptation, Appearance
from compjax.inference.tracking.following import Following, MarkedSearch, pose_of
from compjax.inference.tracking.frames import Store, track_film
from compjax.inference.tracking.regions import crop_to_squares, view_frame
from compjax.inference.tracking.single_object import LEAST_SIDE
from compjax.io.schema import check_length, check_shapes
from compjax.io.storage import storable
from compjax.io.validation import check_key, size_text
from compjax.scenes import Grammar, Tracks

_SHAPES = ((12, 12), (16, 8), (8, 16))  # A box is stretched to the nearest, so few are compiled.
# The surroundings whiten the templates, but s is normalised over the channels as they are weighted.
_RECIPE = Recipe(stride=4, whitening="fixed", channels=24)
# Where these differ from the defaults, the defaults are what older files were made with.
_FOLLOWING = Following(drift=0.12, color_gain=90.0, learns_every=2, smooths_parts=True)
_ADAPTATION = Adaptation(step_gains=(0.9, 0.3, 0.9))


@storable("tracker")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Tracker:
    """An outline, its colours and four parts, which adapt as they go. `fit_tracker` makes one.

    Attributes:
        appearance: The templates of the marked frame, and the statistics behind them.
        front_end: What it sees frames through.
        box: The top, left, height and width that were marked.
        kind: What its track is called.
        following: The numbers by which the object is followed.
    """

    appearance: Appearance
    front_end: AbstractFrontEnd
    box: tuple[float, ...] = field(metadata={"static": True})
    kind: str = field(default="object", metadata={"static": True})
    following: Following = field(default=Following(), metadata={"static": True})

    @property
    def grammar(self) -> Grammar:
        """Its first templates, in a frame that is stretched to make the box's cells square."""
        return single_object.grammar_of(self.appearance, self.front_end)

    def track(self, frames: Images, *, progress: bool = True, store: Store | None = None) -> Tracks:
        """Follow the object from its marked box in the first frame. The tracker is left unchanged.

        Args:
            frames: Pictures of one size, such as those of `io.read_frames`; or a path for that.
            progress: Show a progress bar on standard error.
            store: Where `compjax track` keeps the finished frames, for `--resume`.

        Returns:
            One track, with a box in every frame. While the object is hidden, that is a prediction.
        """
        grammar = self.grammar

        def searcher_for(first: np.ndarray) -> MarkedSearch:
            size, tables = first.shape[:2], jax.device_put(grammar.tables)
            _check_box(self.box, size)
            seen = self.appearance, self.front_end, tables
            return MarkedSearch(*seen, self.box, self.kind, size, self.following)

        return track_film(frames, grammar.viewer.image_channels, searcher_for, progress, store)

    def _check_stored(self) -> None:
        check_shapes(self, box=(4,))
        check_length("its cells' channels", self.appearance.mean[0, 0], self.front_end.channels)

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
        front_end: A name or a function as `inference.fit_front_end` takes, or a front end, but
            no pretrained network. By default gradients, with colour if the frame has it.
        kind: What the track is called.
        progress: Accepted as by every fit. This one is too short for a bar.

    Returns:
        The tracker.

    Raises:
        ValueError: The box is not four numbers, is under 4 pixels a side, is outside the frame, or
            holds a flat patch.

    Examples:
        >>> photo = cj.datasets.photos()[0]
        >>> frames = np.stack([photo[t : t + 120, 2 * t : 2 * t + 160] for t in range(20)])
        >>> tracker = models.fit_tracker(jax.random.key(0), frames[0], (30, 90, 50, 44))
        >>> (track,) = tracker.track(frames)
        >>> np.allclose(track.boxes[-1], (11, 52, 50, 44), atol=3)
        True
    """
    check_key(key)
    if is_pretrained(front_end):
        raise ValueError(
            "the tracker takes no pretrained network, which follows worse than its default; "
            "leave the front end out"
        )
    channels = "color" if front_end is None else channels_for(front_end)
    picture, _ = check_picture(frame, (1.0,), channels=channels)
    marked = _check_box(box, picture.shape[:2])
    center, form = pose_of(marked)
    shape = min(_SHAPES, key=lambda x: abs(np.log(x[0] / x[1]) - form[0] + form[1]))
    around, _ = crop_to_squares(picture, center[None], form, shape)
    sample = Sample.of([around])._replace(color=has_color([picture]))
    usual = "color gradients" if sample.color else "gradients"
    front = build(front_end or usual, sample, _RECIPE)
    cells = view_frame(front, picture, center[None], form, shape).about(center, form)
    appearance = single_object.first_appearance(cells, shape=shape)
    appearance = replace(appearance, adaptation=_ADAPTATION)
    if not np.sum(appearance.correlations) > 0:
        raise ValueError(f"the box {list(marked)} holds a flat patch, with nothing to follow")
    return Tracker(appearance, front, marked, kind, _FOLLOWING)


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
