from types import SimpleNamespace

import numpy as np
import pytest
import twin
from matplotlib.figure import Figure

from compjax import TemplateMixture, plots
from compjax.andor import BernoulliMixture
from compjax.figures.canvas import template_pictures
from compjax.inference import Fit, Status
from compjax.templates import PoseGrid


@pytest.mark.parametrize(
    ("shape", "ndim"), [((9,), 1), ((4, 5), 2), ((4, 5, 3), 2), ((3, 4, 5), 3)]
)
def test_each_template_is_drawn_with_its_weight(shape, ndim):
    templates = twin.smooth_noise(0, (4, *shape))
    ax = Figure().add_subplot()
    model = TemplateMixture.from_templates(templates, PoseGrid(shape[:ndim]))
    assert plots.templates(model, ax=ax) is ax
    assert [text.get_text() for text in ax.texts] == [f"#{i}  25.0%" for i in range(4)]
    assert len(ax.lines if ndim == 1 else ax.images) == 4


def test_the_outline_lies_where_the_template_was_found():
    templates = twin.smooth_noise(0, (2, 6, 7))
    images, _, centers = twin.planted(0, templates, 6, (10, 12), noise=0.1)
    ax = plots.aligned(TemplateMixture.from_templates(templates), images)
    left, right, bottom, top = ax.images[0].get_extent()
    outline = ax.patches[0].get_xy()
    x, y = (outline.min(axis=0) + outline.max(axis=0)) / 2
    found = (10 * (y - top) / (bottom - top) - 0.5, 12 * (x - left) / (right - left) - 0.5)
    np.testing.assert_allclose(found, centers[0], atol=1e-5)


def test_a_fit_is_drawn_step_by_step():
    history = tuple(TemplateMixture.from_templates(twin.smooth_noise(i, (2, 4, 4))) for i in (0, 1))
    fit = Fit(history[-1], np.array([1.0, 3.0]), 1, Status.CONVERGED, history)
    assert plots.objective(fit).lines[0].get_ydata().tolist() == [1, 3]
    last = plots.evolution(fit).images[-1].get_array()[..., 0]
    assert twin.correlation(last, fit.model.templates[1]) == pytest.approx(1, abs=1e-5)
    with pytest.raises(ValueError, match="keep_history"):
        plots.evolution(Fit(fit.model, fit.objective, 1, fit.status))


def test_evidence_is_drawn_by_its_templates_alone_or_else_blank():
    bits = np.eye(3, dtype=np.float32)[None]
    linear = SimpleNamespace(templates=bits, poses=PoseGrid((3, 3)), front_end=None)
    for evidence in (linear, BernoulliMixture.from_templates(bits, 0.1)):
        np.testing.assert_allclose(np.mean(template_pictures(evidence), axis=-1), bits, atol=1e-6)
    (blank,) = template_pictures(np.sum)
    assert np.ptp(blank) == 0
