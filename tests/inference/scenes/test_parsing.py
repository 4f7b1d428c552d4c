import json
import warnings

import numpy as np
import pytest
from scipy import ndimage
from tiny_scenes import PATTERNS, faces, painted, terminal

import compjax as cj
from compjax import inference

GRAMMAR = faces()


def face(row, column, mouth=True):
    return [(0, row - 6, column - 7), (0, row - 6, column + 7), (1, row + 6, column)][: 2 + mouth]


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
    assert len(found.draw(picture).patches) == 9


def test_a_shared_part_counts_once():
    alone = inference.parse(GRAMMAR, painted((30, 60), *face(15, 20))).objects[0]
    found = inference.parse(GRAMMAR, painted((30, 60), *face(15, 20), *face(15, 34)[1:]))
    left, right = sorted(found.objects, key=lambda node: node.center[1])
    assert left.parts["right"].center == right.parts["left"].center
    assert found.objects[1].score == pytest.approx(alone.score - left.parts["right"].score, abs=6)


def test_one_object_is_found_once_at_its_scale():
    picture = ndimage.zoom(painted((40, 40), *face(20, 20)), 1.5, grid_mode=True, mode="nearest")
    (found,) = inference.parse(GRAMMAR, picture, scales=(1, 1.4, 1.5, 1.6)).objects
    assert found.scale == 1.5
    assert found.center == pytest.approx((30.25, 30.25), abs=0.3)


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
    picture = painted((60, 80), *face(15, 20), *face(40, 55, mouth=False))
    scores = [node.score for node in inference.parse(GRAMMAR, picture).objects]
    (kept,) = inference.parse(GRAMMAR, picture, threshold=20).objects[:1]
    assert kept.score == pytest.approx(scores[0])
    assert not inference.parse(GRAMMAR, picture, threshold=scores[0] + 1).objects


def test_probabilities_follow_the_odds_and_reach_arviz(key):
    picture = painted((30, 30), (0, 15, 15))
    ratio = terminal(PATTERNS[:1], 30.0).templates.scan(picture)[0].log_ratio.max()
    picture = np.hstack([picture, painted((30, 30), *face(15, 15))])
    doubtful = terminal(PATTERNS[2:], 30.0, p_on=np.exp(1.0 - ratio))
    picture[:, :30] = painted((30, 30), (2, 15, 15))
    grammar = cj.Grammar({**GRAMMAR.kinds, "spot": doubtful})
    posterior = inference.sample_parses(key, grammar, picture, draws=2000, progress=False)
    sure, spot = (*posterior.parse.objects, *posterior.rivals)
    odds = np.exp(doubtful.templates.scan(picture)[0].log_ratio.max().item()) * doubtful.p_on
    assert spot.probability == pytest.approx(odds / (1 + odds), abs=0.04)
    assert sure.probability == sure.parts["mouth"].probability == 1
    assert "constant" in repr(posterior)

    with warnings.catch_warnings(action="ignore"):  # ArviZ announces its next version on import.
        import arviz
    data = posterior.to_arviz()
    assert data.posterior["present"].sel(node="face 0/mouth").shape == (4, 2000)
    assert arviz.ess(data.posterior["present"].sel(node="spot 1").values) > 400
    assert posterior.r_hat[posterior.names.index("spot 1")] < 1.02


def test_a_blank_picture_has_an_empty_posterior(key):
    posterior = inference.sample_parses(key, GRAMMAR, np.zeros((40, 40)), progress=False)
    assert (posterior.parse.objects, posterior.names) == ((), ())
