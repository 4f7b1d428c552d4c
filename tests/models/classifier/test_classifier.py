import datetime
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
import twin

import compjax as cj
from compjax import inference, models, plots
from compjax.core.poses import Pose
from compjax.models.classifier.movable_parts import score_crops
from compjax.scenes.chart.inside import inside_pass
from compjax.scenes.survey import survey

FIXTURES = Path(__file__).parents[2] / "fixtures"
DIGITS, LABELS = cj.datasets.digits()
TRUTH = twin.smooth_noise(0, (2, 7, 8))
IMAGES, KINDS, _ = twin.planted(0, TRUTH, 60, (12, 13))
SIZES = {"n_templates": 1, "shape": (7, 8), "progress": False}
WHOLE = {"method": "whole", **SIZES}


@pytest.mark.slow
def test_bending_templates_beat_nearest_neighbours(classifier):
    test, truth = DIGITS[1000:1080], LABELS[1000:1080]
    nearest = np.square(test[:, None] - DIGITS[:10]).sum(axis=(2, 3)).argmin(axis=1)
    assert np.mean(classifier.predict(test) == truth) > np.mean(LABELS[nearest] == truth) + 0.2


@pytest.mark.slow
def test_two_examples_a_class_give_honest_probabilities(key):
    classifier = models.fit_classifier(key, DIGITS[:20], LABELS[:20], front_end="gradients")
    probabilities = classifier.predict_proba(DIGITS[1000:1400])
    accuracy = np.mean(probabilities.argmax(axis=1) == LABELS[1000:1400])
    assert accuracy > 0.8
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)


def test_size_gain_and_colour_make_no_difference(classifier):
    unseen = DIGITS[1000:1080]
    larger = [np.kron(x, np.ones((2, 2)))[..., None] * [200, 100, 50] + 9 for x in unseen]
    assert np.mean(classifier.predict(larger) == classifier.predict(unseen)) >= 0.9
    assert np.isfinite(classifier.predict_proba(np.zeros((1, 28, 28)))).all()


@pytest.mark.slow
def test_stored_movable_parts_get_the_parsers_own_coarse_score():
    grammar = cj.load(FIXTURES / "movable_parts_v1.cjx").model.grammar
    picture = np.pad(DIGITS[50], 2)
    zero = cj.Grammar({name: kind for name, kind in grammar.kinds.items() if name[0] == "0"})
    _, lattice, _, evidence = survey(zero, picture, [Pose()])
    fill = jax.jit(inside_pass, static_argnames="best")
    dense = fill(zero.tables, lattice, evidence.log_ratio, best=True).inside[-1, 0]
    alone = score_crops(zero, zero.viewer.front_end(picture[None]))["0"]
    assert alone[0] == pytest.approx(float(dense[8, 8]), rel=1e-3)


@pytest.mark.parametrize(
    "names", [("cat", "$dog$"), (3, "3"), ((1, 2), None), (True, datetime.date(2020, 1, 1))]
)
def test_labels_of_any_kind(key, names):
    labels = [names[kind] for kind in KINDS]
    classifier = models.fit_classifier(key, IMAGES[:40], labels[:40], **WHOLE)
    assert classifier.predict(IMAGES[40:]).tolist() == labels[40:]
    ticks = plots.classes(classifier).get_yticklabels()
    assert {tick.get_text() for tick in ticks} == set(map(str, names))


@pytest.mark.slow
def test_the_decision_is_by_each_class_mixtures_likelihood(key):
    classifier = models.fit_classifier(key, IMAGES, KINDS, temperature=50, **WHOLE)
    alone = inference.fit_templates(key, IMAGES[KINDS == 1], overhang=0, **SIZES).model
    ratios = classifier.log_ratio(IMAGES)
    np.testing.assert_allclose(ratios[:, 1], alone.log_ratio(IMAGES), atol=0.1)
    expected = 1 / (1 + np.exp((ratios[:, 0] - ratios[:, 1]) / 50))
    np.testing.assert_allclose(classifier.predict_proba(IMAGES)[:, 1], expected, rtol=1e-4)


