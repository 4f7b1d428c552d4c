"""Crowds, difficult objects and people without points, in `evaluate`, `parse` and `train`."""

import json
from pathlib import Path

import canned
import numpy as np
import pytest
from canned import node
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import compjax as cj
from compjax.models.detector.evaluation import evaluate_boxes
from compjax.models.landmarks.evaluation import evaluate_points

KINDS = ["cat", "dog"]
SEARCH = {"threshold": 0.0}


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_coco(entries, n_pictures=1):
    """Each entry is a picture's index, a class, x, y, width and height, and other fields."""
    document = {
        "info": {},
        "images": [{"id": i, "file_name": f"pictures/{i}.png"} for i in range(n_pictures)],
        "categories": [{"id": i, "name": x, "keypoints": ["a", "b"]} for i, x in enumerate(KINDS)],
        "annotations": [
            {"id": number, "image_id": picture, "category_id": KINDS.index(kind), "bbox": box}
            | {"area": box[2] * box[3], "iscrowd": 0, **fields}
            for number, (picture, kind, box, fields) in enumerate(entries, start=1)
        ],
    }
    Path("c.json").write_text(json.dumps(document))
    return cj.io.read_annotations("c.json")


def write_voc(*objects):
    """Each is a square of 10: its class, top, left, and whether it is difficult."""
    text = "".join(
        f"<object><name>{kind}</name><difficult>{difficult}</difficult><bndbox>"
        f"<xmin>{left + 1}</xmin><ymin>{top + 1}</ymin><xmax>{left + 10}</xmax>"
        f"<ymax>{top + 10}</ymax></bndbox></object>"
        for kind, top, left, difficult in objects
    )
    Path("pictures/0.xml").write_text(f"<annotation>{text}</annotation>")
    return cj.io.read_annotations("pictures/0.xml")


def cocos_precision(category, count, overlap):
    """pycocotools' average precision, at every recall and with equal scores counted together."""
    truth = COCO("c.json")
    judge = COCOeval(truth, truth.loadRes("found.json"), "bbox")
    judge.params.catIds, judge.params.iouThrs = [category], np.array([overlap])
    # Recall rises in steps of 1 / count, so one sample in each step gives the exact area.
    judge.params.recThrs = (np.arange(count) + 0.5) / count
    judge.evaluate()
    # It ranks equal scores by picture. With the right ones last, they count together.
    for picture in filter(None, judge.evalImgs):
        picture["dtScores"] = picture["dtScores"] - 1e-3 * (picture["dtMatches"][0] > 0)
    judge.accumulate()
    return judge.eval["precision"][0, :, 0, 0, -1].mean()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("ties", [False, True])
def test_average_precision_is_that_of_pycocotools(command, monkeypatch, seed, ties):
    rng, entries, found = np.random.default_rng(seed), [], [[] for _ in range(4)]
    for picture, own in enumerate(found):
        for kind in KINDS:
            corners = rng.integers(0, 12, (rng.integers(picture > 0, 6), 2))  # They overlap.
            entries += [(picture, kind, [*x, 10, 10], {}) for x in corners.tolist()]
            crowd = [*rng.integers(5, 25, 2).tolist(), 25, 25]
            entries += [(picture, kind, crowd, {"iscrowd": 1})] * int(rng.integers(2))
            near = np.repeat(corners, 2, axis=0) + rng.integers(-2, 3, (2 * len(corners), 2))
            for x, y in np.vstack([near, rng.integers(0, 45, (6, 2))]).tolist():
                own.append(node(kind, rng.integers(1, 5) if ties else rng.integers(1, 9**6), y, x))
    canned.install(monkeypatch, found, KINDS)
    rows = write_coco(entries, len(found))
    line = "parse m.cjx pictures --format coco --annotations c.json --out found.json"
    assert command(*line.split())[0] == 0
    for overlap in (0.3, 0.5, 0.75):
        report = evaluate_boxes(cj.load("m.cjx"), rows, SEARCH, overlap, quiet=True)
        for category, (_, count, average, *_) in enumerate(report.rows[:2]):
            assert average == pytest.approx(cocos_precision(category, count, overlap), abs=1e-9)


def test_a_difficult_object_is_neither_a_miss_nor_a_false_alarm(monkeypatch):
    twice_difficult = [node("cat", 9, 0, 0), node("cat", 8, 0, 1)]
    inside_it, of_another_class = node("cat", 7, 2, 2, side=4), node("dog", 7, 0, 0)
    found = [*twice_difficult, inside_it, of_another_class, node("cat", 6, 30, 30)]
    canned.install(monkeypatch, [found], KINDS)
    rows = write_voc(("cat", 0, 0, 1), ("cat", 0, 60, 1), ("cat", 30, 30, 0))
    report = evaluate_boxes(cj.load("m.cjx"), rows, SEARCH, 0.5, quiet=True)
    assert report.rows[0][:5] == ["cat", 1, 0.5, 0.5, 1]
    assert [x.caption[:9] for x in report.mistakes] == ["False cat", "False dog"]
    with pytest.raises(ValueError, match="is marked difficult"):
        evaluate_boxes(cj.load("m.cjx"), write_voc(("cat", 0, 0, 1)), SEARCH, 0.5, quiet=True)


def cats_with_points():
    return write_coco(
        [
            (0, "cat", [50, 5, 10, 10], {"keypoints": [52, 7, 2, 58, 12, 2]}),
            (0, "cat", [0, 0, 10, 10], {"keypoints": [0] * 6}),
            (0, "cat", [40, 0, 60, 30], {"iscrowd": 1}),
            (0, "dog", [0, 40, 10, 10], {}),
        ]
    )


@pytest.mark.parametrize(("rival", "share"), [((2, 2), 1), ((42, 2), 0)])
def test_landmarks_pass_over_crowds_and_objects_without_points(monkeypatch, rival, share):
    in_crowd = [node("cat", 9, 0, 0, a=(20, x), b=(25, x)) for x in range(60, 95, 5)]
    right, other = (
        node("cat", 2, 0, 0, a=(7, 52), b=(12, 58)),
        node("cat", 5, 0, 0, a=rival, b=rival),
    )
    elsewhere = node("cat", 1, 0, 0, a=(50, 50), b=(55, 55))
    canned.install(monkeypatch, [[*in_crowd, other, right, elsewhere]], ["cat"], ("a", "b"))
    report = evaluate_points(cj.load("m.cjx"), cats_with_points(), SEARCH, None, quiet=True)
    assert report.rows[-1][:3] == ["all", 2, share]


@pytest.mark.parametrize(
    ("line", "ignored"),
    [
        ("detector --annotations c.json", [[0, 40, 30, 60]]),
        ("detector --annotations c.json --label dog", []),
        ("detector --annotations pictures/0.xml", [[5, 6, 10, 10]]),
        ("landmarks c.json", [[0, 0, 10, 10], [0, 40, 30, 60]]),
    ],
)
def test_a_fit_is_told_what_to_ignore(command, monkeypatch, line, ignored):
    canned.install(monkeypatch, [[]], KINDS)
    cats_with_points(), write_voc(("cat", 5, 6, 1), ("cat", 30, 30, 0))
    given = {}
    for name in ("fit_detector", "fit_landmarks"):
        monkeypatch.setattr(cj.models, name, lambda *_, **x: given.update(x) or cj.load("m.cjx"))
    assert command("train", *line.split(), "--out", "new.cjx")[0] == 0
    assert [x.tolist() for x in given["ignore"]] == [ignored]
