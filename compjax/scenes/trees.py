"""A parse as its reader meets it: trees of named nodes, in the picture's pixels."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import ArrayLike, UInt8

from compjax.scenes.compilation import CompiledKind
from compjax.scenes.kinds import Composition
from compjax.scenes.layout import Layout

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from compjax.scenes.grammar import Grammar

BACKGROUND, CLUTTER, OBJECT = range(3)


@dataclass(frozen=True, eq=False)
class Node:
    """An object or one of its parts.

    Attributes:
        kind: Its kind's name.
        score: Log-odds against the background. For an object, what it adds to the log-posterior
            of the objects before it; for a part, the log-ratio of its own subtree.
        box: Top, left, height and width.
        center: Row and column.
        scale: Its size, relative to that in training.
        parts: Its parts, by role.
        text: What its terminals read as, in order, or None.
        template: For a terminal, the most probable template.
        present: False for a part that is hidden or missing. It is put where it would be expected.
        probability: Its posterior probability, in a parse from `inference.sample_parses` or a
            reader.
        alternatives: For a character from a reader, what it may read as, likeliest first, each
            with its probability.
    """

    kind: str
    score: float
    box: tuple[float, ...]
    center: tuple[float, ...]
    scale: float
    parts: Mapping[str, Node]
    text: str | None = None
    template: int | None = None
    present: bool = True
    probability: float | None = None
    alternatives: Mapping[str, float] | None = None

    def walk(self, path: str = "") -> Iterator[tuple[str, Node]]:
        """This node and all below it, each with its roles joined to `path` by slashes."""
        yield path, self
        for role, part in self.parts.items():
            yield from part.walk(f"{path}/{role}")

    def to_dict(self) -> dict[str, Any]:
        """Plain numbers and text, without the fields that are None."""
        fields = {name: _rounded(x) for name, x in vars(self).items() if x is not None}
        return fields | {"parts": {role: part.to_dict() for role, part in self.parts.items()}}

    def __repr__(self) -> str:
        where = "({:.1f}, {:.1f})".format(*self.center)
        if not self.present:
            return f"{self.kind} missing, expected at {where}"
        text = "" if self.text is None else f" {self.text!r}"
        sure = "" if self.probability is None else f", probability {self.probability:.3f}"
        return f"{self.kind}{text} at {where}, score {self.score:.1f}{sure}"

    def __str__(self) -> str:
        lines = [repr(self)]
        for index, (role, part) in enumerate(self.parts.items(), start=1):
            first, *rest = str(part).splitlines()
            last = index == len(self.parts)
            lines.append(("└─ " if last else "├─ ") + f"{role}: " * (role != part.kind) + first)
            lines += [("   " if last else "│  ") + line for line in rest]
        return "\n".join(lines)


@dataclass(frozen=True, eq=False)
class Parse:
    """An interpretation of a picture.

    Attributes:
        objects: Best first.
        clutter: Parts that no object claims, best first.
        shape: The picture's rows and columns.
        log_posterior: Against the interpretation in which everything is background.
    """

    objects: tuple[Node, ...]
    clutter: tuple[Node, ...]
    shape: tuple[int, ...]
    log_posterior: float = 0.0

    def labels(self) -> UInt8[np.ndarray, "row column"]:
        """For each pixel: 2 under a terminal of an object, 1 under one of clutter, or else 0."""
        labels = np.full(self.shape, BACKGROUND, np.uint8)
        for label, roots in ((CLUTTER, self.clutter), (OBJECT, self.objects)):
            for node in (node for root in roots for _, node in root.walk()):
                if node.template is not None:
                    first = np.array(node.box[:2])
                    edges = np.maximum(np.rint([first, first + node.box[2:]]), 0).astype(int)
                    labels[*map(slice, *edges)] = label
        return labels

    def to_dict(self) -> dict[str, Any]:
        """Plain numbers and text."""
        return {
            "shape": list(self.shape),
            "log_posterior": _rounded(self.log_posterior),
            "objects": [node.to_dict() for node in self.objects],
            "clutter": [node.to_dict() for node in self.clutter],
        }

    def to_json(self) -> str:
        """`to_dict` as one line of JSON."""
        return json.dumps(self.to_dict())

    def draw(self, image: ArrayLike, *, ax: Axes | None = None) -> Axes:
        """Draw this parse over its picture, as `plots.parse` does."""
        return import_module("compjax.plots").parse(self, image, ax=ax)

    def __repr__(self) -> str:
        return f"Parse(objects: {len(self.objects)}, clutter: {len(self.clutter)})"

    def __str__(self) -> str:
        return "\n".join([repr(self), *map(str, self.objects)])


def box_around(
    center: Sequence[float] | np.ndarray, size: Sequence[float] | np.ndarray
) -> tuple[float, ...]:
    """The box of `size` whose middle is the pixel position `center`."""
    size = np.asarray(size, float)
    return (*(np.asarray(center) - (size - 1) / 2).tolist(), *size.tolist())


def missing(kind: CompiledKind, cell: float) -> Node:
    """A part that is not there, for `composed` to put in its place; a cell is `cell` pixels."""
    return Node(
        kind.name, 0.0, box_around(np.zeros(2), kind.extent * cell), (), 1.0, {}, present=False
    )


def composed(
    grammar: Grammar,
    kind: CompiledKind,
    rule: Layout,
    parts: Sequence[Node],
    place: np.ndarray,
    scale: float,
    score: float,
) -> Node:
    """The node of a brick at the pixel `place`. Its parts say more finely where its centre is."""
    cell = grammar.stride * scale
    leans = [grammar.compiled[child].lean for child in rule.kinds]
    usual = (rule.prior.mean.reshape(-1, 2) + leans) * cell
    there = np.array([part.present for part in parts])
    gaps = np.array([part.center for part in parts if part.present]).reshape(-1, 2) - usual[there]
    center = gaps.mean(axis=0) if there.any() else place
    seen, covariance = there.repeat(2), rule.prior.covariance
    pull = covariance[:, seen] @ np.linalg.solve(covariance[seen][:, seen], (gaps - center).ravel())
    expected = center + usual + pull.reshape(-1, 2)
    parts = [
        part
        if part.present
        else replace(part, center=tuple(at.tolist()), box=box_around(at, part.box[2:]), scale=scale)
        for part, at in zip(parts, expected, strict=True)
    ]
    if isinstance(kind.source, Composition) and kind.source.size is not None:
        box = box_around(center, kind.extent * cell)
    else:
        boxes = np.array([part.box for part in parts])
        first, last = boxes[:, :2].min(axis=0), (boxes[:, :2] + boxes[:, 2:]).max(axis=0)
        box = (*first.tolist(), *(last - first).tolist())
    texts = [part.text for part in parts if part.text is not None]
    named = dict(zip(rule.roles, parts, strict=True))
    text = "".join(texts) if texts else None
    return Node(kind.name, score, box, tuple(center.tolist()), scale, named, text)


def _rounded(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_rounded(item) for item in value]
    if isinstance(value, dict):
        return {name: _rounded(item) for name, item in value.items()}
    return round(value, 4) if isinstance(value, float) else value
