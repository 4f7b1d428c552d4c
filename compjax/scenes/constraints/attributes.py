"""What a constraint's attribute a(x) reads of a brick's descendants.

There are two readers, which must agree. `read_tree` takes the engine's arrays, under `jit`, to fit
and to score. `read_node` takes a user's examples, on the host: those are in pixels, and come with
no lattice on which to make trees of them.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from compjax.bricks.constraint import Constraint, indices
from compjax.core.poses import Pose, transform
from compjax.scenes.chart.subtrees import Tree
from compjax.scenes.results.nodes import Node
from compjax.scenes.results.translator import brick_center, brick_pose
from compjax.scenes.writing.kinds import Choice, Composition, Part, Terminal, terminals_of
from compjax.scenes.writing.symbols import center_offset
from compjax.scenes.writing.tables import Symbols
from compjax.scenes.writing.viewer import viewer_of

Path = tuple[str, ...]
Read = tuple[Path, str]  # The roles that lead to a descendant, and one of its fields.

# The fields of a descendant, each with a value of its shape and type for tracing.
_FIELDS = {
    "present": True,
    "choice": 0,
    "template": 0,
    "offset": np.zeros(2),
    "scale": 1.0,
    "rotation": 0.0,
}


class Descendants:
    """The argument of an attribute. `value` gives each field that it asks for."""

    def __init__(self, value: Callable[[Read], Any]) -> None:
        self._value = value

    def __getitem__(self, path: str) -> "_Descendant":
        return _Descendant(self._value, tuple(path.split("/")) if path else ())


class _Descendant:
    def __init__(self, value: Callable[[Read], Any], path: Path) -> None:
        self._value, self._path = value, path

    def __getattr__(self, field: str) -> Any:
        if field not in _FIELDS:
            raise AttributeError(f"a part has no {field!r}; it has {', '.join(_FIELDS)}")
        return self._value((self._path, field))

    def __eq__(self, other: object) -> bool:
        raise TypeError("compare a field of a part, such as x[role].choice, and not the part")


def field_type(field: str) -> np.dtype:
    """The type of a descendant's field."""
    return jnp.result_type(_FIELDS[field])


def roles_of(kind: Any) -> dict[str, Part]:
    """A kind's children by their names in a parse. An alternative is a part at its own place."""
    if isinstance(kind, Composition):
        return {part.role or part.kind: part for part in kind.parts}
    return {name: Part(name) for name in kind.kinds} if isinstance(kind, Choice) else {}


def kind_at(kinds: Mapping[str, Any], name: str, path: Path) -> str:
    """The kind of a descendant."""
    for role in path:
        if role not in (roles := roles_of(kinds[name])):
            known = ", ".join(map(repr, roles)) or "none"
            raise ValueError(f"{name!r} has no part {role!r}; it has {known}")
        name = roles[role].kind
    return name


def reads_of(kinds: Mapping[str, Any], constraint: Constraint) -> tuple[Read, ...]:
    """All that a constraint reads, found by tracing its attribute once."""
    kind, where = kinds.get(constraint.brick), f"constraint on {constraint.event}"
    if not isinstance(kind, Composition | Choice):
        raise ValueError(f"{where}: the grammar has no Composition or Choice of that name")
    if (constraint.state or 0) > (last := len(kind.kinds) if isinstance(kind, Choice) else 1):
        raise ValueError(f"{where}: the kind's last state is {last}")
    found: set[Read] = {((), "choice")} if constraint.state and last > 1 else set()

    def record(placeholders: Mapping[str, Array], read: Read) -> Array:
        try:
            name, field = kind_at(kinds, constraint.brick, read[0]), read[1]
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from None
        wanted = {"choice": Choice, "template": Terminal}.get(field, object)
        if not isinstance(kinds[name], wanted):
            raise ValueError(f"{where}: {name!r} is no {wanted.__name__}, so it has no {field}")
        found.add(read)
        return placeholders[field]

    jax.eval_shape(lambda x: indices(constraint, Descendants(lambda y: record(x, y))), _FIELDS)
    return tuple(sorted(found))


class Step(NamedTuple):
    """From a brick to one child, in the terms of the engine's trees.

    Attributes:
        rank: Its position among the brick's nodes.
        kind: The position of its kind in the grammar.
        hidden_ors: How many ORs, over poses or templates, stand before it.
        at: Where it is expected, in cells; and likewise `scale` and `rotation`.
    """

    rank: int
    kind: int
    hidden_ors: int
    at: tuple[float, ...]
    scale: float
    rotation: float


class Route(NamedTuple):
    """The steps to a descendant, and the kinds of its alternatives if it is a choice."""

    steps: tuple[Step, ...]
    alternatives: tuple[int, ...]


def route(
    kinds: Mapping[str, Any],
    split: Collection[str],
    stride: int,
    name: str,
    path: Path,
    field: str = "present",
) -> Route:
    """The way along `path` from a kind, where the terminals in `split` have ORs of templates.

    It is static, so it leaves out each `at` that cannot bear on `field`, and learning may move.
    """
    may_miss = False
    steps, numbers = [], {name: number for number, name in enumerate(kinds)}
    for role in path:
        roles = roles_of(kinds[name])
        part = roles[role]
        scale, rotation = _usual_pose(part)
        may_miss |= isinstance(kinds[name], Choice) or part.presence < 1
        at = part.at if may_miss and field == "offset" else 0.0
        step = Step(
            rank=list(roles).index(role) if isinstance(kinds[name], Composition) else 0,
            kind=numbers[part.kind],
            hidden_ors=(len(part.scales) * len(part.rotations) > 1) + (part.kind in split),
            at=tuple((np.full(2, at) / stride).tolist()),
            scale=scale,
            rotation=rotation,
        )
        steps.append(step)
        name = part.kind
    return Route(tuple(steps), tuple(numbers[x] for x in getattr(kinds[name], "kinds", ())))


