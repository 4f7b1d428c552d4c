import csv
from dataclasses import replace
from pathlib import Path

import canned
import numpy as np
import pytest
from canned import node
from matplotlib import pyplot
from PIL import Image

import compjax as cj
from compjax.cli import evaluate as evaluation
from compjax.commands.evaluation import bare_name
from compjax.figures.mistakes import Marks, Mistake, mistake_sheet
from compjax.models import Atlas, Classifier, Reader

FIXTURES = Path(__file__).parents[1] / "fixtures"
BOXES = """file,split,label,top,left,height,width
pictures/0.png,test,cat,0,0,10,10
pictures/0.png,test,cat,0,50,10,10
pictures/0.png,test,bird,40,80,10,10
pictures/1.png,test,dog,20,20,10,10
pictures/1.png,test,cat,40,60,10,10
pictures/2.png,train,cat,0,0,10,10
"""
DETECTIONS = [
    [node("cat", 9, 0, 1), node("cat", 5, 30, 30), node("cat", -2, 0, 50)],
    [node("dog", 4, 20, 20), node("dog", 3, 40, 60)],
    [],
]


@pytest.fixture(autouse=True)
def captions(tmp_path, monkeypatch):
    """Those of the sheet, which is left blank to save time."""
    monkeypatch.chdir(tmp_path)
    seen = []

    def blank_sheet(mistakes, *_):
        seen[:] = [mistake.caption for mistake in mistakes]
        return pyplot.figure(figsize=(1, 1)).add_axes((0, 0, 1, 1), xticks=[], yticks=[])

    monkeypatch.setattr(evaluation, "mistake_sheet", blank_sheet)
    return seen


@pytest.fixture
def figures(command):
    """Evaluates, and returns the printed text and each row's numbers by its name."""

    def run(*words):
        status, output, errors = command("evaluate", *words, "--out", "figures.csv")
        assert status == 0, errors
        _, *rows = csv.reader(Path("figures.csv").read_text().splitlines())
        return output, {name: [round(float(x), 3) for x in rest] for name, *rest in rows}

    return run


@pytest.mark.parametrize("name", ["a/7.png", "t.csv, line 3 (a/7.png)", "test (a/7.png)"])
def test_a_caption_has_the_bare_name_of_its_picture(name):
    assert bare_name(name) == "7.png"


def test_a_detector(figures, captions, monkeypatch):
    canned.install(monkeypatch, DETECTIONS, ["cat", "dog"])
    Path("t.csv").write_text(BOXES)
    output, rows = figures("m.cjx", "t.csv", "--split", "test")
    assert rows["cat"] == [3, round((1 + 2 / 3) / 3, 3), 0.5, 0.333, -2.5]
    assert rows["dog"] == [1, 1, 0.5, 1, 3.5]
    assert rows["all"][:4] == [4, 0.778, 0.5, 0.5]
    assert "Average precision 0.778" in output
    assert "no such class: bird" in output
    error = sum(1 / (1 + np.exp([9, 5, 4, 3])))
    assert f"Count: off by 0.0 a picture, or {error / 4:.1%} of the objects" in output
    assert "within its 90% interval in 2 of 2 pictures" in output
    assert captions == [
        "False cat, score 5.0\nnothing is labelled here",
        "Missed cat\nits score is only -2.0",
        "False dog, score 3.0\nit is labelled cat",
    ]
    assert Path("m.mistakes.png").is_file()
    assert figures("m.cjx", "t.csv", "--threshold", -3)[1]["cat"][::3] == [4, 0.5]
    assert figures("m.cjx", "t.csv", "--overlap", 0.9)[1]["cat"][1] == 0.083


