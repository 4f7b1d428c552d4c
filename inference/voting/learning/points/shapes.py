"""Generalised Procrustes analysis, and what the points say of turns and mirror images."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float
from scipy.special import expit

from compjax.inference.voting.points.shapes import Alignment, Shape, as_complex, as_pairs

_ROUNDS = 12
# Two points could take all the weight, and fit exactly. So each gets a share of the mean variance.
_SHARED, _LEAST_VARIANCE = 0.6, 0.03**2
_PRIOR_OBJECTS = 2  # What the variance of all the points is worth, for that of one.
_LOOSE = (1.0, 0.1)  # The stiffness of size and angle before the marks have spoken.
_LEAST_SPREAD = 0.03  # Of log-size and angle.
# Marks whose angles deviate by 12 degrees have a mean heading of this length. What turns so freely
# is taken to turn all the way, since a few frames seldom show every heading.
_TURNING = 0.978
_MIRROR_GAIN, _STANDS_UP = 0.12, 0.2  # What it must gain in the log-deviations, or in that length.
_ASYMMETRY = 0.7  # In nats for each point.
_WITHIN = 0.99  # The share of the points that lie within a unit.


class Aligned(NamedTuple):
    """A shape, each marked object's pose unmirrored and mirrored, and the chance of the latter.

    It is a half where both halves of the shape are alike, though no object then counts as mirrored.
    """

    shape: Shape
    readings: Alignment
    p_mirrored: Float[np.ndarray, " object"]

    def read(self, objects: np.ndarray, mirrored: np.ndarray) -> Alignment:
        """The poses of some objects."""
        return Alignment(*(x[mirrored.astype(int), objects] for x in self.readings))

    @property
    def flips(self) -> bool:
        """Whether an object's mirror image is an example too."""
        return self.shape.mirror or bool(self.p_mirrored.any())

    @property
    def poses(self) -> Alignment:
        """The likelier pose of each."""
        return self.read(np.arange(len(self.p_mirrored)), self.p_mirrored > 0.5)


def learn_shape(
    places: Complex[np.ndarray, "object point"],
    partners: tuple[int, ...],
    turns: bool | None,
    mirror: bool | None,
    least_unit: float,
) -> Aligned:
    """Align some marked objects, whose hidden points are NaN. What is None, the points decide."""
    if places.shape[1] == 1:
        shape = Shape(
            np.zeros((1, 2)),
            np.full(1, 0.1**2),
            least_unit,
            (1e3, 1e3),
            (0,),
            bool(turns),
            bool(mirror),
        )
        readings = _upright(shape, places[:, 0])
        return Aligned(shape, readings, np.full(len(places), 0.5 * shape.mirror))
    found = _procrustes(places, partners, bool(mirror))
    if mirror is None:
        other = _procrustes(places, partners, True)
        gain = np.mean(np.log(found.shape.variances / other.shape.variances)) / 2
        stands_up = _heading(other) > _heading(found) + _STANDS_UP
        has_pairs = partners != tuple(range(len(partners)))
        if has_pairs and _is_symmetric(found, places):
            found = _finished(found, places, turns, least_unit)
            return found._replace(
                p_mirrored=np.full(len(places), 0.5 * _is_symmetric(found, places))
            )
        found = other if gain > _MIRROR_GAIN or stands_up else found
    return _finished(found, places, turns, least_unit)


def _heading(found: Aligned) -> float:
    """The length of the objects' mean direction, from 0 if they point anywhere to 1."""
    return float(np.abs(np.mean(np.exp(1j * np.angle(found.poses.factor)))))


def _upright(shape: Shape, centers: np.ndarray) -> Alignment:
    both = np.array([[False], [True]])
    return Alignment(*np.broadcast_arrays(centers, complex(shape.unit), both))


def _readings(shape: Shape, places: np.ndarray) -> tuple[Aligned, np.ndarray]:
    """The poses of the objects, and their points in their own frames under the likelier one."""
    prior = _upright(shape, np.nanmean(places, axis=1))
    named = shape.renamed(np.stack([places] * 2), prior.mirrored)
    known = np.isfinite(named)
    readings = shape.aligned(named, known, prior)
    own = readings.in_object(named)
    costs = np.nansum(_misfits(shape, own), axis=-1)
    costs += shape.stiffness[1] * np.angle(readings.factor) ** 2 / 2
    p_mirrored = expit(costs[0] - costs[1]) * shape.mirror
    return Aligned(shape, readings, p_mirrored), np.where(p_mirrored[:, None] > 0.5, own[1], own[0])


