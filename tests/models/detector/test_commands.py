"""The commands, on a detector that was really fitted."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapes
from PIL import Image
from zoo.detector import LABELS

import compjax as cj
from compjax.cli import main, track_store
from compjax.inference.tracking.whole_frames import WholeSearch
from compjax.models.metrics import box_overlaps

PICTURE, TRUTH = shapes.discs(50, LABELS)


def write(name, picture):
    Path(name).parent.mkdir(exist_ok=True)
    Image.fromarray(np.uint8(255 * picture.clip(0, 1))).save(name)


@pytest.fixture
def run(detector, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cj.save("m.cjx", detector)
    write("a.png", PICTURE)
    rows = [",".join(map(str, ["a.png", x, *box])) for x, box in zip(LABELS, TRUTH, strict=True)]
    Path("t.csv").write_text("\n".join(["file,label,top,left,height,width", *rows]))

    def command(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        said = capsys.readouterr()
        assert stop.value.code == status, said.err
        return said

    return command


def test_parse_gives_objects_with_probabilities_and_masks(run):
    plain = json.loads(run("parse m.cjx a.png --masks out --overlays out").out)
    overlaps = box_overlaps(TRUTH, [x["box"] for x in plain["objects"]])
    assert overlaps.max(axis=1).min() > 0.7
    assert [plain["objects"][x]["kind"] for x in overlaps.argmax(axis=1)] == LABELS
    assert np.unique(Image.open("out/a.png.masks.png")).tolist() == [0, 1, 2, 3]
    assert json.loads(run("parse m.cjx a.png --probabilities").out) == plain
    rows = csv.DictReader(run("parse m.cjx a.png --format csv --n-objects 2").out.split())
    assert [float(x["area"]) for x in rows] == pytest.approx([314] * 2, rel=0.3)
    assert all(x["segmentation"] for x in json.loads(run("parse m.cjx a.png --format coco").out))


def test_evaluate_and_show(run, detector):
    assert "Average precision 1.000" in run("evaluate m.cjx t.csv").out
    shown = run("show m.cjx").out
    assert all(x in shown for x in ("blue (usually", "red (usually", "front end color", "upright"))
    assert shown.endswith(f"{detector.quality}\n")


@pytest.mark.parametrize("flag", ["", "--quiet"])
def test_training_ends_by_saying_the_quality_once(run, flag):
    options = "--front-end color --rotations 0 --no-mirror"
    said = run(f"train detector --annotations t.csv --out new.cjx {options} {flag}")
    assert (said.err + said.out).count("held-out marks") == 1
    assert (said.err + said.out).endswith(f"{cj.load('new.cjx').quality}\n")


def test_find_counts_a_marked_object_once_and_drops_an_unlike_one(run, detector, monkeypatch):
    monkeypatch.setattr(cj.models, "fit_detector", lambda *_, **__: detector)
    like, unlike = (",".join(map(str, x)) for x in TRUTH[:2].round() + 1)
    said = run(f"find a.png --like {like} --unlike {unlike}")
    marked, other = csv.DictReader(said.out.split())
    assert [float(marked[x]) for x in ("top", "marked", "probability")] == [
        TRUTH[0, 0].round() + 1,
        1,
        1,
    ]
    assert (float(other["left"]), other["marked"]) == (pytest.approx(TRUTH[2, 1], abs=2), "0")
    assert "2 objects, with the 1 marked" in said.err


@pytest.mark.slow
def test_track_follows_each_disc_and_resumes(run, monkeypatch):
    wide, boxes = shapes.discs(3, ["red", "blue"], (96, 96))
    for frame in range(12):
        picture = shapes.ground(np.random.default_rng(frame), (96, 128))
        picture[:, 2 * frame : 2 * frame + 96] = wide
        write(f"film/{frame:02}.png", picture)
    line = "track m.cjx film --out tracks.csv"
    run(f"{line} --plot paths.png --video drawn.mp4")
    whole, table = Path("tracks.csv").read_bytes(), pd.read_csv("tracks.csv")
    assert table.track.nunique() == 2
    for label, box in zip(["red", "blue"], boxes, strict=True):
        own = table[table.label == label]
        np.testing.assert_allclose(own.left, box[1] + 2 * np.arange(12), atol=2.5)
        assert own.probability.min() > 0.9

    searched, advance = [], WholeSearch.advance

    def counting(self, state, pictures, elapsed):
        searched.append(state.n_frames)
        if len(searched) == 5:
            raise KeyboardInterrupt
        return advance(self, state, pictures, elapsed)

    monkeypatch.setattr(WholeSearch, "advance", counting)
    monkeypatch.setattr(track_store, "_SECONDS_BETWEEN_SAVES", 0)
    Path("tracks.csv").unlink()
    run(line, 130)
    assert pd.read_csv("tracks.partial.csv").frame.max() == 4
    run(f"{line} --resume")
    assert (Path("tracks.csv").read_bytes(), searched[5:]) == (whole, list(range(5, 12)))
