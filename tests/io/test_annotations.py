import numpy as np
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
        '"title\nfilename,nose_x,nose_y,note\n"a.png" ,1.5,2,"one,\ntwo, 3"\nb c.png,3,4,5" nail',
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
        ('file,nose_x,nose_y\na,1,2\nb,"3,4\nc,5,6\n', "line 3: a stray quote"),
        ('file,nose_x,nose_y\na,1,2\nb,3,"4', "line 3: a stray quote"),
        ('file,nose_x,nose_y\n"a,1,2\n"b,3,4\n', "line 2: a stray quote"),
        ('file,nose_x,nose_y,note\na.png,1,2,"big\nb.png,3,4,5"\n', "line 2: a stray quote"),
    ],
)
def test_a_fault_is_placed(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text).points()


def test_an_empty_cell_is_an_unlabelled_point(tmp_path):
    points = read(tmp_path, "file,a_x,a_y,b_x,b_y\np,,,1,2\nq,3,4,NA,NA\nr,5,6").points()
    np.testing.assert_array_equal(points["a"], [[np.nan] * 2, [4, 3], [6, 5]])
    np.testing.assert_array_equal(points["b"], [[2, 1], [np.nan] * 2, [np.nan] * 2])


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("label,xmin,ymin,xmax,ymax", "10,20,40,25"),
        ("class,xmin,ymin,xmax,ymax,width,height", "10,20,40,25,640,480"),
        ("label,x,y,w,h", "10,20,30,5"),
        ("Label,Top,Left,Height,Width", "20,10,5,30"),
    ],
)
def test_boxes_are_gathered_by_picture(tmp_path, header, cells):
    table = read(tmp_path, f"file,{header}\na,cat,{cells}\nb\na,,{cells}")
    found = table.by_picture()
    assert found.files == [tmp_path / "a", tmp_path / "b"]
    assert [boxes.tolist() for boxes in found.boxes] == [[[20, 10, 5, 30]] * 2, []]
    assert (found.labels, found.points) == ([["cat", "object"], []], [{}, {}])
    assert table.lines == [2, 3, 4]


def test_a_point_that_is_not_present_is_unlabelled(tmp_path):
    points = read(tmp_path, "file,Nose X,Nose Y,Nose Present\na,1,2,0\na,3,4,1\na,5,6,").points()
    np.testing.assert_array_equal(points["nose"], [[np.nan] * 2, [4, 3], [6, 5]])


def test_bare_x_and_y_are_a_point(tmp_path):
    (points,) = read(tmp_path, "file,x,y\na,1,2\na,3,4").by_picture().points
    assert points["point"].tolist() == [[2, 1], [4, 3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,xmin,ymin,xmax,ymax\na,9,1,2,5", r"line 2 \(a\): the box has a negative"),
        ("file,xmin,ymin,xmax,ymax\na,1,1,,5", "xmax is empty"),
        ("file,xmin,ymin,xmax,ymxa\na,1,1,2,5", "no column ymax"),
    ],
)
def test_a_faulty_box_is_placed(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text).by_picture()
