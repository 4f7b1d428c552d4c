"""The likelihood of a picture that holds one object, with all of the prior's perturbations.

An object is a kind, a pose, and a tree whose bricks all lie in the picture. Its prior is in
proportion to P0 times the factors. So the ratio is a sum over objects of prior times evidence, over
the same sum for a picture that says nothing.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Bool, Float

from compjax.core.compiling import stage
from compjax.core.hardware import on_cpu
from compjax.core.logs import IMPOSSIBLE, possible
from compjax.core.pytrees import take
from compjax.scenes.chart.inside import Chart, inside_pass, weighted
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.layouts import Summation
from compjax.scenes.chart.pictures import Seen, on_lattice
from compjax.scenes.chart.subtrees import Tree, bare_root, draw_tree, log_prior_of
from compjax.scenes.chart.terminals import score_terminals
from compjax.scenes.constraints.factors import log_factor
from compjax.scenes.writing.tables import Tables, is_probability, log_scale_share

Maps = Float[Array, "map tile side side"]

NO_DRAW_OBEYS = "no tree that was drawn obeys the constraints, which read too much to be listed"

_BLANK_DRAWS = 16  # Times those of a picture, since all pictures of a size share the blank's error.


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def log_ratios(
    tables: Tables, pictures: Seen, lattice: Lattice, summation: Summation
) -> tuple[Float[Array, " picture"], Float[Array, " picture"]]:
    """Each of a batch from `prepared`: its log-ratio, and the standard error of that.

    They are NaN and infinite where no draw obeyed the constraints.
    """
    return _with_gradients(tables, pictures, lattice, summation=summation, wanted=())[:2]


@partial(log_ratios.defjvp, symbolic_zeros=True)
def _log_ratios_jvp(summation: Summation, inputs: Any, tangents: Any) -> Any:
    """Values and gradients come from one stage, where JAX would compile two at its full effort."""
    leaves = jax.tree.leaves(tangents[:2])
    moves = {index: x for index, x in enumerate(leaves) if not isinstance(x, SymbolicZero)}
    values, errors, gradients = _with_gradients(*inputs, summation=summation, wanted=tuple(moves))
    return (values, errors), (
        _along(values, gradients, moves),
        np.zeros(errors.shape, errors.dtype),
    )


@jax.jit
def _along(values: Array, gradients: dict[int, Array], moves: dict[int, Array]) -> Array:
    """How far each value moves. A move is either shared, or has an axis for the pictures."""
    total = jnp.zeros_like(values)
    for index, gradient in gradients.items():
        moved = gradient * jnp.broadcast_to(moves[index], gradient.shape)
        total += moved.reshape(len(values), -1).sum(axis=1)
    return total


@stage("loops", static=("summation", "wanted"))
def _with_gradients(
    tables: Tables, pictures: Seen, lattice: Lattice, summation: Summation, wanted: tuple[int, ...]
) -> tuple[Array, Array, dict[int, Array]]:
    """`log_ratios`, and each one's gradient in the `wanted` leaves of the tables and picture."""

    def of_picture(picture: Seen, is_blank: Any, summation: Summation) -> Any:
        leaves, structure = jax.tree.flatten((tables, picture))

        def total(free: dict[int, Array]) -> tuple[Array, Array]:
            own, seen = jax.tree.unflatten(structure, [free.get(*x) for x in enumerate(leaves)])
            maps = blank_maps(own, lattice)
            if is_blank is not True:
                found = score_terminals(own, on_lattice(own.front_end, seen, lattice), lattice)
                maps = jnp.where(is_blank, maps, found.log_ratio)
            return log_total(own, lattice, maps, log_roots(own, lattice, lattice.valid), summation)

        if not wanted:
            return total({}), {}
        return jax.value_and_grad(total, has_aux=True)({x: leaves[x] for x in wanted})

    def each(*batch: Any) -> Any:
        one = partial(of_picture, summation=summation)
        # Under a caller's `vmap`, slopes in the pixels would have more axes than XLA's CPU library
        # can take, and crash it.
        if on_cpu() and max(wanted, default=0) >= len(jax.tree.leaves(tables)):
            return jax.lax.map(lambda x: one(*x), batch)
        return jax.vmap(one)(*batch)

    count = len(jax.tree.leaves(pictures)[0])
    if summation.draws:
        found = each(pictures, np.zeros(count, bool))
        more = summation._replace(draws=_BLANK_DRAWS * summation.draws)
        blank = jax.tree.map(lambda x: x[None], of_picture(take(pictures, 0), True, more))
    else:  # As one more picture, the blank has no program of its own to compile.
        both = jax.tree.map(lambda x: jnp.concatenate([x, x[:1]]), pictures)
        found = each(both, np.arange(count + 1) == count)
        found, blank = take(found, slice(count)), take(found, slice(count, None))
    (totals, variances), gradients = found
    (blank_total, blank_variance), blank_gradients = blank
    errors = jnp.sqrt(jax.lax.stop_gradient(variances + blank_variance))
    known = jnp.where(
        is_probability(tables.edges.probability).all() & ~jnp.isinf(errors), 1, jnp.nan
    )

    def less_blank(own: Array, of_blank: Array, otherwise: float = 0.0) -> Array:
        fits, factor = (x.reshape(-1, *[1] * (own.ndim - 1)) for x in (possible(totals), known))
        return jnp.where(fits, own - of_blank, otherwise) * factor

    values = less_blank(totals, blank_total, IMPOSSIBLE)
    return values, errors, jax.tree.map(less_blank, gradients, blank_gradients)


