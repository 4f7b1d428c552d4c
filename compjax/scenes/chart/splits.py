"""The inside pass through one `Split`, on one square of cells."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.core.chunking import map_in_chunks
from compjax.core.logs import IMPOSSIBLE, possible, safe_log
from compjax.core.matching import einsum
from compjax.core.pytrees import take
from compjax.scenes.chart.automata import ABSENT, EITHER, NONE, PRESENT, Layer, Split
from compjax.scenes.chart.rules import Rules, message

# float32 ends at exp(-87). Lifted, both factors of a product reach past the least probability.
_LEAST_LOG_PROB, _LIFT = -100.0, 25.0

# From some maps, an offset and a margin, to those maps on the square so moved and widened.
Reader = Callable[[np.ndarray, Array, tuple[int, ...]], Float[Array, "map row column"]]


class Layouts(NamedTuple):
    """Every layout of a composition whose parts' places are not independent.

    Attributes:
        reaches: Those of each part's window.
        log_probs: An axis for each part, over the cells of its window and then its being missing.
    """

    reaches: tuple[tuple[int, ...], ...]
    log_probs: Float[Array, "*choice"]


def state_maps(
    split: Split,
    rules: Rules,
    reaches: Int[Array, "edge 2"],
    read: Reader,
    log_finals: Float[Array, " class"],
    best: bool,
) -> list[Float[Array, "state cell"]]:
    """The maps of each layer's states, with every part under its own law of place.

    `rules` and `reaches` begin at the split's first edge.
    """
    moves = [
        _alternatives(layer, rules, read)
        if split.is_or
        else _messages(layer, take(rules, rank), reaches[rank], read, best)
        for rank, layer in enumerate(split.layers)
    ]

    def of_cells(moves: list[Array]) -> list[Array]:
        return [x.T for x in _backward(split.layers, [x.T for x in moves], log_finals, best)]

    return [x.T for x in _by_cells(of_cells, [x.T for x in moves], _widest(split))]


def joint_maps(
    split: Split, rules: Rules, layouts: Layouts, read: Reader, log_finals: Float[Array, " class"]
) -> Float[Array, "state cell"]:
    """The sum-product maps of the first states, under the joint law of the parts' places."""
    sizes = layouts.log_probs.shape
    widest = int(np.argmax(sizes))  # It is summed out by a matrix product, and the rest are listed.
    table = jnp.moveaxis(layouts.log_probs, widest, -1).reshape(-1, sizes[widest])
    log_others = jax.nn.logsumexp(table, axis=1)
    others = np.indices([1 if rank == widest else n for rank, n in enumerate(sizes)])
    shifted, picked = [], []
    for rank, (layer, reach) in enumerate(zip(split.layers, layouts.reaches, strict=True)):
        children, which = np.unique(layer.child, return_inverse=True)
        around, steps = read(children, rules.middle[rank], reach), 2 * np.array(reach) + 1
        rows, columns = around.shape[1:] - steps + 1
        each = [around[:, i : i + rows, j : j + columns] for i, j in np.ndindex(*steps)]
        values = jnp.stack(each, axis=1).reshape(-1, rows * columns)
        constants = jnp.broadcast_to(jnp.array([[0], [IMPOSSIBLE]]), (2, rows * columns))
        shifted.append(jnp.concatenate([values, constants]).T)
        # For each layout and move, its row among those.
        cell = np.arange(sizes[rank]) if rank == widest else others[rank].ravel()
        cell, choice = cell[:, None], layer.choice[None]
        is_there = cell < len(each)
        allowed = np.where(is_there, (choice == cell) | (choice == PRESENT), choice == ABSENT)
        row = np.where(is_there, which[None] * len(each) + cell, len(values))
        picked.append(np.where(allowed | (choice == EITHER), row, len(values) + 1))

    def of_cells(shifted: list[Array]) -> Array:
        moves = [x.T[rows] for x, rows in zip(shifted, picked, strict=True)]
        moves[widest] = _log_means(table, log_others, moves[widest])
        first = jax.vmap(lambda x: _backward(split.layers, x, log_finals, best=False)[0])(moves)
        return _reduced(first + log_others[:, None, None], axis=0, best=False).T

    return _by_cells(of_cells, shifted, max(len(table), sizes[widest]) * _widest(split)).T


