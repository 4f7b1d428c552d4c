"""Grammars on lattices so small that their posteriors can be listed."""

import jax.numpy as jnp
import numpy as np
import twin

import compjax as cj
from compjax.templates import ExponentialLaw

PATTERNS = twin.smooth_noise(0, (3, 9, 9))


def terminal(patterns, rate=3.0, **options):
    model = cj.TemplateMixture.from_templates(patterns, law=ExponentialLaw(jnp.asarray(rate)))
    return cj.Terminal(model, **options)


def faces():
    """Two eyes of one kind, and a mouth that may be missing."""
    parts = [
        cj.Part("eye", (-6, -7), role="left"),
        cj.Part("eye", (-6, 7), role="right"),
        cj.Part("mouth", (6, 0), presence=0.8),
    ]
    eye, mouth = terminal(PATTERNS[:1], 30.0), terminal(PATTERNS[1:2], 30.0)
    return cj.Grammar({"eye": eye, "mouth": mouth, "face": cj.Composition(parts)})


def painted(size, *marks, noise=0.3):
    """Noise, with `PATTERNS[index]` centred at each (index, row, column)."""
    picture = noise * np.random.default_rng(0).normal(size=size)
    for index, row, column in marks:
        picture[row - 4 : row + 5, column - 4 : column + 5] += PATTERNS[index]
    return picture


def face(row, column, mouth=True):
    """The marks for `painted`."""
    return [(0, row - 6, column - 7), (0, row - 6, column + 7), (1, row + 6, column)][: 2 + mouth]


def couples(correlation=0.7, p_on=1e-4):
    """Two faint parts that cannot touch, of which one may be missing. There is no clutter."""
    patterns = np.random.default_rng(2).normal(size=(4, 5, 5))
    parts = [cj.Part("a", (0, -6), reach=3), cj.Part("b", (1, 6), reach=3, presence=0.7)]
    covariance = np.kron([[0.8, 0.8 * correlation], [0.8 * correlation, 0.8]], np.eye(2))
    return cj.Grammar(
        {
            "a": terminal(patterns[:2], 6.0, p_on=0, texts="xy"),
            "b": terminal(patterns[2:], 6.0, p_on=0, texts="12"),
            "couple": cj.Composition(parts, covariance=covariance, p_on=p_on),
        }
    )


def pairs():
    """A choice of a pair or a lone dash. Parts overlap, are shared, and may be missing."""
    rng = np.random.default_rng(1)
    parts = [
        cj.Part("dash", (0, 3), reach=0, presence=0.7, role="second"),
        cj.Part("dash", (0, 0), reach=(0, 1), role="first"),
    ]
    covariance = np.kron([[1, 0.8], [0.8, 1]], np.eye(2))
    return cj.Grammar(
        {
            "dash": terminal(rng.normal(size=(2, 1, 5)), p_on=0.2),
            "pair": cj.Composition(parts, covariance=covariance, size=(1, 2)),
            "thing": cj.Choice(["pair", "dash"], [3, 1], p_on=0.2),
        }
    )


def dumbbell(presence=0.7, spread=0.8):
    """Two parts that cannot touch, of which one may be missing. Its numbers may be traced."""
    patterns = np.random.default_rng(3).normal(size=(2, 1, 5, 5))
    loose = cj.Part("b", (0, 4), spread=spread, reach=(2, 1), presence=presence)
    whole = cj.Composition([cj.Part("a", (0, -3), reach=0), loose])
    a, b = (terminal(x, 10.0, p_on=0) for x in patterns)
    return cj.Grammar({"a": a, "b": b, "dumbbell": whole})
