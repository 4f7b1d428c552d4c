"""YOLO: a text file a picture. A line gives a class, and a box's centre and size as fractions."""

import math
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from compjax.io.annotations import yolo_files
from compjax.io.annotations.columns import cell_number
from compjax.io.annotations.faults import interpreting
from compjax.io.annotations.frames import HALF_PIXEL
from compjax.io.annotations.marks import Mark, MarkedPicture, box_of
from compjax.io.annotations.masks import Polygons
from compjax.io.folders import files_under, visible_in
from compjax.io.pictures import picture_size

CONFIG_SUFFIXES = (".yaml", ".yml")
DARKNET_SUFFIXES = (".names", ".data")

_CLASS_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
# Boxes may overhang a little, but a number past this is in pixels.
_LARGEST_FRACTION = 1.5
_LEVELS_ABOVE = 2  # How far above the folder that is read its description is looked for.


@dataclass
class Legend:
    """What the numbers mean: the classes' names, and the number and length of the keypoints."""

    source: Path | None = None
    names: dict[int, str] = field(default_factory=dict)
    keypoint_shape: tuple[int, int] | None = None
    keypoint_names: dict[int, list[str]] = field(default_factory=dict)


def is_yolo_folder(path: Path, folder: Path | None) -> bool:
    """Whether some picture has a text file where YOLO would look for it."""
    return any(labels.is_file() for _, labels in yolo_files.pairs_in(path, folder))


def read_yolo(path: Path, folder: Path | None) -> tuple[list[MarkedPicture], list[Path]]:
    """The pictures of a data.yaml or of a folder, and the other files that were read.

    A picture that has no text file has no objects.
    """
    stated, lists = Legend(), []
    if path.is_dir():
        pairs = [(yolo_files.darknet_split(x), x, y) for x, y in yolo_files.pairs_in(path, folder)]
    else:
        config = _load_config(path)
        stated, splits = _legend_of(path, config), yolo_files.split_paths(path, config, folder)
        lists = [source for _, source in splits if source.is_file()]
        pairs = [(split, *x) for split, source in splits for x in yolo_files.listed_pairs(source)]
    labelled = {labels.parent: labels for *_, labels in pairs if labels.is_file()}
    if not labelled:
        raise ValueError(f"{path}: found no picture with a .txt file, beside it or under labels")
    if stated.names or stated.keypoint_shape:
        legends = dict.fromkeys(labelled, stated)
    else:
        legends = _legends_near(path if path.is_dir() else path.parent, labelled)

    pictures: dict[Path, MarkedPicture] = {}
    for split, file, labels in pairs:
        if file not in pictures:  # A small set often names one folder for every split.
            marks = _marks(file, labels, legends[labels.parent]) if labels.is_file() else []
            pictures[file] = MarkedPicture(file, labels, marks)
        pictures[file].splits += [split] if split else []
    return list(pictures.values()), lists + [x.source for x in legends.values() if x.source]


def config_in(folder: Path) -> Path | None:
    """A folder's data.yaml, whatever it is called."""
    files = [x for x in visible_in(folder) if x.suffix.lower() in CONFIG_SUFFIXES]
    # Other programs' YAML need not parse, so it is told apart by its text.
    return next(
        (x for x in files if re.search(rb"(?m)^\W*(names|kpt_shape)\W*:", x.read_bytes())), None
    )


def _load_config(path: Path) -> dict[str, Any]:
    import yaml

    with interpreting(path):
        try:
            config = yaml.safe_load(path.read_text("utf-8-sig"))
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).split())) from error
    return config if isinstance(config, dict) else {}


def _legend_of(path: Path, config: dict[str, Any]) -> Legend:
    with interpreting(path):
        names = config.get("names") or {}
        if isinstance(names, str):  # It names the file that lists them.
            names = _listed_legend(path.parent / names).names
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        legend = Legend(path, {int(index): str(name) for index, name in numbered})
        if "kpt_shape" in config:
            count, length = map(int, config["kpt_shape"])
            legend.keypoint_shape = count, length
            legend.keypoint_names = {int(k): x for k, x in config.get("kpt_names", {}).items()}
    return legend


def _listed_legend(listing: Path) -> Legend:
    with interpreting(listing):
        names = listing.read_text("utf-8-sig").strip().splitlines()
    return Legend(listing, dict(enumerate(map(str.strip, names))))


