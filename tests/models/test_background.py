import jax
import jax.numpy as jnp
import numpy as np
import pytest
import twin
from scipy import special, stats

import compjax as cj
from compjax import inference, models
from compjax.models.background.model import cut_patches
from compjax.templates.flat import Flat

PHOTOS = cj.datasets.photos()
HELD_OUT = np.concatenate([cut_patches(photo, (9, 9))[::9] for photo in PHOTOS[1::2]])
SMALL = {"n_templates": 4, "shape": (7, 7), "patch": (9, 9), "max_patches": 1500, "progress": False}


def test_log_ratio_follows_the_formula(background):
    model = jax.device_get(background.mixture)
    weight, shape, rate = (float(x) for x in jax.tree.leaves(model.flat))
    patches = [*HELD_OUT[::60], np.zeros((9, 9)), np.tri(9) / 2]
    for patch, found in zip(patches, background.log_ratio(patches).tolist(), strict=True):
        terms = []
        for window in np.lib.stride_tricks.sliding_window_view(patch, (7, 7)).reshape(-1, 7, 7):
            u = window.var() + 1 / 12 / 255**2
            null = stats.norm.logpdf(u, 5461.25 / 255**2, 4884.58 / 255**2 / 7)
            terms.append(np.log(weight) + stats.gamma.logpdf(u, shape, scale=1 / rate) - null)
            for t, template in enumerate(model.templates):
                s, prior = twin.correlation(window, template), (1 - weight) * model.weights[t] / 2
                terms += [
                    np.log(prior) + twin.log_ratio(model.law, t, "gaussian", x, 49) for x in (s, -s)
                ]
        assert found == pytest.approx(special.logsumexp(terms) - np.log(9), abs=5e-3)


def test_the_improved_model_is_better_on_other_photographs(background, key):
    basic = models.fit_background(key, PHOTOS[::2], improved=False, **SMALL)
    assert basic.flat.shape == 1 > background.flat.shape
    assert background.log_ratio(HELD_OUT).mean() > basic.log_ratio(HELD_OUT).mean()


def test_em_never_falls(background):
    model, batches, trace = background.mixture, background.mixture.pack(HELD_OUT), []
    for _ in range(10):
        model, info = inference.em_step(model, batches=batches, exact=True)
        trace.append(float(info.objective))
    assert np.diff(trace).min() > -1e-4
    assert trace[-1] > trace[0]


def test_the_gamma_fit_is_scipys():
    u = np.random.default_rng(0).gamma(0.5, 0.01, 400)
    flat = Flat(0.5, 1.0, 1.0).fit(Flat.statistics(jnp.asarray(u)).sum(axis=0), 500.0)
    shape, _, scale = stats.gamma.fit(u, floc=0)
    np.testing.assert_allclose(jax.tree.leaves(flat), [0.8, shape, 1 / scale], rtol=1e-4)


def test_the_full_range_follows_the_type(background):
    levels = np.rint(HELD_OUT[:20] * 255)
    expected = background.log_ratio(levels / 255)
    for same in (levels.astype(np.uint8), levels.astype(np.uint16) * 257):
        np.testing.assert_allclose(background.log_ratio(same), expected, rtol=1e-4)
    np.testing.assert_allclose(background.log_ratio(levels, full_range=255), expected, rtol=1e-4)
    with pytest.raises(ValueError, match="give full_range"):
        background.log_ratio(levels)
