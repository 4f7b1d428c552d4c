"""One scene in every format: a white patch with one grey pixel, and a picture with nothing."""

import base64
import copy
import json
import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from compjax.commands.labelled import read_rows
from compjax.io import LabelledPictures, read_annotations

SCENE = np.zeros((20, 40), np.uint8)
SCENE[4:10, 8:24] = 255
SCENE[5, 12] = 51
BOX, EYE, UNLABELLED = [4, 8, 6, 16], [5, 12], [math.nan] * 2

VOC = """<annotation><filename>{}</filename><size><width>40</width><height>20</height></size>
{}</annotation>"""
VOC_CAT = """<object><name> cat </name>
<part><name>ear</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>
<bndbox><xmin>9</xmin><ymin>5</ymin><xmax>24.0</xmax><ymax>10</ymax></bndbox></object>"""
YOLO_CAT = "1 0.4 0.35 0.4 0.3"


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, contents):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(contents if isinstance(contents, str) else json.dumps(contents))


def write_pictures(folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Image.fromarray(SCENE).save(f"{folder}/a.png")
    Image.fromarray(0 * SCENE).save(f"{folder}/b.png")


def check(*source, label="cat", box=BOX, points=None):
    found = read_annotations(*source).by_picture()
    np.testing.assert_allclose(list(found.pictures), [SCENE / 255, 0 * SCENE], atol=1e-6)
    assert found.labels == [[label], []]
    np.testing.assert_allclose(found.boxes[0], [box])
    assert found.boxes[1].shape == (0, 4)
    assert list(found.points[0]) == list(points or {})
    for name, place in (points or {}).items():
        np.testing.assert_allclose(found.points[0][name], [place])


def coco(**changes):
    cat = {"image_id": 7, "category_id": 3, "bbox": [8, 4, 16, 6], "keypoints": [12, 5, 1, 0, 0, 0]}
    return {
        "images": [
            {"id": 7, "file_name": "a.png", "height": 20, "width": 40},
            {"id": 2, "file_name": "C:\\pictures\\b.png"},
        ],
        "categories": [{"id": 3, "name": "cat", "keypoints": ["Eye", "tail"]}],
        "annotations": [cat | changes, cat | {"image_id": 2, "iscrowd": 1}],
    }


def shape(label, kind, points, group=None):
    return {"label": label, "shape_type": kind, "points": points, "group_id": group}


@pytest.mark.parametrize(
    ("pictures", "source"),
    [
        ("set/annotations", ["set/annotations/instances_val.json"]),
        ("set/val", ["set/annotations/instances_val.json"]),
        ("set/images", ["set"]),
        ("elsewhere", ["set/annotations/instances_val.json", "elsewhere"]),
    ],
)
def test_coco(pictures, source):
    write_pictures(pictures)
    write("set/annotations/instances_val.json", coco())
    check(*source, points={"Eye": EYE, "tail": UNLABELLED})


@pytest.mark.parametrize(
    ("pictures", "xml"), [("set", "set"), ("set/JPEGImages", "set/Annotations")]
)
def test_voc(pictures, xml):
    write_pictures(pictures)
    write(f"{xml}/a.xml", VOC.format("before_renaming.jpg", VOC_CAT))
    write(f"{xml}/b.xml", VOC.format("b", ""))
    check("set")
    check(xml)


@pytest.mark.parametrize("line", [YOLO_CAT, f"{YOLO_CAT} 0.9", "1 0.2 0.2 0.6 0.3 0.3 0.5"])
def test_yolo_beside_its_pictures(line):
    write_pictures("set")
    write("set/a.txt", f"\ufeff{line}\r\n\r\n")
    check("set", label="1")
    write("set/classes.txt", "dog\ncat\n")
    check("set")


@pytest.mark.parametrize("source", ["set", "set/data.yaml", "set/labels/train", "set/images/train"])
def test_yolo_with_keypoints(source):
    write_pictures("set/images/train")
    write("set/labels/train/a.txt", f"{YOLO_CAT} 0.3125 0.275 2 0 0 0")
    splits = "path: /another/machine\ntrain: images/train\nval: images/train\n"
    write("set/data.yaml", splits + "names: {0: dog, 1: cat}\nkpt_shape: [2, 3]")
    check(source, points={"0": EYE, "1": UNLABELLED})


def test_yolo_measures_the_upright_picture():
    exif = Image.Exif()
    exif[0x0112] = 6
    write("train/labels/a.txt", YOLO_CAT)
    write_pictures("train/images")
    Image.fromarray(np.rot90(SCENE)).save("train/images/a.png", exif=exif)
    write("data.yaml", "train: ../train/images\nval: ../valid/images\nnames: [dog, cat]")
    check("data.yaml")


@pytest.mark.parametrize(
    "outline",
    [
        [shape("cat", "rectangle", [[24, 10], [8, 4]])],
        [shape("cat", "polygon", [[8, 4], [24, 6], [9, 10]])],
        [shape("cat", "line", [[8, 4], [9, 9]], 1), shape("cat", "circle", [[22, 8], [24, 8]], 1)],
    ],
)
def test_labelme(outline):
    write_pictures("set")
    eye = shape("eye", "point", [[12.5, 5.5]])
    write("set/a.json", {"imagePath": "..\\set\\a.png", "shapes": [eye, *outline]})
    embedded = base64.b64encode(Path("set/b.png").read_bytes()).decode()
    Path("set/b.png").unlink()
    write("set/b.json", {"imagePath": "b.png", "imageData": embedded, "shapes": []})
    check("set", points={"eye": EYE})


@pytest.mark.parametrize("grouped", [False, True])
def test_labelme_gives_each_point_to_its_object(grouped):
    first, second = (1, 2) if grouped else (None, None)
    shapes = [
        shape("cat", "rectangle", [[0, 0], [9, 9]], first),
        shape("dog", "rectangle", [[20, 0], [29, 9]], second),
        shape("eye", "point", [[25.5, 1.5]], second),
        shape("eye", "point", [[3.5, 2.5]], first),
    ]
    write("a.json", {"imagePath": "a.png", "shapes": shapes})
    found = read_annotations("a.json").by_picture()
    assert found.labels == [["cat", "dog"]]
    assert found.points[0]["eye"].tolist() == [[2, 3], [1, 25]]


@pytest.mark.parametrize(
    "source", ["set", "set/labeled-data", "set/labeled-data/v/CollectedData_Me.csv"]
)
@pytest.mark.parametrize(
    ("gap", "start"), [("", "labeled-data\\v\\"), (",,", "labeled-data,v,"), ("", "old/name/")]
)
def test_deeplabcut(source, gap, start):
    write_pictures("set/labeled-data/v")
    header = f"scorer{gap},Me,Me,Me,Me\nbodyparts{gap},Eye,Eye,tail,tail\ncoords{gap},x,y,x,y\n"
    rows = f"{start}a.png,12,5,,\n{start}b.png,,,,"
    write("set/labeled-data/v/CollectedData_Me.csv", header + rows)
    check(source, label="object", box=[math.nan] * 4, points={"Eye": EYE, "tail": UNLABELLED})


def test_deeplabcut_with_several_animals():
    header = "scorer,M,M,M,M\nindividuals,one,one,two,two\nbodyparts,e,e,e,e\ncoords,x,y,x,y\n"
    write("t.csv", header + "a.png,1,2,3,4\nb.png,,,5,6")
    points = read_annotations("t.csv").by_picture().points
    assert [x["e"].tolist() for x in points] == [[[2, 1], [4, 3]], [[6, 5]]]


def test_a_coco_category_whose_name_is_null():
    write("c.json", coco() | {"categories": [{"id": 3, "name": None}]})
    assert read_annotations("c.json").by_picture().labels == [["object"], []]


def test_deeplabcut_scenery_is_no_animal():
    header = "scorer,M,M,M,M\nindividuals,single,single,m,m\nbodyparts,s,s,e,e\ncoords,x,y,x,y\n"
    write("t.csv", header + "a.png,1,2,3,4\nb.png,5,6,,")
    found = read_annotations("t.csv").by_picture()
    assert [{k: x.tolist() for k, x in own.items()} for own in found.points] == [
        {"e": [[4, 3]]},
        {"e": []},
    ]


@pytest.mark.parametrize("source", ["set", "set/data.yaml", "set/labels/train/1/2", "set/images"])
@pytest.mark.parametrize("deep", ["train/1/2/3/4", "train/1/2/images"])
def test_yolo_at_any_depth(source, deep):
    write_pictures(f"set/images/{deep}")
    write(f"set/labels/{deep}/a.txt", YOLO_CAT)
    write("set/data.yaml", "train: images/train\nnames: [dog, cat]")
    Path("set/images/train/1/2/up").symlink_to("..")
    check(source)


@pytest.mark.parametrize(
    "names", ["set/pets.names", "set/cfg/pets.names", "set/data/obj_train_data/classes.txt"]
)
def test_darknet(names):
    write_pictures("set/data/obj_train_data")
    write("set/data/obj_train_data/a.txt", YOLO_CAT)
    write("set/train.txt", "data/obj_train_data/a.png\ndata/obj_train_data/b.png")
    write(names, "dog\r\ncat\r\n")
    check("set")
    assert read_annotations("set").texts("split") == ["train"] * 2


def test_yolo_names_in_a_file_of_their_own():
    write_pictures("set/images")
    write("set/labels/a.txt", YOLO_CAT)
    write("set/pets.names", "dog\ncat")
    check("set/pets.names")
    for names in ("", "names: pets.names"):
        write("set/data.yaml", f"train: images\n{names}")
        check("set/data.yaml")


def test_each_yolo_folder_has_its_own_classes():
    for folder, names in (("set/1", "dog\ncat"), ("set/2", "cat\ndog")):
        write_pictures(folder)
        write(f"{folder}/a.txt", YOLO_CAT)
        write(f"{folder}/classes.txt", names)
    assert read_annotations("set").by_picture().labels == [["cat"], [], ["dog"], []]


@pytest.mark.parametrize(
    ("lists", "shown", "trainval"),
    [
        (
            {"train": "a", "val": "b\n", "test": "c", "trainval": "a\nb", "cat_val": "b -1\nd 1"},
            ["train", "val", "test", ""],
            "ab",
        ),
        ({"trainval": "a\r\nb", "test": "x/c.png"}, ["trainval", "trainval", "test", ""], "ab"),
        (
            {"cat_train": "a.png  1\nb.png -1", "big_dog_val": "d  0", "cat_val": ""},
            ["train", "train", "", "val"],
            "abd",
        ),
    ],
)
@pytest.mark.parametrize("source", ["set", "set/Annotations"])
def test_voc_image_sets_give_the_splits(lists, shown, trainval, source):
    for name in "abcd":
        write(f"set/Annotations/{name}.xml", VOC.format(f"{name}.png", VOC_CAT))
    for name, text in lists.items():
        write(f"set/ImageSets/Main/{name}.txt", text)
    write("set/ImageSets/Segmentation/train.txt", "c")
    assert [row["split"] for row in read_annotations(source).rows] == shown
    files = read_rows(Path(source), None, "TrainVal").by_picture().files
    assert "".join(file.stem for file in files) == trainval


def test_crowds_and_difficult_objects_are_to_be_ignored():
    write("c.json", coco())
    assert [x.tolist() for x in read_annotations("c.json").by_picture().ignored] == [[], [BOX]]
    hard = VOC_CAT.replace("<part>", "<difficult>1</difficult><part>").replace("24.0", "30")
    write("a.xml", VOC.format("a.png", hard + VOC_CAT))
    found = read_annotations("a.xml").by_picture()
    assert found.boxes[0].tolist() == [[4, 8, 6, 22], BOX]
    assert found.ignored[0].tolist() == [[4, 8, 6, 22]]


def test_labelled_pictures_are_a_tuple_of_five():
    write("c.json", coco())
    found = read_annotations("c.json").by_picture()
    files, _, _, labels, _ = found
    assert (files[0], labels) == (Path("a.png"), [["cat"], []])
    renamed = found._replace(labels=[["dog"], []])
    assert (renamed[3], renamed.ignored[1].tolist()) == ([["dog"], []], [BOX])
    assert copy.copy(found).ignored[1].tolist() == [BOX]
    assert LabelledPictures(*found).masks == [None, None]


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.json", '{"images": [\n,', r"a\.json: .*line 2"),
        ("a.json", coco(image_id=9), "annotation 1: no image has the id 9"),
        ("a.json", coco(bbox=[1, 2]), "annotation 1: its bbox"),
        ("a.json", coco(keypoints=[1, 2, 2]), "3 numbers for 2 keypoints"),
        ("a.json", {"shapes": [{"label": "cat"}]}, "shape 1: 'points' is missing"),
        ("a.xml", "<annotation>\n<object>", r"a\.xml: .*line 2"),
        ("a.xml", VOC.format("", VOC_CAT.replace("24.0", "far")), "object 1: xmax is 'far'"),
        ("a.txt", "\n1 16 7 16 6", r"a\.txt, line 2: 16 is not a fraction"),
        ("a.txt", "1 0.5 0.5", "line 1: 2 numbers after the class"),
        ("a.txt", f"{YOLO_CAT} 0.1 0.1 2 0.2 0.2 2", "keypoints need kpt_shape"),
        ("notes.md", "", "holds no COCO, VOC, YOLO, LabelMe or DeepLabCut"),
    ],
)
def test_a_fault_is_placed(name, contents, message):
    write_pictures("set")
    write(f"set/{name}", contents)
    with pytest.raises(ValueError, match=message):
        read_annotations("set")
