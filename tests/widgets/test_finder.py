"""The finder from Python, and under the messages that its front end sends."""

import gc
import io
import threading
import weakref

import jax
import numpy as np
import pytest
import shapes
import tifffile
from PIL import Image

import compjax as cj
from compjax import models
from compjax.cli import main
from compjax.models.detector import teaching
from compjax.models.metrics import box_overlaps
from compjax.widgets import Finder
from compjax.widgets.album import MOST_SHOWN, Album
from compjax.widgets.overlay import svg_outlines

(PICTURE, BOXES, IS_RING), (OTHER, OTHER_BOXES, OTHER_IS_RING) = map(shapes.plates_of_cells, (0, 1))
DISCS, RINGS = BOXES[~IS_RING], BOXES[IS_RING]
THREE = DISCS[[0, 5, 9]]
QUICK = {"front_end": "gradients", "rotations": (0,), "mirror": True}


@pytest.fixture
def fits(monkeypatch):
    """The number of boxes in each fit that is made."""
    counts, fit = [], teaching.fit_detector

    def counting(*arguments, boxes, **options):
        counts.append(sum(map(len, boxes)))
        return fit(*arguments, boxes=boxes, **options)

    monkeypatch.setattr(teaching, "fit_detector", counting)
    return counts


def taught():
    finder = Finder([PICTURE, OTHER], **QUICK)
    finder.boxes = [THREE, []]
    assert [len(x.objects) for x in finder.parses] == [30, 30]
    return finder


def which(parse, boxes):
    """The class of what was found at each box, or None."""
    overlaps = box_overlaps(boxes, np.reshape([x.box for x in parse.objects], (-1, 4)))
    return [parse.objects[x.argmax()].kind if x.max() > 0.5 else None for x in overlaps]


def scores(parse):
    return [x.score for x in parse.objects]


def do(finder, action, wait=True, **fields):
    finder._handle_custom_msg({"do": action, **fields}, [])
    if wait:
        finder._worker.submit(int).result()


def test_with_no_marks_there_is_no_model_and_no_object():
    finder = Finder(PICTURE)
    finder.unlike = [RINGS[:1]]
    assert (finder.model, finder.boxes, finder.unlike) == (None, [[]], [[tuple(RINGS[0])]])
    assert [(x.objects, x.masks.shape) for x in finder.parses] == [((), PICTURE.shape)]


def test_rejections_take_their_like_from_every_picture_with_no_new_fit(fits, tmp_path):
    finder = taught()
    before = finder.parses[0]
    finder.unlike = [RINGS[:2], []]
    first, other = finder.parses
    assert which(first, BOXES) == [None if x else "object" for x in IS_RING]
    assert which(other, OTHER_BOXES) == [None if x else "object" for x in OTHER_IS_RING]
    assert [x.box for x in first.objects[:3]] == finder.boxes[0]
    assert first.count.low <= len(DISCS) <= first.count.high < before.count.high

    cj.save(tmp_path / "cells.cjx", finder.model)
    stored = cj.load(tmp_path / "cells.cjx").parse(OTHER)
    np.testing.assert_allclose(scores(stored), scores(other), atol=1e-4)
    np.testing.assert_array_equal(stored.masks, other.masks)
    finder.undo()
    assert scores(finder.parses[0]) == scores(before)
    assert fits == [3]


def test_a_missed_object_brings_its_like(fits):
    picture = PICTURE.copy()
    for top, left, height, width in RINGS.astype(int):
        picture[top - 1 : top + height + 2, left - 1 : left + width + 2] *= 0.4
    finder = Finder(picture, **QUICK)
    finder.boxes, finder.unlike = [THREE], [RINGS[:1]]
    assert which(finder.parses[0], RINGS) == [None] * len(RINGS)
    finder.boxes = [[*THREE, *RINGS[:2]]]
    assert finder.unlike == [[]]  # The later mark on a thing stands.
    assert which(finder.parses[0], BOXES) == ["object"] * len(BOXES)
    assert (len(finder.parses[0].objects), fits) == (len(BOXES), [3])


