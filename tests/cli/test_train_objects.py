"""What the commands hand to the zoo's fits, and what `find` makes of a detector's answers."""

import csv
import shutil
from pathlib import Path

import canned
import numpy as np
import pytest
from canned import node
from PIL import Image

import compjax as cj

NAN = np.nan
TABLE = """file,split,label,x,y,w,h,L_x,L_y,R_x,R_y,gone_x,gone_y
pictures/0.png,train,cat,1,2,30,40,5,6,7,8,,
pictures/1.png,train,,,,,,,,,,,
pictures/0.png,train,dog,50,2,20,10,,,60,9,,
pictures/2.png,train,dog,3,4,20,10,,,,,,
pictures/2.png,test,cat,9,9,20,10,11,12,13,14,1,1
"""
FOUND = [[node("object", 8, 30, 60), node("object", 5, 11, 21)], [], [node("object", 2, 10, 20)]]


@pytest.fixture(autouse=True)
def fit(tmp_path, monkeypatch):
    """The arguments of the latest fit."""
    monkeypatch.chdir(tmp_path)
    canned.install(monkeypatch, FOUND, ["object"])
    Path("t.csv").write_text(TABLE)
    given, model = {}, cj.load("m.cjx")

    def record(_, pictures, second=None, **options):
        assert all(picture.shape == (*canned.SHAPE, 3) for picture in pictures)
        given.clear()
        given.update(options, pictures=[round(x.mean() * 255) for x in pictures], second=second)
        return model

    for name in ("fit_detector", "fit_landmarks", "fit_classifier"):
        monkeypatch.setattr(cj.models, name, record)
    return given


def test_a_detector_gets_each_pictures_boxes(command, fit):
    line = "train detector --annotations t.csv --split train --out new.cjx"
    assert command(*line.split(), "--mirror", "--front-end", "color", "--rotations", "any")[0] == 0
    assert (fit["pictures"], fit["labels"]) == ([0, 1, 2], [["cat", "dog"], [], ["dog"]])
    assert fit["boxes"][0].tolist() == [[2, 1, 40, 30], [2, 50, 10, 20]]
    options = [fit.get(x) for x in ("mirror", "front_end", "rotations", "exhaustive", "n_parts")]
    assert options == [True, "color", "any", True, None]
    command(*line.split(), "--label", "cat", "--kind", "pet", "--not-exhaustive", "--parts", 6)
    assert list(map(len, fit["boxes"])) == [1, 0, 0]
    assert [fit.get(x) for x in ("labels", "kind", "exhaustive", "n_parts")] == [
        None,
        "pet",
        0,
        None,
    ]


@pytest.mark.filterwarnings("always:.*never labelled")
def test_landmarks_get_each_pictures_partly_labelled_objects(command, fit):
    line = "train landmarks t.csv --split train --mirror --swap L,R --out new.cjx"
    status, _, errors = command(*line.split())
    assert (status, fit["pictures"], fit["swap"]) == (0, [0], [("l", "r")])
    np.testing.assert_equal(fit["second"], {"l": [[(6, 5), (NAN, NAN)]], "r": [[(8, 7), (9, 60)]]})
    assert "left out gone" in errors


def test_a_classifier_from_a_table(command, fit):
    Path("t.csv").write_text("file,label\npictures/2.png,b\npictures/0.png,a")
    assert command("train", "classifier", "t.csv", "--mirror", "--out", "new.cjx")[0] == 0
    assert (fit["pictures"], fit["second"], fit["mirror"]) == ([2, 0], ["b", "a"], True)
    assert fit["method"] == "exemplars"
    line = "train classifier t.csv --method whole --front-end color --shape 9x8 --out new.cjx"
    assert command(*line.split())[0] == 0
    assert [fit[x] for x in ("method", "n_templates", "shape")] == ["whole", None, (9, 8)]


def test_find_lists_the_marked_objects_first(command, fit):
    status, output, errors = command("find", "pictures", "--like", "45,5,9,9", "--like", "0,0,9,9")
    assert (status, fit["pictures"], fit["exhaustive"]) == (0, [0], False)
    rows = [f"{x['file'][9]},{x['top']},{x['marked']}" for x in csv.DictReader(output.split())]
    assert rows == ["0,45,1", "0,0,1", "0,30,0", "0,11,0", "1,,", "2,10,0"]
    assert "pictures/0.png: 4 objects, with the 2 marked; probably 4 in all" in errors
    assert "pictures/2.png: 1 object; probably 0 to 1 in all" in errors
    assert errors.endswith("5 objects in 3 pictures\n")
    assert not {"unlike", "rotations", "mirror"} & fit.keys()