class PlacedNode(NamedTuple):
    """A node of a tree, and its pose in the root's frame and cells; if missing, the usual one."""

    node: Array
    present: Array
    center: Array
    scale: Array
    rotation: Array


def placed_node(symbols: Symbols, tree: Tree, node: Array) -> PlacedNode:
    """The node at an index, with the pose of its own brick."""
    symbol = tree.symbol[node]
    center = tree.place[node] + symbols.center_offset[symbol]
    return PlacedNode(node, symbol >= 0, center, symbols.scale[symbol], symbols.rotation[symbol])


def follow(symbols: Symbols, tree: Tree, start: PlacedNode, steps: Sequence[Step]) -> PlacedNode:
    """The descendant at the end of some steps."""
    for step in steps:
        node, present = start.node, start.present
        for rank in (step.rank, *[0] * step.hidden_ors):
            node = _first_child(tree, node) + rank
            present &= tree.symbol[node] >= 0
        present &= symbols.kind[tree.symbol[node]] == step.kind
        offset = transform(Pose(start.scale, start.rotation).matrix, jnp.array(step.at))
        usual = start.center + offset, start.scale * step.scale, start.rotation + step.rotation
        own = placed_node(symbols, tree, node)[2:]
        pose = (jnp.where(present, *pair) for pair in zip(own, usual, strict=True))
        start = PlacedNode(node, present, *pose)
    return start


def read_tree(
    symbols: Symbols, tree: Tree, brick: PlacedNode, way: Route, field: str, stride: int
) -> Array:
    """One field of one descendant of `brick`."""
    part = follow(symbols, tree, brick, way.steps)
    if field == "choice":
        child = _first_child(tree, part.node)
        # An alternative that is an OR of templates has its kind one node further down.
        below = _first_child(tree, child)
        own, lower = (symbols.kind[tree.symbol[x]] for x in (child, below))
        index = jnp.argmax(jnp.array(way.alternatives) == jnp.where(own < 0, lower, own))
        return jnp.where(part.present, index, -1)
    to_brick_frame = Pose(stride / brick.scale, -brick.rotation).matrix
    fields = {
        "present": part.present,
        "template": jnp.where(part.present, symbols.template[tree.symbol[part.node]], -1),
        "offset": transform(to_brick_frame, part.center - brick.center),
        "scale": part.scale / brick.scale,
        "rotation": _wrapped(part.rotation - brick.rotation),
    }
    return fields[field]


def read_node(kinds: Mapping[str, Any], root: Node, brick: Node, read: Read) -> Any:
    """`read_tree` for a node at or below `root`. Poses are those of the bricks on the lattice."""
    path, field = read
    level = brick_pose(root)
    origin, frame = _own_center(kinds, brick.kind, brick, level), brick_pose(brick)
    sign = -1 if brick.mirrored else 1
    part, name, present, center, pose = brick, brick.kind, True, origin, frame
    for role in path:
        usual = roles_of(kinds[name])[role]
        if getattr(kinds[name], "views", False):  # One node stands for the choice and its view.
            child = part if part.view == role else None
        else:
            child = part.parts.get(role)
        present &= child is not None and child.present
        if present and child is not None:
            part, center, pose = (
                child,
                _own_center(kinds, usual.kind, child, level),
                brick_pose(child),
            )
        else:
            scale, rotation = _usual_pose(usual)
            center = center + pose.scale * pose.turn @ np.full(2, usual.at)
            pose = Pose(pose.scale * scale, pose.rotation + sign * rotation, pose.mirrored)
        name = usual.kind
    if field in ("choice", "template") and not present:
        return -1
    if field == "choice":
        return kinds[name].kinds.index(part.view if kinds[name].views else next(iter(part.parts)))
    # Rounding undoes the error of a round trip through the picture's frame.
    fields = {
        "present": present,
        "template": part.template,
        "offset": ((center - origin) @ frame.turn / frame.scale).round(3),
        "scale": round(pose.scale / frame.scale, 5),
        "rotation": round(_wrapped(sign * (pose.rotation - frame.rotation)), 3),
    }
    return fields[field]


def _own_center(kinds: Mapping[str, Any], name: str, node: Node, level: Pose) -> np.ndarray:
    """The centre of the brick of kind `name`, where one node may stand for a choice and its view.

    Such a node has its view's centre. The choice's lies on a cell, and a terminal's may not.
    """
    view = kinds[str(node.view)] if getattr(kinds[name], "views", False) else None
    if not isinstance(view, Terminal):
        return brick_center(node)
    between_cells = np.array(center_offset(view)) * viewer_of(terminals_of(kinds)).stride
    return brick_center(node) - level.scale * level.turn @ between_cells


def _usual_pose(part: Part) -> tuple[float, float]:
    """The scale and the rotation that a missing part is taken to have."""
    return float(np.median(part.scales)), float(np.median(part.rotations))


def _first_child(tree: Tree, node: Array) -> Array:
    return jnp.argmax(tree.parent == node)


def _wrapped(degrees: Any) -> Any:
    return (degrees + 180) % 360 - 180
