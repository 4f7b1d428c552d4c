"""A picture's objects as the rows of a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from compjax.core.measures import region_measures
from compjax.io.annotations.columns import BOX_COLUMNS
from compjax.models.scene_model import parts_by_role
from compjax.scenes import Node, Parse
from compjax.scenes.results.nodes import probability_of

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


def point_probabilities(objects: Sequence[Node], points: Sequence[str]) -> dict[str, list[Any]]:
    """More columns for the same rows: that each point is visible, and where it is put."""
    return {
        f"{x}_probability": [node.parts[x].probability for node in objects] or [None]
        for x in points
    }


def measure_table(found: Parse, picture: np.ndarray) -> dict[str, list[Any]]:
    """More columns for the same rows: each object's number, how sure it is, and its mask's size."""
    columns: dict[str, list[Any]] = {
        "number": list(range(1, len(found.objects) + 1)),
        "probability": list(map(probability_of, found.objects)),
        "visible": [node.visible for node in found.objects],
    }
    for name, values in region_measures(found.masks, len(found.objects), picture).items():
        rounded = values if name == "mean_intensity" else values.round(_DECIMALS) + 0
        columns[name] = [None if np.isnan(x) else x for x in rounded.tolist()]
    return {name: cells or [None] for name, cells in columns.items()}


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
