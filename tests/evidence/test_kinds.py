"""One table of all the kinds of evidence, each held to a plain NumPy twin of its log-ratio."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special, stats

import compjax as cj
from compjax import distributions, inference
from compjax.andor import AndOrGraph, BernoulliMixture
from compjax.core.poses import Pose
from compjax.evidence import Margins
from compjax.evidence.interface import BaseEvidence
from compjax.scenes.survey import survey
from compjax.templates import ExponentialLaw

RNG = np.random.default_rng(0)
PATTERNS = RNG.normal(size=(2, 5, 5))
UNITS = stats.zscore(PATTERNS.reshape(2, -1), axis=1).reshape(2, 5, 5) / 5
BITS = PATTERNS > 0
SIZE, CENTER = (12, 20), (6, 13)
UNDER = np.s_[4:9, 11:16]


def gaussian(window, visible=True, *, mean):
    """Unit Gaussian pixels about `mean`, against those about 0."""
    return jnp.sum(visible * (mean * window - mean**2 / 2))


def correlations(window, visible):
    return np.array([np.corrcoef(window[visible], x[visible])[0, 1] for x in PATTERNS])


def mixture_twin(window, visible):
    s, n = correlations(window, visible), visible.sum()
    law = np.log(8 / -np.expm1(-16)) - 8 * (1 - s)
    return special.logsumexp(law - stats.norm.logpdf(s, scale=n**-0.5), b=0.5)


def margins_twin(window, visible):
    s = correlations(window, visible)
    each = [-9, -8] + np.array([12, 10]) * np.arctanh(s) - 3 * np.log(1 - s**2)
    return special.logsumexp(visible.mean() * each, b=[0.3, 0.7])


def gaussian_twin(window, visible):
    ratios = stats.norm.logpdf(window, 2 * PATTERNS[0]) - stats.norm.logpdf(window)
    return ratios[visible].sum()


def bits_twin(p, q):
    def twin(window, visible):
        ratios = stats.bernoulli.logpmf(window, np.where(BITS, 1 - p, q))
        ratios -= stats.bernoulli.logpmf(window, q)
        return special.logsumexp(ratios[:, visible].sum(axis=1), b=[0.3, 0.7])

    return twin


class Kind(NamedTuple):
    held: Any
    twin: Any
    binary: bool = False

    @property
    def grammar(self):
        return cj.Grammar({"mark": cj.Terminal(self.held, p_on=1e-4)})

    def picture(self, seed=1):
        rng = np.random.default_rng(seed)
        picture = 1.0 * (rng.random(SIZE) < 0.05) if self.binary else rng.normal(size=SIZE)
        picture[UNDER] = BITS[0] if self.binary else picture[UNDER] + 2 * PATTERNS[0]
        return picture


def floats(*values):
    return [jnp.asarray(x, float) for x in values]


FUNCTION = Partial(gaussian, mean=jnp.asarray(2 * PATTERNS[0], float))
KINDS = {
    "mixture": Kind(
        cj.TemplateMixture.from_templates(PATTERNS, law=ExponentialLaw(jnp.asarray(8.0))),
        mixture_twin,
    ),
    "margins": Kind(
        Margins(*floats(UNITS[..., None], [0.3, 0.7], [12, 10], [-9, -8]), curvature=3.0),
        margins_twin,
    ),
    "function": Kind(
        cj.Evidence(FUNCTION, shape=(5, 5)), lambda x, seen: gaussian_twin(x, seen) * seen.all()
    ),
    "function of a mask": Kind(cj.Evidence(FUNCTION, (5, 5), takes_mask=True), gaussian_twin),
    "part": Kind(
        BernoulliMixture.from_templates(BITS, 0.05, [0.3, 0.7]), bits_twin(0.05, 0.05), True
    ),
    "graph": Kind(
        AndOrGraph.from_rules(
            {"root": list(BITS)},
            (5, 5),
            {"root": [0.3, 0.7]},
            foreground_noise=0.1,
            background_noise=0.05,
        ),
        bits_twin(0.1, 0.05),
        True,
    ),
}


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


def twin_map(kind, picture, visible):
    windows = [sliding_window_view(np.pad(x, 2), (5, 5)) for x in (picture, visible)]
    rows = zip(*windows, strict=True)
    return np.array([[kind.twin(*pair) for pair in zip(*row, strict=True)] for row in rows])


def engine_map(grammar, picture):
    return np.asarray(survey(grammar, picture, [Pose()]).evidence.log_ratio[0, 0, :12, :20])


def test_the_table_has_every_kind():
    def leaves(cls):
        return set().union(*map(leaves, cls.__subclasses__())) or {cls}

    assert leaves(BaseEvidence) == {type(cj.Terminal(x.held).evidence) for x in KINDS.values()}


def test_every_window_scores_as_the_twin_says(kind):
    expected = twin_map(kind, kind.picture(), np.ones(SIZE, bool))
    np.testing.assert_allclose(engine_map(kind.grammar, kind.picture()), expected, atol=2e-3)
    found = kind.grammar.log_ratio([kind.picture()])[0]
    assert found == pytest.approx(special.logsumexp(expected, b=1 / expected.size), abs=2e-3)


def test_masked_pixels_are_left_out_whatever_they_hold(kind):
    missing = np.zeros(SIZE, bool)
    missing[3:6, 12] = missing[7, 4:7] = True
    expected = twin_map(kind, kind.picture(), ~missing)
    masked = np.ma.masked_array(np.where(missing, np.nan, kind.picture()), missing)
    np.testing.assert_allclose(engine_map(kind.grammar, masked), expected, atol=2e-3)


def test_a_picture_that_is_all_masked_says_nothing(kind):
    masked = np.ma.masked_array(kind.picture()[None], True)
    assert kind.grammar.log_ratio(masked)[0] == pytest.approx(0, abs=1e-5)


def test_the_mark_is_found_and_a_masked_one_is_not(kind):
    (found,) = inference.parse(kind.grammar, kind.picture()).objects
    assert (found.center, found.template, found.box) == (CENTER, 0, (4, 11, 5, 5))
    masked = np.ma.masked_array(kind.picture())
    masked[UNDER] = np.ma.masked
    assert not inference.parse(kind.grammar, masked).objects


@pytest.mark.slow
def test_a_turned_and_enlarged_mark_is_found(kind):
    picture = np.kron(np.rot90(kind.picture()), np.ones((3, 3)))
    parse = inference.parse(kind.grammar, picture, (3,), rotations=(0, 90, 180), n_objects=1)
    assert parse.objects[0].rotation == 90
    np.testing.assert_allclose(parse.objects[0].center, (3 * 6 + 1, 3 * 6 + 1), atol=1.5)


@pytest.mark.slow
def test_the_posterior_has_the_twins_odds_and_under_a_mask_the_priors(kind, key):
    posterior = inference.sample_parses(
        key, kind.grammar, kind.picture(), draws=500, progress=False
    )
    log_odds = kind.twin(kind.picture()[UNDER], np.ones((5, 5), bool)) + np.log(1e-4)
    assert posterior.parse.objects[0].probability == pytest.approx(
        special.expit(log_odds), abs=0.06
    )
    masked = np.ma.masked_array(kind.picture(), True)
    posterior = inference.sample_parses(key, kind.grammar, masked, draws=500, progress=False)
    count = posterior.mcmc.get_samples()["n_objects"].mean()
    assert count == pytest.approx(1e-4 * np.prod(SIZE), abs=0.02)


@pytest.mark.slow
def test_the_gradient_agrees_with_a_difference(kind):
    pictures = kind.picture()[None]
    value = jax.jit(lambda grammar: grammar.log_ratio(pictures)[0])
    slopes = jax.grad(value)(kind.grammar)
    length = np.sqrt(sum(np.sum(np.square(x)) for x in jax.tree.leaves(slopes)))
    ahead, behind = (
        value(jax.tree.map(lambda x, y, step=step: x + step * y / length, kind.grammar, slopes))
        for step in (2e-3, -2e-3)
    )
    assert length > 1
    assert (ahead - behind) / 4e-3 == pytest.approx(length, rel=0.02)


def test_a_file_gives_the_same_answers(kind, tmp_path):
    cj.save(tmp_path / "grammar.cjx", kind.grammar)
    loaded = cj.load(tmp_path / "grammar.cjx", evidence=gaussian)
    pictures = [kind.picture()]
    np.testing.assert_allclose(loaded.log_ratio(pictures), kind.grammar.log_ratio(pictures), 1e-6)


def test_numpyro_scores_it_and_only_a_mixture_is_sampled(kind, key):
    law = distributions.ObjectPicture(kind.grammar, SIZE)
    expected = kind.grammar.log_ratio([kind.picture()])[0]
    np.testing.assert_allclose(law.log_prob(kind.picture()), expected, rtol=1e-5)
    if not isinstance(kind.held, cj.TemplateMixture):
        film = lambda key: kind.grammar.sample_film(key, SIZE, 2, {})  # noqa: E731
        for draw in (law.sample, film, lambda key: kind.grammar.sample(key, SIZE)):
            with pytest.raises(
                ValueError, match=rf"'mark' holds {type(kind.held).__name__}.*sampled"
            ):
                draw(key)


@pytest.mark.slow
def test_em_learns_where_it_lies_and_resumes(kind, key, tmp_path):
    parts = [
        cj.Part("mark", (0, -4), role="a", reach=0),
        cj.Part("mark", (1, 3), role="b", reach=2),
    ]
    grammar = cj.Grammar({"mark": cj.Terminal(kind.held), "pair": cj.Composition(parts)})
    pictures = np.array([kind.picture(seed) for seed in range(8)])
    pictures[:, 4:9, 3:8] = pictures[::-1, *UNDER]
    options = {"checkpoint": tmp_path / "fit.cjx", "progress": False}
    inference.fit_grammar(key, grammar, pictures, max_steps=1, **options)
    fit = inference.fit_grammar(key, grammar, pictures, max_steps=4, **options)
    a, b = fit.model.kinds["pair"].parts
    np.testing.assert_allclose(np.subtract(b.at, a.at), (0, 8), atol=0.5)
    if not isinstance(kind.held, cj.TemplateMixture):
        assert fit.model.kinds["mark"].templates is kind.held
        with pytest.raises(ValueError, match=r"'mark' holds .* no templates that EM can learn"):
            inference.fit_grammar(key, grammar, pictures, learn=["templates"])