def _legends_near(folder: Path, labelled: dict[Path, Path]) -> dict[Path, Legend]:
    """The legend of each folder of text files, given one of its files.

    It is the nearest at or above that folder, or else the only `*.names` anywhere in the set.
    """
    legend_in, root = cache(_legend_in), folder.absolute()

    @cache
    def anywhere() -> Legend:
        lists = [x for x in files_under(folder) if x.suffix.lower() == ".names"]
        return _listed_legend(lists[0]) if len(lists) == 1 else Legend()

    def nearest(labels: Path) -> Legend:
        top = yolo_files.root_of(labels) or root
        within = [x for x in labels.absolute().parents if x.is_relative_to(top)]
        within += [x for x in labels.absolute().parents if x.is_relative_to(root)]
        places = [*within, root, *root.parents[:_LEVELS_ABOVE]]
        return next(filter(None, map(legend_in, places)), None) or anywhere()

    return {place: nearest(labels) for place, labels in labelled.items()}


def _legend_in(folder: Path) -> Legend | None:
    if config := config_in(folder):
        return _legend_of(config, _load_config(config))
    if usual := [folder / name for name in _CLASS_LISTS if (folder / name).is_file()]:
        return _listed_legend(usual[0])
    lists = [x for x in visible_in(folder) if x.suffix.lower() == ".names"]
    return _listed_legend(lists[0]) if len(lists) == 1 else None


def _marks(picture: Path, labels: Path, legend: Legend) -> list[Mark]:
    with interpreting(labels):
        lines = labels.read_text("utf-8-sig").splitlines()
    size, marks = picture_size(picture), []
    for number, line in enumerate(lines, start=1):
        if line.strip():
            place = f"{labels}, line {number}"
            with interpreting(place):
                marks.append(_mark(Mark(place, line=number), line, size, legend))
    return marks


def _mark(mark: Mark, line: str, size: tuple[int, int], legend: Legend) -> Mark:
    """Fill in `mark` from a line that holds a box, a box and keypoints, or a polygon."""
    try:
        kind, *numbers = map(cell_number, line.split())
    except ValueError as error:
        raise ValueError(f"it has {error}") from None
    if not kind.is_integer() or kind < 0 or (legend.names and int(kind) not in legend.names):
        raise ValueError(f"there is no class {kind:g} in {legend.source or 'YOLO'}")
    mark.label = legend.names.get(int(kind), str(int(kind)))

    width_and_height = np.array(size[::-1])
    count, length = legend.keypoint_shape or (0, 2)
    if len(numbers) - 4 - count * length in (0, 1):  # A detector adds its confidence.
        center, sides = np.array(numbers[:2]), np.array(numbers[2:4])
        if (sides < 0).any():
            raise ValueError("the box has a negative height or width")
        coordinates, corners = numbers[:4], np.array([center - sides / 2, center + sides / 2])
    elif not count and len(numbers) >= 6 and len(numbers) % 2 == 0:
        coordinates, corners = numbers, np.reshape(numbers, (-1, 2))
        mark.mask = Polygons([corners * width_and_height[None]])
    else:
        expected = f"a box and {count} keypoints" if count else "a box or a polygon"
        hint = "" if count or len(numbers) < 6 else "; keypoints need kpt_shape in a data.yaml"
        raise ValueError(f"{len(numbers)} numbers after the class are not {expected}{hint}")
    if not max(coordinates) <= _LARGEST_FRACTION:
        hint = "; keypoints need kpt_shape in a data.yaml" * (len(coordinates) > 4)
        raise ValueError(f"{max(coordinates):g} is not a fraction of the picture's size{hint}")
    mark.box = box_of(corners * width_and_height[None])

    names = legend.keypoint_names.get(int(kind), range(count))
    keypoints = np.reshape(numbers[4 : 4 + count * length], (count, length))
    for name, keypoint in zip(names, keypoints, strict=True):
        x, y = keypoint[:2] * width_and_height - HALF_PIXEL
        is_labelled = keypoint[2] > 0 if length > 2 else keypoint.max() > 0
        mark.points[str(name)] = (y, x) if is_labelled else (math.nan, math.nan)
    return mark
