"""`compjax track` keeps its searched frames, and ends as an unbroken run does."""

import errno
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from staged import PHOTOS
from tiny_scenes import face, faces, painted

import compjax as cj
from compjax.cli import main, track_store
from compjax.commands.resuming import Run
from compjax.inference.tracking.following import MarkedSearch
from compjax.inference.tracking.gating import GatedSearch
from compjax.io.video.writer import write_video

pytestmark = pytest.mark.slow

TIMES = np.r_[:20, 23:35] / 25
OUTPUTS = "t.csv", "t.mkv", "t.png"


def status_of(line):
    with pytest.raises(SystemExit) as stop:
        main(f"track {line} --out t.csv --video t.mkv --plot t.png".split())
    return stop.value.code


@pytest.fixture(params=[GatedSearch, MarkedSearch], ids=["model", "box"])
def job(request, tmp_path, monkeypatch):
    """A command for frames 2 to 29, in which an object's column is 40 + 50 * time; its searcher."""
    monkeypatch.chdir(tmp_path)
    pictures, columns = [], np.rint(40 + 50 * TIMES).astype(int)
    for column in columns:
        if request.param is GatedSearch:
            picture = 0.5 + painted((120, 200), *face(60, column)) / 8
        else:
            picture = PHOTOS[4][:140, :200].copy()
            picture[44:77, column - 16 : column + 17] = PHOTOS[0][20:86:2, 70:136:2]
        pictures.append(np.uint8(255 * picture.clip(0, 1))[..., None].repeat(3, axis=-1))
    write_video("film.mp4", pictures, cj.io.Frames(None, range(len(TIMES)), 25, TIMES))
    cj.save("faces.cjx", faces())
    line = "faces.cjx film.mp4" if request.param is GatedSearch else "film.mp4 --box 44,28,33,33"
    return f"{line} --frames 2:30", request.param


def test_a_stopped_run_ends_as_an_unbroken_one(job, tmp_path, monkeypatch, capsys):
    line, searcher = job
    assert status_of(line) == 0
    whole, table = [Path(x).read_bytes() for x in OUTPUTS], pd.read_csv("t.csv")
    assert table.frame.tolist() == list(range(2, 30))
    np.testing.assert_allclose(table.time, TIMES[2:30], atol=1e-5)
    np.testing.assert_allclose(table.x, 40 + 50 * table.time, atol=2)

    searched, advance = [], searcher.advance

    def counting(self, state, pictures, elapsed):
        if len(searched) == 9 and not Path("killed").exists():
            shutil.copytree("t.csv.partial", "killed")  # All that `kill -9` would leave.
            raise KeyboardInterrupt
        searched.extend(pictures)
        return advance(self, state, pictures, elapsed)

    def resumed():
        """How many frames a resumed run searches."""
        for name in OUTPUTS:
            Path(name).unlink()
        searched.clear()
        assert status_of(f"{line} --resume") == 0
        assert [Path(x).read_bytes() for x in OUTPUTS] == whole
        assert not list(tmp_path.glob("*partial*"))
        return len(searched)

    monkeypatch.setattr(searcher, "advance", counting)
    monkeypatch.setattr(track_store, "_SECONDS_BETWEEN_SAVES", 0)
    assert status_of(line) == 130
    assert [Path(x).read_bytes() for x in OUTPUTS] == whole
    so_far = pd.read_csv("t.partial.csv")
    np.testing.assert_allclose(so_far[["frame", "x"]], table[["frame", "x"]][:10], atol=0.5)
    assert status_of(f"{line.replace('2:30', '2:29')} --resume") == 1
    assert "differs in --frames" in capsys.readouterr().err
    assert resumed() == 18

    shutil.copytree("killed", "t.csv.partial")
    with Path("t.csv.partial/finds").open("ab") as file:
        file.write(b"half a step")
    assert resumed() == 18

    def full_disk(self, data):
        """It fills up between a step and its snapshot."""
        if len(searched) == 18:
            raise OSError(errno.ENOSPC, "No space left on device")
        keep_snapshot(self, data)

    keep_snapshot = Run.keep_snapshot
    searched.clear()
    with monkeypatch.context() as patch:
        patch.setattr(Run, "keep_snapshot", full_disk)
        assert status_of(line) == 1
    assert resumed() == (18 if searcher is GatedSearch else 10)
