"""The inside pass: dynamic programming over a grammar and its constraints. It sees no pictures."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.bricks.tabulation import look_up
from compjax.core.logs import IMPOSSIBLE
from compjax.core.pytrees import take
from compjax.scenes.chart.automata import Automata, Split
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.rules import Rules, apply_rule, rules_of
from compjax.scenes.chart.splits import joint_maps, plain_split, state_maps
from compjax.scenes.writing.tables import Tables, log_scale_share

# Automata guide the growth of trees unless a state has more transitions, or their maps more values.
_MOST_FAN, _MOST_VALUES = 256, 2**29


class Chart(NamedTuple):
    """A grammar over one picture.

    Attributes:
        inside: For each symbol and cell, the best or the summed log-ratio of its subtrees. A
            terminal's is its own times its weight. If the chart `is_guided`, the states of the
            automata follow.
        log_roots: The prior log-odds of a root of each symbol, at a cell of each level.
    """

    tables: Tables
    lattice: Lattice
    inside: Float[Array, "symbol tile side side"]
    log_roots: Float[Array, "symbol level"]

    @classmethod
    def of(cls, tables: Tables, lattice: Lattice, inside: Array) -> "Chart":
        """One with these scores. No root is looked for in a picture that is smaller than it."""
        symbols, levels = tables.symbols, lattice.levels
        fits = (symbols.extent[:, None] - 1 <= (levels.size // lattice.stride)[None]).all(axis=-1)
        # A copy has its kind's `p_on`, but is no root.
        is_root = (np.arange(len(fits))[:, None] == tables.roots[None]).any(axis=1, keepdims=True)
        odds = log_scale_share(
            symbols.scale_spread[:, None], levels.scale[None], tables.conventions
        )
        odds += tables.log_priors(lattice.turns)[0][:, None]
        return cls(tables, lattice, inside, jnp.where(fits & is_root, odds, IMPOSSIBLE))

    @property
    def is_guided(self) -> bool:
        """Whether it counts the grammar's constraints."""
        return len(self.inside) > len(self.tables.symbols.weight)

    def at(self, symbol: Array, level: Array, place: Int[Array, "*batch 2"]) -> Array:
        """`inside` at some cells of one level."""
        index = self.lattice.index(level, place)
        cells = jnp.asarray(self.inside).reshape(len(self.inside), -1).at[symbol, index]
        return jnp.where(
            index >= 0, cells.get(mode="clip", wrap_negative_indices=False), IMPOSSIBLE
        )

    def log_root(self, symbol: Array, level: Array) -> Array:
        """`log_roots` for some symbols, which may be missing, at some levels."""
        found = jnp.asarray(self.log_roots).at[symbol, level]
        return jnp.where(
            symbol >= 0, found.get(mode="clip", wrap_negative_indices=False), IMPOSSIBLE
        )

    def odds(self, symbol: Array) -> Float[Array, "tile side side"]:
        """The log-odds of a root of one symbol at every cell, if it were alone in the picture."""
        log_root = jnp.where(
            self.lattice.used, self.log_root(symbol, self.lattice.level), IMPOSSIBLE
        )
        return jnp.maximum(take(self.inside, symbol) + log_root[:, None, None], IMPOSSIBLE)


def inside_pass(
    tables: Tables,
    lattice: Lattice,
    log_ratio: Float[Array, "terminal tile side side"],
    *,
    best: bool,
    p_on: bool = True,
    layouts: Mapping[int, Any] | None = None,
    log_classes: Mapping[int, Array] | None = None,
) -> Chart:
    """The inside pass, max-product or sum-product, which fills the chart from the terminals up.

    Overlap beyond the usual is left out. Without `layouts`, each part has its marginal law of
    place, and constraints count if their automata are small enough to guide the growth of trees.

    Args:
        tables: The grammar.
        lattice: The poses.
        log_ratio: Each terminal's evidence, l(s).
        best: Take the best subtree (max-product), and not the sum over all (sum-product).
        p_on: Count the backbone's factor 1 / (1 - p_on) for each brick that is named.
        layouts: For an exact sum, the result of `Summation.layouts`. No tree can then be grown.
        log_classes: What to use in place of `log_class_factors`.

    Returns:
        The chart.
    """
    inside = weighted(tables, log_ratio)
    if not tables.depth:
        return Chart.of(tables, lattice, inside)
    rules, log_named = rules_of(tables), tables.log_priors(lattice.turns)[1] * p_on
    rules = rules._replace(log_present=rules.log_present + log_named[rules.child])

    def with_rules(inside: Array, edges: slice) -> Array:
        def step(inside: Array, rule: Rules) -> tuple[Array, None]:
            return apply_rule(lattice, inside, rule, take(inside, rule.child), best), None

        def unless_spare(inside: Array, row: tuple[Rules, Array]) -> tuple[Array, None]:
            rule, is_used = row
            return jax.lax.cond(is_used, step, lambda x, _: (x, None), inside, rule)

        own = take(rules, edges)
        if tables.room:
            used = jnp.arange(len(rules.child))[edges] < tables.room.n_edges
            return jax.lax.scan(unless_spare, inside, (own, used))[0] if len(used) else inside
        return jax.lax.scan(step, inside, own)[0] if len(own.child) else inside

    automata = tables.factors and tables.factors.automata
    guides = layouts is None and bool(automata) and _can_guide(automata, inside[0].size)
    automata = automata if guides or layouts is not None else None
    log_classes = log_classes or (log_class_factors(tables) if automata else {})
    heads: list[Array] = []
    tails: list[Array] = []
    done = 0
    for symbol, (first, count, splits) in _special_symbols(automata, layouts or {}).items():
        inside = with_rules(inside, slice(done, first))
        for split, own_first in splits:
            pool = jnp.concatenate([inside, *heads])
            own, reaches = take((rules, tables.edges.reach), slice(own_first, None))
            log_finals = jnp.zeros(1) if split.cells is None else log_classes[symbol]
            first_states, *later = _through(
                lattice, pool, split, own, reaches, log_finals, best, layouts
            )
            if symbol in log_classes:
                heads.append(first_states)
                tails += later
        inside, done = inside.at[symbol].set(first_states[0]), first + count
    inside = with_rules(inside, slice(done, None))
    return Chart.of(
        tables, lattice, jnp.concatenate([inside, *heads, *tails]) if guides else inside
    )


