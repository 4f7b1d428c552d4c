"""Bringing a picture into the frame of the good ones, by the directions of its edges."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import ndimage

from compjax.core.matching import einsum
from compjax.core.mipmap import Frames, Mipmap, halved, windows
from compjax.core.poses import Pose
from compjax.core.warp import smooth
from compjax.io.schema import check_finite, check_range, check_shapes
from compjax.io.storage import storable

_SIDE = 96  # Of the square in which edges are compared. The frame's longer side fills it.
_USUAL_SIDE, _MOST_SIDE = 512, 1024  # In the frame's pixels: the root of its area, and its length.
_LEAST_SIDE = 64
_SLIGHT_TURN, _ANGLE_STEP = 20.0, 5.0  # Degrees.
_MOST_SHIFT = _SIDE // 4
_MOST_LOG_SCALE = 0.1
_LEAST_MATCH = 0.4  # A surface with no layout matches some pose by about half of this.
_TURNED = 0.15  # A picture lies at another angle if that matches so much better.
_SHIFT_COST = 0.1  # Of the largest shift, so that a pattern which repeats takes the nearest match.
_TURN_COST = 0.02  # Of a slight turn, so that a round object stays as it is.
_NUDGES = np.array([1.0, 1.0, 1.5, 0.015])  # The first steps of the refinement, as a `_Placement`.
_REFINEMENTS = 5


class View(NamedTuple):
    """A picture in about 0..1, with a last plane of ones that fades to 0 past its edges."""

    mipmap: Mipmap
    size: Float[np.ndarray, " 2"]

    @classmethod
    def of(cls, pixels: Float[np.ndarray, "row column 3"]) -> Self:
        """A large picture is kept at no more than four times the frame's area."""
        size = np.array(pixels.shape[:2], np.float32)
        while pixels.size > 3 * (2 * _USUAL_SIDE) ** 2:
            pixels = halved(pixels)
        covered = np.dstack([pixels, np.ones_like(pixels[..., 0])])
        return cls(Mipmap.of(covered, size, np.zeros(4)), size)


@storable("inspection_frame")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Frame:
    """The window in which good pictures look alike.

    Attributes:
        edges: Their mean edges there.
        shape: Its rows and columns.
        length: Its longer side, in the pixels of a usual good picture.
        any_angle: Whether the object may lie at any angle, and not only at a slight one.
    """

    edges: Float[Array, "96 96 2"]
    shape: tuple[int, int] = field(metadata={"static": True})
    length: float = field(metadata={"static": True})
    any_angle: bool = field(metadata={"static": True})

    def find(self, view: View) -> Frames:
        """Where it lies in a picture, with a step to each pixel; or failing that, all over it."""
        at, match = self._best(view)
        return at if match > _LEAST_MATCH else self._stretched(view)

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
        differs = abs(math.log(same_view / self.length)) > _MOST_LOG_SCALE / 4
        most = 180 if self.any_angle else _SLIGHT_TURN
        angles = np.arange(-most, most + 1, _ANGLE_STEP, dtype=np.float32)
        found = [
            _best_pose(view, self.edges, self._extent, np.float32(length / _SIDE), angles)
            for length in [same_view, self.length][: 1 + differs]
        ]
        at, match = max(jax.device_get(found), key=lambda x: x[1])
        return Frames(at.center, at.matrix * np.float32(_SIDE / max(self.shape))), float(match)

    def _stretched(self, view: View) -> Frames:
        return Frames(view.size[None] / 2, np.diag(view.size / np.array(self.shape, "f"))[None])

    def _edges_at(self, view: View, at: Frames) -> np.ndarray:
        matrix = at.matrix * np.float32(max(self.shape) / _SIDE)
        return np.asarray(_edges(view.mipmap, Frames(at.center, matrix), self._extent))[0]

    def _with_edges(self, total: np.ndarray) -> Self:
        return replace(self, edges=jnp.asarray(total / (np.linalg.norm(total) + 1e-6), "float32"))

    @property
    def _extent(self) -> Float[np.ndarray, " 2"]:
        return np.asarray(self.shape, np.float32) * _SIDE / max(self.shape)

    def _check_stored(self) -> None:
        check_finite(self)
        check_shapes(self, edges=(_SIDE, _SIDE, 2), shape=(2,))
        check_range("shape", self.shape, _LEAST_SIDE, _MOST_SIDE)
        check_range("length", self.length, 1, 2**26)


def fit_frame(views: Sequence[View], any_angle: bool | None) -> tuple[Frame, list[Frames]]:
    """The frame of some good pictures, and where it lies in each.

    Each is posed on the first, and then on the mean of the others, as a new picture would be.
    """
    size = np.median([x.size for x in views], axis=0)
    zoom = min(_USUAL_SIDE / math.sqrt(size.prod()), _MOST_SIDE / size.max())
    rows, columns = np.rint(size * zoom).clip(_LEAST_SIDE).astype(int).tolist()
    frame = Frame(jnp.zeros((_SIDE, _SIDE, 2)), (rows, columns), float(size.max()), bool(any_angle))
    first = frame._stretched(views[0])
    frame = frame._with_edges(frame._edges_at(views[0], first))
    if any_angle is None and _lie_at_any_angle(frame, views[1:]):
        frame = replace(frame, any_angle=True)
    places = _centred(views, [first, *map(frame.find, views[1:])])
    edges = np.array(list(map(frame._edges_at, views, places)))
    if len(views) > 1:
        others = map(frame._with_edges, edges.sum(axis=0) - edges)
        places = list(map(Frame.find, others, views))
    return frame._with_edges(edges.sum(axis=0)), places


