import itertools
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import scene_twin
from scipy import special
from tiny_scenes import terminal

import compjax as cj
from compjax import inference
from compjax.core.poses import Pose
from compjax.inference.grammars.counts import Counts
from compjax.inference.grammars.examples import Examples
from compjax.inference.grammars.expectation import e_step
from compjax.inference.grammars.maximisation import log_prior
from compjax.inference.grammars.queries import Specialiser
from compjax.scenes.chart.layouts import Summation

PATTERNS = np.random.default_rng(0).normal(size=(4, 5, 5))
AT, SIZE = np.array([(-4, -5.3), (-3.6, 5), (5, 0.4)]), (24, 28)
SAVED = Path(__file__).parents[2] / "fixtures" / "grammar_checkpoint_v2.cjx"


def triangle(at=AT, spreads=(0.7, 1.1, 0.9), presence=0.7, odds=0.8, patterns=PATTERNS, rate=25.0):
    kinds = {
        x: terminal(y[None], rate, p_on=0, texts=x) for x, y in zip("abcd", patterns, strict=True)
    }
    roles = zip(("a", "b", "either"), at, spreads, (1, presence, 1), strict=True)
    parts = [cj.Part(kind, place, spread=x, reach=3, presence=y) for kind, place, x, y in roles]
    either = cj.Choice(["c", "d"], [odds, 1 - odds])
    return cj.Grammar(kinds | {"either": either, "whole": cj.Composition(parts)})


def rough_start():
    noisy = PATTERNS + 0.7 * np.random.default_rng(1).normal(size=PATTERNS.shape)
    return triangle(AT + np.array([(1, -1), (-1, 0), (0, 1)]), (1, 1, 1), 0.5, 0.5, noisy, 4.0)


@pytest.fixture(scope="module")
def planted():
    truth, keys = triangle(), jax.random.split(jax.random.key(0), 192)
    pictures, parses = zip(*(truth.sample(k, SIZE, {"whole": 1}) for k in keys), strict=True)
    return np.stack(pictures), [parse.objects[0] for parse in parses]


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [None, 32])
def test_planted_numbers_come_back(key, planted, batch_size):
    pictures, objects = planted
    fit = inference.fit_grammar(key, rough_start(), pictures, batch_size=batch_size, max_steps=40)
    kinds = fit.model.kinds
    parts = kinds["whole"].parts
    np.testing.assert_allclose([x.at for x in parts], AT, atol=0.3)
    np.testing.assert_allclose([np.mean(x.spread) for x in parts], (0.7, 1.1, 0.9), atol=0.2)
    texts = [x.text for x in objects]
    assert parts[0].presence == 1
    assert parts[1].presence == pytest.approx(0.7, abs=0.05)  # The edge makes it rarer in pictures.
    assert kinds["either"].weights[0] == pytest.approx(np.mean(["c" in x for x in texts]), abs=0.05)
    for name in "abcd":
        assert (
            np.sum(kinds[name].templates.templates * triangle().kinds[name].templates.templates)
            > 0.99
        )
    if batch_size is None:
        assert fit.converged
        assert (np.diff(fit.objective) >= 0).all()


@pytest.mark.slow
def test_a_resumed_fit_is_the_same_fit(key, planted, tmp_path):
    arguments, path = (key, rough_start(), planted[0][:16]), tmp_path / "fit.cjx"
    whole = inference.fit_grammar(*arguments, max_steps=3, keep_history=True)
    inference.fit_grammar(*arguments, max_steps=1, keep_history=True, checkpoint=path)
    resumed = inference.fit_grammar(*arguments, max_steps=3, keep_history=True, checkpoint=path)
    np.testing.assert_allclose(resumed.objective, whole.objective, rtol=1e-5)
    assert len(resumed.history) == 4
    with pytest.raises(ValueError, match="differs in pictures"):
        inference.fit_grammar(*arguments[:2], planted[0][1:17], keep_history=True, checkpoint=path)


def test_format_2_holds_a_checkpoint():
    state = cj.load(SAVED)
    assert state.steps == 1
    assert dict(state.history[-1])["whole"].parts[1].presence > 0.5
    # The counts are stored as bare leaves, so a change in the order of their fields would mix them.
    counts = Counts.from_leaves(state.counts)
    prior = log_prior(dict(state.history[-1]), learn=["presences"])
    objective = (counts.log_ratio + prior) / counts.n_examples
    np.testing.assert_allclose(objective, state.objective[-1], rtol=1e-4)
    np.testing.assert_allclose((counts.present + counts.absent)[-3:], counts.n_examples, rtol=1e-4)
    assert counts.absent[-3] == 0 < counts.absent[-2]
    assert counts.moments.shape == (5, 2, 2)


@pytest.mark.slow
def test_texts_say_which_alternative_is_which(key, planted):
    """From two identical templates, EM without labels could never tell them apart."""
    pictures, objects = planted
    blend = np.concatenate([PATTERNS[:2], [PATTERNS[2:].sum(axis=0)] * 2])
    start, texts = triangle(patterns=blend, odds=0.5, rate=4.0), [x.text for x in objects]
    kinds = inference.fit_grammar(key, start, pictures, texts=texts, max_steps=4).model.kinds
    for name in "cd":
        assert (
            np.sum(kinds[name].templates.templates * triangle().kinds[name].templates.templates)
            > 0.98
        )