def _can_guide(automata: Automata, n_cells: int) -> bool:
    return automata.fan <= _MOST_FAN and automata.n_states * max(n_cells, 2**17) <= _MOST_VALUES


def _special_symbols(automata: Automata | None, layouts: Mapping[int, Any]) -> dict[int, Any]:
    """The symbols that plain rules cannot sum, in order: their edges, and the splits for each."""
    found = {
        symbol: (first, len(children), [(plain_split(symbol, children), first)])
        for symbol, (first, children, _) in layouts.items()
    }
    waiting = []
    for split in automata.splits if automata else ():
        first, after = automata.first_edge[split.symbol : split.symbol + 2]  # type: ignore[union-attr]
        waiting.append((split, first))
        if split.cells is not None:
            found[split.symbol], waiting = (first, after - first, waiting), []
    return dict(sorted(found.items()))


def _through(
    lattice: Lattice,
    pool: Float[Array, "map tile side side"],
    split: Split,
    rules: Rules,
    reaches: Int[Array, "edge 2"],
    log_finals: Float[Array, " class"],
    best: bool,
    layouts: Mapping[int, Any] | None,
) -> list[Float[Array, "state tile side side"]]:
    """The maps of a split's states, layer by layer; with `layouts`, only of its first states."""

    def of_tile(level: Array, corner: Array) -> list[Array]:
        def read(maps: np.ndarray, offset: Array, margin: tuple[int, ...]) -> Array:
            rows, columns = (
                corner[axis] + offset[axis] + jnp.arange(-most, lattice.side + most)
                for axis, most in enumerate(margin)
            )
            return jax.vmap(lambda x: lattice.read(x, level, rows, columns, IMPOSSIBLE))(pool[maps])

        if layouts and split.symbol in layouts:
            found = [joint_maps(split, rules, layouts[split.symbol][2], read, log_finals)]
        else:
            found = state_maps(split, rules, reaches, read, log_finals, best)
        held = lattice.holds(level, lattice.cells_of(corner))[None]
        wanted = found if layouts is None else found[:1]
        return [jnp.where(held, x.reshape(-1, *held.shape[1:]), IMPOSSIBLE) for x in wanted]

    return [x.swapaxes(0, 1) for x in lattice.map(jax.vmap(of_tile))]


def log_class_factors(tables: Tables) -> dict[int, Float[Array, " class"]]:
    """By the symbol at each block's root, what constraints add to each class of its subtrees."""
    factors, found = tables.factors, {}
    for split in factors.automata.roots:
        pairs = zip(factors.log_tables, jnp.asarray(split.cells).T, strict=True)
        total = sum(look_up(jnp.asarray(table), cells) for table, cells in pairs)
        log_mean = jnp.asarray(factors.log_means)[tables.symbols.kind[split.symbol]]
        found[split.symbol] = jnp.maximum(total - log_mean, IMPOSSIBLE)
    return found


def weighted(tables: Tables, log_ratio: Array) -> Float[Array, "symbol tile side side"]:
    """`Chart.inside` for the terminals, with 0 for the other symbols."""
    weights = tables.symbols.weight[: len(log_ratio), None, None, None]
    others = jnp.zeros((len(tables.symbols.weight) - len(log_ratio), *log_ratio.shape[1:]))
    return jnp.concatenate([weights * log_ratio, others])
