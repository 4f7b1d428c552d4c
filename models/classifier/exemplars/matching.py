"""Elastic matching of an image's cells to a few templates of each class.

Rigid correlation finds each class's nearest templates and their poses. Gauss-Newton steps bend
those to the image. Each part of the image is then explained by whichever fits it best.

The steps take their Jacobian from the image, so one Hessian serves all the templates. That is the
mirror image of `templates.registration`, where many images meet one template.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, Float, Int

from compjax.core.compiling import computed_once, stage
from compjax.core.matching import einsum
from compjax.core.poses import rotation_matrix
from compjax.core.warp import warp
from compjax.io.storage import storable
from compjax.models.classifier.exemplars.framing import gaussian_matrix

_MOST_UNROLLED = 16  # Channels. A longer sum that is written out is slow to compile.


@storable("exemplar_matching")
@dataclass(frozen=True)
class Matching:
    """The numbers by which pictures are matched. Lengths are shares of a template's side.

    Attributes:
        far_turn: Past this many degrees corners leave the frame, so only its disc is kept.
        contrast_radius: Cells of a logarithm are divided by their contrast within this length.
        contrast_floor: The share of its mean that is added to that, so noise is not magnified.
        turns: Besides its pose, a template that bends starts from these slight turns, in degrees.
        slants: Its starting slants. All the starts are about as far apart as bending can reach.
        stretches: Its starting stretches.
        bent_classes: Only so many of the nearest classes are bent, which bounds the time.
        bent_neighbours: How many templates of each class are mixed. Time is proportional to it.
        rigid_neighbours: The same for templates that are only posed, which costs far less.
        blurs: Those of the levels of bending. A blur widens the basin of the first steps.
        steps: The Gauss-Newton steps at each level.
        precision: The weight of a squared distance between unit vectors, against stiffness 1.
        part_radius: A smaller part can borrow from more examples, those of a wrong class too.
        least_residual: Interpolation leaves about this much of an identical picture.
    """

    far_turn: float = 30.0
    contrast_radius: float = 1 / 16
    contrast_floor: float = 0.1
    turns: tuple[float, ...] = (-15.0, 15.0)
    slants: tuple[float, ...] = (-0.25, 0.25)
    stretches: tuple[float, ...] = (0.89, 1.12)
    bent_classes: int = 32
    bent_neighbours: int = 4
    rigid_neighbours: int = 10
    blurs: tuple[float, ...] = (1 / 16, 0.0)
    steps: int = 3
    precision: float = 1000.0
    part_radius: float = 1 / 6
    least_residual: float = 0.01

    @property
    def nudges(self) -> list[Float[np.ndarray, "2 2"]]:
        """The matrices of the starting turns, slants and stretches."""
        return [
            *(rotation_matrix(degrees, 2) for degrees in self.turns),
            *(np.array([[1, 0], [slant, 1]]) for slant in self.slants),
            *(np.diag([stretch, 1 / stretch]) for stretch in self.stretches),
        ]

    def turns_far(self, rotations: Sequence[float]) -> bool:
        """Whether some of these angles are far from upright."""
        return bool((np.abs((np.array(rotations) + 180) % 360 - 180) > self.far_turn).any())

    def _check_stored(self) -> None:
        counts = self.bent_classes, self.bent_neighbours, self.rigid_neighbours
        floors = self.contrast_floor, self.least_residual
        if not min(*counts, *floors, *self.stretches, self.precision) > 0:
            raise ValueError("its counts, floors, stretches and precision must be above 0")


class Starts(NamedTuple):
    """The poses from which templates are bent.

    Attributes:
        matrices: From a template's (row, column) to the image's, about their centres.
        inverses: Their inverses.
        mixing: What each does to a row vector of channels.
    """

    matrices: Float[Array, "pose 2 2"]
    inverses: Float[Array, "pose 2 2"]
    mixing: Float[Array, "pose channel channel"]


class Shortlist(NamedTuple):
    """What is to be bent to each image.

    Attributes:
        rigid: The best correlation with any template of each class.
        classes: The classes that are bent.
        templates: Their nearest templates, with the channels turned to their poses.
        inverses: Those poses, from the image to the template.
    """

    rigid: Float[Array, "image class"]
    classes: Int[Array, "image bent"]
    templates: Float[Array, "image bent neighbour row column channel"]
    inverses: Float[Array, "image bent neighbour 2 2"]


@stage("arrays", static=("n_classes", "n_neighbours"))
def shortlist(
    templates: Float[Array, "template row column channel"],
    members: Int[Array, "class slot"],
    starts: Starts,
    cells: Float[Array, "image row column channel"],
    hidden: Int[Array, "image class"],
    n_classes: int,
    n_neighbours: int,
) -> Shortlist:
    """The nearest posed templates of the nearest classes.

    Args:
        templates: Each of length 1.
        members: Each class's templates, padded with -1.
        starts: The poses to try.
        cells: The images.
        hidden: For cross-validation, a slot of each class that an image may not use, or -1.
        n_classes: How many classes to take.
        n_neighbours: How many to take of each class.
    """
    middle, offsets = centred_grid(cells.shape[1:3])
    # Posing the few images the other way costs less than posing every template.
    rows, columns = middle[:, None, None] + einsum("vab,bp->avp", starts.matrices, offsets)
    posed = warp(jnp.moveaxis(cells, 0, 2), rows, columns)
    posed = unit_length(einsum("vpic,vdc->ivpd", posed, starts.mixing), 2)
    s = einsum("ivpc,tpc->itv", posed, templates.reshape(len(templates), *posed.shape[2:]))
    barred = (members[None] < 0) | (hidden[..., None] == jnp.arange(members.shape[1])[None, None])
    s = jnp.where(barred[..., None], -jnp.inf, s[:, members])

    rigid = s.max(axis=(2, 3))
    classes = jax.lax.top_k(rigid, min(len(members), n_classes))[1]
    s = jnp.take_along_axis(s, classes[..., None, None], axis=1)
    # Every example comes in its best pose before any comes in a second.
    n_poses = s.shape[-1]
    ranks = s + 2 * jax.nn.one_hot(s.argmax(axis=-1), n_poses)
    ranks = ranks.reshape(*classes.shape, -1)
    ranks, best = jax.lax.top_k(ranks, min(n_neighbours, ranks.shape[-1]))
    slots, poses = jnp.divmod(jnp.where(ranks > -jnp.inf, best, best[..., :1]), n_poses)
    chosen = templates[members[classes[..., None], slots]]
    turned = einsum("ibkrwc,ibkcd->ibkrwd", chosen, starts.mixing[poses])
    return Shortlist(rigid, classes, turned, starts.inverses[poses])


@stage("arrays", static=("matching",))
def log_ratios(
    cells: Float[Array, "image row column channel"],
    found: Shortlist,
    basis: Float[Array, "cell mode"] | None,
    stiffness: Float[Array, ""] | None,
    matching: Matching,
) -> Float[Array, "image class"]:
    """Minus the log of the share of each image that each class leaves unexplained.

    Up to a factor, that is the log-likelihood ratio of Gaussian residuals of unknown variance.

    Args:
        cells: The images, each of length 1.
        found: Their shortlists.
        basis: The fields of displacement along one axis that have independent standard normal
            coefficients under the prior at stiffness 1.
        stiffness: The prior's precision. Both are None for templates that are only posed.
        matching: The settings.
    """

    def one(arguments: tuple[Array, Shortlist]) -> Array:
        image, (rigid, classes, templates, inverses) = arguments
        flat, inverses = templates.reshape(-1, *image.shape), inverses.reshape(-1, 2, 2)
        if basis is None or stiffness is None:
            bent = unit_length(_sample(flat, inverses, jnp.zeros((len(flat), 2, 1))), 2)
        else:
            bent = bend(image, flat, inverses, basis, stiffness, matching)
        residuals = _residuals(image, bent.reshape(templates.shape), matching.part_radius)
        scores = -jnp.log(residuals + matching.least_residual)
        # The other classes keep their rigid order, below the worst that was bent.
        others = scores.min() + rigid - rigid[classes[-1]]
        return others.at[classes].set(scores)

    return jax.lax.map(one, (cells, found))


def bend(
    image: Float[Array, "row column channel"],
    templates: Float[Array, "template row column channel"],
    inverses: Float[Array, "template 2 2"],
    basis: Float[Array, "cell mode"],
    stiffness: Float[Array, ""],
    matching: Matching,
) -> Float[Array, "template row column channel"]:
    """Bend each template to the image, by coarse-to-fine Gauss-Newton on its field's coefficients.

    Args:
        image: The cells to match.
        templates: Each of length 1.
        inverses: Each one's pose, from the image to the template.
        basis: As for `log_ratios`.
        stiffness: The precision of the coefficients' Gaussian prior.
        matching: The settings.

    Returns:
        Each template as it lies on the image under its most probable field, with length 1.
    """
    prior_precision, n_modes = stiffness / matching.precision, basis.shape[1]

    def sample(values: Array, coefficients: Array) -> Float[Array, "template cell channel"]:
        return _sample(values, inverses, einsum("tam,pm->tap", coefficients, basis))

    def level(coefficients: Array, blur: Array) -> tuple[Array, None]:
        target = unit_length(blurred(image, blur))
        moving = unit_length(jax.lax.cond(blur > 0, blurred, lambda x, _: x, templates, blur))
        slopes = jnp.stack(jnp.gradient(target, axis=(0, 1))).reshape(2, len(basis), -1)
        structure_tensor = einsum("apc,bpc->abp", slopes, slopes)
        hessian = einsum("abpm,pn->ambn", structure_tensor[..., None] * basis[None, None], basis)
        identity = jnp.eye(2 * n_modes, dtype=hessian.dtype)
        inverse = cho_solve(
            cho_factor(hessian.reshape(identity.shape) + prior_precision * identity), identity
        )

        def step(_: int, coefficients: Array) -> Array:
            errors = target.reshape(1, len(basis), -1) - sample(moving, coefficients)
            projected = computed_once(_dot(slopes[None], errors[:, None]))
            gradient = einsum("tap,pm->tam", projected, basis) - prior_precision * coefficients
            newton = einsum("tq,qr->tr", gradient.reshape(len(templates), -1), inverse)
            return coefficients + newton.reshape(coefficients.shape)

        return jax.lax.fori_loop(0, matching.steps, step, coefficients), None

    no_field = jnp.zeros((len(templates), 2, n_modes), image.dtype)
    blurs = jnp.array(matching.blurs, image.dtype) * max(image.shape[:2])
    coefficients, _ = jax.lax.scan(level, no_field, blurs)
    return unit_length(sample(templates, coefficients).reshape(templates.shape))


def _sample(
    templates: Float[Array, "template row column channel"],
    inverses: Float[Array, "template 2 2"],
    fields: Float[Array, "template 2 #cell"],
) -> Float[Array, "template cell channel"]:
    """What each posed template shows at the image's cells, once those are displaced."""
    middle, offsets = centred_grid(templates.shape[1:3])
    down, across = jnp.moveaxis(offsets[None] + fields, 1, 0)
    points = (middle[a] + inverses[:, a, :1] * down + inverses[:, a, 1:] * across for a in range(2))
    return jax.vmap(warp)(templates, *points)


