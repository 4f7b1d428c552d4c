"""Marks fit the picture as it is: scaled, turned upright, and unlabelled outside it."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from compjax.io import read_annotations
from compjax.io.annotations.queries import lengths_in

NAN = np.nan


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def coco(height, width, *entries):
    document = {
        "images": [{"id": 1, "file_name": "a.png", "height": height, "width": width}],
        "annotations": [{"image_id": 1, "category_id": 1, **entry} for entry in entries],
    }
    Path("c.json").write_text(json.dumps(document))
    return read_annotations("c.json")


def box_of(mask):
    rows, columns = np.nonzero(mask)
    return [rows.min(), columns.min(), np.ptp(rows) + 1, np.ptp(columns) + 1]


def test_every_kind_of_mark_is_scaled():
    Image.new("L", (20, 10)).save("a.png")
    polygon = {"segmentation": [[6, 3, 30, 3, 30, 12, 6, 12]], "keypoints": [10, 4, 2]}
    runs = {"segmentation": {"size": [30, 60], "counts": [30 * 45, 30 * 6, 30 * 9]}}
    found = coco(30, 60, polygon, runs, {"bbox": [30, 15, 30, 15], "iscrowd": 1}).by_picture()
    np.testing.assert_allclose(found.boxes[0], [[1, 2, 3, 8], [0, 15, 10, 2]])
    np.testing.assert_allclose(found.points[0]["0"], [[1, 3], [NAN, NAN]])
    np.testing.assert_allclose(found.ignored[0], [[5, 10, 5, 10]])
    assert [box_of(found.masks[0] == k) for k in (1, 2)] == [[1, 2, 3, 8], [0, 15, 10, 2]]


@pytest.mark.parametrize("size", [(111, 166), (112, 167), (1000, 1493), (335, 500)])
def test_sides_may_be_rounded_either_way(size):
    Image.new("L", size[::-1]).save("a.png")
    found = coco(335, 500, {"bbox": [0, 0, 500, 335]}).by_picture()
    np.testing.assert_allclose(found.boxes[0], [[0, 0, *size]])


@pytest.mark.parametrize("size", [(114, 166), (500, 335), (335, 503)])
def test_another_aspect_is_refused(size):
    Image.new("L", size[::-1]).save("a.png")
    with pytest.raises(ValueError, match=rf"\(a.png\): marked at .* 335x500, .* {size[0]}x"):
        coco(335, 500, {"bbox": [0, 0, 50, 33]}).by_picture()


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("growth", [1, 2])
def test_marks_made_without_the_exif_rotation_are_turned(orientation, growth):
    stored, exif = np.zeros((20, 40), np.uint8), Image.Exif()
    stored[4:10, 8:24], stored[5, 12], exif[0x0112] = 100, 255, orientation
    Image.fromarray(np.kron(stored, np.ones((growth,) * 2, np.uint8))).save("a.png", exif=exif)
    polygon = {"segmentation": [[8, 4, 24, 4, 24, 10, 8, 10]], "keypoints": [12, 5, 2]}
    runs = {"segmentation": {"size": [20, 40], "counts": [12 * 20 + 5, 1, 28 * 20 - 6]}}
    found = coco(20, 40, polygon, runs).by_picture()
    picture = found.pictures[0]
    assert found.boxes[0].tolist() == [box_of(picture > 0), box_of(picture == 1)]
    assert found.points[0]["0"][0].tolist() == np.argwhere(picture == 1).mean(axis=0).tolist()
    np.testing.assert_array_equal(found.masks[0], 1 * (picture > 0) + (picture == 1))
    upright = coco(40, 20, {"bbox": [1, 2, 3, 4]}).by_picture()
    assert upright.boxes[0].tolist() == [[2 * growth, growth, 4 * growth, 3 * growth]]


@pytest.mark.parametrize(("stated", "box"), [((0, 0), [2, 4, 6, 8]), ((40, 80), [1, 2, 3, 4])])
def test_voc(stated, box):
    Image.new("L", (40, 20)).save("a.png")
    size = "<size><height>{}</height><width>{}</width></size>".format(*stated)
    corners = "<xmin>5</xmin><ymin>3</ymin><xmax>12</xmax><ymax>8</ymax>"
    text = f"<annotation>{size}<object><bndbox>{corners}</bndbox></object></annotation>"
    Path("a.xml").write_text(text)
    assert read_annotations("a.xml").by_picture().boxes[0].tolist() == [box]


@pytest.mark.parametrize(
    ("columns", "cells", "scale"),
    [
        ("width,height", "80,40", 0.5),
        ("image_width,image_height", "20,10", 2),
        ("width,height", "8,6", 1),  # These are the box's own.
        ("width,height", "0,0", 1),
    ],
)
def test_a_table_may_state_the_size(columns, cells, scale):
    Image.new("L", (40, 20)).save("a.png")
    Path("t.csv").write_text(f"file,xmin,ymin,xmax,ymax,size,{columns}\na.png,4,2,12,8,9,{cells}")
    table = read_annotations("t.csv")
    np.testing.assert_allclose(table.by_picture().boxes[0], scale * np.array([[2, 4, 6, 8]]))
    assert lengths_in(table, "size") == 9 * scale


@pytest.mark.parametrize("source", ["t.csv", "d.csv", "c.json", "a.json", "data.yaml"])
@pytest.mark.parametrize(("x", "y"), [(-2, 5), (41, 5), (12, 20), (12, -1), (39, 19)])
def test_a_point_outside_its_frame_is_unlabelled(source, x, y):
    Image.new("L", (40, 20)).save("a.png")
    Path("t.csv").write_text(f"file,0_x,0_y,1_x,1_y\na.png,0,0,{x},{y}")
    Path("d.csv").write_text(
        f"scorer,m,m,m,m\nbodyparts,0,0,1,1\ncoords,x,y,x,y\na.png,0,0,{x},{y}"
    )
    coco(0, 0, {"keypoints": [0, 0, 2, x, y, 2]})
    places = {"0": [0.5, 0.5], "1": [x + 0.5, y + 0.5]}
    shapes = [{"label": k, "shape_type": "point", "points": [at]} for k, at in places.items()]
    Path("a.json").write_text(json.dumps({"imagePath": "a.png", "shapes": shapes}))
    Path("data.yaml").write_text("kpt_shape: [2, 2]")
    Path("a.txt").write_text(f"0 .5 .5 1 1 .0125 .025 {(x + 0.5) / 40} {(y + 0.5) / 20}")
    points = read_annotations(source).points()
    np.testing.assert_allclose(points["0"], [[0, 0]])
    np.testing.assert_allclose(points["1"], [[y, x] if x == 39 else [NAN, NAN]])
