"""`compjax train inspector`, `inspect` and `evaluate`."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from trays import FREE, PLACES, tray

import compjax as cj
from compjax import models
from compjax.cli import main
from compjax.commands.journal import Journal

PICTURES = {
    "good/0.png": (tray(15), None),
    "good/1.png": (tray(16), None),
    "gap/0.png": (tray(22, without=PLACES[1]), PLACES[1]),
    "stain/0.png": (tray(23, extra="stain"), FREE),
    "stain/1.png": (tray(19), FREE),  # It is labelled wrongly.
}


@pytest.fixture(autouse=True)
def _files(inspector, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cj.save("m.cjx", inspector)
    lines = ["File;Label;Defect;Mask"]
    for name, (picture, place) in PICTURES.items():
        files = Path("test", name), Path("ground_truth", name.replace(".", "_mask."))
        mask = np.abs(np.indices((256, 256)).T - (place or (0, 0))).max(axis=-1).T < 17
        for file, image in list(zip(files, (picture, mask), strict=True))[: 1 + bool(place)]:
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(file)
        lines += [
            f"{files[0]};faulty;{files[0].parent.name};{files[1]}" if place else f"{files[0]};OK"
        ]
    Path("labels.csv").write_text("\n".join(lines))


def run(line):
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    return stop.value.code


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_the_table_has_the_reports_and_goes_past_a_damaged_file(inspector, capsys):
    Path("test/gap/1.png").write_bytes(b"damaged")
    line = "inspect m.cjx test/gap test/good --out out.csv --overlays test/good"
    assert run(line) == 3
    assert "1 faulty of 3 pictures" in capsys.readouterr().err
    (gap, good, _), report = rows("out.csv"), inspector.inspect(PICTURES["gap/0.png"][0])
    assert (gap["label"], gap["faulty"], gap["kind"]) == ("faulty", "1", "missing")
    numbers = [float(gap[x]) for x in ("score", "top", "left", "height", "width")]
    assert numbers == pytest.approx([report.score, *report.findings[0].box], abs=0.01)
    assert (good["label"], good["findings"], good["top"]) == ("good", "0", "")
    drawn = sorted(x.name for x in Path("test/good").glob("*.inspect*"))
    assert drawn == ["0.png.inspect.png", "0.png.inspect2.png", "1.png.inspect.png"]
    run(line)
    assert len(rows("out.csv")) == 3  # The overlays are no pictures to inspect.
    assert run("evaluate m.cjx out.csv") == 0


def test_a_stopped_run_resumes_to_the_same_table(monkeypatch, capsys):
    line, commit = "inspect m.cjx test/gap test/stain --out out.csv", Journal.commit
    run(line)
    whole, steps, judged = Path("out.csv").read_text(), iter([1]), []
    Path("out.csv").unlink()

    def commit_once(journal, record):
        if not next(steps, 0):
            raise KeyboardInterrupt
        commit(journal, record)

    monkeypatch.setattr(Journal, "commit", commit_once)
    assert run(line) == 130
    monkeypatch.setattr(Journal, "commit", commit)
    inspect = models.Inspector.inspect
    monkeypatch.setattr(models.Inspector, "inspect", lambda *x: judged.append(x) or inspect(*x))
    capsys.readouterr()
    assert (run(f"{line} --resume"), Path("out.csv").read_text(), len(judged)) == (0, whole, 2)
    assert "2 faulty of 3 pictures" in capsys.readouterr().err


@pytest.mark.filterwarnings("default:.*can promise only")
def test_a_rate_that_cannot_be_promised_is_used_and_said(inspector, capsys):
    assert run("inspect m.cjx test/gap --false-alarms 0.01 --out out.csv") == 0
    assert "that rate takes 99 pictures" in capsys.readouterr().err
    assert float(rows("out.csv")[0]["threshold"]) > inspector.threshold


def test_a_table_and_folders_give_the_areas_that_pairs_do(inspector):
    assert (
        run("evaluate m.cjx labels.csv --out a.csv") == run("evaluate m.cjx test --out b.csv") == 0
    )
    table = {x["label"]: x for x in rows("a.csv")}
    assert (rows("a.csv"), list(table)) == (rows("b.csv"), ["good", "gap", "stain", "all faulty"])
    reports = [inspector.inspect(picture) for picture, _ in PICTURES.values()]
    scores, maps = np.array([x.score for x in reports]), np.array([x.map for x in reports])
    masks = cj.io.read_annotations("labels.csv").by_picture().masks
    at_fault = np.array([np.zeros((256, 256)) if x is None else x for x in masks]) > 0
    beaten = np.sort(maps[~at_fault]).searchsorted(maps[at_fault]).mean() / np.sum(~at_fault)
    expected = [3, 2 / 3, np.mean(scores[2:, None] > scores[:2]), beaten, 1]
    assert list(map(float, list(table["all faulty"].values())[1:])) == pytest.approx(
        expected, abs=1e-3
    )
    assert cj.io.read_image("m.mistakes.png").std() > 0.05


@pytest.mark.parametrize("source", ["test/good", "labels.csv"])
def test_training_takes_a_folder_or_the_good_rows(source, inspector, monkeypatch):
    calls = []
    monkeypatch.setattr(models, "fit_inspector", lambda *x, **y: calls.append((x, y)) or inspector)
    assert run(f"train inspector {source} --out new.cjx --false-alarms 0.3 --upright") == 0
    (_, pictures), options = calls[0]
    np.testing.assert_allclose(np.multiply(pictures, 255), [tray(15), tray(16)], atol=1e-3)
    assert (options["false_alarms"], options["any_angle"]) == (0.3, False)
    assert cj.load("new.cjx").threshold == inspector.threshold


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train inspector labels.csv --out test/good/0.png", "0.png"),
        ("train inspector test/good --split a --out x.cjx", "go with one table"),
        ("train inspector test/good --false-alarms 5 --out x.cjx", "such as 0.05"),
        ("inspect m.cjx test/good --out m.cjx", "m.cjx"),
        ("evaluate m.cjx ground_truth", "its labels are gap, stain"),
        ("evaluate m.cjx test/good", "needs a subfolder called good"),
        ("evaluate m.cjx test --overlap 0.3", "--overlap does not go with that"),
        ("evaluate m.cjx test --plot ground_truth/gap/0_mask.png", "0_mask.png"),
    ],
)
def test_bad_input_ends_with_one_line_and_loses_nothing(line, message, capsys, tmp_path_factory):
    before = shutil.copytree(".", tmp_path_factory.mktemp("before") / "files")
    assert run(line) == 1
    errors = capsys.readouterr().err
    assert (message in errors, errors.count("\n")) == (True, 1)
    assert all(x.read_bytes() == (before / x).read_bytes() for x in Path().rglob("*.*"))
