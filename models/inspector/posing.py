"""The frame in which good pictures look alike, and bringing a picture into it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import ndimage

from compjax.core.images import as_rgb
from compjax.core.mipmap import Frames, Mipmap, windows
from compjax.front_ends.base import planes_of
from compjax.io.schema import check_finite, check_range, check_shapes
from compjax.io.storage import storable
from compjax.models.inspector.levels import Levels
from compjax.models.inspector.parts import resized
from compjax.models.inspector.registration import MOST_LOG_SCALE, SIDE, edges_in, register

_USUAL_SIDE = 512  # The root of the frame's area, in its pixels.
_LEAST_SIDE, _MOST_SIDE = 64, 1024
_MOST_PIXELS = 600**2  # Of a view. Up to here, pictures of every size share one program.
_LAYOUT_MATCH = 0.6  # Good pictures that usually match each other less have no one layout.
_TURNED = 0.15  # A picture lies at another angle if that matches so much better.
_TRIED_TURNED = 8  # How many good pictures are asked.


class View(NamedTuple):
    """A picture in about 0..1, with a last plane of ones that fades to 0 past its edges."""

    mipmap: Mipmap
    size: Float[np.ndarray, " 2"]

    @classmethod
    def of(cls, picture: np.ndarray, color: bool) -> Self:
        """From checked pixels. A large picture is shrunk to little more than the frame."""
        pixels = Levels().applied(as_rgb(planes_of(picture, color)))
        size, planes = np.array(pixels.shape[:2], np.float32), list(np.moveaxis(pixels, -1, 0))
        if (zoom := math.sqrt(_MOST_PIXELS / size.prod())) < 1:
            planes = [resized(x, np.ceil(zoom * size).astype(int), smoothly=True) for x in planes]
        covered = np.dstack([*planes, np.ones_like(planes[0])])
        return cls(Mipmap.of(covered, size, np.zeros(4)), size)


@storable("inspection_frame")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Frame:
    """The window in which good pictures look alike.

    Attributes:
        edges: Their mean edges there; or zeros, for a surface with no layout.
        shape: Its rows and columns.
        length: Its longer side, in the pixels of a usual good picture.
        any_angle: Whether the object may lie at any angle, and not only at a slight one.
        least_match: A picture whose edges match less at every pose is taken whole.
    """

    edges: Float[Array, "96 96 2"]
    shape: tuple[int, int] = field(metadata={"static": True})
    length: float = field(metadata={"static": True})
    any_angle: bool = field(metadata={"static": True})
    least_match: float = field(default=0.4, metadata={"static": True})

    def find(self, view: View) -> Frames:
        """Where it lies in a picture, with a step to each pixel; or failing that, all over it."""
        at, match = self._best(view)
        return at if match > self.least_match else self._stretched(view)

    def pixels(self, view: View, at: Frames) -> tuple[np.ndarray, np.ndarray]:
        """What it shows, mirrored past the picture's edges; and which pixels lie within those."""
        margins = (max(self.shape) - np.array(self.shape)) / 2
        corner = margins.astype(int)
        centred = Frames(at.places((margins - corner)[None].astype("f"))[:, 0], at.matrix)
        square = np.asarray(windows(view.mipmap, centred, max(self.shape)))[0]
        values = square[*map(slice, corner, corner + self.shape)]
        seen = values[..., -1] > 0.5
        pixels = values[..., :-1] / np.maximum(values[..., -1:], 0.5)
        return (pixels if seen.all() else pixels[*_mirrored(seen)]), seen

    def _best(self, view: View) -> tuple[Frames, float]:
        """A picture of another size shows more of the world, or the same at another resolution."""
        same_view = max(self.shape) * math.sqrt(view.size.prod() / math.prod(self.shape))
        differs = abs(math.log(same_view / self.length)) > MOST_LOG_SCALE / 4
        found = [
            register(*view, self.edges, self._extent, length / SIDE, self.any_angle)
            for length in [same_view, self.length][: 1 + differs]
        ]
        at, match = max(found, key=lambda x: x[1])
        return Frames(at.center, at.matrix * np.float32(SIDE / max(self.shape))), match

    def _stretched(self, view: View) -> Frames:
        return Frames(view.size[None] / 2, np.diag(view.size / np.array(self.shape, "f"))[None])

    def _edges_at(self, view: View, at: Frames) -> np.ndarray:
        matrix = at.matrix * np.float32(max(self.shape) / SIDE)
        return np.asarray(edges_in(view.mipmap, Frames(at.center, matrix), self._extent))[0]

    def _with_edges(self, total: np.ndarray) -> Self:
        return replace(self, edges=jnp.asarray(total / (np.linalg.norm(total) + 1e-6), "float32"))

    @property
    def _extent(self) -> Float[np.ndarray, " 2"]:
        return np.asarray(self.shape, np.float32) * SIDE / max(self.shape)

    def _check_stored(self) -> None:
        check_finite(self)
        check_shapes(self, edges=(SIDE, SIDE, 2), shape=(2,))
        check_range("shape", self.shape, _LEAST_SIDE, _MOST_SIDE)
        check_range("length", self.length, 1, 2**26)


