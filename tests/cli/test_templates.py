import csv

import bent
import numpy as np
import pytest
import twin
from PIL import Image

import compjax as cj

TRUTH = twin.smooth_noise(0, (2, 7, 8))
IMAGES, LABELS, CENTERS = twin.planted(0, TRUTH, 30, (12, 13))


@pytest.fixture(autouse=True)
def _folder_of_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pictures").mkdir()
    for index, image in enumerate(IMAGES):
        Image.fromarray((image * 100).astype(np.uint16)).save(f"pictures/{index}.png")
    cj.save("truth.cjx", cj.TemplateMixture.from_templates(TRUTH))


def test_fit_align_and_show(command):
    fit = ("fit", "pictures", "--templates", 2, "--shape", "7x8", "--out", "m.cjx")
    assert command(*fit, "--plot", "m.png")[0] == 0
    assert command("align", "m.cjx", "pictures", "--out", "t.csv", "--plot", "a.png")[0] == 0
    rows = list(csv.DictReader(command("align", "m.cjx", "pictures")[1].splitlines()))
    assert [row["file"] for row in rows] == [f"pictures/{index}.png" for index in range(30)]
    assert [[float(row["y"]), float(row["x"])] for row in rows] == CENTERS.tolist()
    assert len({(row["template"], label) for row, label in zip(rows, LABELS, strict=True)}) == 2
    assert command("show", "m.cjx", "--plot", "s.png")[1].startswith("2 templates of 7x8")
    assert all(cj.io.read_image(name).std() > 0.1 for name in ("m.png", "a.png", "s.png"))


@pytest.mark.slow
@pytest.mark.parametrize("angles", ["any", "0:360:15"])
def test_fit_at_every_angle_with_a_mirror_and_a_bend(command, angles):
    pattern, turns = bent.texture(0, (14, 14)), 33.0 * np.arange(12)
    np.save("turned.npy", [bent.laid(pattern, (18, 18), (8.5, 8.5), x) for x in turns])
    poses = ("--rotations", angles, "--mirror", "--deform", "--mask", "disc")
    line = ("fit", "turned.npy", "--templates", 1, "--shape", "14x14", *poses, "--out", "m.cjx")
    assert command(*line)[0] == 0
    model = cj.load("m.cjx")
    assert (model.poses.mirror, model.poses.support[0, 0]) == (True, False)
    assert model.bending is not None
    rows = list(csv.DictReader(command("align", "m.cjx", "turned.npy")[1].splitlines()))
    assert len({row["mirrored"] for row in rows}) == 1
    np.testing.assert_allclose(np.diff([float(x["rotation"]) for x in rows]) % 360, 33, atol=3)


def test_a_file_name_does_not_become_a_formula(command, tmp_path):
    (tmp_path / "pictures/0.png").rename("=1+1.png")
    assert command("align", "truth.cjx", "=1+1.png")[1].splitlines()[1].startswith("'=1+1.png,")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit empty --out m", "empty: no pictures"),
        ("fit absent --out m", "absent: No such file"),
        ("fit pictures broken.png --out m", "broken.png: not a picture"),
        ("fit nan.npy --out m", "nan.npy[1]: it has NaN"),
        ("fit pictures --shape 20x8 --out m", "0.png: at 12x13 it is smaller than the template"),
        ("fit pictures --templates 31 --out m", "31 templates are more than the 30 images"),
        ("fit pictures --shape big --out m", "--shape 'big'"),
        ("fit pictures --scales 1,x --out m", "--scales '1,x'"),
        ("fit pictures --rotations 0:360:0 --out m", "--rotations '0:360:0'"),
        ("fit pictures --out pictures", "is a folder"),
        ("fit pictures --out m --plot m.doc", "should end in"),
        ("align truth.cjx pictures --out truth.cjx", "would be overwritten"),
        ("show broken.png", "broken.png: cut off, or not a compjax model"),
    ],
)
def test_bad_input_ends_with_one_line(command, tmp_path, line, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken.png").write_text("broken")
    np.save("nan.npy", [IMAGES[0], IMAGES[1] * np.nan])
    status, output, errors = command(*line.split())
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert message in errors
    assert not (tmp_path / "m").exists()
