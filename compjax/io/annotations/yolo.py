"""YOLO: a text file a picture. A line gives a class, and a box's centre and size as fractions."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from compjax.io.annotations.marks import HALF_PIXEL, Mark, MarkedPicture, box_of, interpreting
from compjax.io.annotations.rows import cell_number
from compjax.io.folders import is_overlay, is_picture, visible_in
from compjax.io.pictures import picture_size

CONFIG_SUFFIXES = (".yaml", ".yml")

_SPLITS = ("train", "val", "test")
_CLASS_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
# Boxes may overhang a little, but a number past this is in pixels.
_LARGEST_FRACTION = 1.5
# A set's description lies at most this far above its files, as it does for labels/train/1.txt.
_LEVELS = 3


@dataclass
class Legend:
    """What the numbers mean: the classes' names, and the number and length of the keypoints."""

    source: Path | None = None
    names: dict[int, str] = field(default_factory=dict)
    keypoint_shape: tuple[int, int] | None = None
    keypoint_names: dict[int, list[str]] = field(default_factory=dict)


def is_yolo_folder(path: Path, folder: Path | None) -> bool:
    """Whether some picture has a text file where YOLO would look for it."""
    return any(labels.is_file() for _, labels in _pairs(path, folder))


def read_yolo(path: Path, folder: Path | None) -> tuple[list[MarkedPicture], list[Path]]:
    """The pictures of a data.yaml or of a folder, and the other files that were read.

    A picture that has no text file has no objects.
    """
    if path.is_dir():
        legend, lists = _legend_near(path), []
        pairs = [("", *pair) for pair in _pairs(path, folder)]
    else:
        config = _load_config(path)
        legend, splits = _legend_of(path, config), _split_paths(path, config, folder)
        lists = [source for _, source in splits if source.is_file()]
        pairs = [(split, *pair) for split, source in splits for pair in _listed_pairs(source)]
    if not any(labels.is_file() for *_, labels in pairs):
        raise ValueError(f"{path}: found no picture with a .txt file, beside it or under labels")

    pictures: dict[Path, MarkedPicture] = {}
    for split, file, labels in pairs:
        if file not in pictures:  # A small set often names one folder for every split.
            pictures[file] = MarkedPicture(file, labels, _marks(file, labels, legend), split=split)
    return list(pictures.values()), lists + [x for x in [legend.source] if x]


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
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        legend = Legend(path, {int(index): str(name) for index, name in numbered})
        if "kpt_shape" in config:
            count, length = map(int, config["kpt_shape"])
            legend.keypoint_shape = count, length
            legend.keypoint_names = {int(k): x for k, x in config.get("kpt_names", {}).items()}
    return legend


def _legend_near(folder: Path) -> Legend:
    places = [folder / "labels", folder, *folder.absolute().parents[: _LEVELS - 1]]
    for place in filter(Path.is_dir, places):
        if config := config_in(place):
            return _legend_of(config, _load_config(config))
        for listing in filter(Path.is_file, (place / name for name in _CLASS_LISTS)):
            with interpreting(listing):
                names = listing.read_text("utf-8-sig").strip().splitlines()
            return Legend(listing, dict(enumerate(map(str.strip, names))))
    return Legend()


def _split_paths(path: Path, config: dict[str, Any], folder: Path | None) -> list[tuple[str, Path]]:
    """Each split's folders, or its text files that list pictures."""
    roots = [folder] if folder else [path.parent / str(config.get("path") or ""), path.parent]
    found = []
    for split in _SPLITS:
        entries = config.get(split) or []
        for entry in map(str, entries if isinstance(entries, list) else [entries]):
            # Exports write ../train/images for a folder that lies beside the file.
            spellings = [entry.replace("\\", "/").removeprefix(x) for x in ("", "../")]
            existing = [root / x for root in roots for x in spellings if (root / x).exists()]
            if not existing and split == "train":
                raise ValueError(f"{path}: cannot find the pictures of train, in {entry}")
            found += [(split, source) for source in existing[:1]]
    return found or [("", roots[-1])]


def _listed_pairs(source: Path) -> list[tuple[Path, Path]]:
    if source.is_dir():
        return list(_pairs(source, None))
    with interpreting(source):
        lines = filter(None, map(str.strip, source.read_text("utf-8-sig").splitlines()))
    files = [source.parent / line.replace("\\", "/") for line in lines]
    return [(file, _labels_of(file)) for file in files]


def _pairs(path: Path, folder: Path | None) -> Iterator[tuple[Path, Path]]:
    """Each picture and its text file, from a folder of either, or one above both."""
    if folder:
        for file in _pictures_under(folder):
            yield file, _text_file(path / file.relative_to(folder))
        return
    twin = _swapped(path, "labels", "images")
    start = next((x for x in (path / "images", twin) if x.is_dir()), path)
    yield from ((file, _labels_of(file)) for file in _pictures_under(start))


def _pictures_under(folder: Path, depth: int = _LEVELS) -> Iterator[Path]:
    for path in visible_in(folder):
        if path.is_dir() and depth > 1:
            yield from _pictures_under(path, depth - 1)
        elif is_picture(path) and not is_overlay(path):
            yield path


def _labels_of(picture: Path) -> Path:
    beside = _text_file(picture)
    return beside if beside.is_file() else _text_file(_swapped(picture, "images", "labels"))


def _text_file(path: Path) -> Path:
    in_capitals = path.with_suffix(".TXT")
    return in_capitals if in_capitals.is_file() else path.with_suffix(".txt")


def _swapped(path: Path, old: str, new: str) -> Path:
    """`path` with its last folder called `old` renamed, if that is near its end."""
    parts = list((path if old in path.parts else path.absolute()).parts)
    for index in range(len(parts))[: -_LEVELS - 1 : -1]:
        if parts[index] == old:
            return Path(*parts[:index], new, *parts[index + 1 :])
    return path


def _marks(picture: Path, labels: Path, legend: Legend) -> list[Mark]:
    if not labels.is_file():
        return []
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
