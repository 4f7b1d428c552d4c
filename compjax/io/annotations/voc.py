"""Pascal VOC XML. A box gives its first and last pixels, counted from 1."""

from pathlib import Path
from xml.etree import ElementTree

from compjax.io.annotations.marks import Mark, MarkedPicture, find_picture, interpreting
from compjax.io.annotations.rows import cell_number


def read_voc(path: Path, folder: Path | None) -> MarkedPicture:
    """The picture that one file describes. Objects marked difficult are kept."""
    with interpreting(path):
        root = ElementTree.parse(path).getroot()
        if root.tag != "annotation":
            raise ValueError(f"not Pascal VOC: it begins with <{root.tag}>, not <annotation>")
        height, width = (int(float(_text(root, f"size/{x}") or 0)) for x in ("height", "width"))
    above = path.parent / ".."
    folders = [folder] if folder else [path.parent, above / "JPEGImages", above / "images", above]
    # Files are often renamed in pairs, which leaves <filename> out of date.
    stated = _text(root, "filename")
    is_renamed = Path(stated).stem != path.stem
    file = find_picture([path.stem, stated] if is_renamed else [stated, path.stem], folders)

    picture = MarkedPicture(file, path, size=(height, width))
    for number, element in enumerate(root.findall("object"), start=1):
        place = f"{path}, object {number}"
        top, left, bottom, right = (
            _side(place, element, side) for side in ("ymin", "xmin", "ymax", "xmax")
        )
        box = top - 1, left - 1, bottom - top + 1, right - left + 1
        picture.marks.append(Mark(place, _text(element, "name"), box))
    return picture


def _side(place: str, element: ElementTree.Element, side: str) -> float:
    if not (text := _text(element, f"bndbox/{side}")):
        raise ValueError(f"{place}: its <bndbox> has no <{side}>")
    try:
        return cell_number(text)
    except ValueError as error:
        raise ValueError(f"{place}: {side} is {error}") from None


def _text(element: ElementTree.Element, child: str) -> str:
    return element.findtext(child, "").strip()
