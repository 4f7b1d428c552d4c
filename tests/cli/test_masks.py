"""What the commands make of objects' outlines: measures, label images and COCO's masks."""

import csv
import json
from pathlib import Path

import canned
import numpy as np
import pytest
from canned import node
from PIL import Image
from pycocotools import mask as coco

import compjax as cj
from compjax.commands import picture_outputs, streaming
from compjax.commands.labelled import boxes_in
from compjax.core.measures import region_measures
from compjax.io.label_images import label_image_ending, read_label_image, write_label_image
from compjax.io.run_lengths import run_lengths

# The third is wholly hidden by the fourth.
OBJECTS = [[], [node("cat", 7, 4, 8), node("dog", 0.5, 40, 80, 20), *[node("cat", 3, 30, 9)] * 2]]


@pytest.fixture(autouse=True)
def _a_model_and_its_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    canned.install(monkeypatch, OBJECTS, ["cat", "dog"], outlined=True)


def encoded(inside):
    runs = coco.encode(np.asfortranarray(inside, np.uint8))
    return runs | {"counts": runs["counts"].decode()}


def test_measures_are_those_of_each_regions_own_pixels():
    rng = np.random.default_rng(0)
    masks, picture = rng.integers(0, 9, (3, 4)).repeat(3, 0).repeat(2, 1), rng.random((9, 8, 3))
    found = region_measures(masks, 9, picture)
    for label in np.unique(masks[masks > 0]):
        area, major, minor, angle, intensity = (x[label - 1] for x in found.values())
        rows, columns = np.nonzero(masks == label)
        values, vectors = np.linalg.eigh(np.cov(columns, -rows, bias=True))
        assert (area, [minor, major]) == (len(rows), pytest.approx(4 * np.sqrt(values)))
        direction = np.cos(np.radians(angle)), np.sin(np.radians(angle))
        assert abs(vectors[:, 1] @ direction) == pytest.approx(1)
        assert intensity == pytest.approx(np.mean(picture[rows, columns] @ [0.299, 0.587, 0.114]))
    np.testing.assert_array_equal([x[-1] for x in found.values()], [0, *[np.nan] * 4])


def test_a_parse_measures_its_own_objects():
    owners = np.zeros((6, 8), int)
    owners[1:3, 2:7] = 1
    node = cj.scenes.Node("bar", 0.0, (1, 2, 2, 5), (1.5, 4), 1.0, {})
    parse = cj.scenes.Parse((node,), (), owners.shape, owners=owners)
    found = {name: x.item() for name, x in parse.measures(3.0 * owners).items()}
    expected = {"label": "bar", "probability": 0.5, "x": 4, "y": 1.5, "area": 10, "minor_axis": 2}
    assert found.items() >= (expected | {"mean_intensity": 3}).items()
    with pytest.raises(ValueError, match="shape"):
        parse.measures(owners.T)


def test_an_angle_is_anticlockwise_from_level():
    shapes = np.ones((1, 5)), np.eye(5)[::-1], np.ones((7, 3)), np.eye(5), np.ones((3, 3))
    angles = [region_measures(x.astype(int), 1, x)["angle"][0] for x in shapes]
    assert angles == [0, 45, 90, -45, 0]


def test_the_table_measures_the_label_images_and_reads_back(command):
    assert command("parse", "m.cjx", "pictures", "--out", "r.csv", "--masks", "masks")[0] == 0
    empty, *rows = csv.DictReader(Path("r.csv").read_text().splitlines())
    assert list(filter(None, empty.values())) == ["pictures/0.png"]
    assert [x["number"] for x in rows] == ["1", "2", "3", "4"]
    assert [x["area"] for x in rows] == ["55", "210", "0", "55"]
    assert [x["angle"] for x in rows] == ["-45", "-45", "", "-45"]
    assert float(rows[1]["probability"]) == pytest.approx(1 / (1 + np.exp(-0.5)), abs=1e-6)
    assert float(rows[0]["mean_intensity"]) == pytest.approx(1 / 255, abs=1e-6)
    for index, objects in enumerate(OBJECTS):
        with Image.open(f"masks/{index}.png.masks.png") as labels:
            assert labels.mode == "I;16"
            np.testing.assert_array_equal(labels, canned.triangles(objects))
    assert cj.io.read_annotations("r.csv").by_picture().labels == [[], [x.kind for x in OBJECTS[1]]]


