import numpy as np

from compjax.inference.templates.discrimination import cluster_classes, discriminate, score_windows
from compjax.templates import FrontEnd


def test_templates_learn_to_ignore_what_misleads_a_mean():
    rng = np.random.default_rng(0)
    shared, difference, nuisance = rng.normal(size=(3, 5, 5, 12))
    labels = rng.integers(-1, 2, 3000)
    sign, present = (x.reshape(-1, 1, 1, 1) for x in (2 * labels - 1, labels >= 0))
    windows = present * (shared + 0.15 * sign * (difference + nuisance))
    windows += rng.normal(size=sign.shape) * nuisance + 0.3 * rng.normal(size=windows.shape)
    windows = windows.astype(np.float32)

    def errors(model):
        scores = np.column_stack([np.zeros(1000), score_windows(model, windows[2000:])])
        return np.mean(scores.argmax(axis=1) - 1 != labels[2000:])

    start = cluster_classes(rng, windows[:2000], labels[:2000], 1, FrontEnd())
    assert errors(start) > 0.15
    assert errors(discriminate(rng, start, windows[:2000], labels[:2000], 20)) < 0.02
