from pathlib import Path

import brick_twin as twin
import jax
import numpy as np
import pytest
from brick_twin import WORD, alike, leaning, left_state, same
from numpy.testing import assert_allclose, assert_array_equal

import compjax as cj
from compjax.bricks import product_form

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def prior():
    return product_form(cj.Backbone(WORD), [leaning(), alike()])


@pytest.fixture(scope="module")
def rows(prior):
    return prior.backbone.interpretations()


@pytest.mark.parametrize("draws", [None, 50_000])
def test_samples_follow_the_law(key, prior, rows, draws):
    model = product_form(prior.backbone, prior.constraints, key=key, draws=draws)
    x = jax.jit(lambda model: model.sample(key, (20_000,)))(model)
    assert_allclose(twin.frequencies(rows, x), np.exp(prior.log_prob(rows)), atol=0.008)


def test_the_error_of_an_estimated_normaliser_is_its_true_spread(key, prior, rows):
    def miss(key):
        model = product_form(prior.backbone, prior.constraints, key=key, draws=2000)
        return jax.nn.logsumexp(model.log_prob(rows)) / model.log_normaliser_error

    misses = np.asarray(jax.jit(jax.vmap(miss))(jax.random.split(key, 200)))
    assert_allclose([misses.mean(), misses.std()], [0, 1], atol=0.2)


def test_saving_keeps_the_law_and_no_function(tmp_path, prior, rows):
    cj.save(tmp_path / "prior.cjx", prior)
    for attributes in [left_state, same], {"pair": same, "word": left_state}:
        loaded = cj.load(tmp_path / "prior.cjx", attributes=attributes)
        assert_array_equal(loaded.log_prob(rows), prior.log_prob(rows))
    with pytest.raises(ValueError, match=r"pass attributes=.*'word', 'pair'"):
        cj.load(tmp_path / "prior.cjx")
    with pytest.raises(ValueError, match="'word' is not the one that it was saved with"):
        cj.load(tmp_path / "prior.cjx", attributes=[same, left_state])
    with pytest.raises(ValueError, match="only be inspected"):
        cj.load(tmp_path / "prior.cjx", attributes=False).log_prob(rows)


def test_files_of_the_first_format_open(prior, rows):
    backbone = cj.load(FIXTURES / "backbone_v1.cjx")
    assert backbone.names == tuple(WORD)
    assert_allclose(np.exp(backbone.log_prob(rows)), twin.solve(WORD, []).p0, rtol=1e-5)
    loaded = cj.load(FIXTURES / "perturbed_prior_v1.cjx", attributes=[left_state, same])
    assert_allclose(loaded.log_prob(rows), prior.log_prob(rows), rtol=1e-5)
