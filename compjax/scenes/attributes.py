"""What a constraint's attribute reads of a brick's descendants, in a tree or in a node."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from compjax.bricks.constraint import Constraint, indices
from compjax.scenes.kinds import Choice, Composition, Part, Terminal
from compjax.scenes.lattice import Pose
from compjax.scenes.trees import Node
from compjax.templates.warp import pose_matrix, transform

Path = tuple[str, ...]
Read = tuple[Path, str]  # The roles that lead to a descendant, and one of its fields.

_BLANKS = {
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
        if field not in _BLANKS:
            raise AttributeError(f"a part has no {field!r}; it has {', '.join(_BLANKS)}")
        return self._value((self._path, field))

    def __eq__(self, other: object) -> bool:
        raise TypeError("compare a field of a part, such as x[role].choice, and not the part")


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

    def noted(blanks: Mapping[str, Array], read: Read) -> Array:
        try:
            name, field = kind_at(kinds, constraint.brick, read[0]), read[1]
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from None
        wanted = {"choice": Choice, "template": Terminal}.get(field, object)
        if not isinstance(kinds[name], wanted):
            raise ValueError(f"{where}: {name!r} is no {wanted.__name__}, so it has no {field}")
        found.add(read)
        return blanks[field]

    jax.eval_shape(lambda x: indices(constraint, Descendants(lambda y: noted(x, y))), _BLANKS)
    return tuple(sorted(found))


class Step(NamedTuple):
    """From a brick to one child, in the terms of the engine's trees.

    Attributes:
        rank: Its position among the brick's nodes.
        kind: The position of its kind in the grammar.
        hidden: How many ORs, over poses or templates, stand before it.
        at: Where it is expected, in cells; and likewise `scale` and `rotation`.
    """

    rank: int
    kind: int
    hidden: int
    at: tuple[float, ...]
    scale: float
    rotation: float


class Route(NamedTuple):
    """The steps to a descendant, and the kinds of its alternatives if it is a choice."""

    steps: tuple[Step, ...]
    alternatives: tuple[int, ...]


def route(kinds: Mapping[str, Any], split: Any, stride: int, name: str, path: Path) -> Route:
    """The way along `path` from a kind, where the terminals in `split` have ORs of templates."""
    steps, numbers = [], {name: number for number, name in enumerate(kinds)}
    for role in path:
        roles = roles_of(kinds[name])
        rank, part = list(roles).index(role) * isinstance(kinds[name], Composition), roles[role]
        hidden = (len(part.scales) * len(part.rotations) > 1) + (part.kind in split)
        at = tuple((np.full(2, part.at) / stride).tolist())
        pose = float(np.median(part.scales)), float(np.median(part.rotations))
        steps.append(Step(rank, numbers[part.kind], hidden, at, *pose))
        name = part.kind
    return Route(tuple(steps), tuple(numbers[x] for x in getattr(kinds[name], "kinds", ())))


class Found(NamedTuple):
    """A node of a tree, and its pose in the root's frame and cells; if missing, the usual one."""

    node: Array
    present: Array
    center: Array
    scale: Array
    rotation: Array


def found_at(symbols: Any, tree: Any, node: Array) -> Found:
    """A node that exists."""
    symbol = tree.symbol[node]
    center = tree.place[node] + symbols.center_offset[symbol]
    return Found(node, symbol >= 0, center, symbols.scale[symbol], symbols.rotation[symbol])


def follow(symbols: Any, tree: Any, start: Found, steps: Sequence[Step]) -> Found:
    """The descendant at the end of some steps."""
    for step in steps:
        node, present = start.node, start.present
        for rank in (step.rank, *[0] * step.hidden):
            node = jnp.argmax(tree.parent == node) + rank
            present &= tree.symbol[node] >= 0
        present &= symbols.kind[tree.symbol[node]] == step.kind
        usual = transform(pose_matrix(start.scale, start.rotation), jnp.array(step.at))
        pose = start.center + usual, start.scale * step.scale, start.rotation + step.rotation
        own = found_at(symbols, tree, node)[2:]
        start = Found(node, present, *(jnp.where(present, *x) for x in zip(own, pose, strict=True)))
    return start


def read_tree(symbols: Any, tree: Any, brick: Found, way: Route, field: str, stride: int) -> Array:
    """One field of one descendant of `brick`."""
    part = follow(symbols, tree, brick, way.steps)
    if field == "choice":
        child = jnp.argmax(tree.parent == part.node)
        # An alternative that is an OR of templates has its kind one node further down.
        below = jnp.argmax(tree.parent == child)
        own, lower = (symbols.kind[tree.symbol[x]] for x in (child, below))
        index = jnp.argmax(jnp.array(way.alternatives) == jnp.where(own < 0, lower, own))
        return jnp.where(part.present, index, -1)
    unposed = pose_matrix(stride / brick.scale, -brick.rotation)
    fields = {
        "present": part.present,
        "template": jnp.where(part.present, symbols.template[tree.symbol[part.node]], -1),
        "offset": transform(unposed, part.center - brick.center),
        "scale": part.scale / brick.scale,
        "rotation": (part.rotation - brick.rotation + 180) % 360 - 180,
    }
    return fields[field]


def read_node(kinds: Mapping[str, Any], brick: Node, read: Read) -> Any:
    """`read_tree` for a node of a parse. Poses are those of the bricks on the lattice."""
    (path, field), part, name, present = read, brick, brick.kind, True

    def lattice_pose(node: Node) -> tuple[np.ndarray, Pose]:
        *shift, growth, turn = node.refinement
        pose = Pose(node.scale / growth, node.rotation - turn, node.mirrored)
        return np.subtract(node.center, shift), pose

    center, pose = origin, frame = lattice_pose(brick)
    sign = -1 if brick.mirrored else 1
    for role in path:
        usual = roles_of(kinds[name])[role]
        child = part if getattr(kinds[name], "views", False) else part.parts.get(role)
        present &= child is not None and child.present and (child is not part or part.view == role)
        if present and child is not None:
            part, (center, pose) = child, lattice_pose(child)
        else:
            center = center + pose.scale * pose.turn @ np.full(2, usual.at)
            turned = pose.rotation + sign * float(np.median(usual.rotations))
            pose = Pose(pose.scale * float(np.median(usual.scales)), turned, pose.mirrored)
        name = usual.kind
    if field in ("choice", "template") and not present:
        return -1
    if field == "choice":
        return kinds[name].kinds.index(part.view if kinds[name].views else next(iter(part.parts)))
    fields = {
        "present": present,
        "template": part.template,
        "offset": ((center - origin) @ frame.turn / frame.scale).round(3),
        "scale": round(pose.scale / frame.scale, 5),
        "rotation": round((sign * (pose.rotation - frame.rotation) + 180) % 360 - 180, 3),
    }
    return fields[field]
