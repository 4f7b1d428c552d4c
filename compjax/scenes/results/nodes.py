"""A parse as its reader meets it: trees of named nodes, in the picture's pixels."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import ArrayLike, Float, Int32, UInt8

from compjax.core.images import Picture, one_picture
from compjax.core.measures import region_measures
from compjax.core.poses import rotation_matrix
from compjax.scenes.results.counts import Count

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BACKGROUND, CLUTTER, OBJECT = range(3)

_SHOWN_OBJECTS = 10


@dataclass(frozen=True, eq=False)
class Node:
    """An object or one of its parts.

    Attributes:
        kind: Its kind's name.
        score: Log-odds against the background. For an object, what it adds to the log-posterior
            of the objects before it; for a part, the log-ratio of its own subtree.
        box: Top, left, height and width. If the node is turned, the upright box around it.
        center: Row and column.
        scale: Its size, relative to that in training.
        parts: Its parts, by role.
        text: What its terminals read as, in order, or None.
        template: For a terminal, the most probable template.
        present: False for a part that is hidden or missing. It is put where it would be expected.
        probability: Its posterior probability, in a parse from `inference.sample_parses`, a
            detector or a reader. For a missing part, it is that of its being there after all.
        alternatives: In such a parse, what a node with a text may read as, likeliest first, each
            with its probability.
        rotation: Degrees anticlockwise.
        mirrored: Whether it was mirrored left to right before it was turned.
        size: Its height and width in its own frame; None if its box is that of its parts.
        refinement: How far its pose is from its brick's on the lattice: rows, columns, a factor of
            scale, and degrees. They come from a terminal's fine pose, and from a whole's parts.
        view: For a `Choice` among views, the one that was taken.
        spread: For a part that is a terminal or is missing, how far off its centre may be: the
            root-mean-square distance in pixels under the posterior, given its whole's pose.
        visible: For a detector's object, the share of it that is neither hidden nor outside the
            picture.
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
    rotation: float = 0.0
    mirrored: bool = False
    size: tuple[float, ...] | None = None
    refinement: tuple[float, ...] = (0.0, 0.0, 1.0, 0.0)
    view: str | None = None
    spread: float | None = None
    visible: float | None = None

    @property
    def corners(self) -> Float[np.ndarray, "4 2"]:
        """The (row, column) of the corners of its outline, which turns with it."""
        signs = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)]) / 2
        if self.size is None:
            return np.add(self.box[:2], (signs + 0.5) * self.box[2:]) - 0.5
        return (signs * self.size) @ rotation_matrix(self.rotation, 2).T + self.center

    def walk(self, path: str = "") -> Iterator[tuple[str, Node]]:
        """Iterate over this node and all below it, parents first.

        Args:
            path: The path of this node, with which those below it begin.

        Returns:
            Pairs of a path and a node. A path is the node's roles, joined to `path` by slashes.
        """
        yield path, self
        for role, part in self.parts.items():
            yield from part.walk(f"{path}/{role}")

    def to_dict(self) -> dict[str, Any]:
        """The node and its parts as plain numbers and text, with floats rounded to four decimals.

        Returns:
            Its fields by name, without `refinement` and those that are None.
        """
        fields = {name: _rounded(x) for name, x in vars(self).items() if x is not None}
        del fields["refinement"]
        return fields | {"parts": {role: part.to_dict() for role, part in self.parts.items()}}

    def __repr__(self) -> str:
        where = "({:.1f}, {:.1f})".format(*self.center)
        if not self.present:
            doubt = (
                ""
                if self.probability is None
                else f", there with probability {self.probability:.3f}"
            )
            return f"{self.kind} missing, expected at {where}{doubt}"
        text = "" if self.text is None else f" {self.text!r}"
        sure = "" if self.probability is None else f", probability {self.probability:.3f}"
        if self.rotation:
            where += f", turned {round(self.rotation, 1):g}\u00b0"
        if self.mirrored:
            where += ", mirrored"
        return f"{self.kind}{text} at {where}, score {self.score:.1f}{sure}"

    def __str__(self) -> str:
        lines = [repr(self)]
        for index, (role, part) in enumerate(self.parts.items(), start=1):
            first, *rest = str(part).splitlines()
            last = index == len(self.parts)
            lines.append(("└─ " if last else "├─ ") + f"{role}: " * (role != part.kind) + first)
            lines += [("   " if last else "│  ") + line for line in rest]
        return "\n".join(lines)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


