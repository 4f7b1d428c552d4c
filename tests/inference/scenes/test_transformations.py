"""The engine under jit, vmap and grad, over several devices, and lowered for accelerators."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
import tiny_scenes

import compjax as cj
from compjax import inference
from compjax.templates import FrontEnd

GRAMMAR = tiny_scenes.couples()
PICTURES = np.random.default_rng(0).normal(size=(4, 24, 40)).astype(np.float32)
PICTURES[:3, 8:13, 10:15] += 15 * np.asarray(GRAMMAR.kinds["a"].templates.templates)[0]
PICTURES[:3, 9:14, 22:27] += 15 * np.asarray(GRAMMAR.kinds["b"].templates.templates)[1]


def through_gradients():
    front = FrontEnd(orientations=4, stride=2, blur=0.5)
    patterns = np.random.default_rng(0).normal(size=(1, 3, 3, 4))
    model = cj.TemplateMixture.from_templates(patterns, cj.templates.PoseGrid((3, 3)))
    parts = [cj.Part("dot", (0, x), role=str(x), rotations=(0, 30)) for x in (-4, 4)]
    dot = cj.Terminal(replace(model, front_end=front))
    return cj.Grammar({"dot": dot, "dots": cj.Composition(parts)})


def test_a_grammar_is_a_pytree_whose_structure_is_static():
    leaves, structure = jax.tree.flatten(GRAMMAR)
    assert all(np.asarray(leaf).dtype.kind == "f" for leaf in leaves)
    assert hash(structure) == hash(jax.tree.structure(tiny_scenes.couples(p_on=0.1)))
    assert list(jax.tree.unflatten(structure, leaves).kinds) == ["a", "b", "couple"]


@pytest.mark.slow
def test_the_gradient_of_the_log_ratio_matches_differences():
    def mean_log_ratio(grammar, pictures):
        return jax.vmap(lambda x: grammar.log_ratio(x[None])[0])(pictures).mean()

    climb = jax.jit(jax.value_and_grad(mean_log_ratio, argnums=(0, 1)))
    value, slopes = climb(GRAMMAR, PICTURES)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(slopes))
    rng, step = np.random.default_rng(0), 2e-3
    # A presence of 1 is at the end of its range, and stays there.
    direction = jax.tree.map(
        lambda x: x * (x != 1) * rng.normal(size=np.shape(x)), (GRAMMAR, PICTURES)
    )

    def moved(by):
        def move(x, d):
            return type(x)(x + by * d) if np.isscalar(x) else (x + by * d).astype(x.dtype)

        return climb(*jax.tree.map(move, (GRAMMAR, PICTURES), direction))[0]

    slope = sum(
        np.vdot(*pair) for pair in zip(*map(jax.tree.leaves, (slopes, direction)), strict=True)
    )
    assert value > 5
    assert (moved(step) - moved(-step)) / (2 * step) == pytest.approx(slope, rel=0.02)


@pytest.mark.slow
def test_best_parses_under_jit_and_vmap_agree_with_parse():
    def search(grammar, pictures):
        return inference.best_parses(grammar, pictures, max_objects=2)

    found = jax.jit(jax.vmap(search, (None, 0)))(GRAMMAR, PICTURES.reshape(2, 2, 24, 40))
    found = jax.tree.map(lambda x: x.reshape(4, *x.shape[2:]), found)
    assert found.n_objects.tolist() == [1, 1, 1, 0]
    assert found.complete.all()
    assert [found.kinds[kind] for kind in found.kind[:3, 0]] == ["couple"] * 3
    for index, whole in enumerate(found.unstack(GRAMMAR)[:3]):
        (alone,) = inference.parse(GRAMMAR, PICTURES[index]).objects
        assert whole.objects[0].text == alone.text == "x2"
        assert found.center[index, 0].tolist() == pytest.approx(alone.center, abs=1e-4)
        assert found.score[index, 0] == pytest.approx(alone.score, abs=1e-3)


@pytest.mark.parametrize("grammar", [GRAMMAR, through_gradients()])
@pytest.mark.slow
def test_the_engine_lowers_for_cuda_and_tpu_in_exact_float32(grammar):
    def both(pictures):
        found = inference.best_parses(grammar, pictures, rotations=(0, 40), mirror=True)
        return grammar.log_ratio(pictures), found.center

    # Export refuses a call back to the host, and any operation that a platform lacks.
    text = jax.export.export(jax.jit(both), platforms=["cuda", "tpu"])(PICTURES).mlir_module()
    assert not re.search(r"[x<]f64>", text)
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    assert products
    assert [line for line in products if "HIGHEST" not in line] == []


SHARDED = """
import json, sys, jax, numpy as np, tiny_scenes
from compjax import inference
mesh = jax.sharding.Mesh(jax.devices(), ("pictures",))
pictures = jax.device_put(np.load(sys.argv[1]), jax.NamedSharding(mesh, jax.P("pictures")))
grammar = tiny_scenes.couples()
results = grammar.log_ratio(pictures), inference.best_parses(grammar, pictures).log_posterior
print(json.dumps([[[s.data.tolist() for s in x.addressable_shards] for x in results]]))
"""


@pytest.mark.slow
def test_each_device_works_on_its_own_pictures(tmp_path):
    np.save(tmp_path / "pictures.npy", PICTURES)
    variables = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    variables["PYTHONPATH"] = str(Path(tiny_scenes.__file__).parent)
    command = [sys.executable, "-c", SHARDED, tmp_path / "pictures.npy"]
    printed = subprocess.check_output(command, env=os.environ | variables, cwd=tmp_path)
    ((log_ratios, scores),) = json.loads(printed)
    assert np.shape(log_ratios) == np.shape(scores) == (2, 2)
    assert (np.ravel(log_ratios) > 5).tolist() == [True, True, True, False]
    expected = [inference.parse(GRAMMAR, picture).log_posterior for picture in PICTURES]
    np.testing.assert_allclose(np.ravel(scores), expected, atol=1e-3)