def _lie_at_any_angle(frame: Frame, views: Sequence[View]) -> bool:
    turning = replace(frame, any_angle=True)
    gains = [turning._best(x)[1] - max(frame._best(x)[1], _LEAST_MATCH - _TURNED) for x in views]
    return 5 * np.sum(np.greater(gains, _TURNED)) >= max(len(views), 1)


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


class _Placement(NamedTuple):
    """Where the frame lies in a picture. Shifts are along its own axes, in steps of its square."""

    down: Any
    across: Any
    rotation: Any
    log_scale: Any


@jax.jit
def _edges(mipmap: Mipmap, at: Frames, extent: Array) -> Float[Array, "pose side side 2"]:
    """Each gradient at twice its angle, so that it does not matter which side is the darker."""
    values = smooth(windows(mipmap, at, _SIDE), 0.8, (1, 2))
    covered = values[..., -1:]
    down, across = jnp.gradient(values[..., :-1] / jnp.maximum(covered, 1e-3), axis=(1, 2))
    within = jnp.abs(jnp.arange(_SIDE) - (_SIDE - 1) / 2)[None] < extent[:, None] / 2
    weight = covered * (within[0][:, None] & within[1][None])[None, :, :, None]
    doubled = jnp.stack([(down**2 - across**2).sum(-1), 2 * (down * across).sum(-1)], axis=-1)
    energy = weight * (down**2 + across**2).sum(axis=-1, keepdims=True)
    # Strong edges count little more than usual ones, so that a fault does not draw the frame away.
    field = weight * doubled / (energy + energy.mean(axis=(1, 2), keepdims=True) + 1e-8)
    field -= weight * field.sum((1, 2), keepdims=True) / (weight.sum((1, 2), keepdims=True) + 1e-6)
    return field * jax.lax.rsqrt((field**2).sum(axis=(1, 2, 3), keepdims=True) + 1e-6)


def _frames(view: View, step: Array, placed: _Placement) -> Frames:
    matrix = Pose(step * jnp.exp(placed.log_scale), placed.rotation).matrix
    shift = jnp.stack([placed.down, placed.across], axis=-1)
    return Frames(view.size[None] / 2 + einsum("pij,pj->pi", matrix, shift), matrix)


def _cost(placed: _Placement) -> Array:
    shift = (placed.down**2 + placed.across**2) / _MOST_SHIFT**2
    return _SHIFT_COST * shift + _TURN_COST * jnp.minimum((placed.rotation / _SLIGHT_TURN) ** 2, 1)


@jax.jit
def _best_pose(view: View, edges: Array, extent: Array, step: Array, angles: Array) -> Any:
    """Every whole shift at every angle, and then a parabola through smaller and smaller nudges."""
    zeros = jnp.zeros_like(angles)
    whole = jnp.full(2, _SIDE, extent.dtype)
    turned = _edges(
        view.mipmap, _frames(view, step, _Placement(zeros, zeros, angles, zeros)), whole
    )
    spectrum = partial(jnp.fft.rfft2, s=(_SIDE + _MOST_SHIFT,) * 2, axes=(1, 2))
    products = (spectrum(turned) * spectrum(edges[None]).conj()).sum(axis=-1)
    shifts = np.arange(-_MOST_SHIFT, _MOST_SHIFT + 1)
    matches = jnp.fft.irfft2(products, (_SIDE + _MOST_SHIFT,) * 2)[:, shifts][:, :, shifts]
    rotation, down, across = jnp.meshgrid(angles, *[shifts.astype(angles.dtype)] * 2, indexing="ij")
    coarse = _Placement(down, across, rotation, jnp.zeros_like(down))
    best = (matches - _cost(coarse)).argmax()

    def refined(state: tuple[Array, Array], nudges: Array) -> tuple[Any, None]:
        tried = state[0][None] + jnp.vstack([0 * nudges[None], jnp.diag(nudges), -jnp.diag(nudges)])
        placed = _Placement(*tried.T)
        own = einsum("prck,rck->p", _edges(view.mipmap, _frames(view, step, placed), extent), edges)
        here, ahead, behind = jnp.split(own - _cost(placed), [1, 1 + len(nudges)])
        bend = jnp.maximum(2 * here - ahead - behind, 1e-6)
        moved = state[0] + nudges * jnp.clip((ahead - behind) / (2 * bend), -1.5, 1.5)
        return (moved.at[3].set(moved[3].clip(-_MOST_LOG_SCALE, _MOST_LOG_SCALE)), own[0]), None

    start = jnp.stack([x.ravel()[best] for x in coarse])
    schedule = jnp.asarray(np.outer(0.8 ** np.arange(_REFINEMENTS), _NUDGES), start.dtype)
    (end, match), _ = jax.lax.scan(refined, (start, zeros[0]), schedule)
    return _frames(view, step, _Placement(*end[:, None])), match
