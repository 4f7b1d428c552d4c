import numpy as np
import pytest

from compjax import plots
from compjax.models import roc


@pytest.mark.parametrize(
    ("number", "sizes", "stars"),
    [
        ("2.3", (3, 6, 9, 12), 0),
        ("2.4", (2, 5, 10, 50), 6),
        ("2.5", (2, 5, 10, 50), 3),
        ("2.6", (12, 15, 20, 25), 3),
    ],
)
def test_figures_have_the_panels_of_the_thesis(number, sizes, stars):
    panels = plots.roc_figure(number).child_axes
    assert [panel.get_title() for panel in panels] == [f"n = {n}" for n in sizes]
    assert sum(len(line.get_xdata()) for line in panels[0].lines[3:]) == stars


def test_drawn_curves_enclose_the_exact_areas():
    world = roc.flat_world(6)
    areas = [1 - np.trapezoid(*line.get_data()[::-1]) for line in plots.roc_curves(world).lines]
    np.testing.assert_allclose(areas, [world.area_above(t) for t in ("optimal", "parts", "null")])


def test_names_stay_text_on_logarithmic_axes():
    ax = plots.roc_curves({r"$\cost{$": roc.flat_world(50).curve("parts")}, log=True)
    ax.figure.canvas.draw()
    assert ax.lines[0].get_ydata().min() < 1e-17
    assert ax.get_legend().get_texts()[0].get_text().startswith(r"$\cost{$")


def test_unknown_figure_is_refused():
    with pytest.raises(ValueError, match=r"2\.3, 2\.4"):
        plots.roc_figure("2.7")
