import json

import pytest
from drawn_plates import FONT, plate


@pytest.mark.slow
def test_train_a_reader_and_parse_with_it(command, tmp_path):
    model, picture = tmp_path / "reader.cjx", tmp_path / "plate.png"
    plate("A4 77").save(picture)
    options = ("--alphabet", "A47", "--format", "LDDD", "--font", FONT, "--quiet")
    assert command("train", "reader", "--out", model, *options)[0] == 0
    status, output, _ = command("parse", model, picture, "--quiet")
    assert (status, [x["text"] for x in json.loads(output)["objects"]]) == (0, ["A477"])
    assert "LDDD" in command("show", model)[1]


def test_a_text_that_is_too_long_is_named_by_its_row(command, tmp_path):
    plate("A4").save(tmp_path / "a.png")
    (tmp_path / "labels.csv").write_text(f"file,text\na.png,{'A' * 20}\n")
    status, _, errors = command("train", "reader", tmp_path / "labels.csv", "--out", tmp_path / "r")
    assert status == 1
    assert "line 2 (a.png)" in errors
