"""Where YOLO keeps its pictures, their text files, and the lists of its splits."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from compjax.io.annotations.faults import interpreting
from compjax.io.folders import files_under, is_picture, stem_of_result

_SPLITS = ("train", "val", "test")
_PICTURE_FOLDERS = ("images", "JPEGImages", "Images")
_LABEL_FOLDERS = ("labels", "Labels")
_DARKNET_SPLIT = re.compile(r"obj_(.+)_data")


def split_paths(path: Path, config: dict[str, Any], folder: Path | None) -> list[tuple[str, Path]]:
    """Each split of a data.yaml, with its folders or its text files that list pictures."""
    roots = [folder] if folder else [path.parent / str(config.get("path") or ""), path.parent]
    found = []
    for split in _SPLITS:
        entries = config.get(split) or []
        for entry in map(str, entries if isinstance(entries, list) else [entries]):
            # Exports write ../train/images for a folder that lies beside the file.
            spellings = [entry.replace("\\", "/").removeprefix(x) for x in ("../", "")]
            existing = [root / x for root in roots for x in spellings if (root / x).exists()]
            if not existing and split == "train":
                raise ValueError(f"{path}: cannot find the pictures of train, in {entry}")
            found += [(split, source) for source in existing[:1]]
    return found or [("", roots[-1])]


def darknet_split(picture: Path) -> str:
    """The split of a picture that lies under a folder such as obj_train_data, or else ""."""
    return next((x[1] for x in map(_DARKNET_SPLIT.fullmatch, picture.parts) if x), "")


def listed_pairs(source: Path) -> list[tuple[Path, Path]]:
    """Each picture and its text file, from a split's folder or its list."""
    if source.is_dir():
        return list(pairs_in(source, None))
    with interpreting(source):
        lines = filter(None, map(str.strip, source.read_text("utf-8-sig").splitlines()))
    files = [_listed(source.parent, line.replace("\\", "/")) for line in lines]
    return [(file, _labels_of(file)) for file in files]


def _listed(folder: Path, name: str) -> Path:
    """Darknet's lists, and CVAT's, start from above a folder that they call data."""
    inside = folder / name.removeprefix("data/")
    return inside if inside.is_file() and not (folder / name).is_file() else folder / name


def pairs_in(path: Path, folder: Path | None) -> Iterator[tuple[Path, Path]]:
    """Each picture and its text file, from a folder of either, or one above both."""
    if folder:
        for file in filter(_is_source, files_under(folder)):
            yield file, _text_file(path / file.relative_to(folder))
        return
    twins = _swapped(path, _LABEL_FOLDERS, _PICTURE_FOLDERS)
    start = next((x for x in (*twins, path / "images") if x.is_dir()), path)
    pairs = [(file, _labels_of(file)) for file in filter(_is_source, files_under(start))]
    yield from _with_strays(pairs, _swapped(start, _PICTURE_FOLDERS, _LABEL_FOLDERS))


def _with_strays(pairs: list[tuple[Path, Path]], folders: list[Path]) -> list[tuple[Path, Path]]:
    """Pictures and labels may be nested differently. A name that is on each side once tells."""
    taken = {labels.absolute() for _, labels in pairs}
    texts = [x for folder in filter(Path.is_dir, folders) for x in files_under(folder)]
    strays = [x for x in texts if x.suffix.lower() == ".txt" and x.absolute() not in taken]
    by_name = {x.stem: x for x in strays}
    lacking = {file for file, labels in pairs if file.stem in by_name and not labels.is_file()}
    counts = Counter(x.stem for x in (*strays, *lacking))
    for file in lacking:
        if counts[file.stem] > 2:
            raise ValueError(
                f"{by_name[file.stem]}: cannot tell whether it labels {file}; nest the pictures "
                "and their labels alike"
            )
    return [(file, by_name[file.stem] if file in lacking else labels) for file, labels in pairs]


def root_of(labels: Path) -> Path | None:
    """The folder that holds the last one called `labels` in a path."""
    return next((x.parent for x in labels.absolute().parents if x.name in _LABEL_FOLDERS), None)


def _is_source(path: Path) -> bool:
    return is_picture(path) and not stem_of_result(path)


def _labels_of(picture: Path) -> Path:
    twins = _swapped(picture, _PICTURE_FOLDERS, _LABEL_FOLDERS)
    return next(filter(Path.is_file, map(_text_file, (picture, *twins))), _text_file(picture))


def _text_file(path: Path) -> Path:
    in_capitals = path.with_suffix(".TXT")
    return in_capitals if in_capitals.is_file() else path.with_suffix(".txt")


def _swapped(path: Path, old: Collection[str], new: Collection[str]) -> list[Path]:
    """`path` with one folder renamed from an `old` name to a `new` one, the last folder first."""
    parts = (path if set(old) & set(path.parts) else path.absolute()).parts
    places = [index for index, part in enumerate(parts) if part in old]
    return [Path(*parts[:i], name, *parts[i + 1 :]) for i in reversed(places) for name in new]
