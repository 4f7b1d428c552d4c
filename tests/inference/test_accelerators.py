"""The path that a GPU or TPU takes, run on the CPU: its shapes, its steps and its answers."""

import math
from contextlib import contextmanager
from functools import partial
from unittest import mock

import jax
import numpy as np
import pytest
import tiny_scenes

import compjax as cj
from compjax import inference
from compjax.core import hardware
from compjax.inference.scenes import chains, moves
from compjax.inference.templates.corpus import Corpus
from compjax.inference.templates.resident import Resident
from compjax.scenes.chart.terminals import score_terminals
from compjax.scenes.survey import laid_out

RNG = np.random.default_rng(0)
MODEL = cj.TemplateMixture.from_templates(RNG.random((2, 20, 20)))
FACES = tiny_scenes.faces()
PICTURE = tiny_scenes.painted((100, 120), *tiny_scenes.face(40, 70))


@contextmanager
def accelerator(gigabytes=16):
    """The precision changes no result here. It keeps JAX from reusing what it traced for a CPU."""
    device = mock.Mock(memory_stats=lambda: {"bytes_limit": gigabytes * 2**30})
    with (
        mock.patch.object(jax, "default_backend", return_value="gpu"),
        mock.patch.object(hardware, "_device", return_value=device),
        jax.default_matmul_precision("highest"),
    ):
        yield


def equations(jaxpr, repeats=1):
    """Each operation, and how many times the loops of known length around it run it in turn."""
    for equation in jaxpr.eqns:
        yield equation.primitive.name, repeats
        inner = repeats * (equation.params["length"] if equation.primitive.name == "scan" else 1)
        for value in jax.tree.leaves(equation.params):
            if hasattr(value, "eqns"):
                yield from equations(value, inner)


def steps_of(name, function, *arguments):
    found = equations(jax.make_jaxpr(partial(function))(*arguments))
    return max((repeats for own, repeats in found if own == name), default=0)


def chunks(count, gigabytes):
    with accelerator(gigabytes):
        return MODEL.pack(np.ones((count, 64, 64), np.uint8))[0].indices.shape


def test_chunks_follow_the_images_and_the_memory():
    assert chunks(1, 16) == (1, 16)
    (few, long), (many, short) = chunks(5000, 16), chunks(5000, 2)
    assert long == 8 * short
    assert 5000 <= min(few * long, many * short) <= max(few * long, many * short) < 10000


def test_streaming_starts_where_the_memory_ends():
    images = np.broadcast_to(np.float32(0), (100_000, 28, 28, 1))  # 300 MiB

    def streams():
        return Corpus(MODEL, [images], [0], None, None).streams

    assert streams()
    with accelerator(16):
        assert not streams()
    with accelerator(1):
        assert streams()


def test_restarts_go_side_by_side():
    images = RNG.random((40, 28, 28, 1), np.float32)
    with accelerator():
        assert Resident.of(MODEL, [images], [0] * 8, None)._width() == 8
    assert Resident.of(MODEL, [images], [0] * 8, None)._width() == 1


def test_tiles_of_plain_pixels_go_side_by_side():
    def steps():
        lattice, tables, seen, _ = laid_out(FACES, PICTURE, FACES.poses((0.9, 1.1), (0,), False))
        return steps_of("dot_general", score_terminals, tables, seen, lattice), len(lattice.level)

    assert steps() == (32, 32)
    with accelerator(64):
        assert steps() == (1, 32)


def test_chains_go_side_by_side_with_no_branch(key):
    lattice, tables, seen, _ = laid_out(FACES, PICTURE, FACES.poses((1,), (0,), False))
    with mock.patch.object(chains, "_sample_block") as block:
        jax.eval_shape(chains._rehearse, tables, lattice, seen, jax.random.split(key, 4))
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), block.call_args.args)

    assert steps_of("cond", moves._round, *shapes) >= 4 * moves.MOVES_PER_ROUND
    with accelerator():
        assert steps_of("cond", moves._round, *shapes) == 0
        assert steps_of("while", moves._round, *shapes) == moves.MOVES_PER_ROUND


@pytest.mark.slow
def test_the_answers_are_those_of_the_cpu(key):
    images = RNG.random((300, 24, 24), np.float32)

    def answers():
        fit = inference.fit_templates(
            key, images, 2, (20, 20), start="random", restarts=3, max_steps=3, progress=False
        )
        found = inference.best_parses(FACES, np.stack([PICTURE, PICTURE[::-1]]), (0.9, 1.0))
        drawn = inference.sample_parses(key, FACES, PICTURE[20:60, 50:90], progress=False)
        return fit.objective, found.score, found.center, drawn.probability[:1]

    with accelerator(1):
        side_by_side = answers()
    for ours, right in zip(side_by_side, answers(), strict=True):
        assert math.prod(np.shape(right)) > 0
        np.testing.assert_allclose(ours, right, rtol=1e-3, atol=1e-3)
