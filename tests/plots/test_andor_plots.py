import numpy as np
import pytest

from compjax import andor, plots
from compjax.models import animals


def test_graph_shows_every_sketch_of_every_branch():
    dog = animals.face("dog")
    drawn = [len(lines.get_segments()) for lines in plots.and_or_graph(dog).collections]
    assert drawn == [0] + [len(branch) for node in dog.branches[1:] for branch in node]


def test_names_stay_text():
    name = r"$\bad{$"
    ax = plots.and_or_graph(andor.AndOrGraph.from_rules({"top": [[name]], name: [[0], [6]]}, 7))
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.texts].count(name) == 2


def test_an_oriented_sketch_turns_anticlockwise():
    bits = np.zeros((1, 3, 3, 4), bool)
    bits[0, 0, 2, 1] = True
    (((x0, y0), (x1, y1)),) = plots.sketches(bits).collections[0].get_segments()
    assert 2 / 3 < x0 < x1
    assert y1 < y0 < 1 / 3


def test_templates_are_ink_on_paper_above_their_weights():
    part = andor.BernoulliMixture.from_templates([np.eye(3), 1 - np.eye(3)], 0.1, [0.75, 0.25])
    ax = plots.bernoulli_templates(part)
    np.testing.assert_array_equal(ax.images[0].get_array()[..., 0] < 0.5, np.eye(3))
    assert [text.get_text() for text in ax.texts] == ["#0  75.0%", "#1  25.0%"]


def test_error_bars_are_one_standard_error():
    curves = animals.LearningCurves(0.1, (2, 4), {"raw": np.array([[0.2, 0.0], [0.4, 0.0]])})
    bars = plots.learning_curves(curves).collections[0].get_segments()
    np.testing.assert_allclose(bars[0], [[2, 0.2], [2, 0.4]])


def test_too_many_pictures_are_refused():
    with pytest.raises(ValueError, match="limit"):
        plots.sketches(np.zeros((1000, 4)))
