"""What an inspector says of drawn trays and of surfaces."""

from dataclasses import replace

import numpy as np
import pytest
import trays
from PIL import Image
from trays import FREE, PLACES, jumble, moved, tray, where

import compjax as cj
from compjax import models, plots
from compjax.inference import FitWarning
from compjax.models.inspector import training
from compjax.models.inspector.posing import View, fit_frame

FAULTS = {
    "missing": ({"without": PLACES[3]}, PLACES[3]),
    "misplaced": ({"extra": "washer"}, FREE),
    "unlike": ({"extra": "stain"}, FREE),
}
POSES = [(0, (0, 0)), (-11, (14, -19))]


def fit(key, pictures, **options):
    return models.fit_inspector(key, pictures, progress=False, **options)


def assert_found(report, kind, place, within=12):
    first = report.findings[0]
    assert (report.faulty, first.kind) == (True, kind)
    assert np.add(first.box[:2], np.divide(first.box[2:], 2)) == pytest.approx(place, abs=within)
    assert max(first.box[2:]) < 7 * within
    peak = np.unravel_index(report.map.argmax(), report.map.shape)
    assert peak == pytest.approx(place, abs=1.5 * within)


@pytest.mark.parametrize("pose", [*POSES, (17, (-9, 6))])
def test_a_good_tray_is_good_wherever_it_lies(inspector, pose):
    report = inspector.inspect(moved(tray(11), *pose))
    assert (report.faulty, report.findings, report.map.shape) == (False, (), (256, 256))
    assert 0.5 < report.score < inspector.threshold
    assert "good" in repr(report)


@pytest.mark.parametrize("pose", POSES)
@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_is_named_and_boxed_in_the_picture_s_own_pixels(inspector, kind, pose):
    change, place = FAULTS[kind]
    assert_found(inspector.inspect(moved(tray(12, **change), *pose)), kind, where(place, *pose))


def test_a_part_that_has_moved_is_missing_here_and_misplaced_there(inspector):
    findings = inspector.inspect(tray(13, without=PLACES[0], extra="washer")).findings
    assert sorted(x.kind for x in findings) == ["misplaced", "missing"]


@pytest.mark.parametrize(
    "picture",
    [
        np.zeros((256, 256, 3)),
        np.random.default_rng(0).random((90, 300)),
        cj.datasets.photos()[1],
        trays.draw(0, []),
        np.rot90(tray(14), 2),
        moved(tray(14), 0, (-58, -58)),
        np.ones((1, 1)),
    ],
    ids=["blank", "noise", "photograph", "empty tray", "upside down", "cut off", "one pixel"],
)
def test_a_picture_without_the_whole_object_is_faulty(inspector, picture):
    report = inspector.inspect(picture)
    boxes = np.array([x.box for x in report.findings])
    assert report.faulty
    assert (boxes[:, :2] >= 0).all()
    assert (boxes[:, 2:] > 0).all()
    assert (boxes[:, :2] + boxes[:, 2:] <= np.add(picture.shape[:2], 1e-3)).all()
    assert plots.inspection(report, picture).get_title().startswith("Faulty")


def test_units_depth_alpha_and_a_hot_pixel_do_not_matter(inspector, tmp_path):
    picture = tray(15, extra="nut")
    hot = picture.astype(np.uint16) * 3 + 900
    hot[5, 5] = 65535
    Image.fromarray(picture).convert("RGBA").save(tmp_path / "a.png")
    forms = picture / 255, picture * 1e-3 + 1e4, hot, tmp_path / "a.png"
    expected = inspector.inspect(picture).score
    assert [inspector.inspect(x).score for x in forms] == pytest.approx([expected] * 4, rel=0.02)


def test_another_size_is_another_resolution_or_a_wider_view(inspector):
    for change, faulty in (({}, False), ({"without": PLACES[3]}, True)):
        picture = tray(16, **change)
        finer = inspector.inspect(Image.fromarray(picture).resize((768, 768)))
        wider = inspector.inspect(np.pad(picture, [(30, 60), (70, 40), (0, 0)], "edge"))
        assert (finer.faulty, wider.faulty) == (faulty, faulty)
    assert_found(finer, "missing", np.multiply(PLACES[3], 3), within=36)
    assert_found(wider, "missing", np.add(PLACES[3], (30, 70)))
    assert not wider.map[:15].any()


def test_the_rate_moves_the_threshold_and_what_is_promised(inspector):
    strict, lax = inspector.with_false_alarms(0.001), inspector.with_false_alarms(0.4)
    assert strict.threshold > inspector.threshold > lax.threshold
    assert [x.promised_false_alarms for x in (strict, inspector, lax)] == [0.2, 0.2, 0.4]
    assert "aims at 5% of false alarms, but can promise only 20%" in str(inspector)
    assert "promises at most 40%" in str(lax)
    assert strict.inspect(tray(11)).threshold == strict.threshold


def test_parts_of_two_kinds_of_good_picture_must_go_together(key):
    def kit(seed, upper, lower):
        kinds = [upper] * 5 + ["wedge", lower]
        return trays.draw(seed, [(x, *place) for x, place in zip(kinds, PLACES, strict=True)])

    with pytest.warns(FitWarning, match="promise only 20%; that rate takes 24 pictures"):
        model = fit(
            key, [kit(x, *[("washer", "nut")[x % 2]] * 2) for x in range(4)], false_alarms=0.04
        )
    assert not any(model.inspect(kit(9, x, x)).faulty for x in ("washer", "nut"))
    report = model.inspect(kit(9, "washer", "nut"))
    assert_found(report, report.findings[0].kind, PLACES[-1])


