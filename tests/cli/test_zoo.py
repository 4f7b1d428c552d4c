import csv
import json
from pathlib import Path

import numpy as np
import pytest
import staged
from PIL import Image

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, picture):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((picture * 255).astype(np.uint8)).save(name)


def write_table(count):
    lines = ["file,zero_x,zero_y,seven_x,seven_y"]
    for seed in range(count):
        picture, truth = staged.stage(seed)
        write(f"data/{seed}.png", picture)
        lines.append(
            ",".join(map(str, [f"{seed}.png", *truth["zero"][::-1], *truth["seven"][::-1]]))
        )
    Path("data/points.csv").write_text("\n".join(lines))


@pytest.mark.filterwarnings("always:.*only one point")
@pytest.mark.slow
def test_train_landmarks_and_parse(command):
    write_table(10)
    with Path("data/points.csv").open("a") as table:
        table.write("\n0.png,,,,\n1.png,,,9,9")
    status, _, errors = command("train", "landmarks", "data/points.csv", "--out", "m.cjx")
    assert status == 0
    assert "only one point, the first in data/points.csv (data/1.png)" in errors
    picture, truth = staged.stage(100)
    write("new/a.png", picture)
    write("new/blank.png", 0 * picture)
    status, output, _ = command("parse", "m.cjx", "new", "--overlays", "drawn")
    found, blank = map(json.loads, output.splitlines())
    assert (status, found["file"], blank["objects"]) == (0, "new/a.png", [])
    assert found["objects"][0]["parts"]["seven"]["center"] == pytest.approx(truth["seven"], abs=4)
    assert len(list(Path("drawn").iterdir())) == 2
    assert command("parse", "m.cjx", "new", "--out", "found.csv")[0] == 0
    assert "100.0% of 2 points" in command("evaluate", "m.cjx", "found.csv", "--within", 0.1)[1]
    assert "zero, seven" in command("show", "m.cjx", "--plot", "m.png")[1]
    score = found["objects"][0]["score"]
    for threshold, count in ((score + 0.1, 0), (score - 0.1, 1)):
        output = command("parse", "m.cjx", "new", "--threshold", threshold)[1]
        assert len(json.loads(output.splitlines()[0])["objects"]) == count


@pytest.mark.slow
def test_train_detector(command):
    np.save("crops.npy", staged.crops(10))
    assert command("train", "detector", "crops.npy", "--parts", 0, "--out", "m.cjx")[0] == 0
    write("a.png", staged.stage(0)[0])
    assert json.loads(command("parse", "m.cjx", "a.png")[1])["objects"][0]["box"][2:] == [28, 56]
    unseen = staged.stage(100)[0]
    write("turned.png", np.rot90(unseen[:, ::-1]))
    options = ("--rotations", "0,90", "--mirror", "--n-objects", 1)
    (found,) = json.loads(command("parse", "m.cjx", "turned.png", *options)[1])["objects"]
    assert (found["rotation"], found["mirrored"], found["box"][2:]) == (90, True, [56, 28])


@pytest.mark.slow
def test_find_and_evaluate_its_detector(command):
    picture = np.random.default_rng(0).random((96, 112)) / 4
    corners = [(top, left) for top in (6, 56) for left in (4, 42, 78)]
    for index, (top, left) in enumerate(corners):
        picture[top : top + 28, left : left + 28] += 0.7 * staged.DIGITS[7 if index == 4 else 0]
    write("a.png", picture)
    like = [word for top, left in corners[:2] for word in ("--like", f"{top},{left},28,28")]
    options = ("--front-end", "pixels", "--save-model", "m.cjx", "--overlays", "drawn")
    status, output, _ = command("find", "a.png", *like, "--unlike", "56,42,28,28", *options)
    found, zeros = list(csv.DictReader(output.split())), corners[:4] + corners[5:]
    assert (status, len(list(Path("drawn").iterdir()))) == (0, 1)
    best = [(float(x["top"]), float(x["left"])) for x in found]
    assert len(best) == 5
    assert np.linalg.norm(np.array(best)[:, None] - zeros, axis=-1).min(axis=0).max() < 3
    Path("t.csv").write_text("file,y,x,h,w\n" + "".join(f"a.png,{y},{x},28,28\n" for y, x in zeros))
    assert "Average precision 1.000" in command("evaluate", "m.cjx", "t.csv")[1]


def test_train_classifier_and_classify(command):
    for index in (0, 1, 10, 11):
        write(f"classes/{['round', '=thin'][index % 2]}/{index}.png", staged.DIGITS[index])
    np.save("new.npy", staged.DIGITS[20:22])
    assert command("train", "classifier", "classes", "--out", "m.cjx")[0] == 0
    rows = csv.DictReader(command("classify", "m.cjx", "new.npy")[1].splitlines())
    assert [row["label"] for row in rows] == ["round", "'=thin"]
    assert "bending templates on" in command("show", "m.cjx", "--plot", "m.png")[1]


def test_train_background(command):
    write("photo.png", staged.PHOTOS[0])
    assert command("train", "background", "photo.png", "--templates", 2, "--out", "m.cjx")[0] == 0
    assert "flat with weight 0." in command("show", "m.cjx", "--plot", "m.png")[1]
    assert "flat with weight 0." in command("show", FIXTURES / "background_v1.cjx")[1]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("gone.png,1,1,9,9", "line 4 (gone.png): data/gone.png: No such"),
        ("0.png,1,1,far,9", "line 4 (0.png): seven_x is 'far'"),
    ],
)
def test_a_bad_row_is_named(command, row, message):
    write_table(2)
    Path("data/points.csv").write_text(Path("data/points.csv").read_text() + "\n" + row)
    status, _, errors = command("train", "landmarks", "data/points.csv", "--out", "m.cjx")
    assert (status, errors.count("\n")) == (1, 1)
    assert message in errors


def test_the_wrong_kind_of_model_is_named(command):
    assert "holds a Classifier" in command("parse", FIXTURES / "classifier_v1.cjx", "a.png")[2]
