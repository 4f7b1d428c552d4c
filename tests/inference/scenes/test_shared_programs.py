"""A small grammar has room to be edited, and that room changes no result."""

from dataclasses import replace

import numpy as np
import pytest
import small_words
import tiny_scenes

import compjax as cj
from compjax import inference
from compjax.core.poses import Pose
from compjax.inference.scenes import parsing
from compjax.scenes.chart.terminals import score_terminals
from compjax.scenes.survey import laid_out

PICTURE = tiny_scenes.painted((60, 70), *tiny_scenes.face(30, 40), (2, 10, 10))
EYE, MOUTH, NOSE = (tiny_scenes.terminal(x[None], 30.0) for x in tiny_scenes.PATTERNS)


def face(spread=1.5, row=6, more=(), alternatives=("mouth", "eye")):
    parts = [cj.Part("eye", (-6, -7), role="left"), cj.Part("eye", (-6, 7), role="right")]
    parts += [cj.Part("below", (row, 0), spread=spread), *more]
    kinds = {"eye": EYE, "mouth": MOUTH} | ({"nose": NOSE} if "nose" in alternatives else {})
    return cj.Grammar(kinds | {"below": cj.Choice(alternatives), "face": cj.Composition(parts)})


@pytest.mark.parametrize(
    "edit",
    [
        {"spread": 2.5},
        {"row": 8},
        {"more": [cj.Part("mouth", (16, 0), presence=0.5, role="chin")]},
        {"alternatives": ("mouth", "eye", "nose")},
    ],
    ids=lambda edit: next(iter(edit)),
)
def test_an_edit_compiles_nothing_and_counts(edit, compilations):
    (before,) = inference.parse(face(), PICTURE).objects
    compilations.clear()
    (after,) = inference.parse(face(**edit), PICTURE).objects
    assert compilations == []
    assert after.score < before.score


def test_another_target_compiles_nothing(compilations):
    def perturbed(share):
        rule = cj.Constraint("pair", attribute=small_words.same, target=[1 - share, share])
        model = inference.perturb(grammar, [rule]).model
        return inference.parse(model, picture, n_objects=1).objects[0].score

    grammar = small_words.nested(np.random.default_rng(0), correlated=False)
    picture = small_words.noisy_marks(np.random.default_rng(0))
    first = perturbed(0.9)
    compilations.clear()
    assert perturbed(0.2) != pytest.approx(first, abs=1e-3)
    assert compilations == []


def test_a_first_posterior_compiles_its_sampler_once(key, compilations):
    inference.sample_parses(key, face(), PICTURE, chains=3, draws=25, progress=False)
    assert compilations.count("jit(_sample_block)") == 1


@pytest.mark.slow
@pytest.mark.parametrize("build", [face, tiny_scenes.couples, tiny_scenes.pairs])
def test_room_changes_no_result(build, monkeypatch):
    def results(grammar):
        found = inference.best_parses(grammar, PICTURE[None, 15:45, 25:55], n_objects=1)
        return found.score[0, 0], found.center[0, 0], found.log_posterior

    assert build().roomy_tables.room is not None
    roomy = results(build())
    monkeypatch.setattr(parsing, "_ROOMY_TILES", 0)
    for ours, right in zip(roomy, results(build()), strict=True):
        np.testing.assert_allclose(ours, right, rtol=1e-3, atol=1e-3)


def test_sliding_templates_score_as_copied_windows_do():
    picture = PICTURE.copy()
    picture[40:, :20] = 0.5
    lattice, tables, seen, _ = laid_out(tiny_scenes.faces(), picture, (Pose(),))
    slid, copied = (
        score_terminals(tables, seen, replace(lattice, is_plain=x)).log_ratio for x in (True, False)
    )
    assert lattice.is_plain
    np.testing.assert_allclose(slid[:, : lattice.count], copied[:, : lattice.count], atol=2e-3)
