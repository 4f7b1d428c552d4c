"""Telling which format a file or a folder of annotations is in."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from compjax.io.annotations import deeplabcut, yolo
from compjax.io.annotations.coco import is_coco, read_coco
from compjax.io.annotations.faults import interpreting
from compjax.io.annotations.labelme import is_labelme, read_labelme
from compjax.io.annotations.marks import MarkedPicture, tabulate
from compjax.io.annotations.rows import Annotations
from compjax.io.annotations.table import FILE_COLUMNS, read_cells, read_table
from compjax.io.annotations.voc import assign_splits, is_voc, read_voc
from compjax.io.atomic import PathLike
from compjax.io.folders import files_under, visible_in


def read_annotations(path: PathLike, folder: PathLike | None = None) -> Annotations:
    """Read COCO, Pascal VOC, YOLO, LabelMe or DeepLabCut annotations, or a table in UTF-8.

    Each format's own origin and order of coordinates are turned into compjax's. In a table, commas,
    semicolons, tabs or bars may separate the cells. Lines above the header, empty rows, spaces
    around cells and the case of column names make no difference.

    Args:
        path: A CSV, JSON, XML or YAML file, or a folder of annotations in one format.
        folder: Where the pictures' file names start from. By default a table's own folder, or
            wherever the format usually keeps them.

    Returns:
        A row for each object. Its `by_picture` gives the pictures, boxes and other marks.

    Raises:
        ValueError: A file is not in its format. The message names it, and the line or the entry.

    Examples:
        >>> with open("labels.csv", "w") as file:
        ...     print("file,label,x,y,w,h", "0.png,face,4,2,20,24", sep="\\n", file=file)
        >>> cj.io.read_annotations("labels.csv", "my_pictures/").by_picture().boxes[0].tolist()
        [[2.0, 4.0, 24.0, 20.0]]
    """
    path, start = Path(path), Path(folder) if folder else None
    return _read_folder(path, start) if path.is_dir() else _read_file(path, start)


def _read_file(path: Path, folder: Path | None) -> Annotations:
    suffix = path.suffix.lower()
    if suffix == ".xml":
        return tabulate(path, folder, [read_voc(path, folder)])
    if suffix in yolo.CONFIG_SUFFIXES:
        return tabulate(path, folder, *yolo.read_yolo(path, folder))
    if suffix in yolo.DARKNET_SUFFIXES and path.is_file():
        return tabulate(path.parent, folder, *yolo.read_yolo(path.parent, folder))
    if suffix == ".json":
        document = _load_json(path)
        if is_coco(document):
            return _coco_table(path, document, folder)
        if is_labelme(document):
            return tabulate(path, folder, [read_labelme(path, document, folder)])
        raise ValueError(f"{path}: neither COCO, which has images, nor LabelMe, which has shapes")
    numbered = read_cells(path, [*FILE_COLUMNS, deeplabcut.KEYWORD])
    _, header = numbered[0]
    if any(name.casefold() in FILE_COLUMNS for name in header):
        return read_table(path, numbered, folder)
    return tabulate(path, folder, deeplabcut.read_deeplabcut(path, numbered, folder))


def _read_folder(path: Path, folder: Path | None) -> Annotations:
    if config := yolo.config_in(path):
        return _read_file(config, folder)
    inside = [x for x in visible_in(path) if x.is_dir() and x.name.casefold() == "annotations"]
    files = [file for place in (path, *inside) for file in visible_in(place) if file.is_file()]
    documents = {file: _load_json(file) for file in _ending_in(files, ".json")}

    if any(map(is_labelme, documents.values())) or _ending_in(files, ".xml"):
        return _file_for_each(path, folder)
    if found := _collected_data(path, folder):
        return tabulate(path, folder, found)
    if coco := [file for file, document in documents.items() if is_coco(document)]:
        file = _only(path, coco)
        return _coco_table(file, documents[file], folder)
    if yolo.is_yolo_folder(path, folder):
        return tabulate(path, folder, *yolo.read_yolo(path, folder))
    if tables := _ending_in(files, ".csv", ".tsv"):
        return _read_file(_only(path, tables), folder)
    return _file_for_each(path, folder)


def _file_for_each(path: Path, folder: Path | None) -> Annotations:
    """LabelMe's or Pascal VOC's files, at any depth."""
    files = list(files_under(path))
    documents = ((file, _load_json(file)) for file in _ending_in(files, ".json"))
    if found := [read_labelme(file, x, folder) for file, x in documents if is_labelme(x)]:
        return tabulate(path, folder, found)
    # Below the folder itself, other programs may keep XML too.
    voc = [x for x in _ending_in(files, ".xml") if x.parent == path or is_voc(x)]
    if found := [read_voc(file, folder) for file in voc]:
        return tabulate(path, folder, found, also=assign_splits(found))
    raise ValueError(f"{path}: holds no COCO, VOC, YOLO, LabelMe or DeepLabCut files, and no table")


def _coco_table(path: Path, document: Any, folder: Path | None) -> Annotations:
    return replace(tabulate(path, folder, read_coco(path, document, folder)), _is_coco=True)


def _collected_data(path: Path, folder: Path | None) -> list[MarkedPicture]:
    """DeepLabCut's frames, from a project, its labeled-data, or the folder of one video."""
    videos = path / "labeled-data" if (path / "labeled-data").is_dir() else path
    pictures = []
    for place in filter(Path.is_dir, [videos, *visible_in(videos)]):
        if tables := sorted(place.glob("CollectedData*.csv")):
            table = _only(place, tables)
            numbered = read_cells(table, [deeplabcut.KEYWORD])
            pictures += deeplabcut.read_deeplabcut(table, numbered, folder)
    return pictures


def _load_json(path: Path) -> Any:
    with interpreting(path):
        try:
            return json.loads(path.read_bytes())
        except json.JSONDecodeError as error:
            raise ValueError(f"not valid JSON: {error}") from error


def _ending_in(files: Iterable[Path], *suffixes: str) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]


def _only(folder: Path, files: list[Path]) -> Path:
    if len(files) > 1:
        listing = ", ".join(file.name for file in files[:4])
        raise ValueError(f"{folder}: holds several sets of annotations; name one, of {listing}")
    return files[0]