def test_find_takes_marks_in_several_pictures(command, fit, monkeypatch):
    parse, unlikes = cj.models.SceneModel.parse, []

    def noting(*arguments, unlike, **options):
        unlikes.append(unlike.tolist())
        return parse(*arguments, **options)

    monkeypatch.setattr(cj.models.SceneModel, "parse", noting)
    marks = "--like 2.png:40,1,8,8 --like 0,0,9,9 --unlike ./pictures/0.png:45,5,10,10"
    line = f"find pictures {marks} --unlike 1.png:1,2,3,4 --no-mirror --masks m --overlays m"
    status, output, _ = command(*line.split())
    assert (status, fit["pictures"], fit["mirror"]) == (0, [2, 0, 1], False)
    assert [x.tolist() for x in fit["boxes"]] == [[[40, 1, 8, 8]], [[0, 0, 9, 9]], []]
    assert [x.tolist() for x in fit["unlike"]] == [[], [[45, 5, 10, 10]], [[1, 2, 3, 4]]]
    assert unlikes == [[[45, 5, 10, 10]], [[1, 2, 3, 4]], []]
    columns = ("top", "number", "marked", "area")
    rows = [",".join(map(x.get, columns)) for x in csv.DictReader(output.split())]
    assert rows == ["0,1,1,81", "30,2,0,100", "11,3,0,100", ",,,", "40,1,1,64", "10,2,0,100"]
    assert len(list(Path("m").iterdir())) == 6


def test_a_bare_name_must_mean_one_picture(command):
    shutil.copytree("pictures", "more")
    errors = command("find", "pictures", "more", "--like", "1.png:1,1,9,9")[2]
    assert "may mean pictures/1.png or more/1.png" in errors


def test_a_detector_gets_the_masks_of_the_boxes_that_it_learns(command, fit):
    Image.fromarray(np.tile(np.uint8([0, 9, 8, 0]), (60, 25))).save("masks.png")
    rows = ["0.png,dog,0,0,9,9,masks.png,9", "0.png,cat,0,0,9,9,masks.png,8", "1.png,cat,0,0,9,9"]
    Path("t.csv").write_text("\n".join(["file,label,x,y,w,h,mask,instance", *rows]))
    line = "train detector --annotations t.csv --images pictures --label cat --out new.cjx"
    assert command(*line.split())[0] == 0
    assert (fit["masks"][0][0, :4].tolist(), fit["masks"][1]) == ([0, 0, 1, 0], None)


def test_a_detectors_poses_are_left_to_the_fit_unless_given(command, fit):
    line = "train detector --annotations t.csv --split train --out new.cjx"
    command(*line.split())
    assert not {"rotations", "mirror", "masks"} & fit.keys()
    command(*line.split(), "--no-mirror", "--rotations", 0)
    assert (fit["mirror"], fit["rotations"]) == (False, (0,))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("find pictures --like 1,2,3", "is not four numbers"),
        ("find pictures --like 1,2,0,4", "a height and a width above 0"),
        ("find pictures --like 80,2,9,9", "0.png: --like 80,2,9,9 (top, left, height, width) lies"),
        ("find pictures --like 1,2,9,9 --save-model pictures/1.png", "would be overwritten"),
        ("find pictures --like 1,2,9,9 --front-end dino", "'dino' is none of pixels"),
        ("find pictures --like 7.png:1,2,9,9", "7.png: is not one of the pictures to search"),
        ("find pictures --like 1,2,9,9 --unlike 1.png:80,2,9,9", "1.png: --unlike 80,2,9,9 (top"),
        ("find pictures --like 1,2,9,9 --masks new", "the folder of another output"),
        ("train detector", "either crops, or --annotations"),
        ("train detector pictures --split train", "need --annotations"),
        ("train detector --annotations t.csv --split test --label dog", "no box is labelled 'dog'"),
        ("train landmarks t.csv --split test --no-mirror --swap l,r", "not go with --no-mirror"),
        ("train landmarks t.csv --split test --mirror --swap l,x", "is not two of its points"),
        (
            "train classifier t.csv --templates 2",
            "--templates is for whole templates; add --method",
        ),
        ("train classifier t.csv --shape 9x9", "--shape is for whole templates"),
        ("train classifier t.csv --scales 1", "--scales is for whole templates"),
        ("train classifier t.csv --split test", "t.csv: needs rows for each of two or more"),
    ],
)
def test_bad_input_is_refused_before_the_fit(command, fit, line, message):
    status, _, errors = command(*line.split(), "--out", "new")
    assert (status, errors.count("\n"), fit) == (1, 1, {})
    assert message in errors


def test_a_picture_of_another_split_is_not_overwritten(command):
    line = "train detector --annotations t.csv --split test --out pictures/0.png"
    assert "would be overwritten" in command(*line.split())[2]
