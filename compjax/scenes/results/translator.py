"""Between the engine's trees of arrays and the `Node`s that people read. All of it is NumPy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from compjax.core.poses import Pose
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.subtrees import MISSING, Tree
from compjax.scenes.results.nodes import Node, box_around
from compjax.scenes.results.poses import PosedTree
from compjax.scenes.writing.kinds import Composition
from compjax.scenes.writing.symbols import TEMPLATES, Symbol, layout, plain_symbols


def brick_pose(node: Node) -> Pose:
    """The pose of a node's brick, without its refinement. For a root, that is its level."""
    *_, fine_scale, fine_turn = node.refinement
    return Pose(node.scale / fine_scale, node.rotation - fine_turn, node.mirrored)


def brick_center(node: Node) -> np.ndarray:
    """The centre of a node's brick, likewise."""
    return np.subtract(node.center, node.refinement[:2])


@dataclass(frozen=True)
class Translator:
    """Knows a grammar's names, and translates in both directions."""

    kinds: Mapping[str, Any]
    symbols: Sequence[Symbol]
    stride: int

    def node(self, posed: PosedTree, pose: Pose, index: int = 0) -> Node:
        """The node at `index` of a tree whose level has this `pose`, and all below it."""
        tree: Any = posed.tree
        symbol = self.symbols[tree.symbol[index]]
        children = np.flatnonzero(tree.parent == index).tolist()
        if symbol.poses_of:
            return self.node(posed, pose, children[0])
        center, sign = np.asarray(posed.center[index], float), -1 if pose.mirrored else 1
        # By way of text, a float32 1.4 comes out as 1.4, and not as 1.39999998.
        fine_scale, fine_turn = (
            float(str(x[index])) for x in (posed.fine_scale, posed.fine_rotation)
        )
        node = self._bare_node(symbol, pose, center, fine_scale, fine_turn)
        node = replace(
            node,
            score=float(posed.score[index]),
            refinement=(*(center - posed.brick[index]).tolist(), fine_scale, sign * fine_turn),
        )
        if symbol.form == "terminal":
            node = replace(node, spread=float(posed.spread[index]) or None)
            template, texts = int(posed.template[index]), self.kinds[symbol.name].texts
            return replace(node, template=template, text=texts[template] if texts else None)

        found = [self.node(posed, pose, x) if tree.symbol[x] >= 0 else None for x in children]
        if self._has_views(symbol) and (view := found[0]):
            return replace(view, kind=node.kind, view=view.kind, score=node.score)
        if symbol.form == "or":
            parts = {self.symbols[tree.symbol[children[0]]].name: found[0]}
        else:
            filled = self._with_missing(symbol, pose, center, found)
            parts = {edge.role: part for edge, part in zip(symbol.edges, filled, strict=True)}
        return self._with_parts(node, parts)

    def tree(self, root: Node, lattice: Lattice, level: int, capacity: int) -> Tree:
        """The symbols and cells of a root on `level`. `retrace` works out the other fields."""
        pose = brick_pose(root)
        by_name = plain_symbols(self.symbols)
        if root.kind not in by_name:
            raise ValueError(f"the grammar has no kind {root.kind!r}")
        symbols, places = np.full(capacity, MISSING), np.zeros((capacity, 2), int)
        inverse = np.linalg.inv(lattice.levels.matrix[level]) / self.stride
        # Breadth first. Each entry is a symbol, its node, and the index of its parent if an OR.
        queue = [(by_name[root.kind], root, -1)]
        for index, (number, node, parent_or) in enumerate(queue):
            if not node.present:
                continue
            symbol = self.symbols[number]
            brick = brick_center(node) + 0.5
            cell = inverse @ (brick - lattice.levels.origin[level]) - 0.5 - symbol.center_offset
            symbols[index], places[index] = number, np.floor(cell + 0.5)
            if parent_or >= 0:  # An OR stands wherever its alternative does.
                places[self._ors_above(queue, index)] = places[index]
            link = index if symbol.form == "or" else -1
            queue += [(*pair, link) for pair in self._children(symbol, node, pose)]
        unused: Any = np.zeros(capacity, int)
        given: Any = {"level": np.asarray(level), "symbol": symbols, "place": places}
        return Tree(**given, parent=unused, edge=unused, log_prior=unused * 0.0, transition=unused)

    def _has_views(self, symbol: Symbol) -> bool:
        return symbol.form == "or" and not symbol.poses_of and self.kinds[symbol.name].views

    @staticmethod
    def _ors_above(queue: list[Any], index: int) -> list[int]:
        above = queue[index][2]
        return [] if above < 0 else [above, *Translator._ors_above(queue, above)]

    def _children(self, symbol: Symbol, node: Node, pose: Pose) -> list[tuple[int, Node]]:
        """The symbol and the node of each child. An OR that users do not see repeats `node`."""
        if symbol.poses_of == (symbol.name, TEMPLATES):
            return [(symbol.edges[node.template or 0].child, node)]
        if symbol.poses_of:
            own, sign = brick_pose(node), -1 if pose.mirrored else 1

            def distance(number: int) -> float:
                child = self.symbols[number]
                turn = own.rotation - pose.rotation - sign * child.rotation
                growth = own.scale / pose.scale / child.scale
                return abs(np.log(growth)) + 1 - np.cos(np.radians(turn))

            return [(min((edge.child for edge in symbol.edges), key=distance), node)]
        if self._has_views(symbol):
            taken = [(edge.child, node) for edge in symbol.edges if edge.role == node.view]
            if not taken:
                raise ValueError(f"a {symbol.name!r} has no view {node.view!r}")
            return taken
        edges = [edge for edge in symbol.edges if edge.role in node.parts]
        wanted = 1 if symbol.form == "or" else len(symbol.edges)
        if not len(edges) == len(node.parts) == wanted:
            raise ValueError(f"a {symbol.name!r} cannot have the parts {list(node.parts)}")
        return [(edge.child, node.parts[edge.role]) for edge in edges]

    def _bare_node(
        self, symbol: Symbol, pose: Pose, center: Any, fine_scale: float = 1, fine_turn: float = 0
    ) -> Node:
        """A node with its usual box, and no parts yet."""
        scale = pose.scale * symbol.scale * fine_scale
        rotation = pose.rotation + (symbol.rotation + fine_turn) * (-1 if pose.mirrored else 1)
        size = tuple((np.multiply(symbol.extent, self.stride) * scale).tolist())
        return Node(
            kind=symbol.name,
            score=0.0,
            box=box_around(center, size, rotation),
            center=tuple(center.tolist()),
            scale=scale,
            parts={},
            rotation=rotation,
            mirrored=pose.mirrored,
            size=size,
        )

    def _with_missing(
        self, symbol: Symbol, pose: Pose, center: np.ndarray, found: list[Node | None]
    ) -> list[Any]:
        """The parts, with each missing one at its Gaussian conditional mean, given the others."""
        there = np.array([part is not None for part in found])
        if there.all():
            return found
        usual, covariance = layout(self.kinds[symbol.name], pose.turn @ symbol.matrix, self.stride)
        usual, seen = center + usual * self.stride * pose.scale, there.repeat(2)
        gaps = np.array([part.center for part in found if part]).reshape(-1, 2) - usual[there]
        gain = np.linalg.solve(covariance[seen][:, seen], covariance[seen]).T
        centers = usual + (gain @ gaps.ravel()).reshape(-1, 2)
        variances = np.diag(covariance - gain @ covariance[seen]).reshape(-1, 2).sum(axis=1)
        spreads = (np.sqrt(np.abs(variances)) * self.stride * pose.scale).tolist()

        def missing(child: int, at: np.ndarray, spread: float) -> Node:
            node = self._bare_node(self.symbols[child], pose, at)
            return replace(node, present=False, spread=spread)

        return [
            part or missing(edge.child, at, spread)
            for part, edge, at, spread in zip(found, symbol.edges, centers, spreads, strict=True)
        ]

    def _with_parts(self, node: Node, parts: Mapping[str, Any]) -> Node:
        """A whole, which takes its parts' text, and their box unless it has a `size`."""
        texts = [part.text for part in parts.values() if part.text is not None]
        node = replace(node, parts=parts, text="".join(texts) if texts else None)
        kind = self.kinds[node.kind]
        if isinstance(kind, Composition) and kind.size is not None:
            return node
        boxes = np.array([part.box for part in parts.values()])
        first, last = boxes[:, :2].min(axis=0), (boxes[:, :2] + boxes[:, 2:]).max(axis=0)
        return replace(node, box=(*first.tolist(), *(last - first).tolist()), size=None)
