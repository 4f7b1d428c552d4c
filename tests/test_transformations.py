"""Pure calls of docs/numpyro.md that no subject's own tests hold: each equals a plain loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tiny_scenes
from numpy.testing import assert_allclose

import compjax as cj
from compjax import distributions, inference, templates

RNG = np.random.default_rng(0)
PATTERNS, PICTURES = RNG.normal(size=(2, 5, 5)), RNG.normal(size=(6, 8, 14)).astype(np.float32)


def pair(p):
    half = cj.Brick([0.5, 0.3, 0.2])
    root = cj.Brick(jnp.array([1 - p, p]), [["left", "right"]])
    return cj.Backbone({"pair": root, "left": half, "right": half})


def limit(p):
    alike = cj.Constraint("pair", attribute=lambda x: x["left"] == x["right"], target=[0.2, 0.8])
    return cj.bricks.limit_form(pair(p), [alike], sweeps=5).log_prob(np.array([1, 2, 2]))


def window(p):
    x = PATTERNS[0] - PATTERNS[0].mean() + PATTERNS[1] - PATTERNS[1].mean()
    return distributions.TemplateWindow(PATTERNS, 10 * p).log_prob(x / np.linalg.norm(x))


NUMBERS = {
    "correlation": lambda p: templates.correlation(PATTERNS[0, 0], PATTERNS[1, 0] + p * np.r_[:5]),
    "nulls": lambda p: templates.gaussian_null(p, 25) + templates.sphere_null(p, 25),
    "laws": lambda p: (
        templates.ExponentialLaw(5 * p).log_prob(p) + templates.BetaLaw(5 * p, 2 + p).log_prob(p)
    ),
    "limit_form": limit,
    "Interpretation": lambda p: distributions.Interpretation(pair(p)).log_prob(np.array([1, 2, 2])),
    "TemplateWindow": window,
    "ObjectPicture": pytest.param(
        lambda p: distributions.ObjectPicture(tiny_scenes.dumbbell(p), (8, 14)).log_prob(
            PICTURES[0]
        ),
        marks=pytest.mark.slow,
    ),
}


@pytest.mark.parametrize("function", NUMBERS.values(), ids=NUMBERS)
def test_jit_vmap_and_grad_agree_with_differences(function):
    points, step = np.array([0.3, 0.6], np.float32), 5e-3
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(function)))(points)
    plain = jax.jit(function)
    assert_allclose(values, [plain(p) for p in points], rtol=1e-4, atol=1e-5)
    differences = [(plain(p + step) - plain(p - step)) / (2 * step) for p in points]
    assert np.abs(differences).min() > 0.01
    assert_allclose(slopes, differences, rtol=0.02)


def test_em_steps_of_several_models_under_vmap_equal_each_alone():
    starts = [cj.TemplateMixture.from_templates(x) for x in (PATTERNS, PATTERNS[:, ::-1])]
    batches = starts[0].pack(PICTURES)
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *starts)
    together, _ = jax.vmap(inference.em_step, (0, None))(stacked, batches)
    for found, start in zip(together.templates, starts, strict=True):
        alone, _ = inference.em_step(start, batches)
        assert np.abs(alone.templates - start.templates).max() > 0.01
        assert_allclose(found, alone.templates, atol=1e-3)
