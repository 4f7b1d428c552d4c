"""Grammars of two levels that are small enough to list, and their pictures."""

import jax.numpy as jnp
import numpy as np
import pytest

import compjax as cj
from compjax import inference

SIZE = (6, 30)
MARKS = np.random.default_rng(0).normal(size=(11, 1, 5, 5))


def mark(index, rate=4.0):
    law = cj.templates.ExponentialLaw(jnp.asarray(rate))
    model = cj.TemplateMixture.from_templates(MARKS[index], law=law)
    return cj.Terminal(model, p_on=0, texts=["0123456789X"[index]])


def nested(rng, correlated):
    """A word of a pair and a digit, each of which may be missing, as may one of the pair."""

    def part(kind, column, role, presence):
        at, spread = (0, column + rng.uniform(-0.3, 0.3)), rng.uniform(0.5, 1.5)
        return cj.Part(kind, at, spread=spread, reach=(0, 1), role=role, presence=presence)

    def whole(*parts):
        rho = rng.uniform(-0.9, 0.9)
        covariance = np.kron([[1, rho], [rho, 1]], np.eye(2)) if correlated else None
        return cj.Composition(parts, covariance=covariance)

    def chance():
        return rng.uniform(0.4, 0.9)

    kinds = {"zero": mark(0), "one": mark(1)}
    kinds["digit"] = cj.Choice(list(kinds), [1, rng.uniform(0.3, 3)])
    kinds["pair"] = whole(part("digit", -4, "a", 1), part("digit", 4, "b", chance()))
    kinds["word"] = whole(part("pair", -5, "pair", chance()), part("digit", 9, "c", 1))
    return cj.Grammar(kinds)


def same(x):
    return x["a"].choice == x["b"].choice


def ends(x):
    return (x["pair/a"].choice + 2 * x["c"].choice + 1) % 3


def leans(x):
    return 2 * x["b"].present + (x["a"].offset[1] > -4.5)


def constrained(seed, correlated, inner):
    rng = np.random.default_rng(seed)
    rules = [("word", ends, 3), ("pair", inner, {same: 2, leans: 4}[inner])]
    rules = [cj.Constraint(x, attribute=y, target=rng.dirichlet([9] * n)) for x, y, n in rules]
    return inference.perturb(nested(rng, correlated), rules).model, noisy_marks(rng)


def noisy_marks(rng):
    picture = rng.normal(size=SIZE)
    for column in rng.choice([3, 11, 22], 2, replace=False):
        picture[:5, column : column + 5] += MARKS[rng.integers(2), 0]
    return picture


CASES = pytest.mark.parametrize(("correlated", "inner"), [(0, same), (0, leans), (1, leans)])
