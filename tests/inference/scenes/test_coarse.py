"""The coarse-to-fine search, beside the search of everything."""

from dataclasses import replace

import jax
import numpy as np
import pytest
import twin
from scipy import ndimage

import compjax as cj
from compjax import inference
from compjax.front_ends.built_in import FrontEnd
from compjax.inference.scenes import coarse

SCALES = (0.8, 0.9, 1.0, 1.12, 1.25)
PATTERN = twin.smooth_noise(0, (1, 32, 44), blur=2.5)[0]


def mixture(template, front):
    grid = cj.templates.PoseGrid(template.shape[:2])
    return replace(cj.TemplateMixture.from_templates(template[None], grid), front_end=front)


def pairs(front):
    """The two halves of the pattern, as parts."""
    stride = front.stride if front else 1
    shrunk = PATTERN if front else PATTERN[::3, ::3][:10, :14]
    halves = np.split(front(shrunk)[:, :10] if front else shrunk, 2, axis=1)
    models = [mixture(x, front) for x in halves]
    gap = stride * halves[0].shape[1] / 2
    parts = [cj.Part("left", (0, -gap), reach=2), cj.Part("right", (0, gap), reach=2)]
    kinds = dict(zip(("left", "right"), (cj.Terminal(x, p_on=1e-10) for x in models), strict=True))
    return cj.Grammar(kinds | {"pair": cj.Composition(parts, p_on=1e-10)}), shrunk


def scene(pattern, side, count):
    rng = np.random.default_rng(0)
    picture = 0.3 * rng.normal(size=(side, side))
    for index in range(count):
        own = ndimage.zoom(pattern, SCALES[2 * index % 5], order=1)
        row, column = (np.array(divmod(index, 3)) + 0.1) * side // 3.4 % (side - 60)
        picture[int(row) :, int(column) :][: len(own), : own.shape[1]] += own
    return picture


@pytest.fixture
def looks(monkeypatch):
    """Small pictures are searched coarse to fine too. It lists the tiles of each look."""
    sizes, only = [], coarse.only
    monkeypatch.setattr(coarse, "LEAST_TILES", 0)
    monkeypatch.setattr(coarse, "only", lambda *x: sizes.append(len(x[1])) or only(*x))
    return sizes


@pytest.mark.slow
@pytest.mark.parametrize(("front", "side"), [(None, 500), (FrontEnd(stride=4), 1800)])
def test_the_objects_are_those_of_the_full_search(front, side, looks, monkeypatch):
    grammar, pattern = pairs(front)
    picture = scene(pattern, side, 3)
    quick = inference.parse(grammar, picture, SCALES).objects
    first, second, _ = looks
    assert (
        first + second
        < 0.7 * grammar.lattice(picture.shape, grammar.poses(SCALES, (0,), False)).count
    )

    monkeypatch.setattr(coarse, "LEAST_TILES", np.inf)
    full = inference.parse(grammar, picture, SCALES).objects
    assert len(full) == 3
    assert [(x.center, x.scale) for x in quick] == [(x.center, x.scale) for x in full]
    np.testing.assert_allclose([x.score for x in quick], [x.score for x in full], rtol=0.01)


@pytest.mark.slow
def test_where_anything_passes_all_is_searched(looks):
    grammar, pattern = pairs(None)
    options = {"threshold": -60.0, "max_objects": 32}
    arguments = grammar, scene(pattern, 500, 3)[None], SCALES
    eager = inference.best_parses(*arguments, **options)
    assert len(looks) == 1
    full = jax.jit(lambda x: inference.best_parses(grammar, x, SCALES, **options))(arguments[1])
    np.testing.assert_allclose(eager.score, full.score, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
def test_where_an_object_is_faint_all_is_searched(looks):
    grammar, pattern = pairs(None)
    picture = scene(pattern, 500, 2)
    weakest = inference.parse(grammar, picture, SCALES).objects[-1]
    assert len(looks) == 3
    near = inference.parse(grammar, picture, SCALES[1:2], n_objects=2).objects[-1]
    looks.clear()
    found = inference.parse(grammar, picture, SCALES, threshold=near.score - 2).objects
    assert len(looks) == 1
    assert weakest.center in [x.center for x in found]


@pytest.mark.parametrize(
    ("scales", "rotations", "mirror", "is_worth"),
    [
        ((1.0,), (0,), True, False),
        ((0.5, 1.0, 2.0), (0,), False, False),
        (SCALES, (0,), True, True),
        ((1.0,), range(0, 360, 10), False, True),
    ],
)
def test_every_level_has_a_coarse_one_nearby(scales, rotations, mirror, is_worth, looks):
    grammar, _ = pairs(None)
    poses = grammar.poses(scales, list(rotations), mirror)
    lattice = grammar.lattice((300, 300), poses)
    search = coarse.CoarseToFine.of(grammar, poses, lattice)
    assert (search is not None) == is_worth
    chosen = [poses[x] for x in set(lattice.level[search.coarse])] if search else poses
    corner = np.array(grammar.symbols[-1].extent) / 2
    for pose in poses:
        gaps = [
            np.linalg.norm((x.scale * x.turn - pose.scale * pose.turn) @ corner)
            / max(x.scale, pose.scale)
            for x in chosen
            if x.mirrored == pose.mirrored
        ]
        assert min(gaps) <= 2
