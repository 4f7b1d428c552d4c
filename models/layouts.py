"""The few layouts that some objects' points have, and each object's pose: Procrustes analysis.

A point is the complex number row + i column, so turning it anticlockwise is a multiplication.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float, Int

_MOST_LAYOUTS, _FEWEST_EACH = 4, 2
_STARTS, _STEPS = 8, 10
# Another layout must cut the held-out squared error to this share, and by more than clicks vary.
_WORTHWHILE, _CLICK_VARIANCE = 0.75, 0.05**2
_PRIOR_OBJECTS = 4  # A layout's covariance is drawn toward the round one, as if by so many more.
_LEAST_SIZE = 1e-9


class Layouts(NamedTuple):
    """Each object is one layout, posed and a little off.

    Attributes:
        means: The places of each layout's points, with a root-mean-square radius of 1.
        layout: Each object's.
        center: Its row and column.
        radius: Its size in pixels.
        rotation: Degrees anticlockwise.
        mirrored: Whether it is mirrored.
        points: Its points in its own frame and under their names there; NaN if unlabelled.
    """

    means: Float[np.ndarray, "layout point 2"]
    layout: Int[np.ndarray, " object"]
    center: Float[np.ndarray, "object 2"]
    radius: Float[np.ndarray, " object"]
    rotation: Float[np.ndarray, " object"]
    mirrored: Bool[np.ndarray, " object"]
    points: Float[np.ndarray, "object point 2"]

    def covariance(self, layout: int) -> Float[np.ndarray, "coordinate coordinate"]:
        """How the points of a new object will differ from one layout's mean."""
        counts = np.bincount(self.layout)[self.layout, None, None]
        # A mean has seen its own objects, and lies nearer to them than it will to others.
        gaps = (self.points - self.means[self.layout]) * np.sqrt(
            (counts + 1) / np.maximum(counts - 1, 1)
        )
        known = np.isfinite(gaps)
        gaps = np.where(known, gaps, 0)
        overall = np.square(gaps).sum() / known.sum()
        each = (np.square(gaps).sum(axis=(0, 2)) + 2 * overall) / (known.sum(axis=(0, 2)) + 2)
        rows, seen = (x[self.layout == layout].reshape(-1, gaps[0].size) for x in (gaps, known))
        scatter = rows.T @ rows + _PRIOR_OBJECTS * np.diag(each.repeat(2))
        weights = 1 / np.sqrt(seen.sum(axis=0) + _PRIOR_OBJECTS)
        return scatter * np.outer(weights, weights)


class _Aligned(NamedTuple):
    """Shapes as `center` + `pose` * `points`, with `points` as near to a mean as they can be."""

    center: Complex[np.ndarray, "..."]
    pose: Complex[np.ndarray, "..."]
    points: Complex[np.ndarray, "... point"]
    error: Float[np.ndarray, "..."]


