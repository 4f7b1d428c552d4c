from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import twin
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

from compjax import TemplateMixture
from compjax.inference import em_step
from compjax.inference.templates.maximisation import log_prior
from compjax.templates import BetaLaw, PoseGrid
from compjax.templates.grid_sum.sphere import maximise_on_sphere

POSED = PoseGrid((5, 6), (1, 1.25), (0, 15))
KINDS = {
    "exact": {"poses": PoseGrid((5, 6), mask=np.arange(30).reshape(5, 6) > 7)},
    "posed": {"poses": POSED},
    "sphere": {"poses": PoseGrid((5, 6)), "null": "sphere"},
    "beta": {"poses": PoseGrid((5, 6), (1.1,)), "law": BetaLaw(5.0, 1.0)},
}


def problem(seed, kind, noise=0.5):
    images = twin.planted(seed, twin.smooth_noise(seed, (2, 5, 6)), 12, (9, 10), noise)[0]
    start = np.random.default_rng(seed).normal(size=(2, 5, 6))
    return TemplateMixture.from_templates(start, **KINDS[kind]), images


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=10)
@given(seed=st.integers(0, 999), noise=st.sampled_from([0.01, 0.5, 3.0]))
def test_the_objective_never_falls(kind, seed, noise):
    model, images = problem(seed, kind, noise)
    batches, infos = model.pack(images), []
    for _ in range(12):
        model, info = em_step(model, batches)
        infos.append(info)
    objective, rounding, _ = np.array([(i.objective, i.rounding, 0) for i in infos]).T
    assert (np.diff(objective) >= -rounding[1:]).all()
    assert objective[-1] > objective[0]


def test_objective_and_weights_match_enumeration():
    model, images = problem(0, "posed")
    following, info = jax.device_get(em_step(model, model.pack(images)))
    counts, total = np.zeros((2, 2, 2)), 0
    for table in (twin.joint(model, image) for image in images):
        total += (own := twin.total(table))
        for (t, scale, rotation, *_), (log_joint, _) in table.items():
            counts[t, int(scale > 1), int(rotation > 0)] += np.exp(log_joint - own)
    assert info.objective == pytest.approx((total + float(log_prior(model))) / 12, abs=1e-4)
    each = counts.sum(axis=(1, 2))[:, None] + 1
    np.testing.assert_allclose(following.weights, each[:, 0] / 14, atol=1e-4)
    np.testing.assert_allclose(following.scale_weights, (counts.sum(2) + 0.5) / each, atol=1e-4)
    np.testing.assert_allclose(following.rotation_weights, (counts.sum(1) + 0.5) / each, atol=1e-4)


@pytest.mark.parametrize("kind", ["exact", "posed"])
def test_em_ends_where_the_true_gradient_vanishes(kind):
    start, images = problem(1, kind)
    model, batches = start, start.pack(images)
    for _ in range(150):
        model, _ = em_step(model, batches)

    @jax.jit
    def steepness(model):
        def objective(templates, law):
            norms = jnp.linalg.norm(templates, axis=(1, 2), keepdims=True)
            moved = replace(model, templates=templates / norms, law=law)
            return moved.log_ratio(images).sum() + log_prior(moved)

        slopes = jax.grad(objective, (0, 1))(model.templates, model.law)
        return sum(jnp.linalg.norm(x) for x in jax.tree.leaves(slopes))

    assert steepness(model) < 2e-3 * steepness(start)


@given(st.integers(0, 999), st.sampled_from([1, 1e-4, 0]), st.sampled_from([0.01, 1, 100]))
def test_the_sphere_solver_finds_the_global_maximum(seed, top_share, size):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(4, 4))
    a, v = root @ root.T, size * rng.normal(size=4)
    top = np.linalg.eigh(a)[1][:, -1]
    v -= (1 - top_share) * (v @ top) * top

    def loss(x):
        x = x / np.linalg.norm(x)
        return -(v @ x + x @ a @ x)

    best = min(optimize.minimize(loss, x).fun for x in (top, -top, v, rng.normal(size=4)))
    found = np.asarray(jax.jit(maximise_on_sphere)(v, a), np.float64)
    assert np.linalg.norm(found) == pytest.approx(1, abs=1e-4)
    assert loss(found) <= best + 1e-5 * abs(best)


def test_new_data_compiles_nothing(compilations):
    model, images = problem(0, "posed")
    em_step(model, model.pack(images))
    model, images = problem(1, "posed")
    compilations.clear()
    em_step(em_step(model, model.pack(images))[0], model.pack(images[:7]))
    assert compilations == []
