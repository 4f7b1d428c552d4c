"""Objects at any scale, angle and mirroring, and parts with poses of their own."""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import ndimage
from tiny_scenes import PATTERNS, face, faces, painted, terminal

import compjax as cj
from compjax import inference
from compjax.templates import ExponentialLaw, PoseGrid

GRAMMAR = faces()
SEARCH = {"scales": (0.8, 1, 1.25), "rotations": (0, 45, 90, 200), "mirror": True}
SIZE = (44, 48)


def pose(node):
    return node.scale, node.rotation, node.mirrored


@pytest.mark.slow
def test_sampled_objects_lie_inside_and_are_found_once_at_their_pose():
    right, seen = [], set()
    for key in jax.random.split(jax.random.key(0), 20):
        picture, truth = GRAMMAR.sample(key, SIZE, {"face": 1}, overhang=False, **SEARCH)
        (true,), found = truth.objects, inference.parse(GRAMMAR, picture, **SEARCH).objects
        corner, size = np.split(np.array(true.box), 2)
        assert (corner > -1e-3).all()
        assert (corner + size < np.add(SIZE, 1e-3)).all()
        right.append([pose(x) for x in found] == [pose(true)])
        seen.update(enumerate(pose(true)))
        if right[-1]:
            np.testing.assert_allclose(found[0].parts["left"].box, true.parts["left"].box, atol=0.8)
    assert len(seen) == 3 + 4 + 2
    assert np.mean(right) >= 0.9


def test_a_turned_and_mirrored_picture_gives_the_turned_parse():
    picture = painted(SIZE[::-1], *face(20, 24))
    (upright,) = inference.parse(GRAMMAR, picture, **SEARCH).objects
    (turned,) = inference.parse(GRAMMAR, np.rot90(picture[:, ::-1]), **SEARCH).objects
    assert (pose(upright), pose(turned)) == ((1, 0, False), (1, 90, True))
    assert turned.score == pytest.approx(upright.score, abs=0.01)
    for role, part in upright.parts.items():
        assert turned.parts[role].center == pytest.approx(part.center[::-1])
        assert pose(turned.parts[role]) == pose(turned)
    assert turned.box[2:] == pytest.approx(upright.box[:1:-1])


def test_angles_share_the_chance_of_being_on():
    picture = painted(SIZE, *face(20, 24))
    every, fewer = (
        inference.parse(GRAMMAR, picture, **SEARCH | {"mirror": x}).objects[0] for x in (1, 0)
    )
    assert fewer.score - every.score == pytest.approx(np.log(2), abs=1e-3)


@pytest.mark.parametrize("scales", [(0.5,), (0.7, 0.9, 1.1)])
@pytest.mark.slow
def test_white_noise_holds_nothing_at_any_scale(scales):
    for noise in np.random.default_rng(0).normal(size=(5, *SIZE)):
        found = inference.parse(GRAMMAR, noise, **SEARCH | {"scales": (*scales, 1.25)})
        assert found.objects == ()


@pytest.mark.slow
def test_scales_that_are_octaves_apart_score_as_they_do_alone():
    picture, _ = GRAMMAR.sample(jax.random.key(0), (70, 70), {"face": 1}, scales=(1.0,))
    together, alone = (GRAMMAR.log_ratio(picture[None], x)[0] for x in ((1, 2.5), (1,)))
    assert alone > 20
    near, far = ((side - 12) * (side - 14) for side in (70, 28))  # The places where its parts fit.
    assert together - alone == pytest.approx(np.log(near / (near + far)), abs=1e-2)


def test_format_2_keeps_the_poses_of_parts():
    grammar = cj.load(Path(__file__).parents[2] / "fixtures/posed_grammar_v2.cjx")
    (arm,) = grammar.kinds["figure"].parts
    assert (arm.scales, arm.rotations, arm.rotation_weights) == ((1, 1.5), (0, 90), (3, 1))


@pytest.mark.slow
def test_parts_and_terminals_report_poses_of_their_own():
    grid = PoseGrid((9, 9), scales=(1.0, 1.4))
    body = cj.TemplateMixture.from_templates(PATTERNS[:1], grid, ExponentialLaw(30.0))
    arm = cj.Part("arm", (0, 14), scales=(1, 1.5), rotations=(0, 90), rotation_weights=(3, 1))
    kinds = {"body": cj.Terminal(body), "arm": terminal(PATTERNS[1:2], 30.0)}
    grammar = cj.Grammar({**kinds, "figure": cj.Composition([cj.Part("body"), arm])})
    picture = painted((30, 44))
    picture[9:22, 6:19] += ndimage.zoom(PATTERNS[0], 13 / 9, grid_mode=True, mode="nearest")
    picture[11:20, 22:31] += np.rot90(PATTERNS[1])

    found = inference.parse(grammar, picture)
    (figure,) = found.objects
    assert [pose(x) for _, x in figure.walk()] == [(1, 0, False), (1.4, 0, False), (1, 90, False)]
    assert figure.parts["body"].box == pytest.approx((9.2, 6.2, 12.6, 12.6), abs=1e-3)

    rarer = replace(arm, rotation_weights=(15, 1))
    other = cj.Grammar({**kinds, "figure": cj.Composition([cj.Part("body"), rarer])})
    cost = found.log_posterior - inference.parse(other, picture).log_posterior
    assert cost == pytest.approx(np.log(4), abs=1e-3)
    with pytest.raises(ValueError, match="scales and rotations multiply to over"):
        cj.Grammar({**kinds, "it": cj.Composition([cj.Part("arm", rotations=np.arange(2000) / 9)])})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rotations": "all"}, 'rotations must be "any"'),
        ({"rotations": [np.nan]}, 'rotations must be "any"'),
        ({"rotations": np.arange(9000) / 25}, "over the limit of 8,192"),
        ({"n_objects": -1}, "n_objects"),
        ({"n_objects": 5000}, "over the limit of 2,048"),
        ({"threshold": np.nan}, "threshold must be a finite"),
    ],
)
def test_a_bad_search_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        inference.parse(GRAMMAR, painted(SIZE), **options)
