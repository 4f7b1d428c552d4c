"""Classes as grids of movable parts, each part a mixture of pieces of the class's examples."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray
from PIL import Image
from scipy import ndimage

from compjax.inference.scenes.crops import score_crops
from compjax.inference.templates.calibration import calibrate_on_cells
from compjax.io.progress import progress_bar
from compjax.io.storage import storable
from compjax.scenes import Composition, Grammar, Part, Terminal
from compjax.scenes.weights import share_among
from compjax.templates import ExponentialLaw, FrontEnd, PoseGrid, TemplateMixture
from compjax.templates.images import Images, as_grey
from compjax.templates.poses import rotation_matrix
from compjax.templates.sampling import host_generator

_FRONT_END = FrontEnd(orientations=8, stride=2, blur=1.0)
_CELLS = 14 * 14
_PART_SIDE = 6
_PART_STEP = 3
_MOST_TEMPLATES = 768
_RATE = 150.0
_SPREAD = 0.2
_BACKGROUND_IMAGES = 32
_AT_ONCE = 1024

# Each example stands also for itself turned, slanted, narrowed and widened.
_WARPS = [
    np.eye(2),
    *(rotation_matrix(degrees, 2) for degrees in (-15, 15)),
    *(np.array([[1, 0], [slant, 1]]) for slant in (-0.3, 0.3)),
    *(np.diag([1, width]) for width in (0.8, 1.25)),
]


@storable("movable_parts")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class MovableParts:
    """A grammar whose objects are the classes, called "0", "1" and so on.

    Attributes:
        grammar: Each class names a terminal for each square of a grid.
        size: The size to which images are resampled.
    """

    grammar: Grammar
    size: tuple[int, ...] = field(metadata={"static": True})

    def log_ratio(self, images: Images) -> Float[np.ndarray, "image class"]:
        """The score of each class's best parse at the middle of each image."""
        grey, front, rows = as_grey(images), self.grammar.front_end, []
        assert front is not None
        for start in range(0, len(grey), _AT_ONCE):
            cells = front(_framed(grey[start : start + _AT_ONCE], self.size))
            scores = score_crops(self.grammar, cells)
            rows.append(np.column_stack([scores[name] for name in sorted(scores, key=int)]))
        return np.concatenate(rows)


def fit_movable_parts(
    key: PRNGKeyArray, examples: Sequence[Sequence[np.ndarray]], progress: bool
) -> MovableParts:
    """A model of some classes, from the images of each."""
    stride, rng = _FRONT_END.stride, host_generator(key)
    usual = np.median([image.shape[:2] for group in examples for image in group], axis=0)
    shape = np.maximum(np.rint(usual * np.sqrt(_CELLS / usual.prod())), _PART_SIDE).astype(int)
    size = tuple((shape * stride).tolist())
    spans = [np.linspace(0, room, round(room / _PART_STEP) + 1) for room in shape - _PART_SIDE]
    corners = np.rint(list(itertools.product(*spans))).astype(int) + 1
    middle = (shape + 2) // 2
    # Inner parts share most of their pixels, yet tell most; a steeper law makes up for it.
    boxes = np.hstack([corners, corners + _PART_SIDE]) * 1.0
    overlaps = [share_among(box, np.delete(boxes, i, axis=0)).weight for i, box in enumerate(boxes)]

    # What a part must stand out from is the pictures of all the classes.
    every = [image for group in examples for image in group]
    sample = [every[index] for index in rng.choice(len(every), _BACKGROUND_IMAGES)]
    background = _FRONT_END(_framed(as_grey(sample), size))
    kinds: dict = {}
    for code, group in enumerate(progress_bar(examples, "classes", show=progress)):
        kept = [group[index] for index in rng.permutation(len(group))[:_MOST_TEMPLATES]]
        cells = _FRONT_END(_warped(_framed(as_grey(kept), size)))
        parts = []
        for corner, share in zip(corners, overlaps, strict=True):
            name, role = f"{code} at {corner[0]},{corner[1]}", f"{corner[0]},{corner[1]}"
            windows = cells[:, *map(slice, corner, corner + _PART_SIDE)]
            kinds[name] = Terminal(_mixture(windows, _RATE / share, background), p_on=0)
            at = (corner + (_PART_SIDE - 1) / 2 - middle) * stride
            parts.append(Part(name, at, spread=_SPREAD * stride, reach=stride, role=role))
        kinds[str(code)] = Composition(parts)
    return MovableParts(Grammar(kinds), size)


def _framed(
    images: Sequence[np.ndarray], size: tuple[int, ...]
) -> Float[np.ndarray, "image row column"]:
    """Images at `size`, with a margin of one cell for the parts to move into."""
    resized = []
    for image in images:
        values = np.asarray(image, np.float64) - float(image.min())
        picture = Image.fromarray((values / (values.max() or 1)).astype(np.float32))
        resized.append(np.asarray(picture.resize((size[1], size[0]), Image.Resampling.BILINEAR)))
    margin = (_FRONT_END.stride,) * 2
    return np.pad(np.stack(resized), [(0, 0), margin, margin], mode="edge")


def _warped(images: Float[np.ndarray, "image row column"]) -> Float[np.ndarray, "copy row column"]:
    """The images under one warp after another, for as long as there is room for more templates."""
    middle = (np.array(images.shape[1:]) - 1) / 2
    pairs = itertools.islice(itertools.product(_WARPS, images), _MOST_TEMPLATES)
    return np.stack(
        [
            ndimage.affine_transform(x, m, middle - m @ middle, order=1, mode="nearest")
            for m, x in pairs
        ]
    )


def _mixture(
    windows: Float[np.ndarray, "template row column channel"], rate: float, background: np.ndarray
) -> TemplateMixture:
    """Under so steep a law, a part is explained by its nearest template."""
    grid, law = PoseGrid((_PART_SIDE, _PART_SIDE)), ExponentialLaw(jnp.asarray(rate))
    model = calibrate_on_cells(TemplateMixture.from_templates(windows, grid, law), list(background))
    # With the measured n, the Gaussian form of the null spares a logarithm for every score.
    return replace(model, front_end=_FRONT_END, null="gaussian")