@dataclass(frozen=True, eq=False)
class Parse:
    """An interpretation of a picture.

    Attributes:
        objects: Best first.
        clutter: Parts that no object claims, best first.
        shape: The picture's rows and columns.
        log_posterior: Against the interpretation in which everything is background.
        turns: The number of angles and mirror images that were searched, which share each `p_on`.
        owners: The `masks`, if the model found each object's outline; or else None.
        expected: The `count`, if the model gave one; or else None.
    """

    objects: tuple[Node, ...]
    clutter: tuple[Node, ...]
    shape: tuple[int, ...]
    log_posterior: float = 0.0
    turns: int = 1
    owners: Int32[np.ndarray, "row column"] | None = None
    expected: Count | None = None

    def __post_init__(self) -> None:
        if self.owners is None:
            return
        owners = np.asarray(self.owners, np.int32)
        if owners.shape != tuple(self.shape):
            raise ValueError(f"owners has shape {owners.shape}, but the picture has {self.shape}")
        if owners.min(initial=0) < 0 or owners.max(initial=0) > len(self.objects):
            raise ValueError(f"owners must be from 0 to {len(self.objects)}, the number of objects")
        object.__setattr__(self, "owners", owners)

    @cached_property
    def masks(self) -> Int32[np.ndarray, "row column"]:
        """Which object each pixel belongs to: k is `objects[k - 1]`, and 0 is none.

        Without `owners`, each object fills its `corners`, and the better one lies in front.
        """
        if self.owners is not None:
            return self.owners
        masks = np.zeros(self.shape, np.int32)
        for number in range(len(self.objects), 0, -1):
            masks[*_pixels_under(self.objects[number - 1], self.shape).T] = number
        return masks

    @cached_property
    def count(self) -> Count:
        """How many objects the picture holds, with a 90% interval.

        Without `expected`, the `objects` are taken as independent, and one that has no
        `probability` has the sigmoid of its score.
        """
        return self.expected or Count.of([probability_of(node) for node in self.objects])

    def measures(self, image: Picture) -> dict[str, np.ndarray]:
        """Measure each object's pixels in `masks`.

        Args:
            image: The picture that was parsed.

        Returns:
            Columns with a row for each object, as `pandas.DataFrame` takes them: its `number`,
            `label`, `probability`, centre `x` and `y`, `area`, `major_axis`, `minor_axis`, `angle`
            and `mean_intensity`.
        """
        pixels, objects = one_picture(image, "color"), self.objects
        if pixels.shape[:2] != tuple(self.shape):
            raise ValueError(
                f"the picture has shape {pixels.shape[:2]}, and the parse {self.shape}"
            )
        y, x = np.reshape([node.center for node in objects], (-1, 2)).T
        return {
            "number": np.arange(1, len(objects) + 1),
            "label": np.array([node.kind for node in objects], str),
            "probability": np.array([probability_of(node) for node in objects]),
            "x": x,
            "y": y,
            **region_measures(self.masks, len(objects), pixels),
        }

    def labels(self) -> UInt8[np.ndarray, "row column"]:
        """Label each pixel as object, clutter or background.

        Returns:
            For each pixel, 2 under a terminal of an object, 1 under one of clutter, or else 0.
            Any pixel that `owners` gives to an object is 2.
        """
        labels = np.full(self.shape, BACKGROUND, np.uint8)
        for label, roots in ((CLUTTER, self.clutter), (OBJECT, self.objects)):
            for node in (node for root in roots for _, node in root.walk()):
                if node.template is not None:
                    labels[*_pixels_under(node, self.shape).T] = label
        if self.owners is not None:
            labels[self.owners > 0] = OBJECT
        return labels

    def to_dict(self) -> dict[str, Any]:
        """The parse as plain numbers and text, with floats rounded to four decimals.

        Returns:
            Its `shape`, `log_posterior`, `count`, `objects` and `clutter`, with each node's
            `to_dict`.
        """
        return {
            "shape": list(self.shape),
            "log_posterior": _rounded(self.log_posterior),
            "count": _rounded(vars(self.count)),
            "objects": [node.to_dict() for node in self.objects],
            "clutter": [node.to_dict() for node in self.clutter],
        }

    def to_json(self) -> str:
        """The parse as JSON.

        Returns:
            The result of `to_dict`, as one line of text.
        """
        return json.dumps(self.to_dict())

    def draw(self, image: ArrayLike, *, ax: Axes | None = None) -> Axes:
        """Draw this parse over its picture, as `plots.parse` does.

        Args:
            image: The picture that was parsed.
            ax: The Matplotlib axes to draw on; by default, those of a new figure.

        Returns:
            The axes.
        """
        from compjax.plots.parses import parse  # It is a layer above.

        return parse(self, image, ax=ax)

    def __repr__(self) -> str:
        return f"Parse(objects: {len(self.objects)}, clutter: {len(self.clutter)})"

    def __str__(self) -> str:
        return "\n".join([repr(self), *map(str, self.objects)])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Jupyter shows the trees of the best objects."""
        rest = len(self.objects[_SHOWN_OBJECTS:])
        trees = map(str, self.objects[:_SHOWN_OBJECTS])
        printer.text("\n".join([repr(self), *trees, *[f"and {rest:,} more"] * bool(rest)]))


def probability_of(node: Node) -> float:
    """An object's probability, or failing that the one that its score stands for."""
    if node.probability is None:
        return float(np.exp(-np.logaddexp(0, -node.score)))
    return min(node.probability, 1.0)  # A sum of weights may be rounded past 1.


def box_around(
    center: Sequence[float] | np.ndarray, size: Sequence[float] | np.ndarray, rotation: float = 0.0
) -> tuple[float, ...]:
    """The upright box around one of `size` that is turned about the pixel position `center`."""
    size = np.abs(rotation_matrix(rotation, 2).round(12)) @ np.asarray(size, float)
    return (*(np.asarray(center) - (size - 1) / 2).tolist(), *size.tolist())


def _pixels_under(node: Node, shape: tuple[int, ...]) -> np.ndarray:
    corners = node.corners
    first, last = np.clip([corners.min(axis=0), corners.max(axis=0) + 1], 0, shape).astype(int)
    pixels = np.indices(last - first).reshape(2, -1).T + first
    sides = corners[[1, 3]] - corners[0]
    if not sides.any(axis=1).all():
        return pixels[:0]
    along = (pixels - corners[0]) @ sides.T / np.square(sides).sum(axis=1) + 1e-6
    return pixels[((along >= 0) & (along < 1)).all(axis=1)]


def _rounded(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_rounded(item) for item in value]
    if isinstance(value, dict):
        return {name: _rounded(item) for name, item in value.items()}
    return round(value, 4) if isinstance(value, float) else value
