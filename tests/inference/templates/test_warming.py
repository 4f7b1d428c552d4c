"""A large fit begins on mini-batches, and ends where full EM would."""

import numpy as np
import pytest
import twin

from compjax import inference
from compjax.inference.templates import warming

pytestmark = pytest.mark.slow

TEMPLATES = twin.smooth_noise(0, (3, 7, 8))
IMAGES = twin.planted(0, TEMPLATES, 8192, (9, 10), noise=2.5)[0]


def fit(key, **options):
    return inference.fit_templates(key, IMAGES, 3, (7, 8), progress=False, **options)


def test_fewer_full_steps_reach_as_high_whether_or_not_images_stream(key, monkeypatch):
    warm, streamed = fit(key), fit(key, stream=True)
    monkeypatch.setattr(warming, "_LEAST_DRAWS", np.inf)
    cold = fit(key)
    assert warm.converged
    assert warm.steps < cold.steps
    assert warm.objective[0] > cold.objective[0]
    assert warm.objective[-1] > cold.objective[-1] - 1e-3 * abs(cold.objective[-1])
    np.testing.assert_allclose(streamed.model.templates, warm.model.templates, atol=2e-3)