def test_a_detectors_masks(command, monkeypatch):
    squares = [("cat", 0, 0), ("cat", 0, 20), ("cat", 0, 40), ("dog", 0, 60), ("cat", 20, 0)]
    squares += [("cat", 20, 20), ("cat", 20, 40)]
    truth = [node(kind, 9, top, left) for kind, top, left in squares]
    # Right; one column off; with the box right and the mask not; of the wrong class; two that are
    # not judged; and under the threshold, one over the first. The last true one is missed.
    found = [truth[0], node("cat", 8, 0, 21), truth[2], node("cat", 7, 0, 60), *truth[4:6]]
    objects = [[*found, node("cat", -2, 0, 0)], [node("dog", 5, 0, 0)]]
    canned.install(monkeypatch, objects, ["cat", "dog"], outlined=True)
    masks = canned.triangles(truth)
    masks[:10, 40:50] = 3 * np.tri(10, dtype=int).T
    Image.fromarray(masks.astype(np.uint8)).save("masks.png")
    lines = ["file,label,top,left,height,width,mask,instance,difficult", "pictures/1.png"]
    lines += [
        f"pictures/0.png,{kind},{top},{left},10,10,{'masks.png' * (k != 5)},{k},{int(k == 6)}"
        for k, (kind, top, left) in enumerate(squares, start=1)
    ]
    Path("t.csv").write_text("\n".join(lines))
    output, overlap = command("evaluate", "m.cjx", "t.csv", "--out", "r.csv")[1], (1 + 45 / 65) / 2
    table = np.genfromtxt("r.csv", delimiter=",", names=True)
    np.testing.assert_allclose(table["mask_f1"], [2 * 2 / (4 + 4), 0, 2 * 2 / (5 + 5)])
    np.testing.assert_allclose(table["mask_overlap"], [overlap, np.nan, overlap], atol=1e-6)
    assert f"Masks: F1 score 0.400; a match overlaps by {overlap:.3f}" in output
    assert "Count: off by 1.0 a picture; within its 90% interval in 0 of 1 picture" in output


@pytest.mark.parametrize(
    ("header", "cells", "flags", "found"),
    [
        ("size", "50", [], 0.75),
        ("top,left,height,width", "0,0,5,25", [], 0.5),
        ("note", "", [], 0.25),
        ("size", "50", ["--within", 8], 1),
    ],
)
def test_landmarks(figures, captions, monkeypatch, header, cells, flags, found):
    first = [
        node("a", 9, 0, 0, Nose=(50, 53), tail=(0, 0)),
        node("a", -1, 0, 0, Nose=(10, 10), tail=(12, 20)),
    ]
    second = [node("a", 9, 0, 0, Nose=(0, 0), tail=(37, 30))]
    canned.install(monkeypatch, [first, second], ["a"], ("Nose", "tail"))
    rows = ["0.png,10,10,20,10", "0.png,50,50,,", "1.png,,,30,30"]
    lines = [f"file,nose_x,nose_y,tail_x,tail_y,{header}", *(f"{x},{cells}" for x in rows)]
    Path("t.csv").write_text("\n".join(lines))
    output, table = figures("m.cjx", "t.csv", "--images", "pictures", *flags)
    assert table["all"] == [4, found, 2.5]  # The errors are 0, 2, 3 and 7.
    assert "2 of the 3 score above" in output
    assert captions[:1] == ["1 of 1 point missed\ntail by 7 px"] * (found < 1)


def test_the_tolerance_suits_the_points_of_a_long_animal(figures, monkeypatch):
    found = node("a", 9, 0, 0, eye=(10, 6), ear=(13, 5), tail=(10, 95))
    canned.install(monkeypatch, [[found], []], ["a"], ("eye", "ear", "tail"))
    header, row = "file,eye_x,eye_y,ear_x,ear_y,tail_x,tail_y", ".png,5,10,5,16,95,10"
    Path("t.csv").write_text(f"{header}\n0{row}\n1{row}")
    output, table = figures("m.cjx", "t.csv", "--images", "pictures", "--within", 2.9)
    assert table["all"][:2] == [6, pytest.approx(2 / 6, abs=1e-3)]
    output, _ = figures("m.cjx", "t.csv", "--images", "pictures")
    assert "half the gap between neighbouring points (usually 3.0 px)" in output
    assert "1 of the 2 score above" in output