@pytest.mark.slow
def test_half_splits_tell_signal_from_noise(key):
    assert models.half_splits(key, IMAGES, KINDS, splits=2, **WHOLE).tolist() == [1, 1]
    meaningless = models.half_splits(key, IMAGES, np.arange(60) < 20, splits=6, **WHOLE)
    assert meaningless.mean() == pytest.approx(0.5, abs=0.15)


def test_format_1_of_both_forms_still_classifies():
    assert cj.load(FIXTURES / "classifier_v1.cjx").predict(IMAGES).tolist() == KINDS.tolist()
    assert cj.load(FIXTURES / "movable_parts_v1.cjx").predict(DIGITS[10:12]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("labels", "message"),
    [(KINDS[1:], "60 images but 59 labels"), ([1] * 60, "two classes"), ([np.nan] * 60, "image 0")],
)
def test_bad_labels_are_refused(key, labels, message):
    with pytest.raises(ValueError, match=message):
        models.fit_classifier(key, IMAGES, labels)


@pytest.mark.parametrize("call", [models.fit_classifier, models.half_splits])
@pytest.mark.parametrize("keyword", ["n_templates", "shape", "scales", "devices", "movable_parts"])
def test_a_keyword_does_not_choose_the_method(key, call, keyword):
    with pytest.raises(ValueError, match=f'takes no {keyword}; leave it out, .* method="whole"'):
        call(key, IMAGES, KINDS, **{keyword: 1})


@pytest.mark.parametrize("shape", [(4, 30), (4, 9, 9, 9)])
def test_series_and_volumes_ask_for_whole_templates(key, shape):
    with pytest.raises(ValueError, match='series or volumes, pass method="whole"'):
        models.fit_classifier(key, np.random.default_rng(0).random(shape), [0, 0, 1, 1])


def test_whole_templates_are_sure_of_real_classes_and_unsure_of_random_ones(key):
    for labels, least, most in ((KINDS, 0.95, 1), (np.arange(60) // 10 % 2, 0.5, 0.7)):
        classifier = models.fit_classifier(key, IMAGES[:40], labels[:40], **WHOLE)
        assert least <= classifier.predict_proba(IMAGES[40:]).max(axis=1).mean() <= most


def test_whole_templates_overhang_only_when_asked(key):
    options = WHOLE | {"max_steps": 0, "temperature": 1.0}
    usual = models.fit_classifier(key, IMAGES, KINDS, **options)
    asked = models.fit_classifier(key, IMAGES, KINDS, overhang=1, **options)
    assert [x.model[0].poses.overhang for x in (usual, asked)] == [0, (1, 1)]


def test_labels_that_are_bytes_are_saved(classifier, tmp_path):
    named = replace(classifier, classes=tuple(b"digit %d" % digit for digit in range(10)))
    cj.save(tmp_path / "named.cjx", named)
    assert cj.load(tmp_path / "named.cjx").classes == named.classes


def test_a_bad_image_is_named_by_its_place_among_all(key):
    with pytest.raises(ValueError, match="image 5: at 4x4"):
        models.fit_classifier(key, [*IMAGES[:5], np.eye(4)], KINDS[:6], **WHOLE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "parts"}, 'method must be "exemplars" or "whole"'),
        ({"front_end": "edges"}, "a front end is a function or one of"),
        ({"rotations": "all"}, 'rotations must be "any" or degrees'),
        ({"rotations": []}, "rotations must be one or more"),
    ],
)
def test_bad_options_are_refused(key, options, message):
    with pytest.raises(ValueError, match=message):
        models.fit_classifier(key, IMAGES, KINDS, **options)


def test_blank_examples_are_refused(key):
    with pytest.raises(ValueError, match="blank"):
        models.fit_classifier(key, np.ones((4, 9, 9)), [0, 0, 1, 1])


def test_it_says_which_front_end_it_has(classifier):
    assert f"bending templates on {classifier.front_end.name}" in repr(classifier)
    assert cj.load(FIXTURES / "classifier_v1.cjx").front_end is None
    assert cj.load(FIXTURES / "movable_parts_v1.cjx").front_end.name == "gradients"
