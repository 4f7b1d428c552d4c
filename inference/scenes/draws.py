"""The sampler's draws as posed trees on the host, and which of their nodes are the same thing."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import special
from scipy.spatial import KDTree

from compjax.core.chunking import in_chunks
from compjax.core.compiling import stage
from compjax.core.poses import Pose, rotation_matrix
from compjax.core.pytrees import take
from compjax.inference.scenes.search import Roots, as_parse
from compjax.scenes import Grammar, Node, Parse
from compjax.scenes.chart.inside import Chart
from compjax.scenes.chart.pictures import Seen
from compjax.scenes.chart.terminals import state_log_joints
from compjax.scenes.results.poses import posed_in_chart

_WINDOW_VALUES = 2**13  # About what scoring one brick holds.
# Two boxes of one size with an intersection over union of a half share this much of each.
_LEAST_SHARED = 2 / 3
_MOST_GROWTH = 2.0  # Nodes whose scales differ by a larger factor are different things.


@dataclass(frozen=True, eq=False)
class Draws:
    """Every tree of every draw, in the order of the draws.

    Attributes:
        grammar: The prior.
        poses: The levels.
        shape: The picture's rows and columns.
        count: The number of draws, over all chains.
        draw: The draw of each tree.
        roots: The trees. Where two overlap, each `gain` is less half of their penalty.
    """

    grammar: Grammar
    poses: tuple[Pose, ...]
    shape: tuple[int, ...]
    count: int
    draw: Int[np.ndarray, " tree"]
    roots: Any

    def parse(self, draw: int) -> Parse:
        """One draw as nodes."""
        own = slice(*np.searchsorted(self.draw, [draw, draw + 1]))
        return as_parse(self.grammar, take(self.roots, own), self.poses, self.shape)

    def node(self, tree: int) -> Node:
        """One tree as nodes."""
        posed = take(self.roots.posed, tree)
        return self.grammar.translator.node(posed, self.poses[posed.tree.level])

    @cached_property
    def nodes(self) -> dict[str, np.ndarray]:
        """A table of all the nodes that users see."""
        posed, symbols = self.roots.posed, self.grammar.symbols
        hidden = np.array([symbol.poses_of is not None for symbol in symbols])
        tree, index = np.nonzero((posed.tree.symbol >= 0) & ~hidden[posed.tree.symbol])
        symbol, level = posed.tree.symbol[tree, index], np.array(self.poses)[posed.tree.level[tree]]
        own = {
            name: np.array([getattr(x, name) for x in symbols])[symbol]
            for name in ("name", "scale", "rotation")
        }
        turn = (own["rotation"] + posed.fine_rotation[tree, index]) * (1 - 2 * level[:, 2])
        return {
            "tree": tree,
            "index": index,
            "kind": own["name"],
            "row": posed.center[tree, index, 0],
            "column": posed.center[tree, index, 1],
            "scale": level[:, 0] * own["scale"] * posed.fine_scale[tree, index],
            "rotation": level[:, 1] + turn,
            "mirrored": level[:, 2],
        }

    def matching(
        self, node: Node, rows: np.ndarray | None = None
    ) -> tuple[Int[np.ndarray, " match"], Float[np.ndarray, " match"]]:
        """Which of some rows, or of all, are the same thing as `node`; and the box they share."""
        table = self.nodes
        extent = next(x.extent for x in self.grammar.symbols if x.name == node.kind)
        size = np.multiply(extent, self.grammar.stride)
        reach = (1 - _LEAST_SHARED) * size.max() * node.scale * _MOST_GROWTH
        if rows is None:
            rows = np.array(self._places.query_ball_point(node.center, reach), int)
        rows = rows[table["kind"][rows] == node.kind]
        growth = table["scale"][rows] / node.scale
        gaps = np.column_stack([table["row"][rows], table["column"][rows]]) - node.center
        gaps = np.abs(gaps @ rotation_matrix(node.rotation, 2)) / size
        shared = np.maximum(1 - gaps / (node.scale * np.sqrt(growth))[:, None], 0).prod(axis=1)
        same = (shared >= _LEAST_SHARED - 1e-6) & (np.abs(np.log(growth)) <= np.log(_MOST_GROWTH))
        return rows[same], shared[same]

    def filling(self, wholes: Int[np.ndarray, " whole"], role: str) -> Int[np.ndarray, " part"]:
        """The rows of `nodes` that fill one role of some others, where it is filled."""
        names, keys, order = self._roles
        if role not in names or not len(keys):
            return wholes[:0]
        wanted = wholes * len(names) + names[role]
        found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        return order[found[keys[found] == wanted]]

    def text(self, row: int) -> str:
        """What a row of `nodes` reads as."""
        posed, tree = self.roots.posed, self.nodes["tree"][row]
        symbols, parents, templates = (
            x[tree].tolist() for x in (posed.tree.symbol, posed.tree.parent, posed.template)
        )

        def below(index: int) -> str:
            if templates[index] < 0:
                return "".join(below(x) for x, parent in enumerate(parents) if parent == index)
            texts = self.grammar.kinds[self.grammar.symbols[symbols[index]].name].texts  # type: ignore[union-attr]
            return texts[templates[index]] if texts else ""

        return below(self.nodes["index"][row])

    @cached_property
    def _roles(self) -> tuple[dict[str, int], np.ndarray, np.ndarray]:
        """Each role's number; and for the rows in some order, their wholes and roles as one key."""
        trees, symbols = self.roots.posed.tree, self.grammar.symbols
        tree, index = self.nodes["tree"], self.nodes["index"]
        roles = [edge.role for symbol in symbols for edge in symbol.edges] or [""]
        names = {x: number for number, x in enumerate({*roles, *self.grammar.kinds})}
        is_and, is_hidden, has_views = np.array(
            [
                (
                    x.form == "and",
                    bool(x.poses_of),
                    getattr(self.grammar.kinds[x.name], "views", False),
                )
                for x in symbols
            ]
        ).T
        has_views &= ~is_hidden

        # An OR over poses or templates has no node, so its child takes its place.
        own = index
        while (climbs := (own > 0) & is_hidden[trees.symbol[tree, trees.parent[tree, own]]]).any():
            own = np.where(climbs, trees.parent[tree, own], own)
        whole = trees.parent[tree, own]
        by_edge = np.array([names[x] for x in roles])[trees.edge[tree, own]]
        by_kind = np.array([names[x.name] for x in symbols])[trees.symbol[tree, index]]
        role = np.where(is_and[trees.symbol[tree, whole]], by_edge, by_kind)
        is_part = (own > 0) & ~has_views[trees.symbol[tree, whole]]
        # A view's parts are those of its choice.
        while (
            climbs := (whole > 0) & has_views[trees.symbol[tree, trees.parent[tree, whole]]]
        ).any():
            whole = np.where(climbs, trees.parent[tree, whole], whole)

        row = np.zeros(trees.symbol.shape, int)
        row[tree, index] = np.arange(len(tree))
        keys = np.where(is_part, row[tree, whole] * len(names) + role, -1)
        order = np.argsort(keys)
        return names, keys[order], order

    @cached_property
    def _places(self) -> KDTree:
        return KDTree(
            np.column_stack([self.nodes["row"], self.nodes["column"]]), balanced_tree=False
        )


