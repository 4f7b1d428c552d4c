"""A detector from crops alone: mixtures fitted by EM, and scored against the natural null.

Crops show neither an object's surroundings nor its near misses, which margins would learn from.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray
from numpy.lib.stride_tricks import sliding_window_view

from compjax import inference
from compjax.core.images import Images, as_seen
from compjax.core.randomness import host_generator
from compjax.front_ends.base import AbstractFrontEnd
from compjax.front_ends.registry import FrontEndOption
from compjax.inference.templates.calibration import calibrate_on_cells
from compjax.inference.templates.front_ends import background_pictures
from compjax.io.progress import progress_bar
from compjax.scenes import Composition, Grammar, Part, Terminal
from compjax.templates import BetaLaw
from compjax.templates.frames import crop

_CELLS = 250  # Enough for parts of a fifth of the object to have 7 cells a side.
_PART_SHARE = 0.2  # Of the object's area. A smaller part is hidden less often, and says less.
_REACH = 1  # The cells that a part may move in training. In a parse it may move one more.
_PRESENCE = 0.9  # A hidden part then costs 2.3 nats, and does not rule its object out.
_LAYOUT_JITTER = 0.4  # In cells. A part is found only to the nearest one.
# Few examples are copied to make about `_VIEWS`, and very many are sampled, to bound the time.
_VIEWS, _MOST_VIEWS_EACH, _MOST_EXAMPLES = 600, 24, 4000
_TURN, _GROWTH = 3.0, 0.06  # The most by which a copy is turned, in degrees, and resized.
_EXAMPLES_PER_TEMPLATE, _MOST_TEMPLATES = 6, 8  # A mean of fewer is mostly noise.
_MOST_BACKGROUND_CELLS, _PHOTOS_TO_WHITEN = 2**18, 64  # These bound the time of calibration.
# Bounds on the mean and deviation of s. Copies of few examples would promise too close a match.
_MOST_CORRELATION, _LEAST_SPREAD = 0.95, 0.06


def grammar_from_crops(
    key: PRNGKeyArray,
    crops: Sequence[np.ndarray],
    background: Images | None,
    front_end: FrontEndOption,
    n_parts: int,
    kind: str,
    progress: bool,
) -> Grammar:
    """A star model: an outline, and parts where its templates are strongest. See `fit_detector`."""
    sizes = np.array([example.shape[:2] for example in crops])
    names = ["outline", *(f"part {index + 1}" for index in range(n_parts))]
    if kind in names:
        raise ValueError(f"{kind!r} is the name of a part; choose another kind")
    size = np.median(sizes, axis=0)
    front = _front_end(front_end, min(np.sqrt(size.prod() / _CELLS), size.min() / 4), background)
    examples, photos = as_seen(crops, front.color), background_pictures(background, front.color)
    shape = (size // front.stride).astype(int)
    if shape.min() < 2:
        raise ValueError(f"cells of {front.stride} pixels are too large for these crops")

    views = _Jitter.of(host_generator(key), len(examples), _TURN)
    scales = np.sqrt(sizes.prod(axis=1) / size.prod())
    cells = views.cells(front, examples, (sizes - 1) / 2, scales, shape)
    learner = _PartLearner.against(front, photos, views)
    with progress_bar(desc="parts", total=len(names), show=progress) as bar:
        outline, moves = learner.learn(key, cells)
        # An outline is the object itself, so it may not stand alone as clutter.
        terminals, offsets = [replace(outline, p_on=0)], [moves]
        side = min(round(np.sqrt(_PART_SHARE * shape.prod())), shape.min())
        padded = np.pad(cells, [(0, 0), (_REACH, _REACH), (_REACH, _REACH), (0, 0)])
        energy = np.einsum("t,trck->rc", outline.templates.weights, outline.templates.pixels**2)
        for corner in _strongest_windows(energy, side, n_parts):
            bar.update()
            windows = padded[:, *map(slice, corner, corner + side + 2 * _REACH)]
            terminal, moves = learner.learn(jax.random.fold_in(key, len(offsets)), windows, _REACH)
            terminals.append(terminal)
            offsets.append(moves + corner + (side - shape) / 2)

    places = np.stack(offsets, axis=1) * front.stride
    reach = (_REACH + 1) * front.stride
    parts = [Part("outline", reach=0)] + [
        Part(name, at, reach=reach, presence=_PRESENCE)
        for name, at in zip(names[1:], places.mean(axis=0)[1:], strict=True)
    ]
    covariance = _layout_covariance(places, front.stride)
    whole = Composition(parts, covariance=covariance, size=tuple(size))
    return Grammar({**dict(zip(names, terminals, strict=True)), kind: whole})


def _strongest_windows(energy: np.ndarray, side: int, count: int) -> Int[np.ndarray, "part 2"]:
    """Place square parts greedily where the templates' energy is highest, and give their corners.

    Each damps `energy` under it, in place, so that the next overlaps it only where that pays.
    """
    corners = []
    for _ in range(count):
        sums = sliding_window_view(energy, (side, side)).sum(axis=(2, 3))
        corners.append(np.array(np.unravel_index(sums.argmax(), sums.shape)))
        energy[*map(slice, corners[-1], corners[-1] + side)] /= 4
    return np.array(corners)


def _front_end(option: FrontEndOption, cell: float, background: Images | None) -> AbstractFrontEnd:
    """Gradients by default: against other pictures, a choice might only recognise their camera."""
    photos, stride = background_pictures(background, color=True), max(round(cell), 1)
    sample = photos[:: math.ceil(len(photos) / _PHOTOS_TO_WHITEN)]
    return inference.fit_front_end(option or "gradients", sample, stride=stride, blur=stride / 8)


@dataclass(frozen=True, eq=False)
class _Jitter:
    """Disturbed copies of some examples, which make up for there being few.

    Attributes:
        example: Which example each view shows.
        scale: A factor on the size at which it is resampled.
        turn: Degrees.
        shift: Cells; within one, as an object's place is when it is parsed.
    """

    example: Int[np.ndarray, " view"]
    scale: Float[np.ndarray, " view"]
    turn: Float[np.ndarray, " view"]
    shift: Float[np.ndarray, "view 2"]

    @classmethod
    def of(cls, rng: np.random.Generator, count: int, degrees: float) -> "_Jitter":
        """Views of `count` examples, or of a sample of very many, turned by up to `degrees`."""
        each = min(math.ceil(_VIEWS / count), _MOST_VIEWS_EACH)
        example = rng.permutation(count)[:_MOST_EXAMPLES].repeat(each)
        growth, turn, *shift = rng.uniform(-1, 1, (4, len(example)))
        return cls(example, 1 + _GROWTH * growth, degrees * turn, np.column_stack(shift) / 2)

    def cells(
        self,
        front: AbstractFrontEnd,
        images: Sequence[np.ndarray],
        centers: Float[np.ndarray, "example 2"],
        scales: Float[np.ndarray, " example"],
        shape: Sequence[int] | np.ndarray,
    ) -> Float[np.ndarray, "view row column channel"]:
        """The `shape` cells around each example's centre, in each of its views."""
        size = tuple(np.multiply(shape, front.stride).tolist())
        sizes = scales[self.example] * self.scale
        middles = centers[self.example] + self.shift * front.stride * sizes[:, None]
        poses = zip(self.example.tolist(), middles, sizes, self.turn, strict=True)
        crops = np.stack([crop(np.atleast_3d(images[i]), size, *at) for i, *at in poses])
        return front(crops if front.color else crops[..., 0])