def _log_means(
    table: Float[Array, "others choice"],
    log_totals: Array,
    values: Float[Array, "choice move cell"],
) -> Float[Array, "others move cell"]:
    """The log of the mean of exp(values) under each row's law, with a shift for each cell."""
    values = jnp.where(possible(table).any(axis=0)[:, None, None], values, IMPOSSIBLE)
    top = jax.lax.stop_gradient(values.max(axis=0, keepdims=True))
    log_laws = jnp.maximum(table - log_totals[:, None], _LEAST_LOG_PROB)
    laws = jnp.where(possible(table), jnp.exp(log_laws + _LIFT), 0)
    means = einsum("oc,cmx->omx", laws, jnp.exp(values - top + _LIFT))
    return jnp.maximum(safe_log(means) + top - 2 * _LIFT, IMPOSSIBLE)


def plain_split(symbol: int, children: list[int]) -> Split:
    """A composition that no constraint reads: one state a role, and one move."""
    only = np.zeros((1, 1), int)
    layers = (Layer(np.array([child]), np.array([EITHER]), only, only) for child in children)
    return Split(symbol, False, tuple(layers))


def _widest(split: Split) -> int:
    return max(layer.move.size for layer in split.layers)


def _by_cells(function: Callable, rows: list[Array], values_each: int) -> Array:
    """A gradient would otherwise keep every transition at every cell."""
    return map_in_chunks(jax.checkpoint(function), rows, 4 * values_each)


def _alternatives(layer: Layer, rules: Rules, read: Reader) -> Float[Array, "move cell"]:
    children = read(layer.child, jnp.zeros(2, int), (0, 0)).reshape(len(layer.child), -1)
    return children + rules.log_present[layer.choice, None]


def _messages(
    layer: Layer, rule: Rules, reach: Array, read: Reader, best: bool
) -> Float[Array, "move cell"]:
    """What the role adds under each move: the part's message, with its law cut to that move."""
    most = len(rule.log_rows) // 2, len(rule.log_columns) // 2

    def of_move(choice: Array, around: Array) -> Array:
        own = rule._replace(
            log_present=jnp.where(choice == ABSENT, IMPOSSIBLE, rule.log_present),
            log_absent=jnp.where(
                (choice == ABSENT) | (choice == EITHER), rule.log_absent, IMPOSSIBLE
            ),
        )
        if (layer.choice >= 0).any():
            steps = jnp.stack(jnp.divmod(choice, 2 * reach[1] + 1)) - reach + jnp.array(most)
            rows, columns = (
                jnp.where((choice < 0) | (jnp.arange(len(law)) == step), law, IMPOSSIBLE)
                for law, step in zip((rule.log_rows, rule.log_columns), steps, strict=True)
            )
            own = own._replace(log_rows=rows, log_columns=columns)
        return message(own, around, best).ravel()

    return jax.vmap(of_move)(jnp.asarray(layer.choice), read(layer.child, rule.middle, most))


def _backward(
    layers: tuple[Layer, ...], moves: list[Array], log_finals: Array, best: bool
) -> list[Float[Array, "state cell"]]:
    """The backward algorithm: each state's score over all that may follow it."""
    later, found = log_finals[:, None], []
    for layer, values in zip(layers[::-1], moves[::-1], strict=True):
        terms = jnp.where(layer.move[..., None] == NONE, IMPOSSIBLE, values[layer.move])
        later = _reduced(terms + later[layer.following], axis=1, best=best)
        found.append(later)
    return found[::-1]


def _reduced(terms: Array, axis: int, best: bool) -> Array:
    reduce = jnp.max if best or terms.shape[axis] == 1 else jax.nn.logsumexp
    return jnp.maximum(reduce(terms, axis=axis), IMPOSSIBLE)