def posed_draws(
    rng: np.random.Generator, chart: Chart, seen: Seen, samples: dict[str, Any]
) -> tuple[Int[np.ndarray, " tree"], Roots]:
    """The trees that are on in some samples, each terminal with a state drawn given its window."""
    draw, slot = np.nonzero(samples["on"])
    trees = take(samples["trees"], (draw, slot))
    state = np.zeros_like(trees.symbol)
    tree, node = np.nonzero(chart.tables.is_terminal(trees.symbol))
    groups = chart.tables.groups
    if len(tree) and any(x.n_templates > 1 or x.evidence.poses.projects for x in groups):
        every = np.column_stack(
            [trees.symbol[tree, node], trees.level[tree], trees.place[tree, node]]
        )
        bricks, which = np.unique(every, axis=0, return_inverse=True)

        def log_joints(some: np.ndarray) -> Array:
            return state_log_joints(
                chart.tables, seen, chart.lattice, some[:, 0], some[:, 1], some[:, 2:]
            )

        posterior = special.softmax(in_chunks(log_joints, bricks, _WINDOW_VALUES), axis=1)
        running = posterior.cumsum(axis=1, dtype=float)
        # With each row raised by its own number, one sorted search draws for all the terminals.
        raised = running / running[:, -1:] + np.arange(len(bricks))[:, None]
        drawn = np.searchsorted(raised.ravel(), which.ravel() + rng.random(len(tree)), side="right")
        state[tree, node] = drawn % running.shape[1]
    posed = in_chunks(lambda x: _pose_trees(chart, *x), (trees, state), 16 * chart.tables.nodes)
    return draw, Roots(posed, np.ones(len(draw), bool), samples["gains"][draw, slot])  # type: ignore[arg-type]


_pose_trees = stage("glue")(jax.vmap(posed_in_chart, (None, 0, 0)))
