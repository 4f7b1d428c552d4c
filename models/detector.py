"""An object that finds its own parts, learned from crops."""

from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray
from numpy.lib.stride_tricks import sliding_window_view

from compjax.inference.templates.front_ends import background_pictures
from compjax.io.progress import progress_bar
from compjax.models.parts import PartLearner, SceneModel, Views, front_end_for, layout_covariance
from compjax.scenes import Composition, Grammar, Part
from compjax.templates import ImageError, TemplateMixture
from compjax.templates.images import Images, as_grey
from compjax.templates.poses import size_text, whole_number
from compjax.templates.sampling import host_generator

_CELLS = 250
_PART_SHARE = 0.2
_LEAST_SIDE = 8
_PLAY = 1
_TURN = 3.0
_PRESENCE = 0.9


def fit_detector(
    key: PRNGKeyArray,
    crops: Images,
    background: Images | None = None,
    *,
    n_parts: int = 6,
    kind: str = "object",
    progress: bool = True,
) -> SceneModel:
    """Learn to find an object in whole pictures, from crops that it fills.

    The object is a mixture of templates of its whole outline, and smaller parts that sit where
    those templates are strongest. Each part may move a little, or be hidden.

    Args:
        key: The source of randomness.
        crops: Pictures of the object. Scale 1 is their median size.
        background: Pictures without it, at least as large; by default, the built-in photographs.
        n_parts: How many parts to find. With 0, the object is rigid.
        kind: What a parse calls the object.
        progress: Show a progress bar on standard error.
    """
    examples = list(as_grey(crops))
    photos = background_pictures(background)
    sizes = np.array([example.shape for example in examples])
    if sizes.min() < _LEAST_SIDE:
        index = int(sizes.min(axis=1).argmin())
        raise ImageError(index, f"{size_text(sizes[index])} is under {_LEAST_SIDE} pixels a side")
    names = ["outline", *(f"part {i + 1}" for i in range(whole_number("n_parts", n_parts, 0)))]
    if kind in names:
        raise ValueError(f"{kind!r} is the name of a part; choose another kind")
    size = np.median(sizes, axis=0)
    front = front_end_for(min(np.sqrt(size.prod() / _CELLS), size.min() / 4), photos)
    shape = (size // front.stride).astype(int)

    views = Views.of(host_generator(key), len(examples), _TURN)
    scales = np.sqrt(sizes.prod(axis=1) / size.prod())
    cells = views.cells(front, examples, (sizes - 1) / 2, scales, shape)
    learner = PartLearner.against(front, photos, views)
    with progress_bar(desc="parts", total=len(names), show=progress) as bar:
        outline, moves = learner.learn(key, cells)
        # An outline is the object itself, so it may not stand alone as clutter.
        terminals, offsets = [replace(outline, p_on=0)], [moves]
        side = min(round(np.sqrt(_PART_SHARE * shape.prod())), shape.min())
        padded = np.pad(cells, [(0, 0), (_PLAY, _PLAY), (_PLAY, _PLAY), (0, 0)])
        for corner in _strongest_windows(outline.templates, side, n_parts):
            bar.update()
            windows = padded[:, *map(slice, corner, corner + side + 2 * _PLAY)]
            terminal, moves = learner.learn(jax.random.fold_in(key, len(offsets)), windows, _PLAY)
            terminals.append(terminal)
            offsets.append(moves + corner + (side - shape) / 2)

    places = np.stack(offsets, axis=1) * front.stride
    reach = (_PLAY + 1) * front.stride
    parts = [Part("outline", reach=0)] + [
        Part(name, at, reach=reach, presence=_PRESENCE)
        for name, at in zip(names[1:], places.mean(axis=0)[1:], strict=True)
    ]
    covariance = layout_covariance(places, front.stride)
    whole = Composition(parts, covariance=covariance, size=tuple(size))
    return SceneModel(Grammar({**dict(zip(names, terminals, strict=True)), kind: whole}), (1.0,))


def _strongest_windows(model: TemplateMixture, side: int, count: int) -> list[np.ndarray]:
    """The corners of squares that, one after another, cover most of the templates' energy."""
    energy: Float[np.ndarray, "row column"] = np.einsum(
        "t,trck->rc", model.weights, np.square(model.pixels)
    )
    corners = []
    for _ in range(count):
        sums = sliding_window_view(energy, (side, side)).sum(axis=(2, 3))
        corners.append(np.array(np.unravel_index(sums.argmax(), sums.shape)))
        energy[*map(slice, corners[-1], corners[-1] + side)] /= 4
    return corners
