"""What is written in a table is what is read from it."""

import csv
import io
import os
import sys
from pathlib import Path

import canned
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from compjax.cli.object_table import object_table
from compjax.commands.output import write_rows, write_table
from compjax.io import read_annotations, read_images
from compjax.io.cells import csv_line

AWKWARD = ["+ve", "-80C", "'quoted", "'+x", "NA", "007", " a", "a ", "a '", "=1", 'a" ,b', "a\rb"]


@given(st.lists(st.text("'=+-@ \t\r\n\",;|aé\\", max_size=6), min_size=1, max_size=20))
def test_any_text_reads_back_and_none_is_a_formula(tmp_path_factory, labels):
    path = tmp_path_factory.mktemp("cells") / "t.csv"
    write_rows(path, [["label", "file"], *([label, "a"] for label in labels)])
    assert [row["label"] for row in read_annotations(path).rows] == labels
    for cell in next(csv.reader(io.StringIO(csv_line(labels), newline=""))):
        assert not cell.lstrip().startswith(("=", "+", "-", "@"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs any bytes in a file's name")
def test_a_table_of_objects_reads_back(tmp_path):
    stems = [*AWKWARD, os.fsdecode(b"caf\xe9"), "caf\\xe8", "a\\b"]
    points = {"Nose": (1, 2), "nose": (3, 4), "+tip": (5, 6), "paw_ ": (7, 8), "gone": (9, 9, 3)}
    tables, labels = [], [*AWKWARD, "a", "b", "c"]
    for level, (stem, label) in enumerate(zip(stems, labels, strict=True)):
        Image.new("L", (12, 12), level).save(tmp_path / f"{stem}.png")
        node = canned.node(label, 1, 123456.78, 2, **points)
        tables.append(object_table(f"{stem}.png", [node], list(points)))
    write_table(tmp_path / "t.csv", {x: [own[x][0] for own in tables] for x in tables[0]})
    found = read_annotations(tmp_path / "t.csv").by_picture()
    assert found.files == [tmp_path / f"{stem}.png" for stem in stems]
    assert [round(x.mean() * 255) for x in found.pictures] == list(range(len(stems)))
    assert found.labels == [[label] for label in labels]
    assert found.boxes[0].tolist() == [[123456.78, 2, 10, 10]]
    expected = {name: [at] for name, at in points.items()} | {"gone": [(np.nan, np.nan)]}
    np.testing.assert_equal(found.points[0], expected)


def test_the_images_of_stacks_read_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stack = np.random.default_rng(0).random((5, 6, 7), np.float32)
    tifffile.imwrite("s.tif", stack)
    np.savez("s.npz", one=stack[0], other=stack[1])
    names, images = read_images(["s.tif", "s.npz"])
    write_rows(Path("t.csv"), [["file", "label"], *([name, "a"] for name in names)])
    np.testing.assert_array_equal(read_annotations("t.csv").pictures(), images)


def test_numbers_keep_their_decimals_and_lose_their_noise():
    numbers = [1700000000.033333, -1234567.25, 7.0, 0.1 + 0.2, 1.5e-9, float(np.float32(2.1))]
    assert csv_line(numbers) == "1700000000.033333,-1234567.25,7,0.3,1.5e-09,2.1\n"
