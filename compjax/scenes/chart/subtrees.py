"""Growing a tree below a root, one role at a time: by beam search, by drawing, or as it is given.

Each part in turn follows a Gaussian given the present parts before it, cut to its window and
normalised there. The product is an exact law on the windows, whichever parts are missing.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from compjax.core.compiling import stage
from compjax.core.logs import IMPOSSIBLE, possible, safe_log
from compjax.core.pytrees import take
from compjax.scenes.chart.automata import ABSENT, EITHER, NONE, PRESENT
from compjax.scenes.chart.inside import Chart, log_class_factors
from compjax.scenes.writing.tables import Tables

MISSING = -1


class Tree(NamedTuple):
    """A root and all below it, breadth first, in arrays with room for the grammar's largest.

    Attributes:
        level: The pose of the whole.
        symbol: Each node's symbol; `MISSING` for a part that is not there, and past the last node.
        place: Its cell.
        parent: The node that names it, or -1.
        edge: The edge that leads to it; for an alternative, the first of its parent's.
        log_prior: The log-probability of its choice, given the choices before it.
        transition: Where automata guided its growth, which of its state's transitions it took.
    """

    level: Int[Array, ""]
    symbol: Int[Array, " node"]
    place: Int[Array, "node 2"]
    parent: Int[Array, " node"]
    edge: Int[Array, " node"]
    log_prior: Float[Array, " node"]
    transition: Int[Array, " node"]


class _Growing(NamedTuple):
    """A tree with `size` nodes so far, and a Gaussian over the offsets of the current siblings.

    `state` is the map of the automaton's state at each role, or `NONE` where nothing reads it.
    """

    tree: Tree
    size: Int[Array, ""]
    mean: Float[Array, " coordinate"]
    covariance: Float[Array, "coordinate coordinate"]
    state: Int[Array, " node"]


class Choices(NamedTuple):
    """The ways to fill one role, the last of which is to leave it empty.

    Attributes:
        log_prior: That of each, given the siblings before it.
        log_marginal: That under the part's own law of place, as the chart takes it.
        inside: The chart's score for what fills the role.
        ahead: Under automata, its score for the later roles of the same parent.
        step: Under automata, the transition, the first state below, and that of the next role.
    """

    symbol: Int[Array, " choice"]
    place: Int[Array, "choice 2"]
    log_prior: Float[Array, " choice"]
    log_marginal: Any
    inside: Any = None
    ahead: Any = None
    step: Any = None


def bare_root(tables: Tables, symbol: Any, level: Any, place: Array) -> Tree:
    """A root whose roles are still to be filled. For a terminal, that is its whole tree."""
    return _start(tables, symbol, level, place).tree


def best_trees(
    chart: Chart,
    symbols: Array,
    levels: Array,
    places: Int[Array, "root beam 2"],
    varied: bool = False,
) -> Tree:
    """For each root, beam search for the best trees of its symbol at any of its cells, best first.

    The beam is as wide as there are cells. A partial tree is ranked by its score so far, plus the
    max-product chart's for the roles that are left, which is exact where parts are independent. If
    `varied`, each part takes only its best place, so that the trees differ in their symbols.

    All the beams lie along one axis, in and out, since each `vmap` within another is traced again.
    """
    tables, log_named = chart.tables, chart.tables.log_priors(chart.lattice.turns)[1]
    n_roots, width, _ = places.shape

    def start(symbol: Array, level: Array, place: Array) -> tuple[_Growing, Array]:
        return _start(tables, symbol, level, place, chart), chart.at(symbol, level, place)

    def expand(growing: _Growing, node: Array) -> tuple[_Growing, Choices, Array]:
        """The choices for a role, and by how much each would change the tree's estimate."""
        growing, choices = _choices(tables, log_named, growing, node)
        choices = _scored(chart, growing, node, choices)
        inside = choices.inside
        heuristic = jnp.max(choices.log_marginal + inside + choices.ahead)
        if tables.crowds:
            inside -= jnp.maximum(inside, 0) * _crowding(tables, growing.tree, node, choices)
        gains = choices.log_prior + inside + choices.ahead - heuristic
        if varied:
            best = jnp.argmax(gains[:-1])
            moved = (choices.symbol == choices.symbol[best]) & (jnp.arange(len(gains)) != best)
            gains = jnp.where(moved & (choices.symbol >= 0), IMPOSSIBLE, gains)
        return growing, choices._replace(log_marginal=None, inside=None, ahead=None), gains

    def step(state: Any) -> Any:
        node, beams, estimates = state
        beams, choices, gains = jax.vmap(expand, (0, None))(beams, node)
        estimates, picked = jax.lax.top_k((estimates[:, None] + gains).reshape(n_roots, -1), width)
        picked = (picked + gains.size // n_roots * np.arange(n_roots)[:, None]).ravel()
        chosen = take(jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), choices), picked)
        beams = take(beams, picked // gains.shape[1])
        filled = jax.vmap(lambda x, y: _fill(tables, x, node, y))(beams, chosen)
        return node + 1, filled, estimates.ravel()

    roots = symbols.repeat(width), levels.repeat(width), places.reshape(-1, 2)
    first = (1, *jax.vmap(start)(*roots))
    _, beams, estimates = jax.lax.while_loop(lambda x: x[0] < x[1].size.max(), step, first)
    dead = jnp.where(possible(estimates), 0, IMPOSSIBLE)
    return beams.tree._replace(log_prior=beams.tree.log_prior.at[:, 0].set(dead))


def draw_tree(
    key: PRNGKeyArray, tables: Tables, chart: Chart | None, root: Tree
) -> tuple[Tree, Float[Array, ""]]:
    """Ancestral sampling of a tree below `root`, and the log-probability of drawing it.

    With a sum-product chart it follows the posterior, exactly so where parts are independent.
    Without a chart it follows the prior.
    """
    uniforms = jax.random.uniform(key, (tables.nodes,))
    return _grow(tables, chart, root, lambda node, _, law: quantile(law, uniforms[node]))


def quantile(log_probs: Float[Array, " choice"], uniform: Array) -> Int[Array, ""]:
    """The choice that a uniform number draws. Rounding never makes it an impossible one."""
    running = jnp.cumsum(jnp.exp(log_probs))
    drawn = jnp.sum(running <= uniform * running[-1])
    return jnp.where(log_probs[drawn] > IMPOSSIBLE / 2, drawn, log_probs.argmax())


def retrace(tables: Tables, chart: Chart | None, given: Tree) -> tuple[Tree, Float[Array, ""]]:
    """What `draw_tree` returns when it draws the symbols and places of `given`.

    Where the grammar does not allow those, the tree's `log_prior` is impossible.
    """

    def pick(node: Array, choices: Choices, log_probs: Array) -> Array:
        same = choices.symbol == given.symbol[node]
        same &= (choices.place == given.place[node][None]).all(axis=1) | (choices.symbol < 0)
        if choices.step is not None:
            same &= choices.step[:, 0] == given.transition[node]
        return jnp.where(same, choices.log_prior, -jnp.inf).argmax()

    tree, log_proposal = _grow(tables, chart, given, pick)
    agrees = (tree.place == given.place).all(axis=1) | (given.symbol < 0)
    agrees &= tree.symbol == given.symbol
    return tree._replace(log_prior=jnp.where(agrees, tree.log_prior, IMPOSSIBLE)), log_proposal


def log_prior_of(tables: Tables, tree: Tree) -> Float[Array, ""]:
    """The log-probability of a tree's choices, with no factor. Unlike a draw, it has a gradient."""

    def fill(growing: _Growing, node: Array) -> tuple[_Growing, Array]:
        growing, choices = _choices(tables, jnp.zeros_like(tables.symbols.weight), growing, node)
        same = (choices.place == tree.place[node][None]).all(axis=1) | (choices.symbol < 0)
        same &= choices.symbol == tree.symbol[node]
        chosen = take(choices, jnp.where(same, choices.log_prior, -jnp.inf).argmax())
        return _fill(tables, growing, node, chosen), chosen.log_prior

    start = _start(tables, tree.symbol[0], tree.level, tree.place[0])
    return jax.lax.scan(fill, start, jnp.arange(1, tables.nodes))[1].sum()


def unfold(tables: Tables, root: Tree, carry: Any, pick: Callable[..., Any]) -> tuple[Tree, Any]:
    """A tree whose roles are filled by `pick(carry, tree, node, choices) -> (carry, choice)`."""

    def step(state: Any) -> Any:
        node, growing, carry = state
        growing, choices = _choices(tables, jnp.zeros_like(tables.symbols.weight), growing, node)
        carry, choice = pick(carry, growing.tree, node, choices)
        chosen = take(choices, choice)
        return node + 1, _fill(tables, growing, node, chosen), carry

    start = (1, _start(tables, root.symbol[0], root.level, root.place[0]), carry)
    _, grown, carry = jax.lax.while_loop(lambda x: x[0] < x[1].size, step, start)
    return grown.tree, carry


@stage("glue")
def log_layouts(
    tables: Tables, symbol: int, choices: Int[Array, "layout part"]
) -> Float[Array, " layout"]:
    """The log-probability of some layouts of an AND, each an index into every part's window."""

    def fill(growing: _Growing, role: tuple[Array, Array]) -> tuple[_Growing, Array]:
        node, choice = role
        growing, listed = _choices(tables, jnp.zeros_like(tables.symbols.weight), growing, node)
        chosen = take(listed, choice)
        return _fill(tables, growing, node, chosen), chosen.log_prior

    start, nodes = _start(tables, symbol, 0, jnp.zeros(2, int)), 1 + jnp.arange(choices.shape[1])
    return jax.vmap(lambda row: jax.lax.scan(fill, start, (nodes, row))[1].sum())(choices)


def _grow(
    tables: Tables, chart: Chart | None, root: Tree, pick: Callable[..., Array]
) -> tuple[Tree, Array]:
    """Fill each role by `pick(node, choices, log_probs)`, and sum the picks' log-probabilities."""
    log_named = tables.log_priors(jnp.inf if chart is None else chart.lattice.turns)[1]

    def step(state: Any) -> Any:
        node, growing, log_proposal = state
        growing, choices = _choices(tables, log_named, growing, node)
        log_odds = choices.log_prior
        if chart is not None:
            choices = _scored(chart, growing, node, choices)
            log_odds = choices.log_prior + choices.inside + choices.ahead
        log_probs = jax.nn.log_softmax(log_odds)
        choice = pick(node, choices, log_probs)
        chosen = take(choices, choice)
        return node + 1, _fill(tables, growing, node, chosen), log_proposal + log_probs[choice]

    start = (1, _start(tables, root.symbol[0], root.level, root.place[0], chart), jnp.zeros(()))
    _, grown, log_proposal = jax.lax.while_loop(lambda x: x[0] < x[1].size, step, start)
    return grown.tree, log_proposal


def _start(
    tables: Tables, symbol: Any, level: Any, place: Array, chart: Chart | None = None
) -> _Growing:
    none, side = jnp.full(tables.nodes, MISSING, int), 0
    if tables.covariances is not None:
        side = tables.covariances.shape[-1]
    tree = Tree(
        level=jnp.asarray(level, int),
        symbol=none,
        place=jnp.zeros((tables.nodes, 2), int),
        parent=none,
        edge=none * 0,
        log_prior=jnp.zeros(tables.nodes),
        transition=none * 0,
    )
    blank = _Growing(
        tree,
        size=jnp.array(1),
        mean=jnp.zeros(side),
        covariance=jnp.zeros((side, side)),
        state=none,
    )
    if chart is not None and chart.is_guided:
        entry = jnp.asarray(tables.factors.automata.guide.entry)[symbol]
        blank = blank._replace(state=jnp.where(jnp.arange(tables.nodes) == 1, entry, NONE))
    return _put_node(tables, blank, 0, symbol, place, 0.0)


def _put_node(
    tables: Tables, growing: _Growing, node: Any, symbol: Array, place: Array, log_prior: Any
) -> _Growing:
    """Put a brick at `node`, and queue its roles."""
    tree, nodes = growing.tree, jnp.arange(tables.nodes)
    roles, first_edge = take((tables.symbols.roles, tables.symbols.first_edge), symbol)
    roles = jnp.where(symbol >= 0, roles, 0)
    here, rank = nodes == node, nodes - growing.size
    queued = (rank >= 0) & (rank < roles)
    tree = tree._replace(
        symbol=jnp.where(here, symbol, tree.symbol),
        place=jnp.where(here[:, None], place[None], tree.place),
        log_prior=jnp.where(here, log_prior, tree.log_prior),
        parent=jnp.where(queued, node, tree.parent),
        edge=jnp.where(queued, first_edge + rank, tree.edge),
    )
    return growing._replace(tree=tree, size=growing.size + roles)


def _choices(
    tables: Tables, log_named: Array, growing: _Growing, node: Array
) -> tuple[_Growing, Choices]:
    """The choices for the role at `node`: an OR's alternatives, or the cells of a part's window.

    Past the last node, the only one is to stay empty. At the first part of a whole, `growing` takes
    on the joint Gaussian of that whole's parts.
    """
    edges, tree, index = tables.edges, growing.tree, jnp.arange(tables.choices)
    number, parent = take((tree.edge, tree.parent), node)
    edge = take(edges, number)
    is_or, sides, waiting = edge.alternatives > 0, 2 * edge.reach + 1, node < growing.size
    placed = waiting & (index < jnp.where(is_or, edge.alternatives, sides.prod()))
    taken = number + jnp.where(is_or & placed, index, 0)
    row = ((index + 0.5) / sides[1]).astype(int)  # Whole numbers divide ten times as slowly.
    steps = jnp.stack([row, index - row * sides[1]], axis=1) + (edge.middle - edge.reach)[None]
    offsets = jnp.where(is_or, 0, steps)
    log_taken = safe_log(edges.probability) + take(log_named, edges.child)
    child, log_taken = take((edges.child, log_taken), taken)
    symbol = jnp.where(placed, child, MISSING)
    absent = jnp.where(is_or, IMPOSSIBLE, safe_log(1 - edge.probability))
    empty = jnp.where(index == len(index) - 1, jnp.where(waiting, absent, 0), IMPOSSIBLE)

    def law(mean: Array, covariance: Array) -> Array:
        """Each choice's log-probability, if the offset has this Gaussian, cut to the window."""
        (a, b), (_, d) = covariance
        down, right = (offsets - mean[None]).T
        mahalanobis = (d * down**2 - 2 * b * down * right + a * right**2) / (a * d - b * b)
        log_place = jax.nn.log_softmax(jnp.where(placed, -mahalanobis / 2, IMPOSSIBLE))
        return jnp.where(placed, log_taken + jnp.where(is_or, 0, log_place), empty)

    log_prior = log_marginal = law(edge.mean, jnp.diag(edge.variance))
    if tables.covariances is not None:
        own = number + jnp.arange(len(growing.mean) // 2)
        mean, covariance = edges.mean.take(own, 0, mode="clip"), tables.covariances[edge.layout]
        growing = growing._replace(
            mean=jnp.where(edge.rank == 0, mean.ravel(), growing.mean),
            covariance=jnp.where(edge.rank == 0, covariance, growing.covariance),
        )
        pair = 2 * edge.rank + jnp.arange(2)
        log_prior = law(growing.mean[pair], growing.covariance[pair][:, pair])
    if (probes := edge.probes) is not None:
        moved = sum(probes.of_steps(steps[:, x] - edge.middle[x], x) for x in (0, 1))
        there = edges.probes.present[taken] + jnp.where(is_or, 0, moved)
        log_prior += jnp.where(placed, there, probes.absent * waiting)
    places = take(tree.place, parent)[None] + offsets
    return growing, Choices(symbol, jnp.where(placed[:, None], places, 0), log_prior, log_marginal)


def _fill(tables: Tables, growing: _Growing, node: Array, chosen: Choices) -> _Growing:
    """Make a choice, and condition the later siblings' offsets on it, by a Kalman update.

    The 2x2 inverse is written out. A missing part has a gain of 0, and so changes nothing.
    """
    if tables.covariances is not None:
        tree = growing.tree
        pair = 2 * tables.edges.rank[tree.edge[node]] + jnp.arange(2)
        columns = growing.covariance[pair]
        (a, b), (_, d) = columns[:, pair]
        scale = jnp.where(chosen.symbol >= 0, 1 / (a * d - b * b), 0)
        gains = [
            (d * columns[0] - b * columns[1]) * scale,
            (a * columns[1] - b * columns[0]) * scale,
        ]
        innovation = chosen.place - tree.place[tree.parent[node]] - growing.mean[pair]
        explained = sum(x[:, None] * y[None] for x, y in zip(gains, columns, strict=True))
        growing = growing._replace(
            mean=growing.mean + gains[0] * innovation[0] + gains[1] * innovation[1],
            covariance=growing.covariance - explained,
        )
    if chosen.step is not None:
        nodes, (transition, below, following) = jnp.arange(tables.nodes), chosen.step
        state = jnp.where((nodes == node + 1) & (following != NONE), following, growing.state)
        state = jnp.where((nodes == growing.size) & (chosen.symbol >= 0), below, state)
        taken = jnp.where(nodes == node, transition, growing.tree.transition)
        growing = growing._replace(tree=growing.tree._replace(transition=taken), state=state)
    return _put_node(tables, growing, node, chosen.symbol, chosen.place, chosen.log_prior)


def _scored(chart: Chart, growing: _Growing, node: Array, choices: Choices) -> Choices:
    """The choices with the chart's scores. Under automata there is one for each transition too."""
    tables, tree = chart.tables, growing.tree
    if not chart.is_guided:
        inside = jnp.where(
            choices.symbol >= 0, chart.at(choices.symbol, tree.level, choices.place), 0
        )
        return choices._replace(inside=inside, ahead=jnp.zeros_like(inside))
    automata, n_symbols = tables.factors.automata, len(tables.symbols.weight)
    guide, is_free = jax.tree.map(jnp.asarray, automata.guide), growing.state[node] == NONE
    row = jnp.where(is_free, -1, growing.state[node] - n_symbols)
    transition, index = jnp.indices((automata.fan, tables.choices)).reshape(2, -1)
    wanted, child, following, final = (x[row, transition] for x in guide[:4])
    choices = take(choices, index)
    there = choices.symbol >= 0
    allowed = jnp.where(there, (wanted == index) | (wanted == PRESENT), wanted == ABSENT)
    allowed = (allowed | (wanted == EITHER)) & jnp.where(is_free, transition == 0, child != NONE)

    child = jnp.where(is_free, choices.symbol, child)
    below = jnp.where(child >= n_symbols, child, guide.entry[choices.symbol])
    log_finals = jnp.concatenate([*log_class_factors(tables).values(), jnp.zeros(1)])
    later = chart.at(following, tree.level, tree.place[tree.parent[node]])
    return choices._replace(
        inside=jnp.where(there, chart.at(child, tree.level, choices.place), 0),
        ahead=jnp.where(
            allowed, jnp.where(following == NONE, log_finals[final], later), IMPOSSIBLE
        ),
        step=jnp.stack([transition, below, following], axis=1),
    )


def _crowding(tables: Tables, tree: Tree, node: Array, choices: Choices) -> Array:
    """About the share of its evidence that each choice would lose to the nodes before it."""
    symbols, above = tables.symbols, take(tree.symbol, tree.parent)
    boxes = symbols.is_point, symbols.center_offset, symbols.upright_extent / 2, symbols.allowance
    is_whole = ~take(symbols.is_point, above)

    def corners(symbol: Array, place: Array) -> tuple[Array, Array, Array, Array]:
        is_point, offset, half, allowance = take(boxes, symbol)
        return (symbol >= 0) & is_point, place + offset - half, place + offset + half, allowance

    has_box, low, high, allowance = corners(*choices[:2])
    *others, _ = corners(tree.symbol, tree.place)
    others[0] &= is_whole

    def add(other: Array, shared: Array) -> Array:
        counts, other_low, other_high = take(others, other)
        sides = jnp.minimum(high, other_high[None]) - jnp.maximum(low, other_low[None])
        return shared + jnp.maximum(sides[:, 0], 0) * jnp.maximum(sides[:, 1], 0) * counts

    shared = jax.lax.fori_loop(0, node, add, jnp.zeros_like(allowance))
    excess = shared / (high - low).prod(axis=1) - allowance
    return jnp.clip(excess, 0, 1) * (has_box & take(is_whole, node))
