"""Learning grammars: their numbers and their structure, on planted scenes."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from common import report, timed

import compjax as cj
from compjax import inference
from compjax.templates import ExponentialLaw

SHARING = ((0, 1, 2), (2, 3, 4), (0, 1, 3))
SEEDS, PICTURES, SIDE = 10, 200, 9


def terminals(patterns: np.ndarray, rate: float) -> dict:
    law = ExponentialLaw(jnp.asarray(rate))
    models = [cj.TemplateMixture.from_templates(x[None], law=law) for x in patterns]
    return {str(index): cj.Terminal(model, p_on=0) for index, model in enumerate(models)}


def three_objects(rng: np.random.Generator) -> cj.Grammar:
    """Each has three of five random patterns, at the corners of a triangle of its own."""
    kinds = terminals(rng.normal(size=(5, SIDE, SIDE)), rate=8.0)
    for index, own in enumerate(SHARING):
        angles = rng.uniform(0, 2 * np.pi) + np.arange(3) * 2 * np.pi / 3
        corners = rng.uniform(8, 11, (3, 1)) * np.column_stack([np.sin(angles), np.cos(angles)])
        parts = [cj.Part(str(x), at, spread=0.8) for x, at in zip(own, corners, strict=True)]
        kinds[f"object {index}"] = cj.Composition(parts)
    return cj.Grammar(kinds)


def leaves(grammar: cj.Grammar, name: str) -> list[str]:
    parts = getattr(grammar.kinds[name], "parts", None)
    return [name] if parts is None else [x for part in parts for x in leaves(grammar, part.kind)]


def is_the_same(found: cj.Grammar, truth: cj.Grammar) -> bool:
    """Whether it has just the five parts, each correlating over 0.9, and just the three objects."""
    own, true = (
        {
            name: np.ravel(x.templates.templates)
            for name, x in y.kinds.items()
            if hasattr(x, "texts")
        }
        for y in (found, truth)
    )
    match = {name: [int(x) for x in true if true[x] @ own[name] > 0.9] for name in own}
    objects = [x.name for x in found.symbols if x.is_object]
    sharing = [tuple(sorted(i for x in leaves(found, name) for i in match[x])) for name in objects]
    return sorted(match.values()) == [[x] for x in range(5)] and sorted(sharing) == sorted(SHARING)


def bench_structure(data: Path, out: Path) -> None:
    right, seconds = [], []
    for seed in range(SEEDS):
        truth, key = three_objects(np.random.default_rng(seed)), jax.random.key(seed)
        keys = enumerate(jax.random.split(key, PICTURES))
        pictures = [
            truth.sample(k, (48, 48), {f"object {i % 3}": 1}, overhang=False)[0] for i, k in keys
        ]
        fit, spent = timed(inference.grow_grammar, key, pictures, (SIDE, SIDE))
        right.append(is_the_same(fit.model, truth))
        seconds.append(spent)
    report("structure: found", right, seeds=SEEDS, target="0.8")
    report("structure: s", seconds, np.median, seeds=SEEDS)


def bench_numbers(data: Path, out: Path) -> None:
    """From offsets 2 pixels off, even odds, and templates that are half noise."""
    rng, key = np.random.default_rng(0), jax.random.key(0)
    patterns, at = rng.normal(size=(4, 7, 7)), np.array([(-7, -8.3), (-6.6, 8), (8, 0.4)])

    def grammar(kinds: dict, at: np.ndarray, spreads: tuple, chances: tuple) -> cj.Grammar:
        roles = zip(("0", "1", "either"), at, spreads, (1, chances[0], 1), strict=True)
        parts = [cj.Part(kind, at, spread=x, presence=y) for kind, at, x, y in roles]
        either = cj.Choice(["2", "3"], [chances[1], 1 - chances[1]])
        return cj.Grammar(kinds | {"either": either, "object": cj.Composition(parts)})

    spreads, chances = (0.7, 1.5, 1.0), (0.7, 0.8)
    truth = grammar(terminals(patterns, 12.0), at, spreads, chances)
    noisy = terminals(patterns + rng.normal(size=patterns.shape), 3.0)
    start = grammar(noisy, at + np.array([(2, -1), (-2, -1), (0, 2)]), (1, 1, 1), (0.5, 0.5))
    pictures = [truth.sample(k, (44, 44), {"object": 1})[0] for k in jax.random.split(key, 300)]
    fit, seconds = timed(inference.fit_grammar, key, start, pictures)
    parts, weights = fit.model.kinds["object"].parts, fit.model.kinds["either"].weights
    report("offset error", abs([x.at for x in parts] - at).max(), target="0.5")
    errors = np.subtract([x.spread for x in parts], np.c_[spreads, spreads])
    report("spread error", abs(errors).max())
    errors = np.subtract((parts[1].presence, weights[0]), chances)
    report("probability error", abs(errors).max(), target="0.05")
    report("numbers: s", seconds)
