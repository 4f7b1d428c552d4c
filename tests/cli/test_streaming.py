import csv
import json
from pathlib import Path

import numpy as np
import pytest
import twin
from PIL import Image

import compjax as cj
from compjax.commands import streaming
from compjax.models import Classifier, SceneModel

TRUTH = twin.smooth_noise(0, (3, 7, 8))
IMAGES, LABELS, CENTERS = twin.planted(0, TRUTH, 12, (12, 13))
SOUND = [index for index in range(12) if index not in (4, 9)]


@pytest.fixture(autouse=True)
def _pictures_of_which_one_is_cut_off_and_one_tiny(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(streaming, "_BLOCK_VALUES", 4 * IMAGES[0].size)
    Path("pictures").mkdir()
    for index, image in enumerate(IMAGES):
        Image.fromarray((image * 100).astype(np.uint16)).save(f"pictures/{index}.png")
    Path("pictures/4.png").write_bytes(Path("pictures/4.png").read_bytes()[:80])
    Image.new("L", (3, 3)).save("pictures/9.png")
    cj.save("truth.cjx", cj.TemplateMixture.from_templates(TRUTH))


def test_align_reports_each_fault_and_does_the_rest(command):
    status, _, errors = command("align", "truth.cjx", "absent.png", "pictures", "--out", "t.csv")
    rows = list(csv.DictReader(Path("t.csv").read_text().splitlines()))
    assert status == streaming.SOME_SKIPPED
    assert [row["file"] for row in rows] == [f"pictures/{index}.png" for index in SOUND]
    assert [[float(row["y"]), float(row["x"])] for row in rows] == CENTERS[SOUND].tolist()
    for fault in ("absent.png: No such", "4.png: cannot read", "9.png: at 3x3", "3 skipped"):
        assert fault in errors


def test_many_faults_do_not_each_redo_the_block():
    np.save("stack.npy", np.arange(1000.0).repeat(4).reshape(-1, 2, 2))
    seen = []

    def refuse_every_fifth(images):
        seen.append(len(images))
        values = [int(image[0, 0]) for image in images]
        for index in np.flatnonzero(np.remainder(values, 5) == 0):
            raise cj.templates.ImageError(index, "a fifth")
        return values

    results = streaming.ImageStream([Path("stack.npy")]).results(refuse_every_fifth)
    assert [x for *_, values in results for x in values] == [x for x in range(1000) if x % 5]
    assert max(seen) > 100
    assert sum(seen) < 15_000


def test_classify_does_the_rest(command):
    orders = ([0, 0, 0], [1, 1, 1], [2, 2, 2])
    mixtures = tuple(cj.TemplateMixture.from_templates(TRUTH[order]) for order in orders)
    cj.save("classes.cjx", Classifier((0, 1, 2), mixtures, 1.0))
    status, output, _ = command("classify", "classes.cjx", "pictures")
    assert status == streaming.SOME_SKIPPED
    assert [int(x["label"]) for x in csv.DictReader(output.splitlines())] == LABELS[SOUND].tolist()


@pytest.mark.slow
def test_parse_does_the_rest(command):
    blob = cj.Terminal(cj.load("truth.cjx"))
    cj.save("scene.cjx", SceneModel(cj.Grammar({"blob": blob}), (1.0,)))
    files = [f"pictures/{index}.png" for index in (3, 4, 5)]
    status, output, errors = command("parse", "scene.cjx", *files, "--quiet")
    assert (status, errors.count("4.png")) == (streaming.SOME_SKIPPED, 1)
    assert [json.loads(line)["file"] for line in output.splitlines()] == files[::2]


def test_results_come_before_the_last_pictures_are_read():
    results = streaming.ImageStream([Path("pictures")], block_length=2).results(len)
    assert next(results)[0] == ["pictures/0.png", "pictures/1.png"]
    Path("pictures/11.png").unlink()
    assert [name for names, *_ in results for name in names][-1] == "pictures/10.png"


def test_with_nothing_done_an_earlier_table_survives(command):
    Path("t.csv").write_text("earlier")
    status, _, errors = command("align", "truth.cjx", "pictures/4.png", "--out", "t.csv")
    assert (status, errors.count("\n"), Path("t.csv").read_text()) == (1, 1, "earlier")


def test_the_table_of_classes_reads_back_from_another_folder(command):
    mixtures = tuple(cj.TemplateMixture.from_templates(TRUTH[[x] * 3]) for x in range(3))
    cj.save("classes.cjx", Classifier(("+ve", "NA", "007"), mixtures, 1.0))
    command("classify", "classes.cjx", "pictures", "--out", "far/t.csv")
    rows = cj.io.read_annotations("far/t.csv")
    assert rows.texts("label") == np.take(("+ve", "NA", "007"), LABELS[SOUND]).tolist()
    np.testing.assert_array_equal(rows.pictures()[0], cj.io.read_image("pictures/0.png"))
