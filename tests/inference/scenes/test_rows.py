"""A posterior's rows, against counts over its draws as whole parses."""

import arviz
import jax
import numpy as np
import pytest
from tiny_scenes import terminal

import compjax as cj
from compjax import inference

pytestmark = pytest.mark.slow

PATTERNS = np.random.default_rng(0).normal(size=(3, 1, 5, 5))


@pytest.fixture(scope="module")
def posterior():
    """The head is clear, the tail is faint, and a stray head could be the head of another."""
    rates = {"head": 9.0, "fin": 4.0, "fan": 4.0}
    kinds = {
        x: terminal(z, y, p_on=1e-2) for (x, y), z in zip(rates.items(), PATTERNS, strict=True)
    }
    tail = cj.Part("tail", (0, 8), reach=(0, 1), presence=0.5, rotations=(0, 180))
    kinds |= {
        "tail": cj.Choice(["fin", "fan"]),
        "side": cj.Composition([cj.Part("head", reach=0), tail]),
    }
    grammar = cj.Grammar(kinds | {"fish": cj.Choice(["side"], views=True, p_on=3e-2)})
    picture = 0.5 * np.random.default_rng(3).normal(size=(5, 18))
    picture[:, 1:6] += PATTERNS[0, 0]
    picture[:, 9:14] += 0.17 * PATTERNS[1, 0]
    return inference.sample_parses(jax.random.key(0), grammar, picture, progress=False)


def test_a_part_counts_only_in_its_role(posterior):
    fish = next(x for x in posterior.parse.objects if x.parts["head"].center == (2, 3))
    same = [x for draw in posterior.draws for x in draw.objects if x.parts["head"].center == (2, 3)]
    as_clutter = sum(x.center == (2, 3) for draw in posterior.draws for x in draw.clutter)
    count, tail = len(posterior.draws), fish.parts["tail"]
    assert as_clutter / count > 0.05
    assert fish.parts["head"].probability == pytest.approx(len(same) / count, abs=0.01)
    assert not tail.present
    assert (
        0.05
        < tail.probability
        == pytest.approx(sum(x.parts["tail"].present for x in same) / count, abs=0.01)
    )
    assert "fish 0/tail" in repr(posterior)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # R-hat of a constant.
def test_the_summary_is_that_given_presence(posterior):
    data = posterior.to_arviz()
    seen = {"node": np.compress(posterior.probability > 0, posterior.names)}
    assert np.isfinite(arviz.summary(data, coords=seen)[["mean", "sd"]]).all(axis=None)
    tail = data.posterior.sel(node="fish 0/tail")
    columns, present = np.ravel(tail["column"]), np.ravel(tail["present"]) > 0
    assert columns.mean() == pytest.approx(columns[present].mean(), abs=0.02)
    assert 10 <= columns.min() < columns.max() <= 12
