"""What the scene models share: learning a calibrated part, and parsing with a grammar."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from compjax import inference
from compjax.inference.templates.calibration import calibrate_on_cells
from compjax.io.storage import storable
from compjax.scenes import Grammar, Parse, Terminal
from compjax.scenes.lattice import Rotations
from compjax.templates import BetaLaw, FrontEnd
from compjax.templates.frames import crop
from compjax.templates.images import Picture

_VIEWS = 600
_MOST_VIEWS_EACH = 24
_MOST_EXAMPLES = 4000
_EXAMPLES_PER_TEMPLATE = 6
_MOST_TEMPLATES = 8
_MOST_BACKGROUND_CELLS = 2**18
_GROWTH = 0.06
_LEAST_SPREAD = 0.06


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class SceneModel:
    """A grammar that was learned from examples, and the sizes at which it looks by default.

    Attributes:
        grammar: The prior and the templates.
        scales: Sizes of the object, relative to its usual size in training.
        leeway: How far under the threshold an object may score. A score counts one layout, and
            so understates an object of many crowded parts, whose odds are spread over a great many.
    """

    grammar: Grammar
    scales: tuple[float, ...] = field(metadata={"static": True})
    leeway: float = field(default=0.0, metadata={"static": True})

    def __post_init__(self) -> None:
        if not 0 <= self.leeway < np.inf:
            raise ValueError(f"leeway must be a finite number from 0 up, not {self.leeway}")
        object.__setattr__(self, "scales", tuple(np.ravel(self.scales).tolist()))

    def parse(
        self,
        image: Picture,
        scales: Sequence[float] | None = None,
        *,
        threshold: float = 0.0,
        rotations: Rotations = (0.0,),
        mirror: bool = False,
        n_objects: int | None = None,
    ) -> Parse:
        """The objects in a picture, best first. See `inference.parse`."""
        options: Any = {"rotations": rotations, "mirror": mirror, "n_objects": n_objects}
        search = search_options(self, scales, threshold=threshold, **options)
        return inference.parse(self.grammar, image, **search)

    def posterior(
        self,
        key: PRNGKeyArray,
        image: Picture,
        scales: Sequence[float] | None = None,
        **options: Any,
    ) -> inference.ParsePosterior:
        """The parse with its probabilities. See `inference.sample_parses`."""
        search = search_options(self, scales, **options)
        return inference.sample_parses(key, self.grammar, image, **search)

    def __repr__(self) -> str:
        return f"SceneModel({self.grammar!r}, scales {', '.join(f'{x:.3g}' for x in self.scales)})"


def search_options(
    model: SceneModel, scales: Sequence[float] | None, threshold: float = 0.0, **options: Any
) -> dict[str, Any]:
    """A caller's options for the engine, with the model's own scales and leeway."""
    scales = model.scales if scales is None else scales
    return {"scales": scales, "threshold": threshold - model.leeway, **options}


@dataclass(frozen=True, eq=False)
class Views:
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
    def of(cls, rng: np.random.Generator, count: int, degrees: float) -> "Views":
        """Views of `count` examples, or of a sample of very many, turned by up to `degrees`."""
        each = min(-(-_VIEWS // count), _MOST_VIEWS_EACH)
        example = rng.permutation(count)[:_MOST_EXAMPLES].repeat(each)
        growth, turn, *shift = rng.uniform(-1, 1, (4, len(example)))
        return cls(example, 1 + _GROWTH * growth, degrees * turn, np.column_stack(shift) / 2)

    def cells(
        self,
        front: FrontEnd,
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
        return front(np.stack([crop(images[i][..., None], size, *at)[..., 0] for i, *at in poses]))


@dataclass(frozen=True, eq=False)
class PartLearner:
    """Learns terminals through one front end, against one background."""

    front: FrontEnd
    background: list[np.ndarray]
    example: Int[np.ndarray, " view"]

    @classmethod
    def against(cls, front: FrontEnd, photos: Sequence[np.ndarray], views: Views) -> "PartLearner":
        """A learner for windows cut from `views`, calibrated on as many `photos` as it needs."""
        order = np.random.default_rng(0).permutation(len(photos)).tolist()
        before = np.cumsum([0] + [photos[i].size / front.stride**2 for i in order])
        wanted = order[: np.count_nonzero(before[:-1] < _MOST_BACKGROUND_CELLS)]
        return cls(front, [front(photos[i]) for i in wanted], views.example)

    def learn(
        self,
        key: PRNGKeyArray,
        windows: Float[np.ndarray, "view row column channel"],
        play: int = 0,
    ) -> tuple[Terminal, Float[np.ndarray, "view 2"]]:
        """A terminal that may move `play` cells each way in `windows`, and its move in each."""
        shape = tuple(side - 2 * play for side in windows.shape[1:3])
        count = len(np.unique(self.example)) // _EXAMPLES_PER_TEMPLATE
        count = int(np.clip(count, 1, _MOST_TEMPLATES))
        still = windows[:, play : play + shape[0], play : play + shape[1]]
        model = inference.fit_templates(
            key, still, count, shape, max_steps=20, progress=False
        ).model
        if play:
            model = inference.refine_templates(model, windows, max_steps=4, progress=False).model
        pose = model.align(windows)
        law = _held_out_law(model.crops(windows, pose), np.asarray(pose.template), self.example)
        model = replace(model, law=jax.tree.map(lambda x: jnp.full(count, x, float), law))
        model = replace(calibrate_on_cells(model, self.background), front_end=self.front)
        moves = np.asarray(pose.center) - (np.array(windows.shape[1:3]) - 1) / 2
        return Terminal(model), moves


def layout_covariance(
    offsets: Float[np.ndarray, "view part 2"], cell: float
) -> Float[np.ndarray, "coordinate coordinate"]:
    """The covariance of the parts' offsets in pixels, with room to stray by part of a `cell`."""
    rows = offsets.reshape(len(offsets), -1)
    rows = rows - rows.mean(axis=0)
    covariance = rows.T @ rows / len(rows) + (0.4 * cell) ** 2 * np.eye(rows.shape[1])
    return covariance.astype(np.float32)  # As `load` will give it back.


