"""COCO JSON. A box is (x, y, width, height) from the picture's corner; a keypoint is a pixel's."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from compjax.io.annotations.faults import interpreting
from compjax.io.annotations.marks import Box, Mark, MarkedPicture, box_of, find_picture
from compjax.io.annotations.masks import Polygons, RunLengths, box_around
from compjax.io.annotations.rows import Crowd


def is_coco(document: Any) -> bool:
    """Whether parsed JSON is in this format."""
    return isinstance(document, dict) and "images" in document


def read_coco(path: Path, document: Mapping[str, Any], folder: Path | None) -> list[MarkedPicture]:
    """Every picture that is listed. A crowd is no object, and is kept apart from them."""
    folders = [folder] if folder else _picture_folders(path)
    pictures: dict[str, MarkedPicture] = {}
    with interpreting(path):
        # Some tools write an id as a number in one place and as text in another.
        categories = {str(x["id"]): x for x in document.get("categories", ())}
        for image in document["images"]:
            if str(image["id"]) in pictures:
                raise ValueError(f"two images have the id {image['id']}")
            file = find_picture([image["file_name"]], folders)
            size = int(image.get("height") or 0), int(image.get("width") or 0)
            pictures[str(image["id"])] = MarkedPicture(file, path, size=size)
        entries = list(document.get("annotations", ()))

    for number, entry in enumerate(entries, start=1):
        place = f"{path}, annotation {number}"
        with interpreting(place):
            image_id, category_id = str(entry["image_id"]), str(entry["category_id"])
            if image_id not in pictures:
                raise ValueError(f"no image has the id {image_id}")
            if categories and category_id not in categories:
                raise ValueError(f"no category has the id {category_id}")
            mark = _mark(place, entry, categories.get(category_id, {"name": category_id}))
            if int(entry.get("iscrowd") or 0):
                pictures[image_id].crowds += [Crowd(mark.label, mark.box)] if mark.box else []
            elif mark.box or mark.points:
                pictures[image_id].marks.append(mark)
            else:
                raise ValueError("it has no bbox, segmentation or keypoints")
    return list(pictures.values())


def _picture_folders(path: Path) -> list[Path]:
    """Beside the file, or where COCO's own annotations/instances_SPLIT.json has them."""
    here, above, split = path.parent, path.parent / "..", path.stem.rpartition("_")[2]
    nearby = [here, here / "images", here / "data", here / split, here / "images" / split]
    further = [above / split, above / "images" / split, above / "images", above]
    return [folder for folder in nearby + further if folder.is_dir()]


def _mark(place: str, entry: Mapping[str, Any], category: Mapping[str, Any]) -> Mark:
    mask = _mask(entry.get("segmentation"))
    label = "" if category["name"] is None else str(category["name"]).strip()
    mark = Mark(place, label, _box(entry.get("bbox"), mask), mask=mask)
    keypoints = np.array(entry.get("keypoints") or (), float)
    names = category.get("keypoints") or [str(index) for index in range(keypoints.size // 3)]
    if keypoints.size not in (0, 3 * len(names)):
        raise ValueError(f"it has {keypoints.size} numbers for {len(names)} keypoints")
    for name, (x, y, visibility) in zip(names, keypoints.reshape(-1, 3), strict=False):
        mark.points[name] = (y, x) if visibility else (math.nan, math.nan)
    return mark


def _mask(segmentation: Any) -> Polygons | RunLengths | None:
    if isinstance(segmentation, dict):
        return RunLengths(segmentation) if segmentation.get("counts") else None
    if not isinstance(segmentation, list) or not any(segmentation):
        return None
    # Some tools leave a lone polygon out of its list.
    return Polygons(segmentation if isinstance(segmentation[0], list) else [segmentation])


def _box(bbox: Any, mask: Polygons | RunLengths | None) -> Box | None:
    if bbox:
        if len(bbox) != 4:
            raise ValueError(f"its bbox {bbox} is not x, y, width and height")
        left, top, width, height = map(float, bbox)
        return top, left, height, width
    if isinstance(mask, Polygons):
        return box_of(np.hstack(mask.outlines).astype(float).reshape(-1, 2))
    return box_around(mask.inside().nonzero()) if mask else None
