import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from drawn_plates import plate
from scipy import special

import compjax as cj
from compjax import inference
from compjax.models.reader.spelling import likeliest_readings, spelling_grammar


def checks(x):
    return (x["1"].choice + x["2"].choice) % 10 == x["3"].choice


def test_readings_are_weighed_as_enumeration_says():
    alphabet, rule = "0123456789AB", cj.Constraint("DDD", attribute=checks, target=[0.2, 0.8])
    spelling = inference.perturb(spelling_grammar(alphabet, ["DDD", "LD"]), [rule]).model
    log_probs = special.log_softmax(3 * np.random.default_rng(0).normal(size=(3, 10)), axis=1)
    padded = np.pad(log_probs, [(0, 0), (0, 2)], constant_values=-np.inf)
    readings, scores = likeliest_readings(spelling, alphabet, "DDD", padded)
    found = dict(zip(map(tuple, readings.tolist()), scores, strict=True))
    for a, b, c in itertools.product(range(10), repeat=3):
        factor = 0.8 / 0.1 if (a + b) % 10 == c else 0.2 / 0.9
        expected = log_probs[range(3), (a, b, c)].sum() + np.log(factor)
        assert found[a, b, c] == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
def test_a_check_digit_mends_a_character_and_is_stored(key, reader, tmp_path):
    plain = replace(reader, formats=("DDD",), format_weights=(1.0,))
    strict = plain.constrained(key, [cj.Constraint("DDD", attribute=checks, target=[0, 1])])
    cj.save(tmp_path / "reader.cjx", strict)
    strict = cj.load(tmp_path / "reader.cjx", attributes=[checks])
    blend = 0.55 * np.asarray(plate("358")) + 0.45 * np.asarray(plate("368"))
    blend[:, 64:] = np.asarray(plate("369"))[:, 64:]
    doubtful, mended = (x.parse(blend, n_objects=1).objects[0] for x in (plain, strict))
    assert (doubtful.text, mended.text) == ("359", "369")
    assert mended.parts["2"].text == next(iter(mended.parts["2"].alternatives)) == "6"


def test_a_constraint_names_a_format_and_reads_characters(key):
    reader = cj.load(Path(__file__).parents[2] / "fixtures" / "reader_v1.cjx")
    with pytest.raises(ValueError, match="one of the formats"):
        reader.constrained(key, [cj.Constraint("plate", attribute=checks, target=[0, 1])])
    rule = cj.Constraint(reader.formats[0], attribute=lambda x: x["1"].present, target=[0, 1])
    with pytest.raises(ValueError, match="reads only"):
        reader.constrained(key, [rule])