def _held_out_law(crops: np.ndarray, template: np.ndarray, example: np.ndarray) -> BetaLaw:
    """The law of a window's correlation with the mean of its template's other examples.

    A template has seen its own examples, and would expect too much of new ones.
    """
    rows = crops.reshape(len(crops), -1)
    rows = rows - rows.mean(axis=1, keepdims=True)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12
    group = example if len(np.unique(example)) > 1 else np.arange(len(rows))
    _, own = np.unique(group * (template.max() + 1) + template, return_inverse=True)
    totals, owns = np.zeros((2, max(own.max(), template.max()) + 1, rows.shape[1]))
    np.add.at(totals, template, rows)
    np.add.at(owns, own, rows)
    others = totals[template] - owns[own]
    s = (rows * others).sum(axis=1) / (np.linalg.norm(others, axis=1) + 1e-6)
    mean, variance = (1 + min(s.mean(), 0.95)) / 2, max(s.std(), _LEAST_SPREAD) ** 2 / 4
    strength = max(mean * (1 - mean) / variance - 1, 2.0)
    return BetaLaw(jnp.asarray(mean * strength), jnp.asarray((1 - mean) * strength))


def front_end_for(cell: float, photos: Sequence[np.ndarray]) -> FrontEnd:
    """Oriented gradients in cells of about `cell` pixels, whitened on some of `photos`."""
    stride = max(round(cell), 1)
    sample = list(photos[:: -(-len(photos) // 64)])
    return inference.fit_front_end("gradients", sample, stride=stride, blur=stride / 8)
