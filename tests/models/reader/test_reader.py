import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from drawn_plates import FONT, plate, scene
from matplotlib.font_manager import findfont
from PIL import ImageOps

import compjax as cj
from compjax import models, plots
from compjax.models.reader.glyphs import example_style
from compjax.models.reader.lines import READING, Line
from compjax.models.reader.model import as_unit_grey
from compjax.models.reader.training import align

PHOTO = cj.datasets.photos()[3][:200, :300]
SAVED = Path(__file__).parents[2] / "fixtures" / "reader_v1.cjx"


def texts(reader, picture, **options):
    return [node.text for node in reader.parse(np.asarray(picture), **options).objects]


@pytest.mark.slow
def test_fonts_alone_read_clean_plates(reader):
    assert texts(reader, plate("KXT 4729")) == ["KXT4729"]
    assert texts(reader, ImageOps.invert(plate("B58-HZ3", squeeze=0.65))) == ["B58HZ3"]
    assert texts(reader, plate("6PRE2", findfont("DejaVu Sans"))) == ["6PRE2"]


@pytest.mark.slow
def test_characters_have_boxes_and_alternatives(reader):
    picture = np.asarray(plate("KXT4729"))
    found = reader.parse(picture)
    (best,) = found.objects
    for place, character in enumerate("KXT4729"):
        node = best.parts[str(place + 1)]
        assert node.box == pytest.approx((15, 16 + 24 * place, 29, 24), abs=4)
        assert next(iter(node.alternatives)) == node.text == character
    assert best.probability > 0.9
    assert json.loads(found.to_json())["objects"][0]["parts"]["1"]["alternatives"]["K"] > 0.9
    assert found.draw(picture).texts[0].get_text().startswith("1: KXT4729")
    assert not texts(reader, picture, scales=[1], threshold=best.score + 20)


@pytest.mark.slow
def test_a_doubtful_character_lowers_the_confidence(reader):
    blend = np.mean([plate("KXE4729"), plate("KXF4729"), plate("KXF4729")], axis=0)
    blend[:, 64:88] = 0.5 * blend[:, 64:88] + 0.5 * np.asarray(plate("KXP4729"))[:, 64:88]
    (clean,), (doubtful,) = (
        reader.parse(x, [0.9]).objects for x in (np.asarray(plate("KXF4729")), blend)
    )
    assert {"F", "P"} <= doubtful.parts["3"].alternatives.keys()
    assert doubtful.probability < clean.probability


@pytest.mark.slow
def test_a_scene_has_tilted_plates_and_clutter(reader):
    placed = (
        (plate("HT3 957"), 10, 5, 7),
        (plate("24CA8"), 130, 125, -5),
        (plate("R64"), 195, 55, 0),
    )
    found = reader.parse(scene(PHOTO, *placed), [0.8, 0.95])
    assert sorted(node.text for node in found.objects) == ["24CA8", "HT3957"]
    assert "R64" in [node.text for node in found.clutter]
    assert not texts(reader, PHOTO, scales=[0.5, 0.8])


@pytest.mark.slow
def test_more_plates_are_read_than_one_search_has_room_for(reader, monkeypatch):
    monkeypatch.setattr("compjax.models.reader.model._LINES_IN_A_SCENE", 4)
    written = [f"K{7 * index + 345}" for index in range(6)]
    placed = [(plate(text), 10, 10 + 70 * row, 0) for row, text in enumerate(written)]
    picture = scene(np.full((430, 150), 0.5), *placed)
    assert sorted(texts(reader, picture, scales=[0.9])) == written


@pytest.mark.slow
def test_a_turned_and_mirrored_plate_is_read_when_that_is_asked_for(reader):
    picture = np.rot90(np.asarray(plate("KXT4729"))[:, ::-1])
    (found,) = reader.parse(picture, [0.9], rotations=(0, 90), mirror=True).objects
    assert (found.text, found.mirrored) == ("KXT4729", True)
    assert found.rotation == pytest.approx(90, abs=2)
    assert found.parts["1"].center == pytest.approx((28, 29.5), abs=4)


@pytest.mark.slow
def test_the_number_of_plates_may_be_given(reader):
    picture = scene(PHOTO, (plate("HT3 957"), 10, 5, 0), (plate("24CA8"), 130, 125, 0))
    assert texts(reader, picture, scales=[0.9], n_objects=1) == ["HT3957"]
    assert texts(reader, picture, scales=[0.9], n_objects=0) == []


