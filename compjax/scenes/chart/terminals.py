"""Each terminal's log-likelihood ratio at every pose of a lattice."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from compjax.core.compiling import computed_once, stage
from compjax.core.logs import IMPOSSIBLE
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.pictures import Seen
from compjax.scenes.chart.scorers import Joints, scorer
from compjax.scenes.writing.tables import Tables


class TerminalMaps(NamedTuple):
    """The evidence for each terminal.

    Attributes:
        log_ratio: Summed over its templates and their fine poses.
        state: The most probable of those, as pose * templates + template.
    """

    log_ratio: Float[Array, "terminal tile side side"]
    state: Int[Array, "terminal tile side side"]


@stage("loops")
def score_terminals(tables: Tables, seen: Seen, lattice: Lattice) -> TerminalMaps:
    """The log-ratio of every terminal at every cell, from the result of `on_lattice`."""
    scorers = [scorer(tables, group, seen, lattice, lattice.side) for group in tables.groups]

    def score(levels: Array, corners: Array) -> TerminalMaps:
        found = [_marginalise(own(levels, corners)) for own in scorers]
        log_ratio, state = (jnp.concatenate(x, axis=1) for x in zip(*found, strict=True))
        if tables.room:
            log_ratio, state = (
                x.take(tables.room.rows, axis=1, mode="clip") for x in (log_ratio, state)
            )
        held = lattice.held(levels, corners)
        return TerminalMaps(jnp.where(held[:, None], log_ratio, IMPOSSIBLE), state)

    return jax.tree.map(lambda x: x.swapaxes(0, 1), lattice.map(score))


@stage("glue")
def state_log_joints(
    tables: Tables, seen: Seen, lattice: Lattice, symbol: Array, level: Array, place: Array
) -> Float[Array, "brick state"]:
    """For some terminal bricks, the log-joint of each state, as in `TerminalMaps.state`."""
    rows = []
    for group, (first, after) in zip(tables.groups, tables.group_spans, strict=True):
        members = len(group.matrices)
        log_joint = scorer(tables, group, seen, lattice, 1)(level, place).log_joint
        log_joint = log_joint.reshape(len(symbol), members, -1)
        member = (symbol - first)[:, None, None]
        own = jnp.take_along_axis(log_joint, member, axis=1, mode="clip")[:, 0]
        in_group = (symbol >= first) & (symbol < after)
        rows.append(jnp.where(in_group[:, None], own, IMPOSSIBLE))
    width = max(row.shape[1] for row in rows)
    padded = [
        jnp.pad(x, [(0, 0), (0, width - x.shape[1])], constant_values=IMPOSSIBLE) for x in rows
    ]
    return jnp.stack(padded).max(axis=0)


def _marginalise(joints: Joints) -> TerminalMaps:
    """The log-sum-exp over each terminal's states, and the argmax."""
    lead, members, *_, windows = joints.table.shape
    table = joints.table.reshape(lead, members, -1, windows)
    top = jax.lax.stop_gradient(table.max(axis=2, keepdims=True))
    total = top[:, :, 0] + jnp.log(jnp.exp(table - top).sum(axis=2))
    # Two plain reductions are several times as fast as an argmax.
    index = jnp.arange(table.shape[2], dtype=jnp.int32)[None, None, :, None]
    state = jnp.where(table >= top, index, 0).max(axis=2)
    return TerminalMaps(*map(joints.as_tiles, computed_once((total, state))))
