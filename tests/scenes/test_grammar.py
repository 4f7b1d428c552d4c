import jax
import numpy as np
import pytest
from scipy import stats
from tiny_scenes import PATTERNS, faces, painted, terminal

import compjax as cj
from compjax import inference

EYE = terminal(PATTERNS[:1])


def test_a_layout_is_a_law_with_the_given_covariance():
    covariance = np.kron([[2, 1.2], [1.2, 1.5]], [[1, 0.3], [0.3, 1]])
    parts = [cj.Part("eye", (0, -5), role="a", presence=0.6), cj.Part("eye", (1, 5), role="b")]
    grammar = cj.Grammar({"eye": EYE, "pair": cj.Composition(parts, covariance=covariance)})
    (constraint,) = grammar.unroll((1, 1))[1]
    probs = np.asarray(constraint.target)
    first = np.argwhere(np.ones((11, 11))) - (5, 10)
    second = np.argwhere(np.ones((9, 9))) + np.array([-3, 1])
    assert (probs.sum(), probs[-1].sum()) == pytest.approx((1, 0.4))
    offsets = np.hstack([first.repeat(len(second), axis=0), np.tile(second, (len(first), 1))])
    gaussian = stats.multivariate_normal([0, -5, 1, 5], covariance + np.eye(4) / 12)
    np.testing.assert_allclose(probs[:-1].ravel() / 0.6, gaussian.pdf(offsets), atol=1e-4)


def test_sampled_objects_follow_the_grammar(key):
    """Each tolerance is about three standard errors."""
    _, truth = faces().sample(key, (700, 700), {"face": 400})
    parts = [face.parts for face in truth.objects]
    assert np.mean([x["mouth"].present for x in parts]) == pytest.approx(0.8, abs=0.06)
    gaps = [np.subtract(x["right"].center, x["left"].center) for x in parts]
    assert np.mean(gaps, axis=0) == pytest.approx([0, 14], abs=0.22)
    assert np.std(gaps, axis=0) == pytest.approx(np.sqrt(2 * (1 + 1 / 12)), abs=0.16)


@pytest.mark.slow
def test_sampled_scenes_parse_back():
    grammar = faces()
    for key in jax.random.split(jax.random.key(0), 40):
        picture, truth = grammar.sample(key, (40, 44), {"face": 1})
        (true,), (found,) = truth.objects, inference.parse(grammar, picture).objects
        assert found.center == pytest.approx(true.center, abs=1e-3)
        assert found.parts["mouth"].present == true.parts["mouth"].present


def test_a_grammar_is_stored(tmp_path):
    cj.save(tmp_path / "g.cjx", faces().unperturbed())
    picture = painted((30, 30), (0, 9, 8), (0, 9, 22))
    loaded, expected = cj.load(tmp_path / "g.cjx"), inference.parse(faces().unperturbed(), picture)
    assert expected.objects
    assert inference.parse(loaded, picture).to_json() == expected.to_json()


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (cj.Composition([cj.Part("ear")]), "'it' names an unknown kind, 'ear'"),
        (cj.Choice(["it"]), "cycle"),
        (cj.Choice(["eye"], [1, 2]), "'it': weights"),
        (cj.Composition([]), "'it' names no other"),
        (cj.Composition([cj.Part("eye")] * 2), "'it': two parts have one name"),
        (cj.Composition([cj.Part("eye", presence=0)]), "'it': a part's presence"),
        (cj.Composition([cj.Part("eye", spread=np.inf)]), "'it': a part's reach is over"),
        (cj.Composition([cj.Part("eye", (1, 2, 3))]), "'it': at cannot be"),
        (cj.Composition([cj.Part("eye")], covariance=-np.eye(2)), "no negative variance"),
        (cj.Terminal(EYE.templates, p_on=1), "'it': p_on"),
        (cj.Terminal(PATTERNS), "'it': a Terminal takes a TemplateMixture"),
    ],
)
def test_a_faulty_kind_is_named(kind, message):
    with pytest.raises(ValueError, match=message):
        cj.Grammar({"eye": EYE, "it": kind})


def test_a_large_lattice_is_not_unrolled():
    with pytest.raises(ValueError, match="too large to unroll"):
        faces().unroll((480, 640))
