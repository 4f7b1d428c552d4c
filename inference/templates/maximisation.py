"""The M-step: a better model from the E-step's sums, with no further look at the images.

The prior is one imaginary image for each template, spread evenly over its poses, with a middling
correlation. It keeps every weight above 0, and the law finite for a template with one image.
Where templates are projected, the prior also charges for detail that the Blackman window all but
hides, which EM would otherwise fill with amplified noise.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float
from scipy import ndimage

from compjax.inference.templates.expectation import Sums
from compjax.inference.templates.sphere import maximise_on_sphere
from compjax.templates.aligning import WindowSums
from compjax.templates.bending import along_axes, bent, pixel_axes
from compjax.templates.laws import ExponentialLaw
from compjax.templates.mixture import TemplateMixture, normalise_templates
from compjax.templates.poses import has_any_angle
from compjax.templates.projection import banks
from compjax.templates.registration.mesh import mesh_of

# Each imaginary image is half at each of two values, since one alone would make a Beta or gamma
# law a spike.
_PRIOR_CORRELATIONS = (0.25, 0.75)
_PRIOR_VARIANCES = (1e-4, 1e-2)
# EM needs only a gain from its M-step, and not the maximum, so a few steps serve.
_ASCENT_STEPS = 4
_MOMENTUM = 0.5
_ROUGHNESS_COST = 1.5  # Nats a footprint value, for a template that is a pure checkerboard.
_INERTIA = 1e-3  # The old template's weight in the mean, so that one with no image stays as it is.


def log_prior(model: TemplateMixture) -> Float[Array, ""]:
    """The prior's part of EM's objective."""
    law = sum(model.law.log_prob(s) for s in _PRIOR_CORRELATIONS) / len(_PRIOR_CORRELATIONS)
    poses = jnp.log(model.scale_weights).mean(-1) + jnp.log(model.rotation_weights).mean(-1)
    total = (jnp.log(model.weights) + poses + law - _roughness(model)).sum()
    if model.flat is not None:
        total += len(model.weights) * jnp.log1p(-model.flat.weight) + jnp.log(model.flat.weight)
        total += model.flat.log_prob(jnp.array(_PRIOR_VARIANCES)).mean()
    return total


def maximise(model: TemplateMixture, sums: Sums) -> TemplateMixture:
    """New weights, templates and law. Under a convex law the objective cannot fall."""
    counts = jnp.concatenate([bank.counts for bank in sums.banks])
    exact = sums.banks[0].scatter is not None
    templates = _exact_templates(model, sums) if exact else _gradient_templates(model, sums)
    moved = replace(model, templates=templates)
    if isinstance(model.law, ExponentialLaw):
        # s is linear in the posed template, so its sum is known for the new templates too. The
        # null hardly sees sign, and a negative would sit at rate 0 for ever: turn it over.
        summed = _inner_products(moved, [bank.windows for bank in sums.banks])
        moved = replace(moved, templates=_scale_each(jnp.where(summed < 0, -1, 1), moved.templates))
        statistics = jnp.abs(summed)[:, None]
    else:
        statistics = jnp.stack([bank.statistics for bank in sums.banks]).sum(axis=(0, 1))
    if model.flat is not None and sums.flat is not None:
        flat = sums.flat + model.flat.statistics(jnp.array(_PRIOR_VARIANCES)).mean(axis=0)
        total = flat[0] + counts.sum() + len(model.weights)
        moved = replace(moved, flat=model.flat.fit(flat, total))
    return with_weights_and_law(moved, counts, statistics)


def maximise_registered(model: TemplateMixture, sums: WindowSums) -> TemplateMixture:
    """The M-step under registration: a template is the weighted mean of its aligned windows."""
    means = sums.tangents.reshape(model.templates.shape) + _INERTIA * model.templates
    if sums.bends is not None:
        # What all the fields share belongs in the template, which would otherwise slowly swell.
        usual = _scale_each(1 / (sums.counts.sum(axis=0) + 1), sums.bends)
        pixels = means.reshape(model.pixels.shape)
        means = jax.vmap(partial(bent, mesh_of(model).spline))(pixels, usual).reshape(means.shape)
    else:
        means = _without_drift(model, normalise_templates(means, model.poses))
    moved = replace(model, templates=normalise_templates(means, model.poses))
    return with_weights_and_law(moved, sums.counts, sums.statistics)


def _without_drift(model: TemplateMixture, templates: Array) -> Array:
    """New templates, less the part of their change that is a change of pose.

    Cutting off what varies raises the correlation, so a rigid template would drift out of its
    frame. The change is projected off the template's derivative by each pose parameter in turn.
    """
    new, support = templates.reshape(model.pixels.shape), model.poses.support
    inner = ndimage.binary_erosion(support, border_value=1)[None, ..., None]
    middle, mesh = (new + model.pixels) / 2, mesh_of(model)
    gradients = jnp.stack(
        [
            jnp.asarray(jnp.gradient(middle, axis=1 + axis)) if side > 1 else 0 * middle
            for axis, side in enumerate(support.shape)
        ]
    )
    for move in along_axes(mesh.moves, mesh.spline.bases(pixel_axes(support.shape))):
        slope = inner * (gradients * move[:, None, ..., None]).sum(axis=0)
        products = jnp.stack([slope * (new - model.pixels), slope**2])
        along, energy = products.reshape(2, len(new), -1).sum(axis=-1)
        new -= _scale_each(along / jnp.maximum(energy, 1e-12), slope)
    return new.reshape(templates.shape)


def with_weights_and_law(
    model: TemplateMixture,
    counts: Float[Array, "pose template"],
    statistics: Float[Array, "template statistic"],
) -> TemplateMixture:
    """The model with the weights and the law that suit the expected counts and statistics of s."""
    grid = model.poses
    counts = counts.reshape(len(grid.scales), len(grid.rotations), -1, counts.shape[-1]).sum(axis=2)
    total = counts.sum(axis=(0, 1)) + 1
    prior = model.law.statistics(jnp.array(_PRIOR_CORRELATIONS)).mean(axis=0, keepdims=True)
    by_rotation = (counts.sum(axis=0).T + 1 / len(grid.rotations)) / total[:, None]
    return replace(
        model,
        weights=total / total.sum(),
        scale_weights=(counts.sum(axis=1).T + 1 / len(grid.scales)) / total[:, None],
        rotation_weights=model.rotation_weights if has_any_angle(grid) else by_rotation,
        law=model.law.fit((statistics + prior) / total[:, None]),
    )


def _inner_products(model: TemplateMixture, targets: Sequence[Array]) -> Float[Array, " template"]:
    """The sum over poses of each posed template's inner product with its target."""
    pairs = zip((bank.project(model.pixels) for bank in banks(model.poses)), targets, strict=True)
    products = [(posed.reshape(target.shape) * target).sum(axis=-1) for posed, target in pairs]
    return jnp.stack(products).sum(axis=(0, 1))


