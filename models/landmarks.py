"""An object made of named points: a face of eyes, nose and mouth, say."""

import math
from collections.abc import Mapping
from dataclasses import replace

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from compjax.inference.templates.front_ends import background_pictures
from compjax.io.progress import progress_bar
from compjax.models.parts import SceneModel
from compjax.models._old import PartLearner, Views, front_end_for, layout_covariance
from compjax.scenes import Composition, Grammar, Part, Terminal
from compjax.scenes.checks import MAX_PARTS
from compjax.scenes.subtrees import log_usual_layout
from compjax.templates import ImageError
from compjax.templates.images import Images, as_grey
from compjax.templates.poses import rotation_matrix, size_text
from compjax.templates.sampling import host_generator

_PART_CELLS = 11
_PART_RADII = 2.2
_MARGIN_CELLS = 3
_SCALE_STEP = 1.15
_TURN = 12.0
_PRESENCE = 0.9
_P_ON = 1e-5
_UNCROWDED_WEIGHT = 0.6  # About what each of four points keeps.


def fit_landmarks(
    key: PRNGKeyArray,
    images: Images,
    points: Mapping[str, Float[ArrayLike, "image 2"]],
    *,
    kind: str = "object",
    part_size: float | None = None,
    background: Images | None = None,
    progress: bool = True,
) -> SceneModel:
    """Learn to find an object and its named points in whole pictures.

    Each point gets a mixture of templates of the gradients around it, and the object a Gaussian
    law of where its points lie. The pictures may show it at different sizes.

    Args:
        key: The source of randomness.
        images: Pictures with one labelled object each.
        points: For each name, its (row, column) in each picture.
        kind: What a parse calls the object.
        part_size: The side of the window around a point, in pixels at the object's usual size. By
            default 2.2 times the points' root-mean-square distance from their centre.
        background: Pictures without the object; by default, the built-in photographs.
        progress: Show a progress bar on standard error.
    """
    pictures = list(as_grey(images))
    places = _checked_points(points, pictures, kind)
    centers = places.mean(axis=1)
    radii = np.sqrt(np.square(places - centers[:, None]).sum(axis=2).mean(axis=1))
    if len(points) > 1 and radii.min() < 1:
        raise ImageError(int(radii.argmin()), "its points all lie within a pixel of each other")
    sizes = radii / np.median(radii) if len(points) > 1 else np.ones(len(pictures))
    if part_size is None:
        shortest = np.median([min(picture.shape) for picture in pictures])
        part_size = float(_PART_RADII * np.median(radii) or shortest / 3)
    if not 3 <= part_size <= max(max(picture.shape) for picture in pictures) * _PART_RADII:
        raise ValueError(f"a part_size of {part_size:g} pixels does not suit these pictures")

    photos = background_pictures(background)
    front = front_end_for(part_size / _PART_CELLS, photos)
    side = round(part_size / front.stride)
    views = Views.of(host_generator(key), len(pictures), _TURN)
    learner = PartLearner.against(front, photos, views)
    kinds: dict = {}
    for index, name in enumerate(progress_bar(points, "parts", show=progress)):
        wide = [side + 2 * _MARGIN_CELLS] * 2
        cells = views.cells(front, pictures, places[:, index], sizes, wide)
        inner = slice(_MARGIN_CELLS, -_MARGIN_CELLS)
        kinds[name], _ = learner.learn(jax.random.fold_in(key, index), cells[:, inner, inner])

    offsets = ((places - centers[:, None]) / sizes[:, None, None])[views.example]
    turns = np.array([rotation_matrix(turn, 2) for turn in views.turn])
    offsets = offsets @ turns / views.scale[:, None, None]
    grammar, leeway = _compose(kinds, kind, offsets, front.stride)
    return SceneModel(grammar, _scales_covering(sizes), leeway)


def _compose(
    terminals: dict[str, Terminal],
    kind: str,
    offsets: Float[np.ndarray, "view point 2"],
    stride: int,
) -> tuple[Grammar, float]:
    """The points under the law of their places, and the leeway that its best parses need.

    Freedom to stray or to hide costs every part some prior odds. Crowded parts divide their
    evidence, so they divide that freedom too; or the cost of dozens would outweigh the object.
    They are also too weak to single out a layout, so the best one has little more than its prior
    share of the object's odds. The leeway gives that back, as far as the parts are crowded.
    """
    parts = [Part(name, at) for name, at in zip(terminals, offsets.mean(axis=0), strict=True)]
    weights = Grammar({**terminals, kind: Composition(parts)}).weights
    freedom = min(np.mean(list(weights.values())) / _UNCROWDED_WEIGHT, 1)
    presence = _PRESENCE**freedom if len(parts) > 1 else 1.0
    whole = Composition(
        [replace(part, presence=presence) for part in parts],
        covariance=layout_covariance(offsets, stride * freedom),
        p_on=_P_ON,
    )
    grammar = Grammar({**terminals, kind: whole})
    if freedom == 1:
        return grammar, 0.0
    root = [symbol.is_object for symbol in grammar.symbols].index(True)
    return grammar, float((freedom - 1) * log_usual_layout(grammar.tables, root))


def _checked_points(
    points: Mapping[str, ArrayLike], pictures: list[np.ndarray], kind: str
) -> Float[np.ndarray, "image point 2"]:
    if not isinstance(points, Mapping) or not 0 < len(points) <= MAX_PARTS:
        raise ValueError(f"points must map 1 to {MAX_PARTS} names to arrays of (row, column)")
    if kind in points:
        raise ValueError(f"a point is called {kind!r}; give the object another name with `kind`")
    sizes, columns = np.array([picture.shape for picture in pictures]), []
    for name, values in points.items():
        columns.append(places := np.asarray(values, float))
        if places.shape != sizes.shape:
            raise ValueError(f"the points of {name!r} have shape {places.shape}, not {sizes.shape}")
        inside = ((places >= -0.5) & (places <= sizes - 0.5)).all(axis=1)
        if not inside.all():
            (row, column), size = places[inside.argmin()], size_text(sizes[inside.argmin()])
            cause = f"{name} at row {row:g}, column {column:g} is outside the picture of {size}"
            raise ImageError(int(inside.argmin()), cause)
    return np.stack(columns, axis=1)


def _scales_covering(sizes: np.ndarray) -> tuple[float, ...]:
    low, high = np.log(np.quantile(sizes, [0.02, 0.98])) / math.log(_SCALE_STEP)
    return tuple(_SCALE_STEP**step for step in range(math.floor(low), math.ceil(high) + 1))