def test_a_new_class_is_fitted_and_labels_stay_text(fits):
    finder = taught()
    finder.boxes = [[*THREE, *RINGS[:3]], []]
    finder.labels = [["007"] * 3 + [1.0] * 3, []]
    assert which(finder.parses[1], OTHER_BOXES) == ["1.0" if x else "007" for x in OTHER_IS_RING]
    finder.boxes = [[*THREE, *RINGS[:3], DISCS[1]], []]
    assert finder.labels == [["007"] * 3 + ["1.0"] * 4, []]
    assert which(finder.parses[0], DISCS[1:2]) == ["1.0"]  # The user's word stands.
    assert fits == [3, 6]
    finder.refit()
    assert finder.model.kinds == ("007", "1.0")
    assert fits == [3, 6, 7]


def test_boxes_that_nothing_proposes_call_for_a_fit(fits):
    picture = np.pad(PICTURE, [(0, 90), (0, 0)], constant_values=0.2)
    bars = [(160, 10 + 42 * index, 70, 30) for index in range(4)]
    for top, left, height, width in bars:
        picture[top : top + height, left : left + width] = 0
    finder = Finder(picture, **QUICK)
    for count in range(3):
        finder.boxes = [[*THREE, *bars[:count]]]
        found = which(finder.parses[0], np.array(bars))
    assert (found, fits) == (["object"] * 4, [3, 5])


def test_saved_marks_open_again_and_train_the_same_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    finder, label = (
        Finder([np.uint16(4000 * x.clip(0)) for x in (OTHER, PICTURE)], **QUICK),
        "=é;1 ",
    )
    finder.boxes, finder.labels, finder.unlike = [[], THREE], [[], [label] * 3], [[], RINGS[:2]]
    finder.save("work/marks.csv")
    (tmp_path / "work").rename(tmp_path / "moved")
    again = Finder.load("moved/marks.csv", **QUICK)
    assert again.labels == finder.labels
    for name in ("boxes", "unlike"):
        np.testing.assert_allclose(getattr(again, name)[1], getattr(finder, name)[1], atol=1e-6)

    flags = "--front-end gradients --rotations 0 --mirror --quiet --out cells.cjx"
    with pytest.raises(SystemExit, match="0"):
        main(f"train detector --annotations moved/marks.csv {flags}".split())
    trained = cj.load("cells.cjx").parse(OTHER)
    assert which(trained, OTHER_BOXES) == [None if x else label for x in OTHER_IS_RING]
    np.testing.assert_allclose(scores(trained), scores(again.parses[0]), atol=1e-3)
    with pytest.raises(SystemExit, match="1"):
        main(["evaluate", "cells.cjx", "moved/marks.csv"])
    assert "some objects have no box" in capsys.readouterr().err


def test_saving_replaces_only_its_own_file(tmp_path):
    np.save(tmp_path / "stack.npy", [PICTURE, OTHER])
    finder, table = Finder(tmp_path / "stack.npy"), tmp_path / "marks.csv"
    table.write_text("file,x,y,w,h,note\nstack.npy[1],5,5,20,20,mine\n")
    foreign = Finder.load(table)
    assert foreign.boxes == [[(5, 5, 20, 20)]]
    for other in (finder, foreign):
        with pytest.raises(FileExistsError, match="overwrite=True"):
            other.save(table)
    assert "mine" in table.read_text()
    finder.boxes = [[], [(1, 2, 30, 40)]]
    finder.save(table, overwrite=True)
    finder.save(table)
    Finder.load(table).save(table)
    assert table.read_text().splitlines()[1:] == [
        "stack.npy[0],,,,,,,0",
        "stack.npy[1],object,1,2,30,40,0,0",
    ]
    newer = Finder.load(table)
    newer.unlike = [[(1, 2, 30, 40)], []]
    newer.save(table)
    do(finder, "save", path=str(table), overwrite=False)
    assert (finder._notice["replaceable"], Finder.load(table).unlike) == (str(table), newer.unlike)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("boxes", [(5, 5, 20, 20)], "a list for each picture, and there are 2"),
        ("boxes", [[], [(500, 5, 20, 20)]], "image 1: .* is outside the picture"),
        ("boxes", [[(5, 5, 2, 2)], []], "under 4 pixels"),
        ("boxes", [[(5, 5, 0, 40)], []], "under 4 pixels"),
        ("unlike", [[(5, 5, np.nan, 2)], []], "must be finite"),
        ("labels", [["a", "b"], []], "needs a list of 1 labels"),
    ],
)
def test_unusable_marks_are_refused_and_change_nothing(name, value, message):
    finder = Finder([PICTURE, OTHER])
    finder.boxes = [THREE[:1], []]
    with pytest.raises(ValueError, match=message):
        setattr(finder, name, value)
    assert (finder.boxes, finder.unlike) == ([[tuple(THREE[0])], []], [[], []])


