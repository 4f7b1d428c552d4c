import itertools

import arviz
import numpy as np
import pytest
import shapes
from canned import node

from compjax.inference.scenes.independent import independent_posterior
from compjax.scenes import Parse

SCORES = np.array([2.5, 0.7, -0.4, -2.0, -7.0])
NODES = tuple(node("disc", score, 0, 10 * index) for index, score in enumerate(SCORES))


@pytest.mark.parametrize("total", [None, 0, 1, 3, 5])
def test_the_draws_follow_the_enumerated_law(total):
    states = np.array(list(itertools.product([0, 1], repeat=len(SCORES))))
    law = np.exp(states @ SCORES) * (total is None or states.sum(axis=1) == total)
    law /= law.sum()
    best, every = (Parse(x, (), (10, 50)) for x in (NODES[: 2 if total is None else total], NODES))
    found = independent_posterior(np.random.default_rng(0), best, every, 2, 2000, total is not None)
    drawn = [[x in parse.objects for x in NODES] for parse in found.draws]
    np.testing.assert_allclose(np.equal(drawn, states[:, None]).all(2).mean(1), law, atol=0.025)
    marginals = law @ states
    np.testing.assert_allclose(found.probability, marginals[marginals > 0.01], atol=0.025)
    assert [x.probability for x in found.parse.objects + found.rivals] == found.probability.tolist()
    last = found.draws[-1]
    assert [last.masks[5, x.box[1]] for x in last.objects] == [*range(1, len(last.objects) + 1)]


def test_a_detectors_posterior_has_its_parse_and_goes_to_arviz(key, detector):
    picture, truth = shapes.discs(50, ["red", "blue"])
    found, parse = detector.posterior(key, picture, draws=50), detector.parse(picture)
    assert found.parse.to_dict() == parse.to_dict()
    np.testing.assert_array_equal(found.parse.masks, parse.masks)
    assert found.names[0] in repr(found)
    record = found.to_arviz()
    assert record.posterior["present"].shape == (4, 50, len(found.names))
    means = arviz.summary(record, var_names=["n_objects", "row"], kind="stats")["mean"]
    assert means["n_objects"] == pytest.approx(2, abs=0.3)
    assert abs(means[f"row[{found.names[0]}]"] - truth[:, 0] - truth[:, 2] / 2).min() < 3
    counted = detector.posterior(key, picture, draws=10, n_objects=1)
    assert {len(x.objects) for x in counted.draws} == {1}


def test_a_blank_picture_has_a_posterior(key, detector):
    found = detector.posterior(key, np.zeros((96, 128, 3)), draws=10)
    assert (found.parse.objects, found.draws[0].objects) == ((), ())
    assert found.to_arviz().posterior["n_objects"].shape == (4, 10)
