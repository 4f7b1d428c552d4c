"""Reading which pictures are good, and where the others are at fault."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from compjax import io
from compjax.commands.labelled import read_rows
from compjax.io.annotations.columns import LABEL_COLUMNS
from compjax.io.annotations.masks import Instance
from compjax.io.annotations.queries import some_rows
from compjax.io.annotations.rows import files_behind, picture_rows
from compjax.io.cells import valid_text
from compjax.io.folders import images_in, visible_in

_GOOD = ("good", "ok", "normal", "pass", "0")


class Truth(NamedTuple):
    """Pictures with their verdicts. Pixels and masks are read when they are asked for.

    Attributes:
        names: Each as an error calls it.
        faults: What is wrong with each, or "" for a good one.
        masks: Above 0 at the fault; or None, if that is not marked.
        inputs: The files that they come from.
    """

    names: list[str]
    pictures: Sequence[np.ndarray]
    faults: list[str]
    masks: Sequence[np.ndarray | None]
    inputs: list[Path]


def read_truth(path: Path, folder: Path | None, split: str | None) -> Truth:
    """From a table with `file` and `label`, or a folder with a subfolder for each label."""
    if path.is_dir() and (folder or split):
        raise ValueError(f"{path}: is a folder of labels; --images and --split go with a table")
    rows = _of_folders(path) if path.is_dir() else read_rows(path, folder, split)
    labels, groups, found = _labels(rows), picture_rows(rows), rows.by_picture(color=True)
    faults = [
        "" if _is_good(label) else row.get("defect") or label
        for row, label in zip(rows.rows, labels, strict=True)
    ]
    by_picture = [next(filter(None, (faults[x] for x in own)), "") for own in groups]
    if all(by_picture) or not any(by_picture):
        listing = ", ".join(list(dict.fromkeys(labels))[:8])
        raise ValueError(
            f"{path}: needs pictures that are labelled good and others that are not; its labels "
            f"are {listing}"
        )
    names = rows.names
    return Truth(
        [names[own[0]] for own in groups],
        found.pictures,
        by_picture,
        found.masks,
        files_behind(rows),
    )


def good_rows(
    path: Path, folder: Path | None, split: str | None
) -> tuple[list[str], list[np.ndarray], list[Path]]:
    """The names and the pixels of a table's good pictures, and the files behind it."""
    rows = read_rows(path, folder, split)
    labels = _labels(rows) if set(LABEL_COLUMNS) & set(rows.columns) else ["good"] * len(rows.rows)
    kept = [own[0] for own in picture_rows(rows) if all(_is_good(labels[x]) for x in own)]
    if not kept:
        raise ValueError(f"{path}: no row has the label good")
    good = some_rows(rows, kept)
    return good.names, good.pictures(color=True), files_behind(rows)


def _is_good(label: str) -> bool:
    return label.casefold() in _GOOD


def _labels(rows: io.Annotations) -> list[str]:
    return rows.texts(next((x for x in LABEL_COLUMNS if x in rows.columns), "label"))


def _of_folders(path: Path) -> io.Annotations:
    """As MVTec lays them out, with any masks in ../ground_truth/LABEL/NAME_mask.png."""
    labels = [x for x in visible_in(path) if x.is_dir() and not x.name.startswith("__")]
    if not labels:
        raise ValueError(f"{path}: needs a subfolder called good, and others of faulty pictures")
    files = [file for label in labels for file in images_in(label)]
    truth = path.resolve().parent / "ground_truth"
    masks = [truth / x.parent.name / f"{x.stem}_mask.png" for x in files]
    cells = [
        {"file": f"{x.parent.name}/{x.name}", "label": valid_text(x.parent.name)} for x in files
    ]
    rows = io.Annotations(path, path, ["file", "label"], cells, [0] * len(files))
    instances = [Instance(x, None) if x.is_file() else None for x in masks]
    return replace(rows, _places=[str(path)] * len(files), _masks=instances)
