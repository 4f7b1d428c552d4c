"""Drawing windows and whole images from templates."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from compjax.io.keys import check_key
from compjax.templates.matching import unit
from compjax.templates.poses import size_text
from compjax.templates.projection import banks

if TYPE_CHECKING:
    from compjax.templates.mixture import TemplateMixture


def host_generator(key: PRNGKeyArray) -> np.random.Generator:
    """NumPy's generator, seeded by a JAX key, for choices that are made on the host."""
    return np.random.default_rng(np.asarray(jax.random.bits(check_key(key), (4,), np.uint32)))


def sample_window(
    key: PRNGKeyArray,
    template: Float[ArrayLike, "*#batch n"],
    s: Float[ArrayLike, "*#batch"],
    mask: Float[ArrayLike, "*#batch n"] | None = None,
) -> Float[Array, "*batch n"]:
    """A centred unit window, uniform among those whose correlation with `template` is `s`."""
    template, s = jnp.broadcast_arrays(unit(template, mask), jnp.asarray(s, float)[..., None])
    noise = unit(jax.random.normal(check_key(key), template.shape), mask)
    across = unit(noise - (noise * template).sum(axis=-1, keepdims=True) * template, mask)
    return s * template + jnp.sqrt(1 - s * s) * across


@partial(jax.jit, static_argnames=("count", "size"))
def sample_images(
    key: PRNGKeyArray, model: TemplateMixture, count: int, size: tuple[int, ...]
) -> Float[Array, "count *size channel"]:
    """White Gaussian noise, with a window in each image turned to follow a posed template."""
    grid = model.poses
    extents = np.concatenate([bank.extents for bank in banks(grid)])
    room = np.maximum(np.array(size) - extents + 1, 0)
    if not room.all(axis=1).any():
        raise ValueError(f"an image of {size_text(size)} is smaller than the template")
    # An offset is as likely as it has places, and a pose that fits nowhere is never drawn.
    places = room.prod(axis=1).reshape(len(grid.scales), len(grid.rotations), -1)
    shares = places / np.maximum(places.sum(axis=-1, keepdims=True), 1)
    prior = model.weights[:, None, None] * (
        model.scale_weights[:, :, None] * model.rotation_weights[:, None, :]
    )
    log_prior = jnp.log(prior[..., None] * shares[None]).ravel()

    frame = np.minimum(extents.max(axis=0), size)
    footprints = [bank.footprints[:, None, ..., None] for bank in banks(grid)]
    posed = jnp.concatenate([_in_frame(b.project(model.pixels), frame) for b in banks(grid)])
    covered = jnp.concatenate([_in_frame(jnp.asarray(x), frame) for x in footprints])[:, 0]

    def draw(key: PRNGKeyArray) -> Array:
        choice_key, place_key, s_key, noise_key, window_key = jax.random.split(key, 5)
        template, pose = jnp.divmod(jax.random.categorical(choice_key, log_prior), len(extents))
        corner = jax.random.randint(place_key, (grid.ndim,), 0, jnp.asarray(room)[pose])
        s = jax.tree.map(lambda x: x[template], model.law).sample(s_key)

        noise = jax.random.normal(noise_key, (*size, model.channels))
        padding = [*((0, side) for side in np.subtract(size, frame)), (0, 0)]
        pattern = jnp.pad(posed[pose, template], padding).ravel()
        inside = jnp.broadcast_to(jnp.pad(covered[pose], padding) > 0, noise.shape).ravel()
        # The window keeps the noise's own mean and norm, as the model changes only the law of s.
        values = noise.ravel()
        mean = values.mean(where=inside)
        norm = jnp.linalg.norm(jnp.where(inside, values - mean, 0))
        window = mean + norm * sample_window(window_key, pattern, s, inside)
        image = jnp.where(inside, window, values).reshape(noise.shape)
        return jnp.roll(image, corner, axis=tuple(range(grid.ndim)))

    return jax.vmap(draw)(jax.random.split(key, count))


def _in_frame(
    posed: Float[Array, "pose template *own channel"], frame: np.ndarray
) -> Float[Array, "pose template *frame channel"]:
    extra = np.maximum(frame - posed.shape[2:-1], 0)
    padded = jnp.pad(posed, [(0, 0), (0, 0), *((0, side) for side in extra), (0, 0)])
    return padded[:, :, *map(slice, frame)]
