"""Pascal VOC XML. A box gives its first and last pixels, counted from 1."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

from compjax.io.annotations.columns import cell_number, is_yes
from compjax.io.annotations.faults import interpreting
from compjax.io.annotations.marks import Mark, MarkedPicture, find_picture
from compjax.io.annotations.masks import Instance
from compjax.io.folders import is_picture, visible_in

# A picture's rows show the first of these that lists it, since trainval is the first two together.
_USUAL_SPLITS = ("train", "val", "test", "trainval")
# In the list of one class, each picture has a flag: it holds the class, does not, or is difficult.
_FLAG = re.compile(r"\s(-1|0|1)$")
_HEAD_BYTES = 1024  # Enough for an XML declaration and a comment.


def is_voc(path: Path) -> bool:
    """Whether an XML file is in this format, whole or not."""
    with path.open("rb") as file:
        return re.search(rb"<annotation[\s>]", file.read(_HEAD_BYTES)) is not None


def read_voc(path: Path, folder: Path | None) -> MarkedPicture:
    """The picture that one file describes."""
    with interpreting(path):
        root = ElementTree.parse(path).getroot()
        if root.tag != "annotation":
            raise ValueError(f"not Pascal VOC: it begins with <{root.tag}>, not <annotation>")
        height, width = (int(float(_text(root, f"size/{x}") or 0)) for x in ("height", "width"))
    base = _top_folder(path)
    above, below = base / "..", path.parent.relative_to(base)
    starts = [folder] if folder else [base, above / "JPEGImages", above / "images", above]
    # The pictures may be nested as the annotations are, or lie together.
    folders = list(dict.fromkeys([*(x / below for x in starts), *starts]))
    # Files are often renamed in pairs, which leaves <filename> out of date.
    stated = _text(root, "filename")
    is_renamed = Path(stated).stem != path.stem
    file = find_picture([path.stem, stated] if is_renamed else [stated, path.stem], folders)

    picture = MarkedPicture(file, path, size=(height, width))
    label_image = above / "SegmentationObject" / below / f"{path.stem}.png"
    is_segmented = label_image.is_file()
    for number, element in enumerate(root.findall("object"), start=1):
        place = f"{path}, object {number}"
        top, left, bottom, right = (
            _side(place, element, side) for side in ("ymin", "xmin", "ymax", "xmax")
        )
        box = top - 1, left - 1, bottom - top + 1, right - left + 1
        mark = Mark(place, _text(element, "name"), box)
        mark.is_difficult = is_yes(_text(element, "difficult"))
        mark.mask = Instance(label_image, number) if is_segmented else None
        picture.marks.append(mark)
    return picture


def assign_splits(pictures: Sequence[MarkedPicture]) -> list[Path]:
    """Give pictures the splits of the ImageSets beside their XML files, and return the lists."""
    by_set = defaultdict(list)
    for picture in pictures:
        by_set[_top_folder(picture.source)].append(picture)
    return [listing for top, own in by_set.items() for listing in _assign_splits(top, own)]


def _top_folder(path: Path) -> Path:
    """The folder of annotations that an XML file is under, if pictures or lists lie beside that."""
    for place in path.parents:
        beside = ((place.parent / x).is_dir() for x in ("JPEGImages", "images", "ImageSets"))
        if place.name.casefold() == "annotations" and any(beside):
            return place
    return path.parent


def _assign_splits(top: Path, pictures: Sequence[MarkedPicture]) -> list[Path]:
    lists = _image_sets(top)
    whole: dict[str, set[str]] = {}
    of_classes: dict[str, set[str]] = {}
    for listing in lists:
        with interpreting(listing):
            lines = list(filter(None, map(str.strip, listing.read_text("utf-8-sig").splitlines())))
        if "_" in listing.stem and all(map(_FLAG.search, lines)):
            # CLASS_SPLIT.txt lists every picture of the split, with the class or without.
            names = _identifiers((_FLAG.sub("", line) for line in lines), top)
            of_classes.setdefault(listing.stem.rpartition("_")[2], set()).update(names)
        else:
            whole[listing.stem] = set(_identifiers(lines, top))
    splits = of_classes | whole
    if splits.get("train") and splits.get("val"):
        splits.setdefault("trainval", splits["train"] | splits["val"])
    order = [x for x in dict.fromkeys([*_USUAL_SPLITS, *splits]) if x in splits]
    listed = set().union(*splits.values())
    for picture in pictures:
        nested = picture.source.relative_to(top).with_suffix("").as_posix()
        names_of_it = {nested} if nested in listed else {picture.source.stem, picture.file.stem}
        picture.splits = [split for split in order if not names_of_it.isdisjoint(splits[split])]
    return lists


def _image_sets(annotations: Path) -> list[Path]:
    """The lists for detection; or in a set that has none, those for segmentation."""
    for root in (annotations / "ImageSets", annotations / ".." / "ImageSets"):
        for place in filter(Path.is_dir, (root / "Main", root, root / "Segmentation")):
            if lists := [x for x in visible_in(place) if x.suffix.lower() == ".txt"]:
                return lists
    return []


def _identifiers(lines: Iterable[str], top: Path) -> Iterator[str]:
    """Each picture's name under `top`. Some tools list it with other folders, and its ending."""
    for path in (Path(line.strip().replace("\\", "/")) for line in lines):
        bare = path.with_suffix("") if is_picture(path) else path
        yield bare.as_posix() if (top / f"{bare}.xml").is_file() else bare.name


def _side(place: str, element: ElementTree.Element, side: str) -> float:
    if not (text := _text(element, f"bndbox/{side}")):
        raise ValueError(f"{place}: its <bndbox> has no <{side}>")
    try:
        return cell_number(text)
    except ValueError as error:
        raise ValueError(f"{place}: {side} is {error}") from None


def _text(element: ElementTree.Element, child: str) -> str:
    return element.findtext(child, "").strip()
