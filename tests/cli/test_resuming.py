"""A command that is stopped anywhere keeps its work, and resumes to the unbroken result."""

import errno
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import canned
import mrcfile
import numpy as np
import pytest
import twin
from canned import node
from PIL import Image

import compjax as cj
from compjax import models
from compjax.cli import searching
from compjax.commands import streaming
from compjax.commands.journal import Journal

FIXTURES = Path(__file__).parents[1] / "fixtures"
TRUTH = twin.smooth_noise(0, (3, 7, 8))
IMAGES = twin.planted(0, TRUTH, 7, (12, 13))[0].astype(np.float32)
LINES = {
    "jsonl": "parse m.cjx pictures --out out/r.jsonl",
    "csv": "parse m.cjx pictures --out out/r.csv",
    "coco": "parse m.cjx pictures --out out/r.json --format coco",
    "find": "find pictures --like 0,0,9,9 --out out/r.csv --save-model out/m.cjx",
    "classify": "classify classes.cjx in.mrcs --out out/r.csv",
    "align": "align truth.cjx in.mrcs --out out/r.csv --save-aligned out/a.mrcs",
    "align to the terminal": "align truth.cjx in.mrcs --save-aligned out/a.nii.gz",
    "segment": "segment atlas.cjx in.mrcs in.mrcs --out out",
}


@pytest.fixture(autouse=True)
def _inputs_in_short_blocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    canned.install(monkeypatch, [[node("cat", 9, n, n)] * (n % 3) for n in range(7)], ["cat"])
    Path("pictures/4.png").write_bytes(b"damaged")
    monkeypatch.setattr(searching, "PICTURES_AT_ONCE", 2)
    monkeypatch.setattr(streaming, "_BLOCK_VALUES", 2 * IMAGES[0].size)
    monkeypatch.setattr(models, "fit_detector", lambda *_, **__: cj.load("m.cjx"))
    monkeypatch.setattr(models.Atlas, "segment", lambda _, x: np.argsort(np.asarray(x)))
    mrcfile.write("in.mrcs", IMAGES, voxel_size=2.5)
    cj.save("truth.cjx", cj.TemplateMixture.from_templates(TRUTH))
    mixtures = tuple(cj.TemplateMixture.from_templates(TRUTH[[x] * 3]) for x in range(3))
    cj.save("classes.cjx", models.Classifier((0, 1, 2), mixtures, 1.0))
    shutil.copy(FIXTURES / "atlas_v2.cjx", "atlas.cjx")


@pytest.fixture
def stopped(command, monkeypatch):
    """Runs a line until the journal would close its nth step. A kill leaves a torn line."""

    def run(line, nth, how="ctrl-c"):
        commit, steps = Journal.commit, iter(range(nth))

        def commit_or_stop(journal, record):
            if next(steps, None) is not None:
                return commit(journal, record)
            shutil.copytree("out", "as killed")
            raise OSError(errno.ENOSPC, "No space", "out") if how == "full" else KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(Journal, "commit", commit_or_stop)
            result = command(*line.split())
        shutil.rmtree("out" if how == "kill" else "as killed")
        if how == "kill":
            with next(Path("as killed").rename("out").rglob("journal.jsonl")).open("a") as file:
                file.write('{"pieces": [["", 1')
        return result

    return run


def outputs():
    """A model's header comes in any order, so its checksum stands for it."""
    found = {str(x): x.read_bytes() if x.is_file() else b"" for x in Path("out").rglob("*")}
    return {x: re.findall(rb'"sha256":"\w+', y) or y for x, y in found.items()}


@pytest.mark.parametrize("how", ["ctrl-c", "kill", "full"])
@pytest.mark.parametrize("name", LINES)
def test_a_resumed_run_ends_as_an_unbroken_one(command, stopped, monkeypatch, name, how):
    words, read, named_image = LINES[name].split(), [], streaming._named_image
    monkeypatch.setattr(streaming, "_named_image", lambda *x: read.append(x) or named_image(*x))
    status, printed, errors = command(*words)
    whole, n_read = outputs(), len(read)
    assert not [x for x in whole if "partial" in x]

    assert "add --resume" in stopped(LINES[name], 2, how)[2]
    assert {x: y for x, y in outputs().items() if "partial" not in x} == whole
    for path in filter(lambda x: "partial" not in x, outputs()):
        Path(path).write_text("an earlier result")
    stopped(LINES[name] + " --resume", 1, how)
    read.clear()
    resumed = command(*words, "--resume")
    assert (resumed[:2], outputs()) == ((status, printed), whole)
    assert resumed[2].splitlines()[-1:] == errors.splitlines()[-1:] or not errors
    assert 0 < len(read) < n_read - 1


def test_label_images_of_one_name_keep_apart_after_a_stop(command, stopped):
    line = "parse m.cjx pictures pictures --out out/r.csv --masks out/masks"
    command(*line.split())
    whole = outputs()
    assert {"out/masks/6.png.masks.png", "out/masks/6.png.masks2.png"} <= whole.keys()
    shutil.rmtree("out")
    stopped(line, 4, "kill")
    command(*line.split(), "--resume")
    assert outputs() == whole


