"""The steps that all samplers of pictures share: draw a tree, and paint each terminal's window."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from compjax.core.compiling import stage
from compjax.core.matching import einsum
from compjax.core.pytrees import take
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.posed_templates import frame_of, repose, window_corners
from compjax.scenes.chart.subtrees import Tree, bare_root, draw_tree
from compjax.scenes.constraints.factors import log_factor
from compjax.scenes.writing.kinds import terminals_of
from compjax.scenes.writing.tables import Tables

_MAX_REJECTIONS = 100_000  # So that a constraint that hardly any tree obeys cannot hang a draw.


def check_can_be_sampled(kinds: Mapping[str, Any]) -> None:
    """Refuse a grammar with evidence that has no law of the window to draw from."""
    for name, evidence in terminals_of(kinds).items():
        if evidence.mixture is None:
            raise ValueError(
                f"kind {name!r} holds {kinds[name].templates!r}, which scores windows but cannot "
                "be sampled; only a TemplateMixture can"
            )


@stage("glue")
def draw_from_prior(seed: Array, tables: Tables, symbol: Array, level: Array) -> tuple[Tree, Array]:
    """A tree from the prior, and a state for each of its terminals."""
    tree_key, state_key = jax.random.split(jax.random.key(seed))
    tree = _draw_constrained(tree_key, tables, bare_root(tables, symbol, level, jnp.zeros(2, int)))
    state = jnp.zeros_like(tree.symbol)
    for group, (first, _) in zip(tables.groups, tables.group_spans, strict=True):
        log_priors = group.evidence.log_prior.reshape(len(group.matrices), -1)
        drawn = jax.random.categorical(
            state_key, log_priors.take(tree.symbol - first, 0, mode="clip")
        )
        state = jnp.where(tree.symbol >= first, drawn, state)
    return tree, state


def _draw_constrained(key: PRNGKeyArray, tables: Tables, root: Tree) -> Tree:
    """A tree under the constraints' factors, by rejection sampling.

    If every try is refused, reservoir sampling has kept one in proportion to its factor.
    """
    if tables.factors is None:
        return draw_tree(key, tables, None, root)[0]
    log_bound = tables.symbols.log_bound[root.symbol[0]]

    def attempt(state: Any) -> Any:
        tries, _, log_total, kept = state
        tree_key, coin_key = jax.random.split(jax.random.fold_in(key, tries))
        tree, _ = draw_tree(tree_key, tables, None, root)
        log_weight = log_factor(tables, tree)
        accept, keep = jnp.log(jax.random.uniform(coin_key, (2,)))
        accepted, log_total = accept < log_weight - log_bound, jnp.logaddexp(log_total, log_weight)
        taken = accepted | (keep < log_weight - log_total)
        kept = jax.tree.map(lambda x, y: jnp.where(taken, x, y), tree, kept)
        return tries + 1, accepted, log_total, kept

    start = (0, jnp.array(False), jnp.array(-jnp.inf, float), root)
    return jax.lax.while_loop(lambda x: ~x[1] & (x[0] < _MAX_REJECTIONS), attempt, start)[-1]


@stage("glue", static=("index",))
def terminal_pattern(
    seed: Array,
    tables: Tables,
    lattice: Lattice,
    index: int,
    member: Array,
    state: Array,
    level: Array,
    place: Array,
) -> tuple[Array, ...]:
    """A terminal's posed template, its footprint, their first pixel, and a draw of s.

    The terminal is a `member` of the group at `index`.
    """
    group, front = tables.groups[index], tables.front_end
    evidence, frame = (
        take(group.evidence, member),
        frame_of(group, lattice.zooms[-1], lattice.turned),
    )
    phase, first = window_corners(group, lattice, level, place[None], frame)
    matrix = einsum("ij,jk->ik", lattice.levels.matrix[level], group.matrices[member])
    own = repose(
        evidence, evidence.posed(), matrix, phase, frame, front.orientations if front else 0
    )
    pose, template = jnp.divmod(state, group.n_templates)
    footprint = own.footprints[pose, jnp.minimum(template, own.footprints.shape[1] - 1)]
    s = take(evidence.mixture.law, template).sample(jax.random.key(seed))
    return own.filters[pose, template], footprint, first[0], s


def with_correlation(window: Any, template: Any, mask: Any, s: Any, xp: Any) -> Any:
    """Rotate a window, as a vector, until it has the correlation s with a template under a mask.

    Its mean, its norm and its direction across the template are kept. `xp` is NumPy or JAX's.
    """

    def centred(values: Any) -> Any:
        return mask * (values - (mask * values).sum() / xp.maximum(mask.sum(), 1))

    def unit(values: Any) -> Any:
        return values / xp.maximum(xp.linalg.norm(values), 1e-30)

    own, along = centred(window), unit(centred(template))
    across = unit(own - (own * along).sum() * along)
    return window - own + xp.linalg.norm(own) * (s * along + xp.sqrt(1 - s * s) * across)
