"""Files that lie in other folders than a format's usual ones keep their marks."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from compjax.commands.labelled import read_rows
from compjax.io import read_annotations

BOX = [4, 8, 6, 16]
CORNERS = "<xmin>9</xmin><ymin>5</ymin><xmax>24</xmax><ymax>10</ymax>"
VOC = f"<annotation><object><name>cat</name><bndbox>{CORNERS}</bndbox></object></annotation>"
YOLO = "0 0.4 0.35 0.4 0.3"


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    """Text, or for a number a picture of that grey."""
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            Path(name).write_text(content)
        else:
            Image.new("L", (40, 20), content).save(name)


def labelme(*labels):
    shapes = [{"label": x, "shape_type": "rectangle", "points": [[8, 4], [24, 10]]} for x in labels]
    return json.dumps({"shapes": shapes})


def greys(rows):
    found = rows.by_picture()
    np.testing.assert_allclose(found.boxes, [[BOX]] * len(found.boxes), atol=1e-6)
    return [round(picture.mean() * 255) for picture in found.pictures]


@pytest.mark.parametrize(
    "files",
    [
        {"a.png": 1, "a.json": labelme("cat"), "b/a.png": 2, "b/a.json": labelme("cat")},
        {"a/a.png": 1, "a/a.xml": VOC, "b/a.png": 2, "b/a.xml": VOC, "b/other.xml": "<svg/>"},
        {"images/a.png": 1, "labels/a.txt": YOLO, "images/d/b.png": 2, "labels/b.txt": YOLO},
        {"images/a.png": 1, "labels/d/a.txt": YOLO, "images/b.png": 2, "labels/d/e/b.txt": YOLO},
        {"images/a.png": 1, "labels/a.txt": YOLO, "images/b.png": 2, "labels/b.txt": YOLO}
        | {"data.yaml": "train: t.txt\nnames: [cat]", "t.txt": "data/images/a.png\nimages/b.png"},
    ],
)
def test_every_picture_has_its_box(files):
    write({f"set/{name}": content for name, content in files.items()})
    assert greys(read_annotations("set")) == [1, 2]


def test_vocs_lists_name_pictures_in_subfolders():
    write({"JPEGImages/a.png": 1, "JPEGImages/day2/a.png": 2})
    write({"Annotations/a.xml": VOC, "Annotations/day2/a.xml": VOC})
    write({"ImageSets/Main/train.txt": "a", "ImageSets/Main/val.txt": "day2/a"})
    assert [greys(read_rows(Path(), None, split)) for split in ("train", "val")] == [[1], [2]]


def test_a_set_takes_its_own_pictures_before_a_neighbours():
    for grey, folder in enumerate(["set/train", "train"]):
        write({f"{folder}/images/a.png": grey, f"{folder}/labels/a.txt": YOLO})
    write({"set/data.yaml": "train: ../train/images\nnames: [cat]"})
    assert greys(read_annotations("set")) == [0]


def test_labels_that_might_be_either_pictures_are_refused():
    write({"images/a/0.png": 1, "images/b/0.png": 2, "labels/0.txt": YOLO})
    with pytest.raises(ValueError, match="cannot tell whether it labels"):
        read_annotations(".")


def test_labelmes_ignored_region_is_no_class():
    write({"a.png": 1, "a.json": labelme("cat", "__ignore__")})
    found = read_annotations(".").by_picture()
    assert (found.labels, found.ignored[0].tolist()) == ([["cat"]], [BOX])


def test_a_label_image_may_be_in_vocs_colours():
    colours = np.zeros((20, 40, 3), np.uint8)
    colours[:5], colours[5:9], colours[9:] = (128, 128, 0), (192, 0, 0), (224, 224, 192)
    Image.fromarray(colours).save("m.png")
    write({"a.png": 1, "t.csv": "file,mask,instance\na.png,m.png,3\na.png,m.png,9"})
    assert read_annotations("t.csv").by_picture().boxes[0].tolist() == [
        [0, 0, 5, 40],
        [5, 0, 4, 40],
    ]