def test_marks_that_arrive_during_a_fit_are_kept(monkeypatch, fits):
    finder, fit = Finder(PICTURE, **QUICK), teaching.fit_detector
    has_begun, may_end = threading.Event(), threading.Event()

    def waiting(*arguments, **options):
        has_begun.set()
        assert may_end.wait(60)
        return fit(*arguments, **options)

    monkeypatch.setattr(teaching, "fit_detector", waiting)
    do(finder, "step", by=0)
    for box, label in zip([*THREE, *RINGS[:2]], ["cell"] * 3 + [None] * 2, strict=True):
        do(finder, "mark", False, picture=0, box=box.tolist(), label=label)
        assert has_begun.wait(60)
    assert (finder._working, len(finder._marked["marks"])) == ("Learning", 5)
    may_end.set()
    finder._worker.submit(int).result()
    assert (finder._working, finder._found["counts"], fits) == ("", [["cell", len(DISCS)]], [1, 3])
    doubts = [abs(x["probability"] - 0.5) for x in finder._found["doubtful"]]
    assert doubts == sorted(doubts) != []


def test_errors_show_in_place_and_lose_no_mark(tmp_path):
    Image.new("L", (80, 60)).save(tmp_path / "blank.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "blank.png").read_bytes()[:50])
    finder = Finder(tmp_path, **QUICK)
    do(finder, "step", by=0)
    do(finder, "mark", picture=0, box=[5, 5, 20, 20], label="")
    assert finder._notice["isError"]
    assert "blank in and around the boxes" in finder._notice["text"]
    assert (finder._working, finder.labels) == ("", [["object"], []])
    with pytest.raises(ValueError, match="blank"):
        finder.parses  # noqa: B018
    do(finder, "unmark", picture=0, box=[5, 5, 20, 20])
    assert (finder._notice, finder.boxes) == ({}, [[], []])
    do(finder, "step", by=1)
    assert "cut.png" in finder._notice["text"]
    do(finder, "step", by=1)
    assert (finder._notice, finder._picture["box"]) == ({}, [0, 0, 60, 80])


def test_a_dim_large_picture_is_stretched_shrunk_and_shown_in_detail(tmp_path):
    counts = np.full((300, 2 * MOST_SHOWN), 400, np.uint16)
    counts[100:200, 1000:1100], counts[5, 5] = 900, 65535
    tifffile.imwrite(tmp_path / "dim.tif", counts)
    album = Album(tmp_path / "dim.tif")
    whole, detail = album.view(0), album.view(0, (90.5, 990, 20, 40))
    shrunk, sharp = (np.array(Image.open(io.BytesIO(x["png"])))[..., 0] for x in (whole, detail))
    assert (shrunk.shape, shrunk[75, 525], shrunk[75, 100]) == ((150, MOST_SHOWN), 255, 0)
    assert detail["box"] == [90, 990, 21, 40]
    np.testing.assert_array_equal(sharp == 255, counts[90:111, 990:1030] == 900)


def test_boxing_an_object_again_replaces_its_mark_and_undo_goes_to_its_picture():
    finder = Finder([PICTURE, OTHER])
    finder._worker.submit = lambda *_: None  # Only the marks matter here.
    do(finder, "step", False, by=0)
    do(finder, "mark", False, picture=0, box=[10, 10, 18, 18], label="a")
    do(finder, "mark", False, picture=0, box=[8, 8, 22, 22], label="b")
    assert (finder.boxes[0], finder.labels[0]) == ([(8, 8, 22, 22)], ["b"])
    do(finder, "step", False, by=1)
    do(finder, "undo", False)
    assert (finder._picture["index"], finder._marked["marks"]) == (0, [[[10, 10, 18, 18], "a"]])


def test_boxes_that_are_moved_keep_their_classes():
    finder = Finder(PICTURE)
    finder.boxes, finder.labels, finder.unlike = [THREE], [np.array([7, 8, 9])], [RINGS[:1]]
    finder.boxes = finder.boxes
    finder.boxes = [np.round(THREE[::-1]) + 2]
    assert finder.labels == [["9", "8", "7"]]
    for _ in range(2):
        finder.undo()
    assert finder.unlike == [[]]


def test_undoing_the_removal_of_a_fitted_box_needs_no_fit(fits):
    finder = taught()
    finder.unlike = [RINGS[:2], []]
    before = finder.parses[0]
    finder.boxes = [THREE[1:], []]
    assert finder.model.quality.n_marks == 2
    finder.undo()
    assert (scores(finder.parses[0]), fits) == (scores(before), [3, 2])


def test_a_grey_picture_is_named_and_marking_it_fits_again():
    (colored, boxes), (other, others) = (shapes.discs(x, ["red"] * 6) for x in (0, 1))
    finder = Finder([colored, other[..., 0]], **QUICK | {"front_end": "color gradients"})
    finder.boxes = [boxes[:3], []]
    with pytest.raises(ValueError, match="image 1: the picture is grey"):
        finder.parses  # noqa: B018
    finder.boxes = [boxes[:3], others[:3]]
    assert which(finder.parses[1], others) == ["object"] * 6


def test_pictures_come_in_many_forms(tmp_path):
    np.save(tmp_path / "color.npy", np.dstack([PICTURE] * 3))
    for single in (tmp_path / "color.npy", np.dstack([PICTURE] * 6), Image.new("P", (180, 150))):
        album = Album(single)
        assert (len(album), album.shape(0), album.view(0)["box"]) == (
            1,
            (150, 180),
            [0, 0, 150, 180],
        )
    Image.new("L", (9, 9)).save(path := tmp_path / "a.png")
    for listed in (tmp_path.glob("*.png"), np.array([str(path)])):
        assert Album(listed).files == [str(path)]
    with pytest.raises(ValueError, match="comes twice"):
        Album([path, path])
    with pytest.raises(ValueError, match="gradeints"):
        Finder(PICTURE, front_end="gradeints")


def test_a_closed_finder_is_freed():
    finder = Finder(PICTURE)
    do(finder, "step", by=0)
    alive = weakref.ref(finder)
    finder.close()
    del finder
    gc.collect()
    assert alive() is None


def test_an_outline_encloses_its_own_pixels():
    from matplotlib.path import Path

    masks = np.zeros((12, 15), int)
    masks[0:4, 0:6], masks[2:9, 4:15], masks[11, 3] = 1, 2, 3
    middles = np.indices(masks.shape).reshape(2, -1).T[:, ::-1] + 0.5
    for number, text in enumerate(svg_outlines(masks, 3), start=1):
        corners = np.array(text[1:-1].split(), float).reshape(-1, 2)
        assert (Path(corners).contains_points(middles) == (masks == number).ravel()).all()


def test_its_first_model_is_that_of_fit_detector():
    marks = {"boxes": [THREE], "exhaustive": False, "progress": False}
    model = models.fit_detector(jax.random.key(0), [PICTURE], **marks, **QUICK)
    assert scores(taught().parses[1]) == scores(model.parse(OTHER))
