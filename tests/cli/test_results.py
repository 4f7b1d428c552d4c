import csv
import json
from pathlib import Path

import canned
import numpy as np
import pytest
from canned import node

import compjax as cj
from compjax.commands import streaming

OBJECTS = [
    [
        node("cat", 7, 4, 8, nose=(5, 12), tail=(9, 15, 3)),
        node("cat", 2, 30, 40, nose=(1, 2), tail=(3, 4)),
    ],
    [],
    [node("=dog", 3, 20, 21, nose=(22, 23), tail=(24, 25))],
]
COCO = {
    "images": [{"id": 70 + i, "file_name": f"elsewhere/{i}.png"} for i in (2, 1, 0)],
    "categories": [
        {"id": 9, "name": "=dog"},
        {"id": 17, "name": "cat", "keypoints": ["tail", "paw", "nose"]},
    ],
}


@pytest.fixture(autouse=True)
def _a_model_and_its_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    canned.install(monkeypatch, OBJECTS, ["cat", "=dog"], ("nose", "tail"))
    Path("coco.json").write_text(json.dumps(COCO))


def test_the_table_reads_back_as_annotations_from_any_folder(command):
    assert command("parse", "m.cjx", "pictures", "--out", "far/away/r.csv")[0] == 0
    found = cj.io.read_annotations("far/away/r.csv").by_picture()
    assert [round(picture.mean() * 255) for picture in found.pictures] == [0, 1, 2]
    assert found.labels == [["cat", "cat"], [], ["=dog"]]
    np.testing.assert_array_equal(found.boxes[0], [(4, 8, 10, 10), (30, 40, 10, 10)])
    np.testing.assert_array_equal(found.points[0]["tail"], [(np.nan, np.nan), (3, 4)])
    assert list(found.points[0]) == ["nose", "tail"]


def test_each_point_has_its_spread(command):
    first, *_ = csv.DictReader(command("parse", "m.cjx", "pictures", "--format", "csv")[1].split())
    expected = {"file": "pictures/0.png", "score": "7", "x": "12.5", "y": "8.5"}
    expected |= {"nose_spread": "0.5", "nose_present": "1", "tail_spread": "3", "tail_present": "0"}
    assert {name: first[name] for name in expected} == expected


@pytest.mark.parametrize("flags", ["--out r.json", "--out r.csv --format jsonl"])
def test_json_lines_stay_the_default(command, flags):
    assert command("parse", "m.cjx", "pictures", *flags.split())[0] == 0
    lines = Path(flags.split()[1]).read_text().splitlines()
    assert [len(json.loads(line)["objects"]) for line in lines] == [2, 0, 1]


def test_coco_results_have_the_files_ids_and_its_order_of_keypoints(command):
    line = ["parse", "m.cjx", "pictures", "--format", "coco"]
    results = json.loads(command(*line)[1])
    assert [(x["image_id"], x["category_id"]) for x in results] == [(1, 1), (1, 1), (3, 2)]
    results = json.loads(command(*line, "--annotations", "coco.json")[1])
    assert [(x["image_id"], x["category_id"]) for x in results] == [(70, 17), (70, 17), (72, 9)]
    assert (results[0]["bbox"], results[0]["score"]) == ([8, 4, 10, 10], 7)
    assert results[0]["keypoints"] == [15, 9, 1, 0, 0, 0, 12, 5, 2]


def test_a_picture_without_an_id_is_skipped(command):
    Path("coco.json").write_text(json.dumps(COCO | {"images": COCO["images"][:2]}))
    line = "parse m.cjx pictures --format coco --annotations coco.json"
    status, output, errors = command(*line.split())
    assert (status, len(json.loads(output))) == (streaming.SOME_SKIPPED, 1)
    assert "pictures/0.png: is not one of the images of coco.json" in errors


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("file,label", "--format coco", "coco.json: not a COCO file"),
        ('{"images": []}', "--format coco", "coco.json: has no category 'cat'"),
        ("", "--format coco --out coco.json", "would be overwritten"),
        ("", "--format csv", "--annotations gives the ids for --format coco"),
    ],
)
def test_unfit_annotations_are_refused(command, text, flags, message):
    Path("coco.json").write_text(text)
    line = f"parse m.cjx pictures --annotations coco.json {flags}"
    status, output, errors = command(*line.split())
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert message in errors
