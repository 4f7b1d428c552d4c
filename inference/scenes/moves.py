"""Reversible-jump MCMC over whole parses, whose proposals are drawn from the sum-product chart.

A move picks a region, and there proposes a birth, a death, or a swap of one tree for another. Two
more moves dissolve an object into its strong terminals as clutter, and assemble it from them again.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpyro.infer.mcmc import MCMCKernel

from compjax.core.compiling import stage
from compjax.core.hardware import first_reaching, on_cpu
from compjax.core.logs import IMPOSSIBLE, possible
from compjax.core.pytrees import take
from compjax.inference.scenes.regions import Regions
from compjax.scenes.chart.inside import Chart
from compjax.scenes.chart.subtrees import Tree, bare_root, draw_tree, retrace
from compjax.scenes.posterior.interpretation import (
    Interpretation,
    as_candidate,
    interpret,
    switch,
    terminal_nodes,
)
from compjax.scenes.posterior.overlap import Candidates, bounds

MOVES_PER_ROUND = 8  # Their proposals are drawn together, in one vectorised call.

BIRTH, DEATH, SWAP, ASSEMBLE, DISSOLVE = range(5)
# The chances of those moves, of which the last has the rest. Each must be as likely as its reverse,
# since the acceptance ratio leaves them out.
_MOVE_LAW = np.cumsum([0.27, 0.27, 0.3, 0.08])
_DOUBTFUL = 10.0  # A chain may start without a root that adds less, so that chains start apart.


class Target(NamedTuple):
    """The posterior of one picture, and the way to explore it.

    Attributes:
        chart: The sum-product chart.
        regions: Where births are proposed.
        visits: The running sum of the chances of visiting each.
        rounds: How many times `MOVES_PER_ROUND` moves are made between samples.
        counted: Whether the number of objects is known, and must not change.
    """

    chart: Chart
    regions: Regions
    visits: Float[Array, " grid_region"]
    rounds: Int[Array, ""]
    counted: Bool[Array, ""]


class Member(NamedTuple):
    """A tree, with what moves need to know of it.

    Attributes:
        log_proposal: The log-probability of drawing it, given its root's cell.
        bricks: The symbol and the cell of each of its terminals.
        as_clutter: The score that each of those would have as a root.
    """

    tree: Tree
    candidates: Candidates
    box: Float[Array, " 4"]
    log_proposal: Float[Array, ""]
    bricks: Int[Array, "terminal 2"]
    as_clutter: Float[Array, " terminal"]


class Chain(NamedTuple):
    """A parse, in a fixed number of slots. `overflowed` says if a move ever needed more."""

    members: Member
    state: Interpretation
    overflowed: Bool[Array, ""]


class ParseState(NamedTuple):
    """The chains, and for each region the moves that were tried there and that succeeded."""

    z: dict[str, Any]
    chains: Chain
    tries: Float[Array, "grid region"]
    successes: Float[Array, "grid region"]
    rng_key: PRNGKeyArray


class _Move(NamedTuple):
    """All the randomness of one move.

    Attributes:
        kind: `BIRTH`, `DEATH` and so on.
        new: The tree to add, if the move adds one.
        pick: A uniform draw that picks the tree to remove, among those in the region.
        log_uniform: The logarithm of another, for the acceptance test.
    """

    grid: Array
    region: Array
    kind: Array
    new: Member
    pick: Array
    log_uniform: Array


class ParseMoves(MCMCKernel):
    """The kernel for vectorised chains. It holds no picture: its model argument is a `Target`."""

    model = None  # ArviZ asks every kernel for one.
    sample_field = "z"

    def init(
        self,
        rng_key: PRNGKeyArray,
        num_warmup: int,
        init_params: Any,
        model_args: Any,
        model_kwargs: Any,
    ) -> ParseState:
        """Start a chain for each key, from `init_params`: trees, which are on, and their gains."""
        return _start(rng_key, *model_args, *init_params)

    def sample(self, state: ParseState, model_args: Any, model_kwargs: Any) -> ParseState:
        """Make some rounds of moves in every chain."""
        (target,) = model_args
        return jax.lax.fori_loop(0, target.rounds, lambda _, x: _round(target, x), state)


@stage("glue")
def _start(keys: PRNGKeyArray, target: Target, trees: Tree, on: Array, gains: Array) -> ParseState:
    chart = target.chart
    members = jax.vmap(lambda tree: _member(chart, *retrace(chart.tables, chart, tree)))(trees)

    def chain(key: PRNGKeyArray) -> Chain:
        dropped = (gains < _DOUBTFUL) & jax.random.bernoulli(key, shape=on.shape) & ~target.counted
        return Chain(members, interpret(members.candidates, on & ~dropped)[0], jnp.array(False))

    chains, zeros = jax.lax.map(chain, keys), jnp.zeros_like(target.regions.priority)
    return ParseState(_draws(chains), chains, zeros, zeros, jax.random.fold_in(keys[0], 1))


def _draws(chains: Chain) -> dict[str, Any]:
    on, penalty = chains.state.on, chains.state.overlap.penalty
    gains = jnp.where(
        on, chains.members.candidates.score - penalty / 2, 0
    )  # Pairs split a penalty.
    return {"trees": chains.members.tree, "on": on, "gains": gains}


def _round(target: Target, state: ParseState) -> ParseState:
    """Proposals do not depend on the state, so all those of a round are drawn together."""
    count = len(state.chains.overflowed)
    keys = jax.random.split(state.rng_key, 1 + count * MOVES_PER_ROUND)
    moves = jax.vmap(_propose, (0, None))(keys[1:], target)

    def run(own: tuple[Chain, _Move]) -> tuple[Chain, Array]:
        return jax.lax.scan(lambda chain, move: _step(target, chain, move), *own)

    # On a CPU chains take turns, so that each can skip the geometry of a move that is sure to fail.
    # An accelerator would run each such branch from the host, so there they go side by side.
    by_chain = jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), moves)
    chains, accepted = (partial(jax.lax.map, run) if on_cpu() else jax.vmap(run))(
        (state.chains, by_chain)
    )
    tries = state.tries.at[moves.grid, moves.region].add(1)
    successes = state.successes.at[moves.grid, moves.region].add(accepted.ravel())
    return ParseState(_draws(chains), chains, tries, successes, keys[0])


def _propose(key: PRNGKeyArray, target: Target) -> _Move:
    """Draw a region, a cell in it, a root's symbol there, and a tree below that root."""
    chart, regions = target.chart, target.regions
    uniform_key, cell_key, tree_key = jax.random.split(key, 3)
    visit, which, kind, pick, accept = jax.random.uniform(uniform_key, (5,))
    visited = first_reaching(target.visits, visit * target.visits[-1], side="right")
    grid, region = jnp.divmod(
        jnp.minimum(visited, len(target.visits) - 1), regions.priority.shape[1]
    )
    level, place = chart.lattice.locate(regions.draw_cell(cell_key, grid, region))
    running = jnp.cumsum(jnp.exp(_symbol_law(chart, level, place)))
    symbol = take(chart.tables.roots, jnp.sum(running <= which * running[-1]))
    drawn = draw_tree(tree_key, chart.tables, chart, bare_root(chart.tables, symbol, level, place))
    return _Move(
        grid=grid,
        region=region,
        kind=jnp.sum(kind > _MOVE_LAW),
        new=_member(chart, *drawn),
        pick=pick,
        log_uniform=jnp.log(accept),
    )