def test_a_surface_with_no_layout_is_judged_up_to_its_edges(key):
    rng = np.random.default_rng(0)
    *good, other = rng.random((5, 1, 128)) + 0.2 * rng.random((5, 128, 128))  # Brushed metal.
    model = fit(key, good)
    assert not model.inspect(other).faulty
    other[3:5, 90:] = 0
    report = model.inspect(other)
    assert report.map.min() > 0
    assert_found(report, "unlike", (4, 109))


def test_good_pictures_at_any_angle_allow_any_angle():
    angles = [0, 100, -140, 47]
    views = [View.of(moved(tray(seed), x, (3 * seed, -5)), True) for seed, x in enumerate(angles)]
    frame, places = fit_frame(views, None)
    found = [np.degrees(np.arctan2(x.matrix[0, 1, 0], x.matrix[0, 0, 0])) for x in places]
    assert frame.any_angle
    assert found == pytest.approx(angles, abs=1.5)
    middles = np.vstack([x.center for x in places]) - [(3 * seed, -5) for seed in range(4)]
    assert middles == pytest.approx(np.full((4, 2), 128), abs=4)
    assert not fit_frame(views, False)[0].any_angle


@pytest.mark.slow
def test_one_good_picture_or_copies_of_it_is_enough_but_promises_nothing(key, real_weights):
    model = fit(key, [tray(0)] * 3)
    assert (model.promised_false_alarms, "can promise nothing" in str(model)) == (1, True)
    assert not model.inspect(moved(tray(1), 5, (8, 3))).faulty
    absent = trays.draw(1, []), np.zeros((99, 99)), cj.datasets.photos()[1]
    assert all(model.inspect(x).faulty for x in (*absent, tray(1, extra="stain")))


@pytest.mark.slow
def test_shots_of_one_still_scene_allow_its_noise(key):
    *shots, other = tray(0) + np.random.default_rng(0).normal(0, 0.3, (5, 256, 256, 3))
    model = fit(key, shots)
    assert not model.inspect(other).faulty
    assert model.inspect(tray(0, without=PLACES[1])).faulty


@pytest.mark.slow
def test_pictures_past_the_last_layout_set_the_threshold_and_an_odd_one_is_named(key, monkeypatch):
    monkeypatch.setattr(training, "_MOST_LAYOUTS", 4)
    pictures = [*map(tray, range(6)), trays.draw(0, [])]
    with pytest.warns(FitWarning, match="unlike the rest.*the first in image 6"):
        model = fit(key, pictures)
    assert (len(model.layouts.cells), model.good_scores.argmax()) == (4, 6)
    assert model.threshold >= model.good_scores[6] * 0.999


@pytest.mark.slow
def test_a_function_of_the_user_s_serves_and_is_passed_again(key, tmp_path):
    def colors(picture):
        return picture

    cj.save(tmp_path / "m.cjx", fit(key, list(map(tray, range(4))), front_end=colors))
    model = cj.load(tmp_path / "m.cjx", front_end=colors)
    assert not model.inspect(tray(9)).faulty
    assert_found(model.inspect(tray(9, without=PLACES[3])), "missing", PLACES[3])


@pytest.mark.slow
def test_the_network_counts_parts_that_lie_anywhere(key, real_weights, tmp_path):
    cj.save(tmp_path / "m.cjx", fit(key, list(map(jumble, range(8)))))
    model = cj.load(tmp_path / "m.cjx")
    assert model.front_end.name == "dinov2"
    assert not any(model.inspect(jumble(seed)).faulty for seed in (20, 21, 22))
    fewer = model.inspect(jumble(23, trays.KINDS[2:]))
    more = model.inspect(jumble(24, [*trays.KINDS, "nut", "nut"]))
    assert [x.findings[0].kind for x in (fewer, more)] == ["missing", "misplaced"]


@pytest.mark.parametrize(
    ("pictures", "options", "message"),
    [
        ([], {}, "no images"),
        ([tray(0), np.zeros((9, 9))], {}, "image 1: it is blank"),
        ([tray(0), np.eye(5)], {}, "image 1: 5x5 is under 8"),
        ([tray(0)], {"false_alarms": 5}, "share above 0 and below 1"),
        ([tray(0)], {"false_alarms": np.nan}, "share above 0 and below 1"),
        ([tray(0)], {"front_end": "sift"}, "a front end is"),
    ],
)
def test_bad_input_is_named(key, pictures, options, message):
    with pytest.raises(ValueError, match=message):
        fit(key, pictures, **options)


def test_a_file_whose_fields_disagree_is_refused(inspector, tmp_path):
    short = replace(inspector.layouts, metric=inspector.layouts.metric[1:])
    cj.save(tmp_path / "m.cjx", replace(inspector, layouts=short))
    with pytest.raises(ValueError, match="the shape of metric"):
        cj.load(tmp_path / "m.cjx")


def test_a_report_is_not_drawn_on_another_picture(inspector):
    with pytest.raises(ValueError, match="the picture is 9x9, but the report is of one of 256x256"):
        plots.inspection(inspector.inspect(tray(11)), np.eye(9))
