"""Grammars on lattices so small that their posteriors can be listed."""

import jax.numpy as jnp
import numpy as np
import twin

import compjax as cj
from compjax.bricks import product_form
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


def pairs():
    """A choice of a pair or a lone dash. Parts overlap, are shared, and may be missing."""
    rng = np.random.default_rng(1)
    parts = [
        cj.Part("dash", (0, 0), reach=(0, 1), role="first"),
        cj.Part("dash", (0, 1), reach=0, presence=0.7, role="second"),
    ]
    covariance = np.kron([[1, 0.8], [0.8, 1]], np.eye(2))
    return cj.Grammar(
        {
            "dash": terminal(rng.normal(size=(2, 1, 5)), p_on=0.1),
            "pair": cj.Composition(parts[::-1], covariance=covariance, size=(1, 2)),
            "thing": cj.Choice(["pair", "dash"], [3, 1], p_on=0.2),
        }
    )


def listed_posterior(grammar, pictures):
    """For each picture, the posterior of each set of on bricks with their children, by brute force.

    The prior is the composition machine's, and the likelihood is summed pixel by pixel.
    """
    backbone, constraints = grammar.unroll(pictures[0].shape)
    x, names = backbone.interpretations(), np.array(backbone.names)
    log_prior = np.array(product_form(backbone, constraints).log_prob(x), np.float64)
    log_prior -= log_prior[~x.any(axis=1)]
    dashes = [i for i, name in enumerate(names) if name.startswith("dash") and "." not in name]
    columns = np.array([int(names[i].split(",")[1]) for i in dashes])
    inside = (columns >= 0) & (columns < pictures[0].shape[1])
    possible = ~(x[:, dashes][:, ~inside] > 0).any(axis=1)
    x, log_prior = x[possible], log_prior[possible]
    on, columns = (x[:, dashes] > 0)[:, inside], columns[inside]
    covers = np.abs(np.arange(-2, pictures[0].shape[1] + 2) - columns[:, None]) <= 2
    model, tables = grammar.kinds["dash"].templates, []
    for picture in pictures:
        padded = np.pad(picture - picture.mean(), [(0, 0), (2, 2)])
        ratios = [twin.total(twin.joint(model, padded[:, c : c + 5])) for c in columns]
        claims = on * np.maximum(ratios, 1) ** 2
        shares = claims * ((1 / np.maximum(claims @ covers, 1)) @ covers.T) / 5
        tables.append(log_prior + shares @ ratios)
    return names, x, tables