def _residuals(
    image: Float[Array, "row column channel"],
    bent: Float[Array, "class neighbour row column channel"],
    part_radius: float,
) -> Float[Array, " class"]:
    """Half the squared distance, where each Gaussian window takes its nearest template."""
    errors = bent - image[None, None]
    squares = computed_once(_dot(errors, errors))
    radius = part_radius * max(image.shape[:2])
    rows, columns = (gaussian_matrix(side, radius) for side in image.shape[:2])
    local = einsum("ckij,ai,bj->ckab", squares, rows, columns)
    return local.min(axis=1).sum(axis=(1, 2)) / 2


def centred_grid(
    shape: tuple[int, ...],
) -> tuple[Float[np.ndarray, " 2"], Float[np.ndarray, "2 cell"]]:
    """The centre of a grid, and each cell's offset from it."""
    middle = (np.array(shape, np.float32) - 1) / 2
    return middle, np.indices(shape, np.float32).reshape(2, -1) - middle[:, None]


def blurred(cells: Float[Array, "*batch row column channel"], deviation: Array | float) -> Array:
    """Cells under a Gaussian."""
    rows, columns = (gaussian_matrix(side, deviation) for side in cells.shape[-3:-1])
    return einsum("ai,...ijc,bj->...abc", rows, cells, columns)


def _dot(x: Array, y: Array) -> Array:
    """Along the last axis. On a CPU a short sum is twice as fast when it is written out."""
    if x.shape[-1] > _MOST_UNROLLED:
        return (x * y).sum(axis=-1)
    return sum((x[..., k] * y[..., k] for k in range(1, x.shape[-1])), x[..., 0] * y[..., 0])


def unit_length(values: Array, n_axes: int = 3) -> Array:
    """Length 1 over the last axes; what is blank stays 0."""
    squares = jnp.square(values).sum(axis=tuple(range(-n_axes, 0)), keepdims=True)
    return values * jax.lax.rsqrt(jnp.maximum(squares, 1e-24))