def log_blank(tables: Tables, lattice: Lattice, summation: Summation) -> tuple[Array, Array]:
    """`log_total` for a picture that says nothing."""
    maps, roots = blank_maps(tables, lattice), log_roots(tables, lattice, lattice.valid)
    more = summation._replace(draws=_BLANK_DRAWS * summation.draws)
    return log_total(tables, lattice, maps, roots, more)


def blank_maps(tables: Tables, lattice: Lattice) -> Maps:
    """Each terminal's log-ratio in a picture that says nothing."""
    blank = jnp.where(lattice.valid, 0, IMPOSSIBLE)
    return jnp.broadcast_to(blank, (tables.n_terminal_maps, *blank.shape))


def log_roots(tables: Tables, lattice: Lattice, cells: Bool[Array, "tile side side"]) -> Maps:
    """The log-probability of each symbol at each cell, for one object's root among `cells`."""
    symbols, scales = tables.symbols, lattice.levels.scale[lattice.level]
    shares = log_scale_share(symbols.scale_spread[:, None], scales[None], tables.conventions)
    shares = jnp.where(symbols.is_object[:, None], shares, IMPOSSIBLE)
    total = jnp.sum(jnp.exp(shares) * cells.sum(axis=(1, 2))[None])
    log_probs = shares - jnp.log(jnp.where(total > 0, total, 1))
    return jnp.where(cells[None], log_probs[..., None, None], IMPOSSIBLE)


def log_total(
    tables: Tables, lattice: Lattice, maps: Maps, roots: Maps, summation: Summation
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The log of the sum of prior times evidence over all objects, and the variance of that.

    Args:
        tables: The grammar.
        lattice: The poses.
        maps: Each terminal's log-ratio.
        roots: The result of `log_roots`.
        summation: Whether to list or to draw.
    """
    if not summation.draws:
        layouts = summation.layouts(tables)
        chart = inside_pass(tables, lattice, maps, best=False, p_on=False, layouts=layouts)
        return jax.nn.logsumexp(chart.inside + roots), jnp.zeros(())

    fixed = inside_pass(*jax.lax.stop_gradient((tables, lattice, maps)), best=False, p_on=False)
    evidence = Chart.of(tables, lattice, weighted(tables, maps))

    def log_weight(key: Array, symbol: Array, level: Array, place: Array) -> Array:
        root = bare_root(tables, symbol, level, place)
        tree, log_proposal = draw_tree(key, fixed.tables, fixed, root)
        return log_joint(evidence, tree, tree.symbol) - log_proposal

    return estimate(lattice, roots, fixed.inside[: len(roots)], log_weight, summation.draws)


def log_joint(evidence: Chart, tree: Tree, maps: Array) -> Float[Array, ""]:
    """A tree's prior below its root, and its evidence, which for each node is in one of `maps`."""
    tables, there = evidence.tables, tree.symbol >= 0
    found = evidence.at(maps, tree.level, tree.place)
    total = log_prior_of(tables, tree) + log_factor(tables, tree)
    total += jnp.sum(found, where=tables.is_terminal(tree.symbol))
    return total + IMPOSSIBLE * (there & ~evidence.lattice.holds(tree.level, tree.place)).any()


def estimate(
    lattice: Lattice, roots: Maps, inside: Maps, log_weight: Callable[..., Array], draws: int
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Importance sampling with fixed random numbers: the log of a total, and the variance of that.

    Args:
        lattice: The poses.
        roots: The log-prior of each root.
        inside: About the log of the sum below each. It is held out of the gradient.
        log_weight: From a key and a root's map, level and cell, to the log-weight of a draw there.
        draws: Their number.
    """
    scores = jax.lax.stop_gradient(roots + inside).ravel()
    log_proposals = jax.nn.log_softmax(scores)
    running = jnp.cumsum(jnp.exp(log_proposals))
    drawn = jnp.searchsorted(running, (jnp.arange(draws) + 0.5) / draws * running[-1])
    drawn = jnp.where(possible(scores[drawn]), drawn, scores.argmax())

    def below(key: Array, root: Array) -> Array:
        number, cell = jnp.divmod(root, roots[0].size)
        return log_weight(key, number, *lattice.locate(cell))

    log_weights = jax.vmap(below)(jax.random.split(jax.random.key(0), draws), drawn)
    log_weights += roots.ravel()[drawn] - log_proposals[drawn]
    log_weights = jnp.where(possible(scores.max()), log_weights, IMPOSSIBLE)
    variance = jnp.maximum(jnp.square(jax.nn.softmax(log_weights)).sum() - 1 / draws, 0)
    all_failed = possible(scores.max()) & ~possible(log_weights.max())
    return jax.nn.logsumexp(log_weights) - jnp.log(draws), jnp.where(all_failed, jnp.inf, variance)
