from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
import twin

from compjax import TemplateMixture, inference


def test_a_mask_weights_the_correlation_and_its_null():
    rng = np.random.default_rng(0)
    templates, masks, image = rng.normal(size=(2, 4, 5)), rng.random((2, 4, 5)), rng.random((4, 5))
    model = replace(TemplateMixture.from_templates(templates), masks=jnp.asarray(masks))
    for t, found in enumerate(np.asarray(model.align([image]).evidence[0])):
        w = masks[t].ravel()
        cov = np.cov(image.ravel(), templates[t].ravel(), aweights=w)
        s, n = cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1]), w.sum() ** 2 / (w**2).sum()
        expected = twin.log_ratio(model.law, t, "gaussian", s, n) + np.log(0.5)
        assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_the_learned_mask_is_the_object(key):
    rng = np.random.default_rng(0)
    disc = np.hypot(*(np.indices((10, 10)) - 4.5)) < 4
    images = 3 * rng.normal(size=(80, 10, 10))
    images[:, disc] = rng.normal(size=disc.sum()) + 0.2 * rng.normal(size=(80, disc.sum()))
    fit = inference.fit_templates(key, images[:60], 1, (10, 10), mask="learn", progress=False)
    plain = inference.fit_templates(key, images[:60], 1, (10, 10), progress=False).model
    assert (np.diff(fit.objective) >= 0).all()
    assert ((fit.model.masks[0] > 0.5) == disc).mean() > 0.95
    assert fit.model.log_ratio(images[60:]).mean() > 2 * plain.log_ratio(images[60:]).mean()
