"""The pose at which the edges of a picture best match those of a frame."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from compjax.core.matching import einsum
from compjax.core.mipmap import Frames, Mipmap, windows
from compjax.core.poses import Pose
from compjax.core.warp import smooth

SIDE = 96  # Of the square in which edges are compared. The frame's longer side fills it.
SLIGHT_TURN = 20.0  # Degrees.
MOST_LOG_SCALE = 0.1

_ANGLES = np.arange(-SLIGHT_TURN, SLIGHT_TURN + 1, 5, dtype=np.float32)
_SECTORS = np.arange(-180, 180, 45, dtype=np.float32)  # `_ANGLES` about these fill the circle.
_MOST_SHIFT = SIDE // 4
_SHIFT_COST = 0.1  # Of the largest shift, so that a pattern which repeats takes the nearest match.
_TURN_COST = 0.02  # Of a slight turn, so that a round object stays as it is.
_NUDGES = np.array([1.0, 1.0, 1.5, 0.015])  # The first steps of the refinement, as a `_Placement`.
_REFINEMENTS = 5
_RIM = 2  # Of the frame, left out since the blur reaches past it.


def register(
    mipmap: Mipmap, size: np.ndarray, edges: Array, extent: np.ndarray, step: float, any_angle: bool
) -> tuple[Frames, float]:
    """Try every whole shift at every fifth degree, and refine the best.

    Args:
        mipmap: The picture, with a last plane of ones.
        size: Its rows and columns.
        edges: The frame's.
        extent: The rows and columns of the square that the frame fills.
        step: The picture's pixels to one of the square, to within a tenth.
        any_angle: Whether to try the whole circle.

    Returns:
        The square in the picture, and the cosine between the two sets of edges.
    """
    given = mipmap, size, edges, np.float32(step)
    rough = [_rough(*given, x + _ANGLES) for x in (_SECTORS if any_angle else np.zeros(1, "f"))]
    starts, worth = map(np.concatenate, zip(*jax.device_get(rough), strict=True))
    # A round object may suit whole shifts better at some angle, so the upright pose is refined too.
    chosen = {worth.argmax(), np.abs(_Placement(*starts.T).rotation).argmin()}
    found = jax.device_get([_refined(*given, extent, starts[x]) for x in sorted(chosen)])
    at, match, _ = max(found, key=lambda x: x[1] - x[2])
    return at, float(match)


class _Placement(NamedTuple):
    """Where the frame lies in a picture. Shifts are along its own axes, in steps of its square."""

    down: Any
    across: Any
    rotation: Any
    log_scale: Any


@jax.jit
def edges_in(mipmap: Mipmap, at: Frames, extent: Array) -> Float[Array, "pose side side 2"]:
    """The edges within `extent` of some squares, each of norm 1 or 0."""
    found = _edges(mipmap, at, extent)
    return found / _norms(found)


def _norms(edges: Array) -> Float[Array, "pose 1 1 1"]:
    return jnp.sqrt(jnp.sum(edges**2, axis=(1, 2, 3), keepdims=True) + 1e-6)


def _edges(mipmap: Mipmap, at: Frames, extent: Array) -> Float[Array, "pose side side 2"]:
    """Each gradient at twice its angle, so that it does not matter which side is the darker."""
    values = smooth(windows(mipmap, at, SIDE), 0.8, (1, 2))
    covered = values[..., -1:]
    down, across = jnp.gradient(values[..., :-1] / jnp.maximum(covered, 1e-3), axis=(1, 2))
    within = jnp.abs(jnp.arange(SIDE) - (SIDE - 1) / 2)[None] < extent[:, None] / 2 - _RIM
    weight = covered * (within[0][:, None] & within[1][None])[None, :, :, None]
    doubled = jnp.stack([(down**2 - across**2).sum(-1), 2 * (down * across).sum(-1)], axis=-1)
    energy = weight * (down**2 + across**2).sum(axis=-1, keepdims=True)
    # Strong edges count little more than usual ones, so that a fault does not draw the frame away.
    field = weight * doubled / (energy + energy.mean(axis=(1, 2), keepdims=True) + 1e-8)
    mean = field.sum(axis=(1, 2), keepdims=True) / (weight.sum(axis=(1, 2), keepdims=True) + 1e-6)
    return field - weight * mean


def _frames(size: Array, step: Array, placed: _Placement) -> Frames:
    matrix = Pose(step * jnp.exp(placed.log_scale), placed.rotation).matrix
    shift = jnp.stack([placed.down, placed.across], axis=-1)
    center: Any = size[None] / 2 + einsum("pij,pj->pi", matrix, shift)
    return Frames(center, matrix)


def _cost(placed: _Placement) -> Array:
    shift = (placed.down**2 + placed.across**2) / _MOST_SHIFT**2
    return _SHIFT_COST * shift + _TURN_COST * jnp.minimum((placed.rotation / SLIGHT_TURN) ** 2, 1)


@jax.jit
def _rough(mipmap: Mipmap, size: Array, edges: Array, step: Array, angles: Array) -> Any:
    """For each angle, the best `_Placement` with a whole shift, and what it is worth."""
    zeros, whole = jnp.zeros_like(angles), jnp.full(2, SIDE, angles.dtype)
    turned = _edges(mipmap, _frames(size, step, _Placement(zeros, zeros, angles, zeros)), whole)
    turned /= _norms(turned).mean()  # No angle may gain by turning clutter out of the square.
    spectrum = partial(jnp.fft.rfft2, s=(SIDE + _MOST_SHIFT,) * 2, axes=(1, 2))
    products = (spectrum(turned) * spectrum(edges[None]).conj()).sum(axis=-1)
    shifts = np.arange(-_MOST_SHIFT, _MOST_SHIFT + 1)
    matches = jnp.fft.irfft2(products, (SIDE + _MOST_SHIFT,) * 2)[:, shifts][:, :, shifts]
    rotation, down, across = jnp.meshgrid(angles, *[shifts.astype(angles.dtype)] * 2, indexing="ij")
    placed = _Placement(down, across, rotation, jnp.zeros_like(down))
    worth = (matches - _cost(placed)).reshape(len(angles), -1)
    each = jnp.stack(placed, axis=-1).reshape(*worth.shape, -1)
    return each[jnp.arange(len(angles)), worth.argmax(axis=1)], worth.max(axis=1)


@jax.jit
def _refined(
    mipmap: Mipmap, size: Array, edges: Array, step: Array, extent: Array, start: Array
) -> Any:
    """Each number moves to the top of a parabola through a nudge each way. The nudges shrink."""

    def nudged(state: tuple[Array, Array], nudges: Array) -> tuple[Any, None]:
        tried = state[0][None] + jnp.vstack([0 * nudges[None], jnp.diag(nudges), -jnp.diag(nudges)])
        placed = _Placement(*tried.T)
        found = edges_in(mipmap, _frames(size, step, placed), extent)
        matches = einsum("prck,rck->p", found, edges).astype(start.dtype)
        here, ahead, behind = jnp.split(matches - _cost(placed), [1, 1 + len(nudges)])
        bend = jnp.maximum(2 * here - ahead - behind, 1e-6)
        moved = state[0] + nudges * jnp.clip((ahead - behind) / (2 * bend), -1.5, 1.5)
        return (moved.at[3].set(moved[3].clip(-MOST_LOG_SCALE, MOST_LOG_SCALE)), matches[0]), None

    schedule = jnp.asarray(np.outer(0.8 ** np.arange(_REFINEMENTS), _NUDGES), start.dtype)
    (end, match), _ = jax.lax.scan(nudged, (start, jnp.zeros_like(start[0])), schedule)
    return _frames(size, step, _Placement(*end[:, None])), match, _cost(_Placement(*end))