def _misfits(shape: Shape, own: np.ndarray) -> np.ndarray:
    """Of points in their objects' frames, in nats under Student's law."""
    return 3 * np.log1p(np.abs(own - as_complex(shape.mean)) ** 2 / shape.variances / 4)


def _is_symmetric(found: Aligned, places: np.ndarray) -> bool:
    """Whether the objects fit about as well when they are mirrored, with partners traded."""
    named = found.shape.renamed(np.stack([places] * 2), found.readings.mirrored)
    plain, mirrored = np.nanmean(
        _misfits(found.shape, found.readings.in_object(named)), axis=(1, 2)
    )
    return bool(mirrored < plain + _ASYMMETRY)


def _procrustes(places: np.ndarray, partners: tuple[int, ...], mirror: bool) -> Aligned:
    """Align to the mean, and average again. A point that swings far counts for little."""
    centred = places - np.nanmean(places, axis=1, keepdims=True)
    radii, counts = np.nanstd(places, axis=1), np.isfinite(places).sum(axis=0)
    fullest = np.isfinite(places).sum(axis=1).argmax()
    mean = np.nan_to_num(centred[fullest] / radii[fullest])
    variances = np.where(np.isfinite(places[fullest]), 0.1, 1e3)
    shape = Shape(
        as_pairs(mean), variances, float(np.median(radii)), _LOOSE, partners, False, mirror
    )
    for _ in range(_ROUNDS):
        found, own = _readings(shape, places)
        counts = np.isfinite(own).sum(axis=0)
        mean = np.nansum(own, axis=0) / counts.clip(1)
        squares = np.nansum(np.abs(own - mean) ** 2, axis=0) / 2
        usual = np.median(squares / counts.clip(1))
        variances = (squares + _PRIOR_OBJECTS * usual) / (counts + _PRIOR_OBJECTS) / mean.var()
        headings = np.exp(1j * np.angle(found.poses.factor))
        heading = np.exp(
            1j * np.angle(np.where(found.poses.mirrored, headings.conj(), headings).sum())
        )
        shape = replace(
            shape,
            mean=as_pairs(heading * (mean - mean.mean()) / mean.std()),
            variances=variances + _SHARED * variances.mean() + _LEAST_VARIANCE,
            unit=float(np.median(np.abs(found.poses.factor)) * mean.std()),
        )
    return _readings(shape, places)[0]


def _finished(found: Aligned, places: np.ndarray, turns: bool | None, least_unit: float) -> Aligned:
    """With the prior on poses that the marks show, and units in which the points fill a square."""
    if turns is None:  # What faces left or right stands upright.
        turns = _heading(found) < _TURNING and not (found.p_mirrored > 0.5).any()
    shape, changes = (
        replace(found.shape, turns=turns),
        np.log(found.poses.factor / found.shape.unit),
    )
    mean, weights = as_complex(shape.mean), 1 / shape.variances
    noise = 1 / np.sum(weights * np.abs(mean - np.average(mean, weights=weights)) ** 2)
    growth, turn = (
        1 / max(np.mean(x**2) - noise, _LEAST_SPREAD**2) for x in (changes.real, changes.imag)
    )
    shape = replace(shape, stiffness=(float(growth), 0.0 if shape.turns else float(turn)))
    own = as_pairs(_readings(shape, places)[1]).reshape(-1, 2)
    first, last = np.nanquantile(own, [1 - _WITHIN, _WITHIN], axis=0)
    half = max(float(np.max(last - first)) / 2, least_unit / shape.unit)
    shape = replace(
        shape,
        mean=((shape.mean - (first + last) / 2) / half).astype(np.float32),
        variances=(shape.variances / half**2).astype(np.float32),
        unit=shape.unit * half,
    )
    return _readings(shape, places)[0]