@dataclass(frozen=True, eq=False)
class _PartLearner:
    """Learns terminals through one front end, against one background."""

    front: AbstractFrontEnd
    background: list[np.ndarray]
    example: Int[np.ndarray, " view"]

    @classmethod
    def against(
        cls, front: AbstractFrontEnd, photos: Sequence[np.ndarray], views: _Jitter
    ) -> "_PartLearner":
        """A learner for windows cut from `views`, calibrated on as many `photos` as it needs."""
        order = np.random.default_rng(0).permutation(len(photos)).tolist()
        before = np.cumsum([0] + [math.prod(photos[i].shape[:2]) / front.stride**2 for i in order])
        wanted = order[: np.count_nonzero(before[:-1] < _MOST_BACKGROUND_CELLS)]
        return cls(front, [front(photos[i]) for i in wanted], views.example)

    def learn(
        self,
        key: PRNGKeyArray,
        windows: Float[np.ndarray, "view row column channel"],
        reach: int = 0,
    ) -> tuple[Terminal, Float[np.ndarray, "view 2"]]:
        """A terminal that may move `reach` cells each way in `windows`, and its move in each."""
        shape = tuple(side - 2 * reach for side in windows.shape[1:3])
        count = len(np.unique(self.example)) // _EXAMPLES_PER_TEMPLATE
        count = int(np.clip(count, 1, _MOST_TEMPLATES))
        still = windows[:, reach : reach + shape[0], reach : reach + shape[1]]
        model = inference.fit_templates(
            key, still, count, shape, max_steps=20, progress=False
        ).model
        if reach:
            model = inference.refine_templates(model, windows, max_steps=4, progress=False).model
        pose = model.align(windows)
        law = _held_out_law(model.crops(windows, pose), np.asarray(pose.template), self.example)
        model = replace(model, law=jax.tree.map(lambda x: jnp.full(count, x, float), law))
        model = replace(calibrate_on_cells(model, self.background), front_end=self.front)
        moves = np.asarray(pose.center) - (np.array(windows.shape[1:3]) - 1) / 2
        return Terminal(model), moves


def _layout_covariance(
    offsets: Float[np.ndarray, "view part 2"], cell: float
) -> Float[np.ndarray, "coordinate coordinate"]:
    """The covariance of the parts' offsets in pixels, with room to stray by part of a `cell`."""
    rows = offsets.reshape(len(offsets), -1)
    rows = rows - rows.mean(axis=0)
    covariance = rows.T @ rows / len(rows) + (_LAYOUT_JITTER * cell) ** 2 * np.eye(rows.shape[1])
    return covariance.astype(np.float32)  # As `load` will give it back.


def _held_out_law(crops: np.ndarray, template: np.ndarray, example: np.ndarray) -> BetaLaw:
    """The Beta law p(s) of a template, by leave-one-example-out and the method of moments.

    s is a window's correlation with the mean of its template's other examples. A template has seen
    its own examples, and would expect too much of new ones.
    """
    rows = crops.reshape(len(crops), -1)
    rows = rows - rows.mean(axis=1, keepdims=True)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12
    group = example if len(np.unique(example)) > 1 else np.arange(len(rows))
    _, pair = np.unique(group * (template.max() + 1) + template, return_inverse=True)
    by_template, by_pair = np.zeros((2, max(pair.max(), template.max()) + 1, rows.shape[1]))
    np.add.at(by_template, template, rows)
    np.add.at(by_pair, pair, rows)
    others = by_template[template] - by_pair[pair]
    s = (rows * others).sum(axis=1) / (np.linalg.norm(others, axis=1) + 1e-6)

    mean = (1 + min(s.mean(), _MOST_CORRELATION)) / 2  # The law is that of (1 + s) / 2.
    variance = max(s.std(), _LEAST_SPREAD) ** 2 / 4
    concentration = max(mean * (1 - mean) / variance - 1, 2.0)
    return BetaLaw(jnp.asarray(mean * concentration), jnp.asarray((1 - mean) * concentration))
