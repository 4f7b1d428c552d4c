"""Learning how often each kind stands by itself, from scenes with any number of roots.

It is Monte Carlo maximum likelihood. Draws from the posterior under one `p_on`, weighted by the
ratio of their priors, estimate the likelihood under any other that is near it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from scipy import special

from compjax.core.compiling import stage
from compjax.core.poses import Pose
from compjax.inference.fit import Fit, Status
from compjax.inference.grammars.ascent import maximise
from compjax.inference.scenes.chains import ParseMCMC, run_chains
from compjax.io.progress import progress_bar
from compjax.scenes import Grammar
from compjax.scenes.chart.inside import inside_pass
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.likelihood import blank_maps
from compjax.scenes.writing.tables import Tables

_DRAWS = 25  # For each scene, after as many of warm-up.
_FIRST_SCENES = 128  # Until the rates settle on so many, the others are not worth their time.
_MOST_MOVE, _SETTLED_MOVE = 2.0, 0.25  # Of a rate's logarithm. Draws say little of a distant one.
_MOST_P_ON = 0.5

# From a grammar, some pictures and the boxes of their objects, to a fit of its other numbers.
Refit = Callable[[Grammar, list[Any], list[np.ndarray]], Fit[Grammar]]


class _Census(NamedTuple):
    """What one scene's posterior says.

    Attributes:
        counts: The number of roots of each kind in each draw.
        room: The number that the prior expects, over its `p_on`.
        boxes: One pixel at each object of the last draw.
    """

    counts: Int[np.ndarray, "draw root"]
    room: Float[np.ndarray, " root"]
    boxes: Float[np.ndarray, "object 4"]


def fit_rates(
    key: PRNGKeyArray,
    grammar: Grammar,
    pictures: Sequence[Any],
    poses: tuple[Pose, ...],
    refit: Refit | None,
    max_steps: int,
    progress: bool,
) -> Fit[Grammar]:
    """`fit_grammar` for "p_on". Its `history` is whole, and its objective the gain so far."""
    names = [symbol.name for symbol in grammar.symbols if symbol.is_root]
    if not names:
        raise ValueError(
            "every p_on is 0, and stays so; start those that are to be learned above 0"
        )
    order = np.random.default_rng(0).permutation(len(pictures))
    chosen, history, objective = order[:_FIRST_SCENES], [grammar], [0.0]
    for step in range(max_steps):
        scenes, found = [pictures[index] for index in chosen], []
        keys = jax.random.split(jax.random.fold_in(key, step), len(scenes))
        with progress_bar(desc=f"step {step + 1}", total=len(scenes), show=progress) as bar:
            for own, scene in zip(keys, scenes, strict=True):
                found.append(_census(own, grammar, scene, poses))
                bar.update()
        counts, room = np.array([x.counts for x in found]), sum(x.room for x in found)
        before = np.asarray(grammar.tables.symbols.p_on)[grammar.tables.roots]
        moves, gain = _best_moves(counts, room * before, np.log(_MOST_P_ON / before))
        noise = 1 / np.sqrt(1 + counts.mean(axis=1).sum(axis=0))
        settled = bool((np.abs(moves) <= np.maximum(noise, _SETTLED_MOVE)).all())

        pairs = zip(names, before * np.exp(moves), strict=True)
        grammar = grammar.with_targets(
            kinds={x: replace(grammar.kinds[x], p_on=y) for x, y in pairs}
        )
        if refit and (seen := [i for i, x in enumerate(found) if len(x.boxes)]):
            fit = refit(grammar, [scenes[i] for i in seen], [found[i].boxes for i in seen])
            n_objects = sum(len(x.boxes) for x in found)
            rest = (fit.objective[-1] - fit.objective[0]) * n_objects
            # Fitting k numbers to fresh draws gains about k / 2 nats by chance.
            settled &= rest <= len(jax.tree.leaves(grammar)) + 0.01 * n_objects
            grammar, gain = fit.model, gain + rest
        history.append(grammar)
        objective.append(objective[-1] + gain / len(scenes))
        if settled and len(chosen) == len(pictures):
            return Fit(grammar, np.array(objective), step + 1, Status.CONVERGED, tuple(history))
        chosen = order if settled else chosen
    return Fit(grammar, np.array(objective), max_steps, Status.MAX_STEPS, tuple(history))


def _best_moves(
    counts: Int[np.ndarray, "scene draw root"], expected: np.ndarray, highest: np.ndarray
) -> tuple[Float[np.ndarray, " root"], float]:
    """The change in each log-rate that gains most, with a pseudocount of a half; and that gain."""

    def gain(moves: np.ndarray) -> tuple[float, np.ndarray]:
        log_weights = counts @ moves
        found = np.einsum("sd,sdr->r", special.softmax(log_weights, axis=1), counts)
        total = np.sum(special.logsumexp(log_weights, axis=1) - np.log(counts.shape[1]))
        total += np.sum(moves / 2 - expected * np.expm1(moves))
        return total, found + 0.5 - expected * np.exp(moves)

    zeros = np.zeros(len(expected))
    moves = maximise(gain, zeros, zeros - _MOST_MOVE, np.clip(highest, 0, _MOST_MOVE))
    return moves, gain(moves)[0]


def _census(key: PRNGKeyArray, grammar: Grammar, picture: Any, poses: tuple[Pose, ...]) -> _Census:
    mcmc = ParseMCMC(1, _DRAWS, progress=False)
    lattice = run_chains(key, mcmc, grammar, picture, poses).lattice
    samples, tables, levels = mcmc.get_samples(), grammar.tables, lattice.levels
    trees, on = samples["trees"], samples["on"]
    symbols = trees.symbol[..., 0]
    counts = np.sum(on[..., None] & (symbols[..., None] == tables.roots), axis=1)
    last = on[-1] & tables.symbols.is_object[symbols[-1]]
    level, steps = trees.level[-1, last], (trees.place[-1, last, 0] + 0.5) * lattice.stride
    centers = np.einsum("oij,oj->oi", levels.matrix[level], steps) + levels.origin[level] - 0.5
    boxes = np.hstack([centers, np.ones_like(centers)])
    return _Census(counts, np.asarray(_room(tables, lattice)), boxes)


@stage("loops")
def _room(tables: Tables, lattice: Lattice) -> Float[Array, " root"]:
    chart = inside_pass(tables, lattice, blank_maps(tables, lattice), best=False)
    log_odds = jax.lax.map(lambda root: jax.nn.logsumexp(chart.odds(root)), tables.roots)
    return jnp.exp(log_odds - jnp.log(tables.symbols.p_on[tables.roots]))