def _symbol_law(chart: Chart, level: Array, place: Array) -> Float[Array, " root"]:
    """The log-probability with which each symbol is proposed as the root at a cell."""
    roots = chart.tables.roots
    return jax.nn.log_softmax(chart.log_root(roots, level) + chart.at(roots, level, place))


def _member(chart: Chart, tree: Tree, log_subtree: Any) -> Member:
    candidates, level = as_candidate(chart, tree), tree.level
    root = jnp.argmax(chart.tables.roots == tree.symbol[0])
    log_symbol = _symbol_law(chart, level, tree.place[0])[root]
    nodes, there = terminal_nodes(chart, tree)
    symbol, place = take((tree.symbol, tree.place), nodes)
    alone = chart.log_root(symbol, level) + chart.at(symbol, level, place)
    return Member(
        tree=tree,
        candidates=candidates,
        box=bounds(candidates),
        log_proposal=log_symbol + log_subtree,
        bricks=jnp.stack([symbol, chart.lattice.index(level, place)], axis=1),
        as_clutter=jnp.where(there & (nodes > 0), alone, IMPOSSIBLE),
    )


def _as_clutter(chart: Chart, whole: Member, terminal: Array) -> Member:
    """What `_member` gives for one terminal of a tree, standing by itself."""
    (symbol, cell), score = take((whole.bricks, whole.as_clutter), terminal)
    level, place = chart.lattice.locate(cell)
    first = np.arange(len(whole.bricks)) == 0
    of_the_whole: Any = {"score": None, "root": None}
    own = take(whole.candidates._replace(**of_the_whole), jnp.full(len(first), terminal))
    candidates = own._replace(
        score=score,
        root=jnp.stack([symbol, cell]),
        half=own.half * first[:, None],
        evidence=first * jnp.maximum(score - chart.log_root(symbol, level), 0),
    )
    return Member(
        tree=bare_root(chart.tables, symbol, level, place),
        candidates=candidates,
        box=bounds(candidates),
        log_proposal=take(
            _symbol_law(chart, level, place), jnp.argmax(chart.tables.roots == symbol)
        ),
        bricks=jnp.broadcast_to(candidates.root, whole.bricks.shape),
        as_clutter=jnp.full_like(whole.as_clutter, IMPOSSIBLE),
    )


