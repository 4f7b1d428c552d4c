from pathlib import Path

import numpy as np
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
    assert [text.get_text() for text in ax.texts] == ["face  3.0"]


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