def roughness_cost(model: TemplateMixture) -> float:
    """What the prior charges for a template that is a pure checkerboard, in nats."""
    if model.poses.registers or not model.poses.projects:
        return 0.0
    n = model.channels * np.mean([bank.n_pixels for bank in banks(model.poses)])
    return _ROUGHNESS_COST * float(n)


def _roughness(model: TemplateMixture) -> Float[Array, " template"]:
    """The cost of each template's squared Laplacian, between pixels inside the mask."""
    grid, pixels = model.poses, model.pixels
    inside = grid.support[None, ..., None].astype(int)
    laplacian = jnp.zeros_like(pixels)
    for axis in range(1, grid.ndim + 1):
        slope = jnp.diff(pixels, axis=axis) * (np.diff(inside, axis=axis) == 0)
        laplacian += jnp.diff(slope, axis=axis, prepend=0, append=0) / (4 * grid.ndim)
    return roughness_cost(model) * jnp.square(laplacian).reshape(len(pixels), -1).sum(axis=1)


def _scale_each(factors: Float[Array, " template"], templates: Array) -> Array:
    """Each template times its own factor."""
    return jax.vmap(jnp.multiply)(factors, templates)


def _gradient_templates(model: TemplateMixture, sums: Sums) -> Float[Array, "template *shape"]:
    """Projected gradient ascent with momentum, on the objective with l(s) replaced by its tangent.

    Where l is convex its tangent lies below it, so a gain here is a gain for EM: this is a
    minorise-maximise step. Each template keeps the best point that it visited.
    """
    targets = [bank.tangents for bank in sums.banks]

    def surrogate(templates: Array) -> tuple[Array, Array]:
        moved = replace(model, templates=templates)
        each = _inner_products(moved, targets) - _roughness(moved)
        return each.sum(), each

    # Near the top, the curvature is the prior's and the sum of the targets' lengths.
    curvature = jnp.full_like(model.weights, 2 * roughness_cost(model))
    for bank, target in zip(banks(model.poses), targets, strict=True):
        curvature += jnp.linalg.norm(bank.centred(target), axis=-1).sum(axis=0)
    step_size = 1 / jnp.maximum(curvature, 1e-12)
    optimiser = optax.sgd(1.0, momentum=_MOMENTUM)

    def ascend(carry: tuple[Array, optax.OptState], _: None) -> tuple[tuple, tuple[Array, Array]]:
        templates, state = carry
        gradient, values = jax.grad(surrogate, has_aux=True)(templates)
        updates, state = optimiser.update(_scale_each(-step_size, gradient), state)
        moved = normalise_templates(optax.apply_updates(templates, updates), model.poses)
        return (moved, state), (templates, values)

    start = (model.templates, optimiser.init(model.templates))
    _, (visited, values) = jax.lax.scan(ascend, start, length=_ASCENT_STEPS + 1)
    return visited[values.argmax(axis=0), jnp.arange(len(model.templates))]


def _exact_templates(model: TemplateMixture, sums: Sums) -> Float[Array, "template *shape"]:
    """The global maximum of rate * sum s + n / 2 * sum s^2, where there are only whole shifts."""
    (bank,), (totals,) = banks(model.poses), sums.banks
    assert isinstance(model.law, ExponentialLaw)
    assert totals.scatter is not None
    linear = model.law.rate[:, None] * bank.centred(totals.windows)[0]
    quadratic = bank.n_pixels[0] * model.channels / 2 * totals.scatter
    if jax.default_backend() == "cpu" and jax.local_device_count() > 1:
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
