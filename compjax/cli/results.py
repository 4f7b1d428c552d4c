"""Parses as JSON Lines and as COCO results."""

import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from compjax.cli.object_table import in_pixels
from compjax.commands.resuming import Run
from compjax.commands.streaming import ImageStream
from compjax.io.annotations.coco import is_coco, read_coco
from compjax.io.annotations.faults import interpreting
from compjax.io.annotations.frames import HALF_PIXEL, Frame, Size
from compjax.io.cells import valid_text
from compjax.io.run_lengths import run_lengths
from compjax.io.samples import MAX_PIXELS
from compjax.models.scene_model import parts_by_role
from compjax.scenes import Node, Parse

Parses = Iterable[tuple[str, np.ndarray, Parse]]

_UNLABELLED, _HIDDEN, _VISIBLE = range(3)  # COCO's flags for a keypoint.


def write_lines(run: Run, parses: Parses) -> None:
    """A line of JSON for each picture."""
    for name, _, found in parses:
        run.write(json.dumps({"file": valid_text(name), **found.to_dict()}) + "\n")


@dataclass(frozen=True)
class CocoIds:
    """The ids of a COCO file, or with no file, numbers from 1.

    Attributes:
        path: The file, or None.
        by_path: Each image's id, by where its picture really is.
        by_name: The ids of the images that have each bare file name.
        categories: The category of each of a model's kinds.
        sizes: The height and width that the file states, by image id.
    """

    path: Path | None
    by_path: Mapping[str, Any]
    by_name: Mapping[str, Sequence[Any]]
    categories: Mapping[str, Mapping[str, Any]]
    sizes: Mapping[Any, Size]

    @classmethod
    def read(cls, path: Path | None, kinds: Sequence[str], points: Sequence[str]) -> Self:
        """The ids for a model with these kinds of object and these points."""
        if path is None:
            return cls(None, {}, {}, {x: {"id": i} for i, x in enumerate(kinds, start=1)}, {})
        text = path.read_bytes()
        with interpreting(f"{path}: not a COCO file"):
            if not is_coco(document := json.loads(text)):
                raise ValueError("it lists no images")
        by_path, by_name, sizes = {}, {}, {}  # type: ignore[var-annotated]
        pictures = read_coco(path, {"images": document["images"]}, None)
        for image, picture in zip(document["images"], pictures, strict=True):
            by_path[os.path.realpath(picture.file)] = image["id"]
            by_name.setdefault(picture.file.name, []).append(image["id"])
            if picture.size and min(picture.size) > 0:
                sizes[image["id"]] = picture.size
        with interpreting(path):
            return cls(path, by_path, by_name, _categories(document, kinds, points), sizes)

    def image(self, name: str, number: int) -> Any:
        """The id of the picture that came at `number`, from 1; None if the file has none for it."""
        if self.path is None:
            return number
        namesakes = self.by_name.get(Path(name).name, ())
        return self.by_path.get(
            os.path.realpath(name), namesakes[0] if len(namesakes) == 1 else None
        )


def _categories(document: Any, kinds: Sequence[str], points: Sequence[str]) -> dict[str, Any]:
    named = {str(x["name"]).strip(): dict(x, id=x["id"]) for x in document.get("categories", ())}
    suitable = [x for x in named.values() if x.get("keypoints") or not points]
    if len(kinds) == len(suitable) == 1:  # Whatever each calls it, it can only be that one.
        named.setdefault(kinds[0], suitable[0])
    for kind in kinds:
        if kind not in named:
            raise ValueError(f"has no category {kind!r}, which the model finds")
        if points and (own := named[kind].get("keypoints")) and not set(own) & set(points):
            raise ValueError(f"none of the model's points is a keypoint of {named[kind]['name']!r}")
    return {kind: named[kind] for kind in kinds}


def write_coco(pictures: ImageStream, parses: Parses, ids: CocoIds, points: Sequence[str]) -> None:
    """One JSON list of every object of a stream. A picture that has no id is skipped."""
    run = pictures.run
    for number, (name, _, found) in enumerate(parses, start=pictures.done + 1):
        if (image := ids.image(name, number)) is None:
            pictures.skip(f"{name}: is not one of the images of {ids.path}")
            continue
        size = found.shape[0], found.shape[1]
        try:  # Results are judged at the size that the file states.
            frame = Frame.between(size, ids.sizes.get(image, size))
        except ValueError:
            pictures.skip(f"{name}: has another aspect than {ids.path} states")
            continue
        masks: list[dict[str, Any]] = [{}] * len(found.objects)
        if found.owners is not None:
            if frame.size != size and math.prod(frame.size) > MAX_PIXELS:
                pictures.skip(f"{name}: has over {MAX_PIXELS:,} pixels, as {ids.path} states it")
                continue
            runs = run_lengths(frame.image(found.owners), len(found.objects))
            masks = [{"segmentation": x} for x in runs]
        for node, mask in zip(found.objects, masks, strict=True):
            result = {"image_id": image, "file_name": valid_text(name)}
            result |= _coco_result(node, ids.categories[node.kind], points, frame) | mask
            run.write((",\n" if run.written else "[") + json.dumps(result))
    run.write("]\n" if run.written else "[]\n")


def _coco_result(
    node: Node, category: Mapping[str, Any], points: Sequence[str], frame: Frame
) -> dict[str, Any]:
    top, left, height, width = in_pixels(*frame.boxes(np.array([node.box]))[0])
    result = {"category_id": category["id"], "category_name": node.kind}
    result |= {"bbox": [left, top, width, height], "score": round(node.score, 4)}
    if points:
        parts = map(parts_by_role(node).get, category.get("keypoints") or points)
        result["keypoints"] = [x for part in parts for x in _keypoint(part, frame)]
    return result | ({} if node.text is None else {"text": node.text})


def _keypoint(part: Node | None, frame: Frame) -> list[Any]:
    if part is None:
        return [0, 0, _UNLABELLED]
    center = frame.corners(np.add(part.center, HALF_PIXEL)) - HALF_PIXEL
    return [*in_pixels(*center[::-1]), _VISIBLE if part.present else _HIDDEN]
