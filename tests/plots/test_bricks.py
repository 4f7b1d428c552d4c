import numpy as np
import pytest
from brick_twin import WORD, alike, leaning
from numpy.testing import assert_allclose, assert_array_equal

import compjax as cj
from compjax import inference, plots


@pytest.fixture(scope="module")
def fit():
    return inference.perturb(cj.Backbone(WORD), [leaning(), alike()])


def test_an_interpretation_marks_its_states_and_edges(fit):
    ax = plots.interpretation(fit.model, [0, 1, 2, 1])
    assert [t.get_text() for t in ax.texts] == ["word", "pair\n= 1", "left\n= 2", "right\n= 1"]
    assert [t.xy[1] for t in ax.texts] == [0, 1, 2, 2]
    assert [len(lines.get_segments()) for lines in ax.collections] == [3, 2]
    with pytest.raises(ValueError, match="no interpretation"):
        plots.interpretation(fit.model, [1, 0, 0, 0])


def test_names_stay_text():
    ax = plots.brick_graph(cj.Backbone({r"$\broken{$": cj.Brick([0.5, 0.5])}))
    ax.figure.canvas.draw()
    assert ax.texts[0].get_text() == r"$\broken{$"


def test_a_wide_graph_has_dots_and_a_huge_one_is_refused():
    def flat(count):
        return cj.Backbone({str(index): cj.Brick(p_on=0.5) for index in range(count)})

    assert len(plots.brick_graph(flat(200)).collections[-1].get_offsets()) == 200
    with pytest.raises(ValueError, match="limit is 2,000"):
        plots.brick_graph(flat(2001))


def test_attribute_laws_show_before_and_after(fit):
    ax = plots.attribute_laws(fit)
    heights = [[bar.get_height() for bar in panel.patches] for panel in ax.child_axes]
    assert_allclose(heights, [[0.6, 0.4, 0.9, 0.1], [0.55, 0.45, 0.2, 0.8]], atol=1e-5)
    with pytest.raises(ValueError, match="of the 2 constraints"):
        plots.attribute_laws(fit, [2])


def test_the_trace_names_its_witness(fit):
    ax = plots.kl_trace(fit)
    assert_array_equal(np.asarray(ax.lines[0].get_ydata()), fit.objective)
    assert ax.get_ylabel() == "KL(constructed witness, P)"
