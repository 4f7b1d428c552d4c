import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from IPython.lib.pretty import pretty
from scipy import ndimage
from tiny_scenes import PATTERNS, face, faces, painted, terminal

import compjax as cj
from compjax import inference
from compjax.inference.scenes.parsing import parse_batch

GRAMMAR = faces()


def test_objects_missing_parts_and_clutter():
    picture = painted((60, 80), *face(15, 20), *face(40, 55, mouth=False), (1, 50, 10))
    found = inference.parse(GRAMMAR, picture)
    assert [node.center for node in found.objects] == [(15, 20), (40, 55)]
    assert found.objects[0].box == (5, 9, 21, 23)
    assert found.objects[0].parts["right"].center == (9, 27)
    mouth = found.objects[1].parts["mouth"]
    assert (mouth.present, mouth.center) == (False, (46, 55))
    assert [(node.kind, node.center) for node in found.clutter] == [("mouth", (50, 10))]

    assert np.bincount(found.labels().ravel())[1:].tolist() == [81, 5 * 81]
    assert json.loads(found.to_json())["objects"][0]["parts"]["left"]["center"] == [9, 13]
    assert "├─ left: eye at (9.0, 13.0)" in str(found)
    assert pretty(found) == str(found)
    assert pretty(replace(found, objects=found.objects * 7)).endswith("\nand 4 more")
    shapes = Counter(type(patch).__name__ for patch in found.draw(picture).patches)
    assert shapes == {"Polygon": 9, "Circle": 6}  # Nodes' boxes, and parts' spreads.


def test_a_shared_part_counts_once():
    picture = painted((30, 60), *face(15, 20), *face(15, 34)[1:])
    found = inference.parse(GRAMMAR, picture)
    left, right = sorted(found.objects, key=lambda node: node.center[1])
    shared = left.parts["right"]
    assert shared.center == right.parts["left"].center
    alone = [
        inference.log_posterior(GRAMMAR, picture, replace(found, objects=(node,)))
        for node in found.objects
    ]
    assert shared.score > 30
    assert found.log_posterior == pytest.approx(sum(alone) - shared.score, abs=1e-3)


def test_one_object_is_found_once_at_its_scale():
    picture = ndimage.zoom(painted((40, 40), *face(20, 20)), 1.5, grid_mode=True, mode="nearest")
    (found,) = inference.parse(GRAMMAR, picture, scales=(1, 1.4, 1.5, 1.6)).objects
    assert found.scale == 1.5
    assert found.center == pytest.approx((30.25, 30.25), abs=0.5)  # Cells are 1.5 pixels apart.


@pytest.mark.slow
def test_a_deep_grammar_reads_its_text():
    grammar = cj.Grammar(
        {
            "letter": terminal(PATTERNS[:2], 30.0, texts="ab"),
            "digit": terminal(PATTERNS[2:], 30.0, texts="7"),
            "sign": cj.Choice(["letter", "digit"]),
            "pair": cj.Composition([cj.Part("sign", (0, x), role=f"{x}") for x in (-5, 5)]),
            "code": cj.Composition([cj.Part("pair", (0, x), role=f"{x}") for x in (-12, 12)]),
        }
    )
    picture = painted((20, 60), (1, 10, 13), (2, 10, 23), (0, 11, 38), (1, 11, 48))
    assert [node.text for node in inference.parse(grammar, picture).objects] == ["b7ab"]


def test_the_constraint_prefers_parts_in_their_places():
    tidy, adrift = (
        painted((40, 40), *face(20, 20)),
        painted((40, 40), *face(20, 20)[:2], (1, 23, 23)),
    )
    gaps = [
        inference.parse(grammar, tidy).log_posterior
        - inference.parse(grammar, adrift).log_posterior
        for grammar in (GRAMMAR, GRAMMAR.unperturbed())
    ]
    assert gaps[0] > gaps[1] + 3


@pytest.mark.parametrize(
    "picture", [np.zeros((50, 50)), painted((50, 50)), painted((14, 30), *face(12, 15, False))]
)
def test_blank_and_small_pictures_hold_no_object(picture):
    assert inference.parse(GRAMMAR, picture, scales=(1, 99)).objects == ()
    assert inference.parse(GRAMMAR, picture, scales=99).log_posterior == 0


def test_the_threshold_chooses_by_score():
    """Clutter is made too rare to compete, or objects would give way to their parts sooner."""
    rare = {name: replace(GRAMMAR.kinds[name], p_on=1e-30) for name in ("eye", "mouth")}
    grammar = cj.Grammar({**GRAMMAR.kinds, **rare})
    picture = painted((60, 80), *face(15, 20), *face(40, 55, mouth=False))

    def scores(threshold):
        return [x.score for x in inference.parse(grammar, picture, threshold=threshold).objects]

    best, second = scores(0)
    assert scores(second - 0.01) == pytest.approx([best, second])
    assert scores(second + 0.01) == scores(best - 0.01) == pytest.approx([best])
    assert scores(best + 0.01) == []


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_known_number_of_objects_is_found(count):
    picture = painted((60, 80), *face(15, 20), *face(40, 55, mouth=False))
    found = inference.parse(GRAMMAR, picture, n_objects=count).objects
    assert len(found) == count
    assert [node.center for node in found[:2]] == [(15, 20), (40, 55)][:count]


def test_a_part_that_agrees_with_the_picture_beats_one_that_does_not():
    picture = painted((60, 80), *face(15, 20))
    found = inference.parse(GRAMMAR, picture)
    scores = []
    for gain in (0, 0.8, 1, 1.2, 2):  # The mouth fades, and then shows in negative.
        changed = picture.copy()
        changed[17:26, 16:25] -= gain * PATTERNS[1]
        scores.append(inference.log_posterior(GRAMMAR, changed, found))
    assert scores[0] == pytest.approx(found.log_posterior, abs=1e-3)
    assert scores[0] > scores[1] > max(scores[2:])
    twice = replace(found, objects=found.objects * 2)
    assert inference.log_posterior(GRAMMAR, picture, twice) == -np.inf


@pytest.mark.slow
def test_a_crowd_is_counted_by_both_routes(key):
    places = [(15 + 24 * row, 15 + 25 * column) for row in range(6) for column in range(6)]
    picture = painted((150, 155), *(mark for place in places for mark in face(*place)))
    posterior = inference.sample_parses(key, GRAMMAR, picture, draws=25, chains=2, progress=False)
    assert sorted(node.center for node in posterior.parse.objects) == places
    assert (posterior.mcmc.get_samples()["n_objects"] == 36).all()
    assert posterior.parse.objects[0].parts["mouth"].probability == 1
    assert (posterior.rivals, "constant" in repr(posterior)) == ((), True)


def test_pictures_of_many_sizes_share_their_programs(compilations):
    pictures = [painted((40 + 3 * n, 90 + n), *face(15, 20 + n)) for n in range(30)]
    inference.parse(GRAMMAR, pictures[0])
    compilations.clear()
    found = [inference.parse(GRAMMAR, picture).objects[0].center for picture in pictures]
    assert (found, compilations) == ([(15, 20 + n) for n in range(30)], [])
    mixed = parse_batch(GRAMMAR, [pictures[0], pictures[1], pictures[0][:, ::-1] * 0], (1.0,))
    assert [[node.center for node in x.objects] for x in mixed] == [[(15, 20)], [(15, 21)], []]
