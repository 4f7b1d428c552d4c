import csv
import io
import json
import os
import sys
from pathlib import Path

import mrcfile
import nibabel
import numpy as np
import pytest
import twin
from PIL import Image

import compjax as cj
from compjax.cli import main
from compjax.commands import streaming
from compjax.models import SceneModel

TRUTH = twin.smooth_noise(0, (2, 7, 8))
IMAGES, _, CENTERS = twin.planted(0, TRUTH, 30, (12, 13))


@pytest.fixture(autouse=True)
def _inputs_of_every_kind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (
        "pictures/0.png",
        "pictures/1.png",
        "sets/a/0.png",
        "sets/b/0.png",
        "photos/0.png",
    ):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((IMAGES[0] * 100).astype(np.uint16)).save(name)
    np.savez("data.npz", x=IMAGES, y=np.arange(30))
    Path("link.png").symlink_to("pictures/0.png")
    Path("hard.png").hardlink_to("pictures/0.png")
    Path("t.csv").write_text("file,text,a_x,a_y\npictures/0.png,A,1,1")
    Path("sets/a/0.xml").write_text("<annotation/>")
    truth = cj.TemplateMixture.from_templates(TRUTH)
    cj.save("truth.cjx", truth)
    cj.save("scene.cjx", SceneModel(cj.Grammar({"blob": cj.Terminal(truth)}), (1.0,)))


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        "fit data.npz:x --out data.npz",
        "fit pictures --out m --plot pictures/1.png",
        "fit pictures --out m --checkpoint absent/../pictures/1.png",
        "fit pictures --out m.npy --save-aligned m.npy",
        "fit data.npz:x --mask link.png --out pictures/0.png",
        "align truth.cjx pictures --out link.png",
        "align truth.cjx pictures --out hard.png",
        "align truth.cjx link.png --plot pictures/0.png",
        "classify truth.cjx pictures --out pictures/0.png",
        "parse scene.cjx data.npz:x --out data.npz",
        "train background pictures --out pictures/0.png",
        "train classifier sets --out sets/b/0.png",
        "train detector pictures --background photos --out photos/0.png",
        "train landmarks t.csv --out pictures/0.png",
        "train landmarks t.csv --background data.npz:x --out data.npz",
        "train landmarks sets/a --out sets/a/0.xml",
        "train reader --examples t.csv --out pictures/0.png",
    ],
)
def test_no_output_replaces_an_input(command, line):
    before = contents()
    status, _, errors = command(*line.split())
    assert (status, errors.count("\n")) == (1, 1)
    assert "would be overwritten" in errors
    assert contents() == before


def parsed_files(output):
    return [json.loads(line)["file"] for line in output.splitlines()]


@pytest.mark.slow
def test_overlays_are_not_read_back(command):
    options = ("--overlays", "pictures")
    first = command("parse", "scene.cjx", "pictures", *options)
    assert len(everything := sorted(Path("pictures").iterdir())) == 4
    assert first[:2] == command("parse", "scene.cjx", *everything, *options)[:2]
    assert cj.io.read_images("pictures").names == parsed_files(first[1])


def test_a_failed_overlay_costs_only_itself(command):
    Path("pictures/0.png.parse.png").write_bytes(own := Path("pictures/0.png").read_bytes())
    Path("pictures/1.png.parse.png").mkdir()
    line = "parse scene.cjx pictures --overlays pictures --out r"
    status, _, errors = command(*line.split())
    assert status == streaming.SOME_SKIPPED
    assert len(parsed_files(Path("r").read_text())) == 3
    assert Path("pictures/0.png.parse.png").read_bytes() == own
    assert Path("pictures/0.png.parse.png.parse.png").is_file()
    assert "1.png.parse.png: not drawn" in errors
    assert "3 images done, 0 skipped, 2 not drawn" in errors


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
@pytest.mark.parametrize("to_file", [False, True])
def test_tables_are_utf8_csv_whatever_the_names_and_the_locale(monkeypatch, to_file):
    names = ["写真.png", 'a,"b"\r.png', os.fsdecode(b"caf\xe9.png")]
    for name in names:
        Path(name).symlink_to("pictures/0.png")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "cp1252"))
    with pytest.raises(SystemExit, match="0"):
        main(["align", "truth.cjx", *names, *["--out", "r"] * to_file])
    text = (Path("r").read_bytes() if to_file else printed.getvalue()).decode()
    rows = csv.DictReader(io.StringIO(text, newline=""), strict=True)
    assert [row["file"] for row in rows] == [*names[:2], "caf\\xe9.png"]


def test_align_writes_the_crops_and_the_templates(command, monkeypatch):
    monkeypatch.setattr(streaming, "_BLOCK_VALUES", 15 * IMAGES[0].size)
    mrcfile.write("in.mrcs", IMAGES.astype(np.float32))
    line = "align truth.cjx in.mrcs --save-aligned out.mrcs --save-templates t.npy"
    assert command(*line.split())[0] == 0
    corners = (CENTERS - [[3, 3.5]]).astype(int)
    windows = [x[top:, left:][:7, :8] for x, (top, left) in zip(IMAGES, corners, strict=True)]
    np.testing.assert_allclose(mrcfile.read("out.mrcs"), windows, rtol=1e-5)
    np.testing.assert_array_equal(np.load("t.npy"), cj.load("truth.cjx").templates)


@pytest.mark.slow
def test_fit_takes_a_folder_of_nifti_for_volumes(command):
    Path("brains").mkdir()
    for index, volume in enumerate(twin.smooth_noise(1, (3, 4, 6, 8))):
        nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), f"brains/{index}.nii.gz")
    line = "fit brains --out m --max-steps 1 --save-templates brains/t.nii --save-aligned a.tif"
    assert command(*line.split())[0] == 0
    model, volumes = cj.load("m"), cj.io.read_images("brains", ndim=3).images[:3]
    assert model.templates.shape == (1, 3, 4, 6)
    np.testing.assert_array_equal(nibabel.load("brains/t.nii").get_fdata(), model.templates[0])
    np.testing.assert_allclose(cj.io.read_images("a.tif", ndim=3).images, model.crops(volumes))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit pictures --out m --save-aligned a.png", "should end in .npy"),
        ("fit pictures --color --out m --save-aligned a.mrc", "MRC cannot hold 3 channels"),
        ("parse scene.cjx pictures --out m --overlays m", "the folder of another output"),
    ],
)
def test_an_impossible_output_is_refused_at_once(command, line, message):
    assert message in command(*line.split())[2]
    assert not Path("m").exists()
