"""A picture's objects as the rows of a table."""

from collections.abc import Sequence
from typing import Any

from compjax.io.annotations.columns import BOX_COLUMNS
from compjax.models.scene_model import parts_by_role
from compjax.scenes import Node

_DECIMALS = 2  # Of a pixel.


def object_table(
    file: str,
    objects: Sequence[Node],
    points: Sequence[str] = (),
    extras: Sequence[str] = (),
) -> dict[str, list[Any]]:
    """One picture's rows of a table that `read_annotations` reads.

    Args:
        file: The picture's name in the table.
        objects: A row for each. With none, there is one row of only the name.
        points: The parts that get columns.
        extras: Further attributes of a node that do.

    Returns:
        The cells by column.
    """
    header = ["label", "score", *extras, *BOX_COLUMNS, "x", "y", "scale", "rotation", "mirrored"]
    header += [f"{name}_{x}" for name in points for x in ("x", "y", "spread", "present")]
    rows = [_cells(node, points, extras) for node in objects] or [[None] * len(header)]
    columns = map(list, zip(*rows, strict=True))
    return {"file": [file] * len(rows), **dict(zip(header, columns, strict=True))}


def _cells(node: Node, points: Sequence[str], extras: Sequence[str]) -> list[Any]:
    cells = [node.kind, node.score, *(getattr(node, name) for name in extras)]
    cells += in_pixels(*node.box, *node.center[::-1])
    cells += [node.scale, node.rotation, int(node.mirrored)]
    for part in map(parts_by_role(node).get, points):
        cells += (
            [*in_pixels(*part.center[::-1], part.spread), int(part.present)] if part else [None] * 4
        )
    return cells


def in_pixels(*lengths: float | None) -> list[float | None]:
    """Lengths as results give them."""
    return [None if x is None else round(float(x), _DECIMALS) for x in lengths]