def fit_frame(views: Sequence[View], any_angle: bool | None) -> tuple[Frame, list[Frames]]:
    """The frame of some good pictures, and where it lies in each.

    Each is posed on the first, and then on the mean of the others, as a new picture would be.
    """
    size = np.median([x.size for x in views], axis=0)
    zoom = min(_USUAL_SIDE / math.sqrt(size.prod()), _MOST_SIDE / size.max())
    rows, columns = np.rint(size * zoom).clip(_LEAST_SIDE).astype(int).tolist()
    frame = Frame(jnp.zeros((SIDE, SIDE, 2)), (rows, columns), float(size.max()), bool(any_angle))
    first = frame._stretched(views[0])
    frame = frame._with_edges(frame._edges_at(views[0], first))
    if any_angle is None and _lie_at_any_angle(frame, views[1 : 1 + _TRIED_TURNED]):
        frame = replace(frame, any_angle=True)
    places = _centred(views, [first, *map(frame.find, views[1:])])
    edges = np.array(list(map(frame._edges_at, views, places)))
    if len(views) == 1:
        return frame, places
    others = list(map(frame._with_edges, edges.sum(axis=0) - edges))
    if (
        np.median([np.vdot(x.edges, own) for x, own in zip(others, edges, strict=True)])
        < _LAYOUT_MATCH
    ):
        surface = replace(frame._with_edges(0 * edges[0]), any_angle=False)
        return surface, list(map(surface._stretched, views))
    return frame._with_edges(edges.sum(axis=0)), list(map(Frame.find, others, views))


def _lie_at_any_angle(frame: Frame, views: Sequence[View]) -> bool:
    turning = replace(frame, any_angle=True)
    to_beat = (max(frame._best(x)[1] + _TURNED, frame.least_match) for x in views)
    turned = [turning._best(x)[1] > bar for x, bar in zip(views, to_beat, strict=True)]
    return any(turned) and 5 * sum(turned) >= len(views)


def _centred(views: Sequence[View], places: Sequence[Frames]) -> list[Frames]:
    """Frames that are moved alike, so that on average they lie in the middle of their pictures."""
    pairs = zip(views, places, strict=True)
    steps = [np.linalg.solve(at.matrix[0], x.size / 2 - at.center[0]) for x, at in pairs]
    return [Frames(at.places(np.mean(steps, axis=0)[None])[:, 0], at.matrix) for at in places]


def _mirrored(seen: np.ndarray) -> np.ndarray:
    """For each pixel, itself if it is seen, and otherwise its image in the nearest that is."""
    nearest = ndimage.distance_transform_edt(~seen, return_distances=False, return_indices=True)
    last = np.reshape(seen.shape, (2, 1, 1)) - 1
    return nearest[:, *np.clip(2 * nearest - np.indices(seen.shape), 0, last)]
