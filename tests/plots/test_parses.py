from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import twin

import compjax as cj
from compjax import plots
from compjax.scenes import Node, Parse

FIXTURES = Path(__file__).parents[1] / "fixtures"


def node(kind, top, left, side, parts=None, **more):
    center = (top + (side - 1) / 2, left + (side - 1) / 2)
    return Node(kind, 3.0, (top, left, side, side), center, 1.0, parts or {}, **more)


def test_a_parse_is_drawn_where_it_lies():
    parts = {"eye": node("eye", 6, 12, 4), "ear": node("ear", 10, 20, 4, present=False)}
    found = Parse((node("face", 4, 10, 16, parts),), (node("eye", 22, 2, 4),), (30, 40))
    ax = plots.parse(found, np.eye(30, 40))
    drawn = {(*x.get_xy().min(axis=0), *x.get_xy().max(axis=0)): x for x in ax.patches}
    face, eye = (9.5, 3.5, 25.5, 19.5), (11.5, 5.5, 15.5, 9.5)
    ear, clutter = (19.5, 9.5, 23.5, 13.5), (1.5, 21.5, 5.5, 25.5)
    assert drawn.keys() == {face, eye, ear, clutter}
    assert [box for box, patch in drawn.items() if patch.get_linestyle() == "--"] == [ear]
    assert len({drawn[box].get_edgecolor() for box in (face, eye, clutter)}) == 3
    assert [text.get_text() for text in ax.texts] == ["1: face  3.0"]


def outlined(owners, kinds):
    return Parse(tuple(node(kind, 0, 0, 1) for kind in kinds), (), owners.shape, owners=owners)


def test_outlines_are_the_edges_of_pixels_in_a_colour_for_each_class():
    owners = np.zeros((30, 40), int)
    owners[:4, :6], owners[:4, 6:9], owners[20:25, 30:] = 1, 2, 3
    picture = np.random.default_rng(0).random((30, 40, 3))
    ax = plots.parse(outlined(owners, ["_a", "_a", "$b^$"]), picture, kinds=["c", "_a", "$b^$"])
    ax.figure.canvas.draw()
    np.testing.assert_allclose(ax.images[0].get_array(), picture, atol=0.01)
    assert [x.get_text() for x in ax.get_legend().get_texts()] == ["_a (2)", "$b^$ (1)"]
    a, b = (x.get_paths()[0].vertices.reshape(-1, 2, 2) for x in ax.collections[:2])
    assert np.abs(a[:, 1] - a[:, 0]).sum() == 2 * 9 + 3 * 4
    assert set(map(tuple, b.reshape(-1, 2))) == {(x, y) for x in (29.5, 39.5) for y in (19.5, 24.5)}
    alone = plots.parse(outlined(owners // 3, ["$b^$"]), picture, kinds=["c", "_a", "$b^$"])
    colors = [tuple(x.get_edgecolor()[0]) for x in (*ax.collections[:2], alone.collections[0])]
    assert colors[0] != colors[1] == colors[2]


@pytest.mark.parametrize(("count", "side", "pitch"), [(1, 30, 30), (3, 8, 11), (7, 40, 90)])
def test_numbers_lie_beside_their_objects_and_cover_nothing(count, side, pitch):
    tile = np.pad(np.ones((side, side), int), (0, pitch - side))
    owners = np.kron(np.arange(1, count**2 + 1).reshape(count, count), tile)
    ax = plots.parse(outlined(owners, ["a"] * count**2), owners)
    ax.figure.canvas.draw()
    assert [x.get_text() for x in ax.texts] == [str(k + 1) for k in range(count**2)]
    boxes = [x.get_window_extent().padded(-1) for x in ax.texts]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    pixels = ax.transData.transform(np.argwhere(owners)[:, ::-1])
    for number, box in enumerate(boxes, start=1):
        assert not box.count_contains(pixels)
        assert ax.figure.bbox.count_contains(box.corners()) == 4
        distances = np.linalg.norm(pixels - box.corners().mean(axis=0), axis=1)
        assert distances[owners[owners > 0] == number].min() < 3 * box.height


def test_a_parse_with_nothing_visible_can_be_drawn():
    for kinds in ([], ["hidden"]):
        ax = plots.parse(outlined(np.zeros((9, 9), int), kinds), np.eye(9))
        ax.figure.canvas.draw()
        assert not ax.texts


def test_each_terminal_shows_its_templates_under_its_name():
    templates = twin.smooth_noise(0, (3, 6, 7))
    a, b = (cj.Terminal(cj.TemplateMixture.from_templates(x)) for x in np.split(templates, [2]))
    grammar = cj.Grammar({"a": a, "b": b, "either": cj.Choice(["a", "b"])})
    ax = plots.terminals(grammar)
    assert [text.get_text() for text in ax.texts] == ["a", "a", "b"]
    for image, template in zip(ax.images, templates, strict=True):
        assert twin.correlation(image.get_array()[..., 0], template) > 0.999


def test_a_classifier_has_a_row_of_examples_for_each_class():
    classifier = cj.load(FIXTURES / "exemplars_v2.cjx")
    ax = plots.classes(classifier)
    _, counts = np.unique([image.get_extent()[3] for image in ax.images], return_counts=True)
    assert tuple(counts) == classifier.model.counts
    assert [tick.get_text() for tick in ax.get_yticklabels()] == list(map(str, classifier.classes))
    assert all(np.ptp(image.get_array()) == 1 for image in ax.images)