def _step(target: Target, chain: Chain, move: _Move) -> tuple[Chain, Bool[Array, ""]]:
    """One Metropolis-Hastings-Green move, and whether it was accepted."""
    regions, members, on, new = target.regions, chain.members, chain.state.on, move.new
    roots, is_object = members.candidates.root, target.chart.tables.symbols.is_object
    adds = (move.kind == BIRTH) | (move.kind == SWAP) | (move.kind == ASSEMBLE)
    removes = (move.kind == DEATH) | (move.kind == SWAP) | (move.kind == DISSOLVE)
    here = on & (regions.region[move.grid, roots[:, 1]] == move.region)
    old_slot = jnp.argmax(jnp.cumsum(here) > move.pick * here.sum())
    old = take(members, old_slot)

    # A terminal is strong if it would gain as clutter. To assemble, all those of the new tree must
    # be on as clutter, since dissolving that tree would leave just them.
    to_absorb = (new.as_clutter > 0) & (move.kind == ASSEMBLE)
    is_new_terminal = (roots[:, None] == new.bricks[None]).all(axis=2)
    absorbed = on & (is_new_terminal & to_absorb[None]).any(axis=1)
    released = (old.as_clutter > 0) & (move.kind == DISSOLVE)
    leaving = absorbed | (removes & (jnp.arange(len(on)) == old_slot))
    arriving = jnp.concatenate([adds[None], released])
    valid = (here.any() | ~removes) & (absorbed.sum() == to_absorb.sum())
    valid &= (move.kind < ASSEMBLE) | to_absorb.any() | released.any()
    adds_object = adds & is_object[new.candidates.root[0]]
    removes_object = removes & is_object[old.candidates.root[0]]
    valid &= ~(target.counted & (adds_object != removes_object))

    def log_proposal(member: Member) -> Array:
        return (
            regions.log_prob(move.grid, move.region, member.candidates.root[1])
            + member.log_proposal
        )

    # A death picks one of the trees that are here, and so would the reverse of a birth.
    log_candidates = jnp.log(jnp.maximum((here & ~absorbed).sum() + (adds & ~removes), 1))
    log_hastings = jnp.where(removes, log_proposal(old) + log_candidates, 0)
    log_hastings -= jnp.where(adds, log_proposal(new) + log_candidates, 0)
    least_gain = move.log_uniform - log_hastings
    # Penalties can only lower the gain, so most moves are refused without measuring any overlap.
    upper_bound = jnp.sum(jnp.append(new.candidates.score, old.as_clutter), where=arriving)
    upper_bound -= jnp.sum(members.candidates.score - chain.state.overlap.penalty, where=leaving)
    may_accept = valid & (upper_bound > least_gain) & possible(upper_bound)
    fits = on.sum() - leaving.sum() + arriving.sum() <= len(on)
    chain = chain._replace(overflowed=chain.overflowed | (may_accept & ~fits))
    is_tried = may_accept & fits

    def attempt() -> tuple[Chain, Array]:
        # Side by side, every chain comes here, and one with nothing to try must add no step.
        changed = _exchange(target.chart, chain, leaving & is_tried, arriving & is_tried, new, old)
        accept = changed.state.allowed & (changed.state.log_posterior > least_gain)
        return jax.lax.cond(accept, lambda: changed, lambda: chain), accept

    return jax.lax.cond(is_tried, attempt, lambda: (chain, jnp.array(False)))


def _exchange(
    chart: Chart, chain: Chain, leaving: Array, arriving: Array, new: Member, old: Member
) -> Chain:
    """Make a move's changes, one tree at a time. The result's `log_posterior` is the gain.

    `leaving` has a flag for each slot. `arriving` has one for `new`, and then one for each terminal
    of `old`, as clutter.
    """

    def change(carry: Any) -> Any:
        members, state, waiting = carry
        turn = jnp.argmax(waiting)
        arrival = turn - len(leaving)
        slot = jnp.where(arrival < 0, turn, jnp.argmin(state.on))
        # `lax.switch` clamps its index: any departure takes the first, and any terminal the last.
        choices = [
            lambda: take(members, slot),
            lambda: new,
            lambda: _as_clutter(chart, old, arrival - 1),
        ]
        member = jax.lax.switch(arrival + 1, choices)
        members = jax.tree.map(lambda x, y: x.at[slot].set(y), members, member)
        state = switch(state, members.candidates, members.box, slot, state.on, chunk=2)
        return members, state, waiting.at[turn].set(False)

    start = (
        chain.members,
        chain.state._replace(log_posterior=jnp.zeros(())),
        jnp.append(leaving, arriving),
    )
    members, state, _ = jax.lax.while_loop(lambda carry: carry[2].any(), change, start)
    return Chain(members, state, chain.overflowed)