@pytest.mark.slow
def test_boxes_and_points_pick_their_objects_out_of_a_crowd(key, planted):
    """Each picture also has an unmarked object whose "b" is always there."""
    pictures, objects = planted
    lacking = [i for i, x in enumerate(objects) if "b" not in x.text][:16]
    whole = [i for i, x in enumerate(objects) if "b" in x.text][:16]
    pairs = np.concatenate([pictures[lacking], pictures[whole]], axis=2)
    boxes = [objects[i].box for i in lacking]
    points = {"a": [objects[i].parts["a"].center for i in lacking]}
    found = [
        inference.fit_grammar(key, triangle(), pairs, learn="presences", max_steps=1, **marks)
        for marks in ({}, {"boxes": boxes}, {"points": points})
    ]
    presences = [fit.model.kinds["whole"].parts[1].presence for fit in found]
    assert presences[0] > 0.9 > 0.15 > max(presences[1:])
    assert found[0].model.kinds["whole"].parts[0].at == tuple(AT[0])


@pytest.mark.slow
def test_two_devices_give_the_fit_of_one():
    script = """
import jax, numpy as np
from test_fit_grammar import SIZE, inference, rough_start
key, pictures = jax.random.key(0), np.random.default_rng(0).normal(size=(5, *SIZE))
start, options = rough_start(), {"learn": ["offsets", "weights"], "max_steps": 2}
fits = [inference.fit_grammar(key, start, pictures, devices=x, **options) for x in (None, 2)]
np.testing.assert_allclose(*(fit.objective for fit in fits), rtol=1e-4)
"""
    folders = [Path(__file__).parent, Path(__file__).parents[2], Path(cj.__file__).parents[1]]
    variables = {"JAX_NUM_CPU_DEVICES": "2", "PYTHONPATH": os.pathsep.join(map(str, folders))}
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | variables, check=False)
    assert done.returncode == 0


def test_the_expected_counts_are_those_of_every_tree():
    parts = [
        cj.Part("a", (0, -3), reach=0),
        cj.Part("b", (0, 4), spread=0.8, reach=1, presence=0.6),
    ]
    kinds = {x: terminal(y[None], p_on=0) for x, y in zip("ab", PATTERNS, strict=False)}
    grammar = cj.Grammar(kinds | {"whole": cj.Composition(parts)})
    picture = np.random.default_rng(2).normal(size=(9, 14))
    (batch,) = Examples.of(grammar, (Pose(),), [picture], None, {}, None).batches([0], 1)
    options = {"learns_templates": False, "width": None, "mesh": None, "summation": Summation()}
    counts, _ = e_step(grammar.tables, np.zeros((2, 2), int), batch, **options)

    table = scene_twin.trees(grammar, "whole", picture)
    by_layout = special.softmax(special.logsumexp(table, axis=(1, 2)))
    layouts = scene_twin.layouts(grammar.kinds["whole"])
    there = np.array([len(names) == 2 for names, *_ in layouts])
    offsets = np.array([x[1][1] for x in itertools.compress(layouts, there)])
    np.testing.assert_allclose(
        counts.log_ratio, special.logsumexp(table) - np.log(picture.size), atol=1e-3
    )
    np.testing.assert_allclose(counts.present, [1, by_layout[there].sum()], atol=1e-4)
    np.testing.assert_allclose(counts.absent, [0, by_layout[~there].sum()], atol=1e-4)
    expected = [by_layout[there] @ offsets**power for power in (1, 2)]
    np.testing.assert_allclose(counts.moments[1], expected, atol=1e-3)


def test_a_text_is_shared_among_optional_parts_in_every_way():
    parts = [cj.Part("a", (0, 6 * x), presence=0.5, role=str(x)) for x in range(4)]
    grammar = cj.Grammar({"a": terminal(PATTERNS[:1], texts="a"), "row": cj.Composition(parts)})
    (two,) = Specialiser(grammar).objects("aa", frozenset())
    assert len(two.rules) == 6
    (anchored,) = Specialiser(grammar).objects("aa", frozenset({(("0",), 0)}))
    assert len(anchored.rules) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"texts": ["ac", "ba"]}, "image 1: no object of the grammar reads as 'ba'"),
        ({"texts": "ac"}, "an entry for each of the 2 pictures"),
        ({"points": {"nose": [(3, 3), (3, 3)]}}, r"has the parts \['nose'\]"),
        ({"points": {"a": [(3, 3), (3, 99)]}}, "image 1: .* lies outside"),
        ({"boxes": [[(0, 0, 5, 5)] * 2, None], "texts": ["ac", None]}, "number of objects"),
        ({"boxes": [(0, 0, 5), None]}, r"not \(n, 4\)"),
        ({"learn": ["colours"]}, "not 'colours'"),
        ({"batch_size": 0}, "batch_size"),
    ],
)
def test_bad_input_is_refused(key, options, message):
    with pytest.raises(ValueError, match=message):
        inference.fit_grammar(key, triangle(), np.zeros((2, *SIZE)), **options)


def test_rows_of_nan_are_padding():
    boxes = [[(2, 2, 9, 9), [np.nan] * 4], [[np.nan] * 4] * 2]
    texts = [["ac", np.nan], [None, None]]
    examples = Examples.of(triangle(), (Pose(),), np.zeros((2, *SIZE)), boxes, {}, texts)
    assert [(x.picture, x.text) for x in examples.labels] == [(0, "ac"), (1, None)]