@pytest.mark.slow
def test_a_format_decides_between_letter_and_digit(reader):
    strict = replace(reader, formats=("LLDD",), format_weights=(1.0,))
    assert texts(strict, plate("AOO7"), scales=[0.9]) == ["AO07"]


@pytest.mark.slow
def test_the_perturbation_prefers_even_spacing(reader):
    tidy = np.asarray(plate("KXT4729"))
    ragged = tidy.copy()
    for left in (40, 88, 136):
        ragged[8:52, left : left + 24] = np.roll(tidy[8:52, left : left + 24], 3, axis=0)
    gaps = [
        np.subtract(*(model.parse(x, [0.9]).objects[0].score for x in (tidy, ragged)))
        for model in (reader, reader.unperturbed())
    ]
    assert gaps[0] > gaps[1] + 2


@pytest.mark.slow
def test_alignment_finds_each_character_of_a_text(reader):
    crop = as_unit_grey(np.asarray(plate("KX 472")))
    aligned = align(reader, crop, "KX472", None)
    assert aligned.centers[:, 1] == pytest.approx(27.5 + 24 * np.array([0, 1, 3, 4, 5]), abs=2.5)
    assert align(reader, crop, "MMMMMMMM", None) is None


@pytest.mark.slow
def test_crops_teach_another_alphabet_and_its_layout(key):
    codes = ["ЖД47Я", "7ЯЖ4Д", "Д7Я4Ж"]
    crops = [np.asarray(plate(code, squeeze=0.8)) for code in codes]
    few = {"fonts": [FONT], "background": [PHOTO], "rounds": 1, "progress": False}
    learned = models.fit_reader(key, crops, codes, **few)
    assert (learned.alphabet, learned.formats) == ("47ДЖЯ", ("?????",))
    assert learned.aspects == pytest.approx([0.8 * 24 / 29], rel=0.12)
    assert texts(learned, plate("Я44ДЖ", squeeze=0.8)) == ["Я44ДЖ"]


@pytest.mark.slow
def test_a_saved_reader_opens_and_is_drawn():
    saved = cj.load(SAVED)
    assert texts(saved, plate("7447")) == ["7447"]
    assert [text.get_text() for text in plots.glyphs(saved).texts] == ["4", "7"]


@pytest.mark.slow
@pytest.mark.parametrize("picture", [np.zeros((40, 90)), np.eye(3), np.ones((1, 200))])
def test_blank_and_tiny_pictures_hold_no_plate(reader, picture):
    assert not texts(reader, picture)


def test_a_view_undoes_its_line():
    line, picture = Line((40.0, 70.0), 30, 25, angle=10, slant=0.1), np.zeros((90, 160), np.float32)
    picture[29:32, 99:102] = 1
    peak = np.unravel_index(line.view(READING, picture).argmax(), READING.view)
    assert line.in_picture(READING, peak) == pytest.approx((30, 100), abs=1.3)


def test_examples_of_either_shade_give_one_glyph():
    dark = np.asarray(plate("K"))[8:52, 8:48]
    first, second = example_style({"K": [dark, 255 - dark]}, "K")["K"]
    np.testing.assert_allclose(first, second, atol=1e-5)
    assert first.max() > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crops": [PHOTO]}, "both crops and texts"),
        ({"crops": [PHOTO], "texts": ["A", "B"]}, "1 crops do not match 2 texts"),
        ({"crops": [PHOTO], "texts": ["A" * 13]}, "image 0.*1 to 12 characters"),
        ({"crops": [PHOTO], "texts": ["AB"], "alphabet": "A"}, "'B', which the alphabet lacks"),
        ({"crops": [PHOTO], "texts": ["A-1"], "format": "LD"}, "image 0.*does not follow LD"),
        ({"format": "LLX"}, "not 'LLX'"),
        ({"format": "LD", "alphabet": "123"}, "nothing for the L"),
        ({"alphabet": "A漢"}, "no font or example shows '漢'"),
        ({"fonts": [__file__]}, "not a TrueType"),
        ({"examples": {"A": [np.ones((9, 9))]}}, "example of 'A' is blank"),
    ],
)
def test_bad_training_input_is_refused(key, options, message):
    with pytest.raises(ValueError, match=message):
        models.fit_reader(key, **options)


@pytest.mark.slow
def test_bad_parsing_input_is_refused(reader):
    with pytest.raises(ValueError, match="NaN"):
        reader.parse(np.full((40, 90), np.nan))
    with pytest.raises(ValueError, match="too small to read"):
        reader.parse(PHOTO, [0.05])
