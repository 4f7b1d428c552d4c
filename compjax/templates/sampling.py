"""Drawing windows and whole images from templates."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from compjax.core.matching import einsum, unit
from compjax.core.poses import Pose
from compjax.core.pytrees import take
from compjax.core.warp import interpolate
from compjax.front_ends.orientations import turn_channels
from compjax.io.validation import check_key, refuse_masks, size_text
from compjax.templates.bending import displacements, sample_bend, unbend
from compjax.templates.parameters import MixtureParameters
from compjax.templates.poses import has_any_angle, similarity
from compjax.templates.projection import joined_bank

# From a key, a template and a pose: the pattern, the pixels that it covers, and a shift of both.
Layer = Callable[[PRNGKeyArray, Array, Array], tuple[Array, Array, Array]]
# From a model, an image's size, and the number of places of each pose along each axis.
Laying = Callable[[MixtureParameters, tuple[int, ...], np.ndarray], Layer]


def sample_window(
    key: PRNGKeyArray,
    template: Float[ArrayLike, "*#batch n"],
    s: Float[ArrayLike, "*#batch"],
    mask: Float[ArrayLike, "*#batch n"] | None = None,
) -> Float[Array, "*batch n"]:
    """Draw a window that has a given normalised correlation with a template.

    Args:
        key: The source of randomness.
        template: The n values of a template, flattened. Leading axes broadcast with those of `s`.
        s: The correlation, in [-1, 1].
        mask: 1 on the values that count and 0 elsewhere, or None for all.

    Returns:
        A centred unit window, uniform among those with that correlation, and 0 outside the mask.
    """
    refuse_masks(template)
    template, s = jnp.broadcast_arrays(unit(template, mask), jnp.asarray(s, float)[..., None])
    noise = unit(jax.random.normal(check_key(key), template.shape), mask)
    across = unit(noise - (noise * template).sum(axis=-1, keepdims=True) * template, mask)
    return s * template + jnp.sqrt(1 - s * s) * across


@partial(jax.jit, static_argnames=("laying", "count", "size"))
def sample_images(
    key: PRNGKeyArray, model: MixtureParameters, laying: Laying, count: int, size: tuple[int, ...]
) -> Float[Array, "count *size channel"]:
    """White Gaussian noise, with a window in each image turned to follow a posed template."""
    grid = model.poses
    extents = joined_bank(grid).extents
    fitting = np.maximum(np.array(size) - extents + 1, 0)
    if not fitting.all(axis=1).any():
        raise ValueError(f"an image of {size_text(size)} is smaller than the template")
    # An offset is as likely as it has places, and a pose that fits nowhere is never drawn.
    places = fitting.prod(axis=1).reshape(len(grid.scales), len(grid.rotations), -1)
    shares = places / np.maximum(places.sum(axis=-1, keepdims=True), 1)
    prior = model.weights[:, None, None] * (
        model.scale_weights[:, :, None] * model.rotation_weights[:, None, :]
    )
    log_prior = jnp.log(prior[..., None] * shares[None]).ravel()
    lay_one = laying(model, size, fitting)

    def draw(key: PRNGKeyArray) -> Array:
        choice_key, place_key, s_key, noise_key, window_key = jax.random.split(key, 5)
        template, pose = jnp.divmod(jax.random.categorical(choice_key, log_prior), len(extents))
        s = jax.tree.map(lambda x: x[template], model.law).sample(s_key)
        pattern, covered, corner = lay_one(place_key, template, pose)

        noise = jax.random.normal(noise_key, (*size, model.channels))
        inside = jnp.broadcast_to(covered, noise.shape).ravel()
        # The window keeps the noise's own mean and norm, as the model changes only the law of s.
        values = noise.ravel()
        mean = values.mean(where=inside)
        norm = jnp.linalg.norm(jnp.where(inside, values - mean, 0))
        window = mean + norm * sample_window(window_key, pattern.ravel(), s, inside)
        image = jnp.where(inside, window, values).reshape(noise.shape)
        return jnp.roll(image, corner, axis=tuple(range(grid.ndim)))

    return jax.vmap(draw)(jax.random.split(key, count))


def laid_on_grid(model: MixtureParameters, size: tuple[int, ...], fitting: np.ndarray) -> Layer:
    """A template in one of the grid's poses, in the image's first corner."""
    bank = joined_bank(model.poses)
    posed, covered = bank.project(model.pixels), jnp.asarray(bank.footprints[..., None] > 0)
    padding = [*((0, side) for side in np.maximum(np.subtract(size, bank.frame), 0)), (0, 0)]

    def in_image(frame: Array) -> Array:
        return jnp.pad(frame, padding)[*map(slice, size)]

    def lay(key: PRNGKeyArray, template: Array, pose: Array) -> tuple[Array, Array, Array]:
        corner = jax.random.randint(key, (len(size),), 0, jnp.asarray(fitting)[pose])
        return in_image(posed[pose, template]), in_image(covered[pose]), corner

    return lay


def laid_freely(model: MixtureParameters, size: tuple[int, ...], fitting: np.ndarray) -> Layer:
    """A template near a pose of the grid: at any place and angle that it may take, and bent."""
    grid, half = model.poses, np.array(model.poses.shape)[:, None] / 2
    bank, step = joined_bank(grid), 360 / len(grid.rotations) * has_any_angle(grid)
    support = jnp.asarray(grid.support[..., None], float)

    def lay(key: PRNGKeyArray, template: Array, pose: Array) -> tuple[Array, Array, Array]:
        place_key, angle_key, bend_key = jax.random.split(key, 3)
        (scale, angle, mirrored), center = take(jax.device_put((bank.poses, bank.centers)), pose)
        center += jax.random.uniform(place_key, (grid.ndim,)) * (jnp.asarray(fitting)[pose] - 1)
        angle += step * (jax.random.uniform(angle_key) - 0.5)
        matrix = similarity(Pose(scale, angle, mirrored), grid)
        pixels = np.indices(size).reshape(grid.ndim, -1) - center[:, None]
        points = einsum("ab,bp->ap", matrix.T * grid.aspects**2, pixels) / scale**2
        if model.bending is not None:
            stiffness, least_area = model.bending.stiffness, grid.registration.least_area
            bend = sample_bend(bend_key, model.spline, stiffness, least_area)
            points = unbend(displacements(model.spline, bend), points)
        pattern = interpolate(model.pixels[template], points + half - 0.5).T
        covered = interpolate(support, points + half - 0.5)[0] > 0.5
        covered &= (jnp.abs(points) <= half).all(axis=0)
        pattern = turn_channels(pattern, matrix) if grid.turns_channels else pattern
        return pattern, covered.reshape(*size, 1), jnp.zeros(grid.ndim, int)

    return lay