def fit_layouts(
    rng: np.random.Generator,
    places: Float[np.ndarray, "object point 2"],
    turning: bool,
    partners: np.ndarray | None,
) -> Layouts:
    """Cluster some objects by the shape of their points, into as many layouts as help.

    Args:
        rng: The source of randomness.
        places: Rows and columns, NaN where unlabelled. Each object has at least two, apart.
        turning: Whether objects may lie at any angle.
        partners: If objects may be mirrored, the point that each point then trades names with.

    Returns:
        The layouts. Most objects are not mirrored, and on average they are upright.
    """
    plain = places @ [1, 1j]
    shapes = np.stack([plain] if partners is None else [plain, plain.conj()[:, partners]], axis=1)
    best, least = _clustered(rng, shapes, 1, turning)
    for count in range(2, min(_MOST_LAYOUTS, len(shapes) // _FEWEST_EACH) + 1):
        means, error = _clustered(rng, shapes, count, turning)
        if error + _CLICK_VARIANCE < _WORTHWHILE * (least + _CLICK_VARIANCE):
            best, least = means, error

    layout, mirrored, found = _assigned(shapes, best, turning)
    for index in range(len(best)):
        if partners is not None and mirrored[layout == index].mean() > 0.5:
            best[index] = best[index].conj()[partners]
    layout, mirrored, found = _assigned(shapes, best, turning)
    for index in range(len(best) * turning):
        usual = np.exp(1j * np.angle(found.pose[layout == index])).mean()
        best[index] *= np.exp(1j * np.angle(usual))
    layout, mirrored, found = _assigned(shapes, best, turning)
    center, pose = (np.where(mirrored, x.conj(), x) for x in found[:2])
    used, layout = np.unique(layout, return_inverse=True)
    angle = np.degrees(np.angle(pose))
    return Layouts(
        _pairs(best[used]), layout, _pairs(center), abs(pose), angle, mirrored, _pairs(found.points)
    )


def _clustered(
    rng: np.random.Generator, shapes: np.ndarray, count: int, turning: bool
) -> tuple[Complex[np.ndarray, "layout point"], float]:
    """The best of several runs of k-means, and about the error that new objects will have."""
    known, runs = np.isfinite(shapes[:, 0]), []
    for _ in range(_STARTS):
        odds = known.sum(axis=1) ** 4.0
        starts = shapes[rng.choice(len(shapes), count, replace=False, p=odds / odds.sum()), 0]
        means = _standard(np.nan_to_num(starts - np.nanmean(starts, axis=1, keepdims=True)))
        for _ in range(_STEPS):
            layout, _, found = _assigned(shapes, means, turning)
            members, seen = np.eye(count)[layout].T, np.isfinite(found.points)
            totals, counts = (members @ x for x in (np.where(seen, found.points, 0), seen))
            # A point that no member has is put where the other layouts have it.
            others = totals.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
            means = _standard(np.where(counts > 0, totals / np.maximum(counts, 1), others))
        sizes = members.sum(axis=1)
        held_out = found.error * (sizes / np.maximum(sizes - 1, 1))[layout] ** 2
        runs.append(
            (means, np.inf if count > 1 and sizes.min() < _FEWEST_EACH else held_out.mean())
        )
    return min(runs, key=lambda run: run[1])


def _assigned(
    shapes: Complex[np.ndarray, "object variant point"], means: np.ndarray, turning: bool
) -> tuple[Int[np.ndarray, " object"], Bool[np.ndarray, " object"], _Aligned]:
    """Each object's best layout, whether it is then mirrored, and its alignment."""
    known = np.isfinite(shapes)[:, :, None]
    own, target = (np.where(known, x, 0) for x in (shapes[:, :, None], means[None, None]))
    count = known.sum(axis=-1, keepdims=True)
    own_middle, middle = (x.sum(axis=-1, keepdims=True) / count for x in (own, target))
    own, target = known * (own - own_middle), known * (target - middle)
    norms = [np.linalg.norm(x, axis=-1, keepdims=True) + _LEAST_SIZE for x in (own, target)]
    angle = np.angle((own * target.conj()).sum(axis=-1, keepdims=True)) * turning
    pose = norms[0] / norms[1] * np.exp(1j * angle)
    error = np.square(abs(own / pose - target)).sum(axis=-1) / count[..., 0]
    points = np.where(known, own / pose + middle, complex(np.nan, np.nan))
    every = _Aligned((own_middle - pose * middle)[..., 0], pose[..., 0], points, error)
    # A shape that is its own mirror image is taken as it was marked.
    rank = (error + _LEAST_SIZE * np.arange(shapes.shape[1])[:, None]).reshape(len(error), -1)
    variant, layout = np.divmod(rank.argmin(axis=1), len(means))
    return layout, variant > 0, _Aligned(*(x[np.arange(len(x)), variant, layout] for x in every))


def _standard(means: Complex[np.ndarray, "layout point"]) -> Complex[np.ndarray, "layout point"]:
    centred = means - means.mean(axis=1, keepdims=True)
    return centred / np.sqrt(np.mean(abs(centred) ** 2, axis=1, keepdims=True) + _LEAST_SIZE)


def _pairs(values: np.ndarray) -> np.ndarray:
    return np.stack([values.real, values.imag], axis=-1)
