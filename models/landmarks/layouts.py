"""The few layouts that some objects' points have, and each object's pose: Procrustes analysis.

A point is the complex number row + i column, so turning it anticlockwise is a multiplication.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float, Int

_MOST_LAYOUTS = 4  # Each costs time in every parse.
_FEWEST_EACH = 2  # Objects in a layout. One alone has no held-out error.
_STARTS, _STEPS = 8, 10  # Of k-means, which may end at a poor local optimum.
# Another layout must cut the held-out squared error to this share, and by more than clicks vary.
_WORTHWHILE, _CLICK_VARIANCE = 0.75, 0.05**2
_PRIOR_OBJECTS = 4  # A layout's covariance is drawn toward the round one, as if by so many more.
_LEAST_SIZE = 1e-9  # It keeps a division finite, and breaks ties.


class Layouts(NamedTuple):
    """Each object is one layout, posed and a little off.

    Attributes:
        means: The places of each layout's points, with a root-mean-square radius of 1.
        layout: Which of those each object has.
        center: The object's row and column.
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
        """The covariance of a new object's points about one layout's mean, shrunk to a diagonal."""
        counts = np.bincount(self.layout)[self.layout, None, None]
        # A mean has seen its own objects, and lies nearer to them than it will to others.
        inflation = np.sqrt((counts + 1) / np.maximum(counts - 1, 1))
        residuals = (self.points - self.means[self.layout]) * inflation
        known = np.isfinite(residuals)
        residuals = np.where(known, residuals, 0)

        # The prior: each point's variance in all layouts, as if one more object had had the usual.
        squares = np.square(residuals)
        pooled = squares.sum() / known.sum()
        variances = (squares.sum(axis=(0, 2)) + 2 * pooled) / (known.sum(axis=(0, 2)) + 2)

        members, size = self.layout == layout, residuals[0].size
        rows, seen = residuals[members].reshape(-1, size), known[members].reshape(-1, size)
        scatter = rows.T @ rows + _PRIOR_OBJECTS * np.diag(variances.repeat(2))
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
    best, least = _k_means(rng, shapes, 1, turning)
    for count in range(2, min(_MOST_LAYOUTS, len(shapes) // _FEWEST_EACH) + 1):
        means, error = _k_means(rng, shapes, count, turning)
        if error + _CLICK_VARIANCE < _WORTHWHILE * (least + _CLICK_VARIANCE):
            best, least = means, error

    # A mean's own frame is arbitrary. Choose that in which most objects are not mirrored,
    layout, mirrored, found = _best_alignments(shapes, best, turning)
    for index in range(len(best)):
        if partners is not None and mirrored[layout == index].mean() > 0.5:
            best[index] = best[index].conj()[partners]
    layout, mirrored, found = _best_alignments(shapes, best, turning)
    if turning:  # and in which their circular mean angle is 0.
        for index in range(len(best)):
            usual = np.exp(1j * np.angle(found.pose[layout == index])).mean()
            best[index] *= np.exp(1j * np.angle(usual))

    layout, mirrored, found = _best_alignments(shapes, best, turning)
    center, pose = (np.where(mirrored, x.conj(), x) for x in (found.center, found.pose))
    used, layout = np.unique(layout, return_inverse=True)
    return Layouts(
        means=_rows_and_columns(best[used]),
        layout=layout,
        center=_rows_and_columns(center),
        radius=abs(pose),
        rotation=np.degrees(np.angle(pose)),
        mirrored=mirrored,
        points=_rows_and_columns(found.points),
    )


def _k_means(
    rng: np.random.Generator, shapes: np.ndarray, count: int, turning: bool
) -> tuple[Complex[np.ndarray, "layout point"], float]:
    """k-means under the Procrustes distance: the best run's means and its leave-one-out error."""
    known, runs = np.isfinite(shapes[:, 0]), []
    for _ in range(_STARTS):
        odds = known.sum(axis=1) ** 4.0  # A start should have nearly all its points.
        starts = shapes[rng.choice(len(shapes), count, replace=False, p=odds / odds.sum()), 0]
        means = _normalised(np.nan_to_num(starts - np.nanmean(starts, axis=1, keepdims=True)))
        for _ in range(_STEPS):
            layout, _, found = _best_alignments(shapes, means, turning)
            members, seen = np.eye(count)[layout].T, np.isfinite(found.points)
            totals, counts = (members @ x for x in (np.where(seen, found.points, 0), seen))
            # A point that no member has is put where the other layouts have it.
            others = totals.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
            means = _normalised(np.where(counts > 0, totals / np.maximum(counts, 1), others))
        sizes = members.sum(axis=1)
        held_out = found.error * (sizes / np.maximum(sizes - 1, 1))[layout] ** 2
        too_few = count > 1 and sizes.min() < _FEWEST_EACH
        runs.append((means, np.inf if too_few else held_out.mean()))
    return min(runs, key=lambda run: run[1])


def _best_alignments(
    shapes: Complex[np.ndarray, "object variant point"], means: np.ndarray, turning: bool
) -> tuple[Int[np.ndarray, " object"], Bool[np.ndarray, " object"], _Aligned]:
    """Procrustes alignment of each object to every mean, on the points that it has.

    Returns:
        Each object's nearest layout, whether it is then mirrored, and that alignment.
    """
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


def _normalised(means: Complex[np.ndarray, "layout point"]) -> Complex[np.ndarray, "layout point"]:
    """Shapes with their centre at 0, and a root-mean-square radius of 1."""
    centred = means - means.mean(axis=1, keepdims=True)
    return centred / np.sqrt(np.mean(abs(centred) ** 2, axis=1, keepdims=True) + _LEAST_SIZE)


def _rows_and_columns(values: np.ndarray) -> np.ndarray:
    return np.stack([values.real, values.imag], axis=-1)
