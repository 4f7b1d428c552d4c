"""Bringing pictures to one size: whole, or by the moments of an object on a plain ground."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from PIL import Image
from scipy import ndimage

from compjax.core.chunking import chunk_length, padded_rows, spans
from compjax.core.compiling import stage
from compjax.core.matching import einsum
from compjax.core.warp import interpolate
from compjax.front_ends.base import unit_range
from compjax.io.schema import check_finite, check_shapes
from compjax.io.storage import storable

# A ground is plain if most of the border is within this share of the picture's range of its median,
_PLAIN_SPREAD = 0.1
# in this share of the pictures. The rest allows for objects that touch the border.
_PLAIN_SHARE = 0.8
# The reach is this much more than the examples need, within bounds. The dot of an i lies at 4.
_SPARE_REACH, _LEAST_REACH, _MOST_REACH = 1.25, 3.0, 6.0


@storable("moments")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Moments:
    """How to frame an object by the mean and covariance of its ink.

    Attributes:
        canvas: The size within which a picture is first fitted.
        radius: The usual standard deviation of an object's ink, in the canvas's pixels.
        zoom: How much of an object's own size is taken out: 1 for all, 0 for none.
        straightens: Whether an object has a second form, without its slant and half its aspect.
            Those are accidents of the hand in some shapes, and tell others apart.
        reach: How far from an object's body a small piece of it may lie, in standard deviations of
            the body's ink. What lies farther is a speck on the ground. With None nothing is.
        extent: Half a frame, in standard deviations of the ink. A uniform bar ends at 1.7, and a
            Gaussian blob has under 1% of its mass further out than 2.7 along an axis.
        noise_deviations: Ink is what differs from the ground by this many median deviations.
        pixel_variance: It is added to the moments, so that a dot or a line has a frame.
        body_share: A body is the pieces of ink that have this share of the heaviest's, or more.
        antialias: The deviation of a Gaussian blur, for each pixel that a step skips.
    """

    canvas: tuple[int, ...] = field(metadata={"static": True})
    radius: float
    zoom: float
    straightens: bool = field(metadata={"static": True})
    reach: float | None = None
    extent: float = field(default=2.7, metadata={"static": True})
    noise_deviations: float = field(default=4.0, metadata={"static": True})
    pixel_variance: float = field(default=0.25, metadata={"static": True})
    body_share: float = field(default=0.25, metadata={"static": True})
    antialias: float = field(default=0.4, metadata={"static": True})

    def _check_stored(self) -> None:
        check_finite(self)
        check_shapes(self, canvas=(2,), radius=(), zoom=())
        reach = 1 if self.reach is None else self.reach
        if not min(*self.canvas, self.radius, reach, self.extent, self.pixel_variance) > 0:
            raise ValueError("extent, pixel_variance, canvas, radius and reach must be above 0")


def framed(
    pictures: Sequence[np.ndarray], size: tuple[int, ...], moments: Moments | None
) -> Float[np.ndarray, "image form row column plane"]:
    """Pictures with a last axis of planes, at `size` and in 0..1; whole if `moments` is None."""
    if moments is None:
        return np.stack([_resized(picture, size) for picture in pictures])[:, None]
    frames, length = [], chunk_length(64 * math.prod(moments.canvas))
    for span in spans(len(pictures), length):  # All the canvases at once would fill the memory.
        own = np.stack([_without_specks(moments, _on_canvas(moments, x)) for x in pictures[span]])
        frames.append(np.asarray(_normalised(moments, padded_rows(own, length), size))[: len(own)])
    return np.concatenate(frames)


def fit_moments(
    pictures: Sequence[np.ndarray], canvas: tuple[int, ...], straightens: bool
) -> Moments | None:
    """The framing that brings these objects to one size, or None unless the ground is plain."""
    borders = [_border(np.asarray(unit_range(picture))) for picture in pictures]
    spreads = [np.abs(x - np.median(x, axis=0)) for x in borders]
    if np.mean([np.quantile(x, 0.75) < _PLAIN_SPREAD for x in spreads]) < _PLAIN_SHARE:
        return None
    moments = Moments(canvas, 1.0, 1.0, straightens)
    canvases = [_on_canvas(moments, x) for x in pictures]
    farthest = max(_pieces(moments, x[..., -1])[1].max() for x in canvases)
    reach = float(np.clip(_SPARE_REACH * farthest, _LEAST_REACH, _MOST_REACH))
    moments = replace(moments, reach=reach)
    spreads = [np.trace(_ink_moments(moments, _without_specks(moments, x))[1]) for x in canvases]
    return replace(moments, radius=float(np.sqrt(np.median(spreads) / 2)))


def _pieces(
    moments: Moments, ink: np.ndarray
) -> tuple[Int[np.ndarray, "row column"], Float[np.ndarray, " piece"]]:
    """The number of each pixel's connected piece of ink, and how far each lies from the body.

    Distances are in standard deviations of the body's ink. They are 0 for the ground and the body.
    """
    pieces, count = ndimage.label(ink > 0, np.ones((3, 3)))
    if count < 2:
        return pieces, np.zeros(2)
    index, weights, points = pieces.ravel(), ink.ravel(), np.indices(ink.shape).reshape(2, -1)
    masses = np.bincount(index, weights)
    in_body = masses >= moments.body_share * masses.max()
    body = weights * in_body[index]
    offsets = points - np.average(points, 1, body)[:, None]
    radius = np.sqrt(np.average(np.square(offsets), 1, body).mean() + moments.pixel_variance)
    sums = np.hypot(*(np.bincount(index, weights * x) for x in offsets))
    return pieces, np.divide(sums, masses * radius, 0 * sums, where=~in_body & (masses > 0))


def _without_specks(moments: Moments, planes: np.ndarray) -> Float[np.ndarray, "row column _"]:
    """A result of `_on_canvas`, with ground in place of the small pieces that lie out of reach."""
    if moments.reach is None:
        return planes
    pieces, distances = _pieces(moments, planes[..., -1])
    return np.where(distances[pieces, None] > float(moments.reach), planes[0, 0], planes)


def _border(picture: np.ndarray) -> Float[np.ndarray, "pixel plane"]:
    return np.concatenate([picture[0], picture[-1], picture[:, 0], picture[:, -1]])


def _resized(picture: np.ndarray, size: Sequence[int]) -> Float[np.ndarray, "row column plane"]:
    unit = np.asarray(unit_range(np.asarray(picture)), np.float32)
    if unit.shape[:2] == tuple(size):
        return unit
    planes = [Image.fromarray(plane) for plane in np.moveaxis(unit, -1, 0)]
    resized = [x.resize((size[1], size[0]), Image.Resampling.BILINEAR) for x in planes]
    return np.dstack([np.asarray(x) for x in resized])


def _on_canvas(moments: Moments, picture: np.ndarray) -> Float[np.ndarray, "row column _"]:
    """A picture at its own aspect in a canvas of its ground, and its ink as one more plane."""
    sides, canvas = np.array(picture.shape[:2]), moments.canvas
    rows, columns = np.maximum(np.rint(sides * np.min(canvas / sides)), 1).astype(int)
    own = _resized(picture, (rows, columns))
    ground = np.median(_border(own), axis=0)
    away = np.abs(own - ground).max(axis=-1, keepdims=True)
    # The rim is for a frame that leaves the canvas to read.
    planes = np.full((*np.add(canvas, 2), len(ground) + 1), [*ground, 0], np.float32)
    ink = np.maximum(away - moments.noise_deviations * np.median(_border(away)), 0)
    planes[1 : rows + 1, 1 : columns + 1] = np.dstack([own, ink])
    return planes


@stage("glue")
def _ink_moments(moments: Moments, planes: Array) -> tuple[Float[Array, " 2"], Float[Array, "2 2"]]:
    """The mean and covariance of the ink in a result of `_on_canvas`."""
    ink = planes[..., -1].ravel()
    ink = jnp.where(ink.sum() > 0, ink, 1)  # A blank picture is framed whole.
    points = np.indices(planes.shape[:2], np.float32).reshape(2, -1)
    mean = einsum("ap,p->a", points, ink) / ink.sum()
    offsets = points - mean[:, None]
    covariance = einsum("ap,bp->ab", offsets * ink[None], offsets) / ink.sum()
    return mean, covariance + moments.pixel_variance * jnp.eye(2)


@stage("arrays", static=("size",))
def _normalised(
    moments: Moments, canvases: Float[Array, "image row column plane"], size: tuple[int, ...]
) -> Float[Array, "image form new_row new_column new_plane"]:
    """Moment normalisation: resample each canvas about its ink's mean, at its ink's size."""
    grid = np.indices(size).reshape(2, -1) - (np.array(size)[:, None] - 1) / 2

    def one(planes: Array) -> Array:
        mean, ((tall, skew), (_, wide)) = _ink_moments(moments, planes)
        ground, radius = planes[0, 0, :-1], jnp.sqrt((tall + wide) / 2)
        zoomed = radius**moments.zoom * moments.radius ** (1 - moments.zoom)
        step = zoomed * 2 * moments.extent / max(size)
        forms = [step * grid]
        if moments.straightens:
            # The covariance's Cholesky factor is a stretch of each axis, and then a slant.
            deviations = jnp.sqrt(jnp.stack([tall, wide - skew**2 / tall])) / radius
            down, across = jnp.sqrt(deviations)[:, None] * forms[0]
            forms.append(jnp.stack([down, across + skew / tall * down]))
        points = mean[:, None] + jnp.concatenate(forms, axis=1)

        blur = moments.antialias * jnp.sqrt(jnp.maximum(step**2 - 1, 1e-3))
        rows, columns = (gaussian_matrix(side, blur) for side in planes.shape[:2])
        smooth = einsum("ai,ijc,bj->abc", rows, planes[..., :-1] - ground[None, None], columns)
        smooth = jnp.pad(smooth[1:-1, 1:-1], [(1, 1), (1, 1), (0, 0)])
        return (interpolate(smooth, points).T + ground[None]).reshape(len(forms), *size, -1)

    return jax.lax.map(one, canvases)


def gaussian_matrix(side: int, deviation: Float[Array, ""] | float) -> Float[Array, "side side"]:
    """Row i holds the weights of a Gaussian around i, which sum to 1 within the axis."""
    gaps = np.subtract.outer(np.arange(side), np.arange(side))
    weights = jnp.exp(-0.5 * jnp.square(gaps / jnp.maximum(deviation, 1e-2)))
    return weights / weights.sum(axis=1, keepdims=True)
