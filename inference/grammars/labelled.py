"""The sum over the trees that agree with an object's text and points."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from compjax.core.logs import IMPOSSIBLE
from compjax.core.pytrees import take
from compjax.inference.grammars.examples import Example
from compjax.inference.grammars.queries import FREE, UNMARKED, Query
from compjax.scenes.chart.inside import Chart
from compjax.scenes.chart.rules import Rules, apply_rule, rules_of
from compjax.scenes.chart.subtrees import Choices, Tree, bare_root, quantile, unfold
from compjax.scenes.likelihood import Maps, estimate, log_joint
from compjax.scenes.writing.tables import Tables

_CLICK_SPREAD = 0.5  # Of a marked point about its brick, in cells: rounding, and little more.


def log_labelled_total(
    tables: Tables, example: Example, query: Query, leaves: Maps, roots: Maps, draws: int
) -> Float[Array, ""]:
    """As `log_total`, but exact only if the grammar has no perturbations.

    Args:
        tables: The grammar.
        example: The lattice and the points.
        query: The grammar, cut down to the labels.
        leaves: The weighted log-ratio of each of its leaves.
        roots: The result of `log_roots`.
        draws: The number of trees by which to count perturbations, or 0 if there are none.
    """
    symbols = _symbols(tables, query)
    roots = jnp.where(query.is_object[:, None, None, None], roots[symbols], IMPOSSIBLE)
    if not draws:
        return jax.nn.logsumexp(roots + _inside(tables, example, query, leaves))

    fixed = jax.lax.stop_gradient(tables)
    inside = _inside(fixed, example, query, jax.lax.stop_gradient(leaves))
    chart, evidence = (
        Chart.of(*x) for x in ((fixed, example.lattice, inside), (tables, example.lattice, leaves))
    )

    def log_weight(key: Array, copy: Array, level: Array, place: Array) -> Array:
        root = bare_root(fixed, symbols[copy], level, place)
        tree, copies, log_ratio = _draw(key, chart, example, query, root, copy)
        return log_joint(evidence, tree, copies) + log_ratio

    return estimate(example.lattice, roots, inside, log_weight, draws)[0]


def _symbols(tables: Tables, query: Query) -> Int[Array, " node"]:
    """The symbol of which each node is a copy."""
    is_free = query.edge == FREE
    symbols = jnp.zeros(len(query.is_object), int).at[: len(query.terminal)].set(query.terminal)
    symbols = symbols.at[query.parent].max(jnp.where(is_free, 0, tables.edges.parent[query.edge]))
    return symbols.at[query.parent].max(jnp.where(is_free, symbols[query.child], 0))


def _log_click(
    example: Example, mark: Array, level: Array, centers: Float[Array, "place 2"]
) -> Float[Array, " place"]:
    """What a marked point adds for bricks with these centres, which are in cells."""
    lattice = example.lattice
    gaps = lattice.in_picture(level, centers) - jnp.nan_to_num(example.points[mark])
    spread = _CLICK_SPREAD * lattice.stride * lattice.levels.scale[level]
    return jnp.where(mark == UNMARKED, 0, -0.5 * jnp.square(gaps / spread).sum(axis=-1))


def _inside(tables: Tables, example: Example, query: Query, leaves: Maps) -> Maps:
    """The sum-product inside pass over a query, with each part under its own law of place."""
    lattice, rules = example.lattice, rules_of(tables)
    cells = jax.vmap(lattice.cells_of)(lattice.corner).reshape(len(lattice.level), -1, 2)

    def step(inside: Array, row: tuple[Rules, Array, Array]) -> tuple[Array, None]:
        rule, mark, center_offset = row
        each = jax.vmap(lambda level, centers: _log_click(example, mark[None], level, centers))
        clicks = each(lattice.level, cells + center_offset[None, None]).reshape(inside.shape[1:])
        return apply_rule(lattice, inside, rule, inside[rule.child] + clicks, best=False), None

    branches = jnp.zeros((len(query.is_object) - len(leaves), *leaves.shape[1:]))
    offsets = tables.symbols.center_offset[rules.child[query.edge]]
    rows = (_query_rules(rules, query), query.mark, offsets)
    return jax.lax.scan(step, jnp.concatenate([leaves, branches]), rows)[0]


def _draw(
    key: Array, chart: Chart, example: Example, query: Query, root: Tree, copy: Array
) -> tuple[Tree, Int[Array, " node"], Float[Array, ""]]:
    """A tree from the chart of a query, the copy at each node, and its clicks less its proposal."""
    tables, level = chart.tables, root.level
    uniforms, n_edges = jax.random.uniform(key, (tables.nodes, 2)), len(tables.edges.child)
    own_edge = jnp.where(query.edge == FREE, n_edges, query.edge)
    rule_of = jnp.full((len(query.is_object), n_edges), -1)
    rule_of = rule_of.at[query.parent, own_edge].set(jnp.arange(len(own_edge)), mode="drop")

    def divided(copy: Array, place: Array, uniform: Array) -> tuple[Array, Array]:
        """One of the ways in which a composition shares out its text, if it has several."""
        ways = (query.parent == copy) & (query.edge == FREE)
        law = jax.nn.log_softmax(jnp.where(ways, chart.at(query.child, level, place), IMPOSSIBLE))
        way = quantile(law, uniform)
        return jnp.where(ways.any(), query.child[way], copy), jnp.where(ways.any(), law[way], 0)

    def pick(carry: tuple, tree: Tree, node: Array, choices: Choices) -> tuple[tuple, Array]:
        (copies, log_ratio), edge = carry, tree.edge[node]
        ranks = jnp.arange(tables.choices) * (tables.edges.alternatives[edge] > 0)
        rule = rule_of.at[copies[tree.parent[node]], edge + ranks].get(mode="clip")
        centers = choices.place + tables.symbols.center_offset[choices.symbol]
        clicks = _log_click(example, query.mark[rule], level, centers)
        there, below = choices.symbol >= 0, chart.at(query.child[rule], level, choices.place)
        allowed = (rule >= 0) & jnp.where(there, query.may_fill[rule], query.may_skip[rule])
        scores = jnp.where(allowed, jnp.where(there, below + clicks, 0), IMPOSSIBLE)
        law = jax.nn.log_softmax(choices.log_prior + scores)
        choice = quantile(law, uniforms[node, 0])
        child, log_way = divided(
            query.child[rule[choice]], choices.place[choice], uniforms[node, 1]
        )
        log_ratio += jnp.where(there[choice], clicks[choice] - log_way, 0) - law[choice]
        return (copies.at[node].set(child), log_ratio), choice

    top, log_way = divided(copy, root.place[0], uniforms[0, 1])
    tree, (copies, log_ratio) = unfold(tables, root, (jnp.full(tables.nodes, top), -log_way), pick)
    return tree, copies, log_ratio


def _query_rules(rules: Rules, query: Query) -> Rules:
    """The rules of a query, each with the laws of its edge."""
    own, free = take(rules, query.edge), query.edge == FREE

    def in_place(log_probs: Array) -> Array:
        still = jnp.arange(log_probs.shape[1]) == log_probs.shape[1] // 2
        return jnp.where(free[:, None], jnp.where(still, 0, IMPOSSIBLE)[None], log_probs)

    return Rules(
        parent=query.parent,
        child=query.child,
        rank=query.rank,
        is_or=query.is_or,
        middle=jnp.where(free[:, None], 0, own.middle),
        log_rows=in_place(own.log_rows),
        log_columns=in_place(own.log_columns),
        log_present=jnp.where(query.may_fill, jnp.where(free, 0, own.log_present), IMPOSSIBLE),
        log_absent=jnp.where(query.may_skip, own.log_absent, IMPOSSIBLE),
    )
