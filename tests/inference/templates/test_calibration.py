import numpy as np
import pytest
import twin
from scipy import special, stats

import compjax as cj
from compjax import inference
from compjax.templates import PoseGrid

MODEL = cj.TemplateMixture.from_templates(twin.smooth_noise(0, (2, 8, 8), blur=2))


def test_white_noise_gives_back_the_number_of_pixels():
    model = inference.calibrate(MODEL, np.random.default_rng(0).normal(size=(4, 200, 200)))
    np.testing.assert_allclose(model.null_sizes, 64, rtol=0.03)


def test_predicted_tails_hold_on_a_held_out_smooth_background():
    seen, unseen = twin.smooth_noise(1, (2, 400, 400))
    model = inference.calibrate(MODEL, [seen])
    (found,) = model.scan(unseen, correlations=True)
    n = np.asarray(model.null_sizes)[..., None]
    threshold = 2 * stats.beta.isf(0.01, (n - 2) / 2, (n - 2) / 2) - 1
    assert (n < 25).all()
    assert (found.correlations > threshold).mean() == pytest.approx(0.01, rel=0.4)

    s = found.correlations[:, 3, 4].astype(float)
    each = [twin.log_ratio(model.law, t, "sphere", s[t], n[t].item()) for t in (0, 1)]
    assert found.log_ratio[3, 4] == pytest.approx(special.logsumexp(each, b=0.5), abs=1e-3)


def test_colour_needs_its_own_background_and_says_so_before_fitting(key, monkeypatch):
    monkeypatch.delattr("compjax.inference.templates.corpus.Corpus.prepare")
    with pytest.raises(ValueError, match="built-in photographs are grey"):
        inference.fit_templates(key, np.ones((4, 9, 9, 3)), 1, (8, 8), null="natural")


def test_each_pose_has_its_own_null():
    stripes = np.tile([1.0, 1, -1, -1, 1, 1], (1, 6, 1))
    model = cj.TemplateMixture.from_templates(stripes, PoseGrid((6, 6), rotations=(0, 90)))
    upright_grain = twin.smooth_noise(0, (1, 200, 200), blur=(3, 0.3))
    ((upright, turned),) = inference.calibrate(model, upright_grain).null_sizes
    assert turned > 3 * upright


@pytest.mark.parametrize(
    ("photos", "message"), [([np.ones((40, 40))], "blank"), ([np.eye(5)], "can hold a template")]
)
def test_a_useless_background_is_refused(photos, message):
    with pytest.raises(ValueError, match=message):
        inference.calibrate(MODEL, photos)
