import numpy as np
import pytest

from compjax.inference.voting.exposure import Exposure


def test_dirt_in_a_noisy_training_picture_leaves_the_contrast_of_clean_ones_as_it_learned_it():
    stripes = 0.08 * np.sin(np.arange(128) / 3)[:, None, None]
    clean = 0.6 + stripes + np.random.default_rng(0).normal(0, 0.1, (128, 128, 1))
    dirty = clean.copy()
    dirty[:20, :20] = 0
    exposure = Exposure.of([dirty], 16)
    learned, later = (exposure.levelled(x, False, 16)[20:] for x in (dirty, clean))
    assert later.std() / learned.std() == pytest.approx(1, abs=0.25)
    assert later.mean() == pytest.approx(learned.mean(), abs=0.05)
