"""The Markov law of a backbone, as compiled functions of flat arrays.

Within a chunk the bricks are rows and the interpretations columns, so an edge moves whole rows.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from compjax.bricks.graph import Wiring
from compjax.core.chunking import map_in_chunks

_WORK_PER_ENTRY = 8  # About how many arrays of a chunk's size a kernel holds at once.
# Each chunk of draws has a key of its own, so this decides them, and must be one on every device.
_ENTRIES_PER_KEY = 2**17


def safe_log(p: Float[Array, "..."]) -> Float[Array, "..."]:
    """log(p), whose gradient at 0 is 0 and so spoils no other."""
    return jnp.where(p == 0, -jnp.inf, jnp.log(jnp.where(p == 0, 1, p)))


def log_complement(log_p: Float[Array, "..."]) -> Float[Array, "..."]:
    """log(1 - p), precise at both ends."""
    likely = log_p > -0.7  # About log(1/2), where the two forms are equally precise.
    from_rare = jnp.log1p(-jnp.exp(jnp.where(likely, -1, log_p)))
    return jnp.where(likely, safe_log(-jnp.expm1(log_p)), from_rare)


def map_rows(
    function: Callable[[Array], Array], x: Int[Array, "*batch brick"], width: int
) -> Array:
    """Apply a function of (row, brick) arrays, which needs `width` entries a row, to any batch."""
    found = map_in_chunks(function, x.reshape(-1, x.shape[-1]), _WORK_PER_ENTRY * width)
    return found.reshape((*x.shape[:-1], *found.shape[1:]))


@jax.jit
def named(wiring: Wiring, x: Int[Array, "*batch brick"]) -> Bool[Array, "*batch brick"]:
    """Whether the state of some parent names each brick."""
    return map_rows(lambda rows: _named(wiring, rows.T).T, x, _width(wiring))


@jax.jit
def is_valid(wiring: Wiring, x: Int[Array, "*batch brick"]) -> Bool[Array, "*batch"]:
    """Whether every state exists and every named brick is on."""
    return map_rows(
        lambda rows: _is_valid(wiring, rows.T, _named(wiring, rows.T)), x, _width(wiring)
    )


@jax.jit
def log_prob(
    wiring: Wiring,
    log_on: Float[Array, " brick"],
    log_given_on: Float[Array, " state"],
    x: Int[Array, "*batch brick"],
) -> Float[Array, "*batch"]:
    """log P0(x)."""
    log_off = log_complement(log_on)

    def of_rows(rows: Array) -> Array:
        states = rows.T
        is_named = _named(wiring, states)
        place = wiring.first_state[:, None] + states.astype(jnp.int32) - 1
        if_on = log_given_on.at[place].get(mode="clip") + jnp.where(is_named, 0, log_on[:, None])
        total = jnp.where(states > 0, if_on, log_off[:, None]).sum(axis=0)
        return jnp.where(_is_valid(wiring, states, is_named), total, -jnp.inf)

    return map_rows(of_rows, x, _width(wiring))


def _width(wiring: Wiring) -> int:
    """The entries of work for one interpretation."""
    return max(len(wiring.n_states), wiring.child.size)


def _named(wiring: Wiring, states: Int[Array, "brick row"]) -> Bool[Array, "brick row"]:
    chosen = states[wiring.parent.ravel()] == wiring.state.reshape(-1, 1)
    return jnp.zeros(states.shape, bool).at[wiring.child.ravel()].max(chosen)


def _is_valid(
    wiring: Wiring, states: Int[Array, "brick row"], is_named: Bool[Array, "brick row"]
) -> Bool[Array, " row"]:
    exists = (states <= wiring.n_states[:, None]) & (states == states.astype(jnp.int32))
    return (exists & (states >= is_named)).all(axis=0)


@partial(jax.jit, static_argnames=("count", "halvings"))
def sample(
    key: PRNGKeyArray,
    wiring: Wiring,
    log_on: Float[Array, " brick"],
    log_given_on: Float[Array, " state"],
    count: int,
    halvings: int,
) -> Int[Array, "draw brick"]:
    """Ancestral sampling from P0, where no brick has more than 2**halvings on-states.

    Every brick draws whether it is on by itself, and the state that it has if it is on for any
    reason. Only turning on the named children is left to do in order, parents first.
    """
    bricks = len(log_on)
    chunks = max(-(-count // max(_ENTRIES_PER_KEY // max(bricks, wiring.child.shape[1]), 1)), 1)
    size = -(-count // chunks)
    levels = _bisection_masses(wiring, jnp.exp(log_given_on), halvings)

    def draw(key: PRNGKeyArray) -> Array:
        on_key, state_key = jax.random.split(key)
        states = _draw_states(state_key, wiring, levels, size)

        def propagate(on: Array, block: tuple) -> tuple[Array, None]:
            parent, state, child = block
            return on.at[child].max(on[parent] & (states[parent] == state[:, None])), None

        on, _ = jax.lax.scan(
            propagate, _bernoulli(on_key, log_on, size), (wiring.parent, wiring.state, wiring.child)
        )
        return jnp.where(on, states, 0).T

    return jax.lax.map(draw, jax.random.split(key, chunks)).reshape(-1, bricks)[:count]


def _bernoulli(
    key: PRNGKeyArray, log_p: Float[Array, " brick"], size: int
) -> Bool[Array, "brick row"]:
    """Bernoulli draws, unbiased even at a chance of 1e-9. A float32 uniform would give 1e-7.

    The rarer side is drawn with 32 bits, and a last column of bits rounds its chance at random.
    """
    bits = jax.random.bits(key, (len(log_p), size + 1), jnp.uint32)
    log_q = log_complement(log_p)
    threshold = jnp.exp(jnp.minimum(log_p, log_q)) * 2.0**32
    threshold = threshold.astype(jnp.uint32) + (bits[:, -1] * 2.0**-32 < threshold % 1)
    return (bits[:, :-1] < threshold[:, None]) ^ (log_p > log_q)[:, None]


def _bisection_masses(wiring: Wiring, mass: Float[Array, " state"], halvings: int) -> list[Array]:
    """For each k, the mass of the 2**k states from each state on; infinite if the next have none.

    Bisecting with these never reaches a state of probability 0, as a rounded running sum could.
    """
    levels = []
    for k in range(halvings):
        beyond = jnp.where(wiring.states_after >= 2**k, jnp.roll(mass, -(2**k)), 0)
        levels.append(jnp.where(beyond > 0, mass, jnp.inf))
        mass += beyond
    return levels


def _draw_states(
    key: PRNGKeyArray, wiring: Wiring, levels: list[Array], size: int
) -> Int[Array, "brick row"]:
    """An on-state for every brick, by inverting its cumulative law with a bisection."""
    left = jax.random.uniform(key, (len(wiring.n_states), size))
    passed = jnp.zeros(left.shape, jnp.int32)
    for k, level in reversed(list(enumerate(levels))):
        mass = level.at[wiring.first_state[:, None] + passed].get(mode="promise_in_bounds")
        passed = jnp.where(left >= mass, passed + 2**k, passed)
        left = jnp.where(left >= mass, left - mass, left)
    return passed + 1