@pytest.mark.parametrize("truth", ["classes", "t.csv"])
def test_a_classifier(figures, captions, monkeypatch, truth):
    levels = {"0/a.png": 10, "0/b.png": 70, "1/c.png": 80, "1/d.png": 10}
    for name, level in levels.items():
        Path("classes", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), level).save(f"classes/{name}")
    Path("t.csv").write_text("file,class\n" + "".join(f"classes/{x},{x[0]}\n" for x in levels))
    mixture = cj.TemplateMixture.from_templates(np.eye(4, dtype=np.float32)[None])
    cj.save("m.cjx", Classifier((0, 1), (mixture, mixture), 1.0))

    def predict_proba(_, images):
        return np.array([(1 - x.mean() * 2.55, x.mean() * 2.55) for x in images])

    monkeypatch.setattr(Classifier, "predict_proba", predict_proba)
    assert figures("m.cjx", truth)[1] == {
        "0": [2, 0.5, 0.8],
        "1": [2, 0.5, 0.85],
        "all": [4, 0.5, 0.825],
    }
    assert captions == ["1\ntaken for 0, p = 0.90", "0\ntaken for 1, p = 0.70"]


def test_a_reader(figures, captions, monkeypatch):
    plates = [replace(node("plate", 9, 0, 0), text=x, probability=0.8) for x in ("A1", "B2")]
    canned.install(monkeypatch, [plates, [], plates], ["plate"])
    monkeypatch.setattr(Reader, "parse", cj.models.SceneModel.parse)
    Path("t.csv").write_text("file,text\n0.png,B2\n0.png,A1\n1.png,C3\n2.png,B2")
    _, rows = figures(FIXTURES / "reader_v1.cjx", "t.csv", "--images", "pictures")
    assert rows == {"all": [4, 0.5, 0.6]}
    assert captions == ["B2\nread as A1, p = 0.80", "C3\nnot found"]


def test_an_atlas(figures, monkeypatch):
    model = cj.load(FIXTURES / "atlas_v2.cjx")
    inside = next(x for x in model.labels if x != model.outside)
    truth = np.full((2, *[4] * model.mixture.poses.ndim), model.outside)
    found = truth.copy()
    truth[:, :1], found[0, :1], found[1, :3] = inside, inside, inside
    np.save("truth.npy", truth)
    np.save("images.npy", found)
    monkeypatch.setattr(Atlas, "segment", lambda _, image: np.asarray(image))
    _, rows = figures(FIXTURES / "atlas_v2.cjx", "truth.npy", "--images", "images.npy")
    assert rows["all"] == rows[str(inside)] == [2, 0.75, 0.5]


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        (BOXES, "--split val", "t.csv: no row is in the split 'val'; its splits are test, train"),
        (BOXES, "--split train --plot pictures/0.png", "would be overwritten"),
        (BOXES, "--split test --within 3", "holds a detector, and --within does not go with that"),
        (BOXES, "--overlap 50", "--overlap must be above 0 and at most 1"),
        (BOXES.replace("1.png", "9.png"), "--split test", "line 5 (pictures/9.png)"),
        ("file,x,y\npictures/0.png,1,1", "", "t.csv: has no boxes"),
        ("file,label,x,y,w,h\npictures/0.png,cow,1,1,9,9", "", "(cow) are not the model's (cat"),
    ],
    ids=range(7),
)
def test_bad_input_is_named(command, monkeypatch, table, flags, message):
    canned.install(monkeypatch, DETECTIONS, ["cat", "dog"])
    Path("t.csv").write_text(table)
    status, output, errors = command("evaluate", "m.cjx", "t.csv", *flags.split())
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert message in errors


def test_a_panel_looks_at_its_mistake_and_its_text_is_not_mathematics():
    box, point = np.array([40.0, 85, 10, 10]), np.array([[42.0, 88]])
    marks = Marks(box, point), Marks(points=point + 3, regions=np.tri(*canned.SHAPE, dtype=int))
    mistake = Mistake(0, r"$\nothing$", *marks, focus=box, point_names=[r"$\nose$"])
    ax = mistake_sheet([mistake], [np.eye(*canned.SHAPE)], [r"$\a$.png"], r"$\title$")
    ax.figure.canvas.draw()
    assert (ax.get_xlim(), ax.get_ylim()) == ((80.5, 98.5), (53.5, 35.5))
    assert ax.collections[-1].get_paths()[0].vertices[0].tolist() == [84.5, 39.5]
