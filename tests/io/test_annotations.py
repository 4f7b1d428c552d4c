import pytest

from compjax.io import read_annotations


def read(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    return read_annotations(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "text",
    [
        "file,nose_x,nose_y\na.png,1.5,2\nb c.png,3,4\n",
        "\ufeffFile;Nose_X;NOSE_Y\r\na.png;1,5;2\r\n;;\r\nb c.png;3;4",
        'A, title\n\nnote\tnose y\tnose x\tfile\t\n"x\ty"\t2\t1.5\ta.png\n\t4\t3\t b c.png \t\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    table = read(tmp_path, text)
    assert table.texts("file") == ["a.png", "b c.png"]
    assert table.points()["nose"].tolist() == [[2, 1.5], [4, 3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("flie,nose_x,nose_y\na,1,2", "no header row with a column called file"),
        ("file,nose_x,nsoe_y\na,1,2", "header row has no column nose_y, only file, nose_x, nsoe_y"),
        ("file,nose_x,nose_y", "no rows"),
        ("file,nose_x,nose_y\n\na,1", r"line 3 \(a\): nose_y is empty"),
        ("file,nose_x,nose_y\na,1,two", r"line 2 \(a\): nose_y is 'two'"),
        ("file,nose_x,nose_y\na,1,5,2,5", "line 2: 5 cells"),
        ("file;nose_x;nose_y\na;1,234;2", "ambiguous"),
        ("file,nose_x,Nose_x\na,1,2", "comes twice"),
    ],
)
def test_a_fault_is_placed(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text).points()