def test_label_images_are_not_read_back_and_replace_no_input(command):
    options = ("--masks", "pictures")
    first = command("parse", "m.cjx", "pictures", *options)
    assert len(everything := sorted(Path("pictures").iterdir())) == 4
    assert command("parse", "m.cjx", "pictures", *options) == first
    assert command("parse", "m.cjx", *everything, *options) == first
    Path("pictures/0.png.masks.png").write_bytes(own := Path("pictures/0.png").read_bytes())
    status, _, errors = command("parse", "m.cjx", "pictures", *options)
    assert (status, "is in use by this command" in errors) == (streaming.SOME_SKIPPED, True)
    assert Path("pictures/0.png.masks.png").read_bytes() == own


@pytest.mark.parametrize(("most", "ending"), [(65_535, ".png"), (65_536, ".tif")])
def test_a_label_image_holds_any_number_of_objects(most, ending):
    labels = np.array([[0, 1, most]], np.int32)
    path = Path(f"pictures/0.png.masks{label_image_ending(labels)}")
    write_label_image(path, labels)
    assert (path.suffix, read_label_image(path, path).tolist()) == (ending, labels.tolist())
    assert len(cj.io.read_images("pictures").names) == 2


def test_run_lengths_are_those_of_pycocotools():
    for seed in range(20):
        labels = np.random.default_rng(seed).integers(0, seed % 4 + 1, (5, 7)) + seed % 2
        assert list(run_lengths(labels, 6)) == [encoded(labels == k) for k in range(1, 7)]
    assert list(run_lengths(labels * 0, 0)) == []


def test_coco_results_have_masks_at_the_stated_size(command):
    images = [{"id": i, "file_name": f"{i}.png", "height": 120, "width": 200} for i in (0, 1)]
    categories = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]
    Path("c.json").write_text(json.dumps({"images": images, "categories": categories}))
    line = "parse m.cjx pictures --format coco --annotations c.json"
    doubled = canned.triangles(OBJECTS[1]).repeat(2, 0).repeat(2, 1)
    found = [x["segmentation"] for x in json.loads(command(*line.split())[1])]
    assert found == [encoded(doubled == k) for k in (1, 2, 3, 4)]


def test_a_grey_models_overlay_is_in_colour(command, monkeypatch):
    pixels, drawn = np.zeros((*canned.SHAPE, 3), np.uint8), []
    pixels[:2, :, 0] = 100
    Image.fromarray(pixels).save("red.png")
    monkeypatch.setattr(picture_outputs, "write_picture", lambda _, ax: drawn.append(ax))
    assert command("parse", "m.cjx", "red.png", "--overlays", "drawn")[0] == 0
    np.testing.assert_allclose(drawn[0].images[0].get_array(), pixels / 100)


def test_masks_are_renumbered_with_their_boxes():
    Image.fromarray(np.tile(np.uint8([0, 9, 8, 7]), (60, 25))).save("masks.png")
    rows = ["cat,,,,,masks.png,9", "dog,0,0,9,9,masks.png,8", "cat,0,0,9,9,,"]
    rows += ["cat,0,0,9,9,masks.png,7"]
    lines = ["file,a_x,a_y,label,x,y,w,h,mask,instance", *(f"pictures/0.png,1,1,{x}" for x in rows)]
    Path("t.csv").write_text("\n".join(lines))
    annotations = cj.io.read_annotations("t.csv")
    (boxed,), (masks,) = boxes_in(annotations), annotations.by_picture().masks
    assert boxed.own_masks(masks)[0, :4].tolist() == [0, 0, 1, 3]
    assert boxed.of_classes(["cat"]).own_masks(masks)[0, :4].tolist() == [0, 0, 0, 2]
    assert boxed.of_classes(["bird"]).own_masks(masks) is boxed.own_masks(None) is None
