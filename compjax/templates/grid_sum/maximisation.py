"""The M-step for the templates under a sum over the grid, with no further look at the images.

Where templates are projected, the prior charges for detail that the Blackman window all but hides,
which EM would otherwise fill with amplified noise.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from compjax.core.hardware import on_cpu
from compjax.templates.grid_sum.expectation import Sums
from compjax.templates.grid_sum.sphere import maximise_on_sphere
from compjax.templates.laws import ExponentialLaw
from compjax.templates.parameters import (
    Estimates,
    MixtureParameters,
    normalise_templates,
    scale_each,
)
from compjax.templates.projection import banks

# Past this many values in a template, the eigendecompositions cost more than they save.
MAX_EXACT_VALUES = 400
# EM needs only a gain from its M-step, and not the maximum, so a few steps serve.
_ASCENT_STEPS = 4
_MOMENTUM = 0.5
_ROUGHNESS_COST = 1.5  # Nats a footprint value, for a template that is a pure checkerboard.


def has_exact_step(model: MixtureParameters) -> bool:
    """Whether the M-step is a quadratic on the sphere, and small enough to solve outright."""
    quadratic = isinstance(model.law, ExponentialLaw) and model.null == "gaussian"
    small = math.prod(model.templates.shape[1:]) <= MAX_EXACT_VALUES
    return quadratic and small and not (model.poses.projects or model.poses.mirror)


def maximise(model: MixtureParameters, sums: Sums) -> Estimates:
    """New templates, under which the objective cannot fall if the law is convex."""
    exact = sums.banks[0].scatter is not None
    templates = _exact_templates(model, sums) if exact else _gradient_templates(model, sums)
    if isinstance(model.law, ExponentialLaw):
        # s is linear in the posed template, so its sum is known for the new templates too. The
        # null hardly sees sign, and a negative would sit at rate 0 for ever: turn it over.
        moved = replace(model, templates=templates)
        summed = _inner_products(moved, [bank.windows for bank in sums.banks])
        templates = scale_each(jnp.where(summed < 0, -1, 1), templates)
        statistics = jnp.abs(summed)[:, None]
    else:
        statistics = jnp.stack([bank.statistics for bank in sums.banks]).sum(axis=(0, 1))
    counts = jnp.concatenate([bank.counts for bank in sums.banks])
    return Estimates(templates, counts, statistics, sums.flat)


def roughness_cost(model: MixtureParameters) -> float:
    """What the prior charges for a template that is a pure checkerboard, in nats."""
    if not model.poses.projects:
        return 0.0
    n = model.channels * np.mean([bank.n_pixels for bank in banks(model.poses)])
    return _ROUGHNESS_COST * float(n)


def roughness(model: MixtureParameters) -> Float[Array, " template"]:
    """Each template's squared Laplacian, between pixels inside the mask."""
    grid, pixels = model.poses, model.pixels
    inside = grid.support[None, ..., None].astype(int)
    laplacian = jnp.zeros_like(pixels)
    for axis in range(1, grid.ndim + 1):
        slope = jnp.diff(pixels, axis=axis) * (np.diff(inside, axis=axis) == 0)
        laplacian += jnp.diff(slope, axis=axis, prepend=0, append=0) / (4 * grid.ndim)
    return jnp.square(laplacian).reshape(len(pixels), -1).sum(axis=1)


def _inner_products(
    model: MixtureParameters, targets: Sequence[Array]
) -> Float[Array, " template"]:
    """The sum over poses of each posed template's inner product with its target."""
    pairs = zip((bank.project(model.pixels) for bank in banks(model.poses)), targets, strict=True)
    products = [(posed.reshape(target.shape) * target).sum(axis=-1) for posed, target in pairs]
    return jnp.stack(products).sum(axis=(0, 1))


def _gradient_templates(model: MixtureParameters, sums: Sums) -> Float[Array, "template *shape"]:
    """Projected gradient ascent with momentum, on the objective with l(s) replaced by its tangent.

    Where l is convex its tangent lies below it, so a gain here is a gain for EM: this is a
    minorise-maximise step. Each template keeps the best point that it visited.
    """
    targets = [bank.tangents for bank in sums.banks]

    def surrogate(templates: Array) -> tuple[Array, Array]:
        moved = replace(model, templates=templates)
        each = _inner_products(moved, targets) - roughness_cost(model) * roughness(moved)
        return each.sum(), each

    # Near the top, the curvature is the prior's and the sum of the targets' lengths.
    curvature = jnp.full_like(model.weights, 2 * roughness_cost(model))
    for bank, target in zip(banks(model.poses), targets, strict=True):
        curvature += jnp.linalg.norm(bank.centred(target), axis=-1).sum(axis=0)
    step_size = 1 / jnp.maximum(curvature, 1e-12)

    def ascend(carry: tuple[Array, Array], _: None) -> tuple[tuple, tuple[Array, Array]]:
        templates, velocity = carry
        gradient, values = jax.grad(surrogate, has_aux=True)(templates)
        velocity = scale_each(step_size, gradient) + _MOMENTUM * velocity
        moved = normalise_templates(templates + velocity, model.poses)
        return (moved, velocity), (templates, values)

    start = (model.templates, jnp.zeros_like(model.templates))
    _, (visited, values) = jax.lax.scan(ascend, start, length=_ASCENT_STEPS + 1)
    return visited[values.argmax(axis=0), jnp.arange(len(model.templates))]


def _exact_templates(model: MixtureParameters, sums: Sums) -> Float[Array, "template *shape"]:
    """The global maximum of rate * sum s + n / 2 * sum s^2, where there are only whole shifts."""
    (bank,), (totals,) = banks(model.poses), sums.banks
    assert isinstance(model.law, ExponentialLaw)
    assert totals.scatter is not None
    linear = model.law.rate[:, None] * bank.centred(totals.windows)[0]
    quadratic = bank.n_pixels[0] * model.channels / 2 * totals.scatter
    if on_cpu() and jax.local_device_count() > 1:
        # A batched `eigh` waits for idle threads, and hangs when the devices hold them all.
        best = jax.lax.map(lambda terms: maximise_on_sphere(*terms), (linear, quadratic))
    else:
        best = jax.vmap(maximise_on_sphere)(linear, quadratic)
    # The frame is the mask's bounding box, and each of its pixels has one source.
    best = best.reshape(len(best), -1, model.channels) * bank.footprints.reshape(1, -1, 1)
    pixels = jnp.zeros_like(model.pixels).reshape(len(best), -1, model.channels)
    solved = pixels.at[:, bank.sources.ravel()].add(best).reshape(model.templates.shape)
    # With no windows there is nothing to maximise, and the eigenvectors are arbitrary.
    has_windows = jnp.trace(totals.scatter, axis1=1, axis2=2) > 1e-12
    return jax.vmap(jnp.where)(
        has_windows, normalise_templates(solved, model.poses), model.templates
    )