def test_the_partial_table_has_whole_pictures_and_reads_as_annotations(stopped):
    status, _, errors = stopped(LINES["csv"], 3)
    found = cj.io.read_annotations("out/r.partial.csv").by_picture()
    assert (status, Path("out/r.csv").exists()) == (130, False)
    assert "out/r.partial.csv: holds what was finished" in errors
    assert [round(x.mean() * 255) for x in found.pictures] == [0, 1, 2]
    assert [len(x) for x in found.boxes] == [0, 1, 2]


@pytest.mark.parametrize(
    ("flags", "change", "differs"),
    [
        ("--threshold 1", None, "--threshold"),
        ("--format jsonl", None, "--format"),
        ("", lambda: shutil.copy("pictures/1.png", "pictures/0.png"), "its inputs"),
        ("", lambda: Path("pictures/6.png").rename("pictures/9.png"), "its inputs"),
        (
            "",
            lambda: cj.save("m.cjx", models.SceneModel(cj.load("m.cjx").grammar, (2.0,))),
            "its in",
        ),
    ],
)
def test_another_job_is_refused_and_costs_nothing(command, stopped, flags, change, differs):
    stopped(LINES["csv"], 2)
    kept, words = outputs(), f"{LINES['csv']} {flags}".split()
    if change:
        change()
    status, _, errors = command(*words, "--resume")
    assert (status, errors.count("\n"), outputs()) == (1, 1, kept)
    assert f"differs in {differs}" in errors
    assert "starting afresh" in command(*words)[2]
    afresh = outputs()
    command(*words)
    assert list(afresh) == ["out/r.csv"]
    assert afresh == outputs()


def test_inputs_that_were_copied_again_are_the_same_and_the_flag_may_be_forgotten(command, stopped):
    stopped(LINES["csv"], 2)
    os.utime("pictures/0.png", (0, 0))
    assert "carrying on" in command(*LINES["csv"].split())[2]


@pytest.mark.parametrize("harm", [lambda text: text[:-9], lambda text: text.replace("cat", "dog")])
def test_what_was_damaged_meanwhile_is_done_again(command, stopped, harm):
    command(*LINES["csv"].split())
    whole, partial = outputs(), Path("out/r.partial.csv")
    stopped(LINES["csv"], 3)
    partial.write_text(harm(partial.read_text()))
    command(*LINES["csv"].split(), "--resume")
    assert outputs() == whole


def test_overlays_of_one_name_stay_apart(command, stopped):
    shutil.copytree("pictures", "more")
    line = "parse m.cjx pictures/1.png more/1.png --out out/r.csv --overlays out"
    stopped(line, 1)
    command(*line.split(), "--resume")
    assert sorted(outputs()) == ["out/1.png.parse.png", "out/1.png.parse2.png", "out/r.csv"]


def test_a_private_output_stays_private_while_it_is_partial(stopped):
    Path("out").mkdir()
    Path("out/r.csv").touch(0o600)
    stopped(LINES["csv"], 2)
    assert Path("out/r.partial.csv").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("name", ["r.partial.csv", "r.csv.partial/notes.txt"])
def test_a_users_own_file_is_not_taken_for_a_partial_one(command, name):
    Path("out", name).parent.mkdir(parents=True)
    Path("out", name).write_text("mine")
    status, _, errors = command(*LINES["csv"].split())
    assert (status, Path("out", name).read_text()) == (1, "mine")
    assert "move it away" in errors


def test_resuming_needs_a_file(command):
    assert "needs the --out" in command("parse", "m.cjx", "pictures", "--resume")[2]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's signals and locks")
def test_a_process_that_is_killed_lets_go_of_its_work(command, monkeypatch):
    monkeypatch.setattr(streaming, "_BLOCK_VALUES", 2**23)
    np.save("many.npy", np.tile(IMAGES, (120, 1, 1)))
    words = ["align", "truth.cjx", "many.npy", "--out", "out/r.csv"]
    hangs_after_a_step = (
        "import sys, time; from compjax.cli import main; from compjax.commands import journal\n"
        "commit = journal.Journal.commit\n"
        "journal.Journal.commit = lambda *x: (commit(*x), print(flush=True), time.sleep(600))\n"
        "main(sys.argv[1:])"
    )
    line = [sys.executable, "-c", hangs_after_a_step, *words]
    with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            assert "another command is writing it" in command(*words)[2]
        finally:
            process.send_signal(signal.SIGKILL)
    assert len(Path("out/r.partial.csv").read_text().splitlines()) == 1 + 256
    assert "carrying on" in command(*words, "--resume")[2]
    resumed = outputs()
    command(*words)
    assert resumed == outputs()


def test_a_jobs_own_outputs_among_its_inputs_do_not_stop_it(command, stopped):
    Path("out").mkdir()
    for index, image in enumerate(IMAGES):
        Image.fromarray(np.uint16(100 * image)).save(f"out/{index}.png")
    stopped(line := "segment atlas.cjx out --out out", 2)
    shutil.copy("out/labels.partial/0.labels.png", "out")  # It was putting the labels in place.
    assert command(*line.split(), "--resume")[0] == 0
    assert len(list(Path("out").glob("*.labels*"))) == len(IMAGES)
    stopped(line := "align truth.cjx out --out out/r.csv --plot out/sheet.png", 2)
    assert command(*line.split(), "--resume")[0] == 0
    assert cj.io.read_annotations("out/r.csv").by_picture().files[0] == Path("out/0.labels.png")
