import itertools
from dataclasses import asdict

import jax.numpy as jnp
import numpy as np
import pytest
import twin
from scipy import signal

from compjax.inference import FitWarning, Status, em_step, fit_templates
from compjax.inference.templates import fitting, resident
from compjax.inference.templates.search import best_columns

TRUTH = twin.smooth_noise(0, (3, 7, 8))
IMAGES = twin.planted(0, TRUTH, 60, (12, 13))[0]


def fit(key, images=IMAGES, n_templates=3, shape=(7, 8), **options):
    return fit_templates(key, images, n_templates, shape, progress=False, **options)


def recovery(truth, model):
    learned = np.asarray(model.templates)
    return min(
        max(signal.correlate(a, b).max() for b in learned) / np.linalg.norm(a) for a in truth
    )


def test_planted_templates_places_and_labels_come_back(key):
    result = fit(key, keep_history=True)
    unseen, labels, centers = twin.planted(1, TRUTH, 60, (12, 13))
    pose = result.model.align(unseen)
    assert result.converged
    assert (np.diff(result.objective) >= 0).all()
    assert len(result.history) == len(result.objective) == result.steps + 1
    np.testing.assert_array_equal(result.history[-1].templates, result.model.templates)
    assert recovery(TRUTH, result.model) > 0.98
    assert len(set(zip(labels, pose.template.tolist(), strict=True))) == 3
    np.testing.assert_array_equal(pose.center, centers)


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "size"), [((20,), (40,)), ((4, 5, 4), (7, 7, 7))])
def test_series_and_volumes_of_different_sizes(key, shape, size):
    truth = twin.smooth_noise(1, (2, *shape))
    images = [
        np.pad(image, (0, index % 3), mode="mean")
        for index, image in enumerate(twin.planted(0, truth, 40, size, noise=0.3)[0])
    ]
    assert recovery(truth, fit(key, images, 2, shape).model) > 0.95


@pytest.mark.slow
def test_a_coarse_masked_colour_template(key):
    truth = np.moveaxis(twin.smooth_noise(0, (3, 6, 6)), 0, -1)
    enlarged = truth.repeat(2, axis=0).repeat(2, axis=1)
    images = twin.planted(0, enlarged[None], 20, (16, 16, 3))[0]
    mask = np.arange(36).reshape(6, 6) > 2
    (template,) = fit(key, images, 1, (6, 6), scales=[2], mask=mask).model.templates
    assert (template[~mask] == 0).all()
    assert twin.correlation(template[mask], truth[mask]) > 0.95


@pytest.mark.parametrize(("dtype", "most"), [(np.float32, 10), (np.float64, 1e3)])
def test_each_images_gain_and_offset_do_not_change_the_fit(key, dtype, most):
    rng = np.random.default_rng(0)
    gains, offsets = most ** rng.uniform(-1, 1, (60, 1, 1)), rng.uniform(-most, most, (60, 1, 1))
    plain, changed = fit(key), fit(key, (gains * IMAGES + offsets).astype(dtype))
    # A last step that gains only a rounding error may be kept by one fit and not by the other.
    assert abs(changed.steps - plain.steps) <= 1
    steps = np.arange(max(changed.steps, plain.steps) + 1)
    traces = (np.take(x.objective, steps, mode="clip") for x in (changed, plain))
    np.testing.assert_allclose(*traces, rtol=1e-5)
    unseen = twin.planted(1, TRUTH, 60, (12, 13))[0]
    np.testing.assert_allclose(
        changed.model.log_ratio(unseen), plain.model.log_ratio(unseen), rtol=1e-4
    )


def test_a_negative_start_is_turned_over(key):
    model = fit(key, start=-TRUTH).model
    assert recovery(TRUTH, model) > 0.98
    assert (model.law.mean > 0.8).all()


def test_an_empty_template_is_reseeded(key):
    result = fit(key, start=np.stack([TRUTH[0], TRUTH[1] + TRUTH[2], 0 * TRUTH[0]]))
    assert (np.diff(result.objective) >= 0).all()
    np.testing.assert_allclose(result.model.weights, 1 / 3, atol=0.01)


def test_restarts_keep_the_best(key, monkeypatch):
    restarts, run_em = [], fitting.run_em
    monkeypatch.setattr(fitting, "run_em", lambda *x: restarts.extend(run_em(*x)) or restarts)
    result = fit(key, start="random", restarts=4, max_steps=2)
    ends = {each.objective[-1] for each in restarts}
    assert (len(ends), result.objective[-1], result.status) == (4, max(ends), Status.MAX_STEPS)


@pytest.mark.parametrize("images", [IMAGES[:3], np.zeros((3, 12, 13)), IMAGES[[0, 0, 0]]])
@pytest.mark.filterwarnings("ignore:.*explain no image")
def test_lone_constant_and_repeated_images_give_a_finite_model(key, images):
    result = fit(key, images)
    assert result.converged
    assert np.isfinite(result.model.log_ratio(IMAGES)).all()
    assert (result.model.law.rate < 100).all()


@pytest.mark.parametrize(("error", "status"), [(jnp.nan, "NOT_FINITE"), (-99, "NOT_MONOTONE")])
def test_a_broken_step_keeps_the_last_sound_model(key, monkeypatch, error, status):
    calls = itertools.count()

    def broken(*arguments, **options):
        model, info = em_step(*arguments, **options)
        return model, info._replace(objective=info.objective + (error if next(calls) > 1 else 0))

    sound = fit(key, start=TRUTH + 1.0 * TRUTH[::-1, ::-1], max_steps=1)
    monkeypatch.setattr(resident, "em_step", broken)
    with pytest.warns(FitWarning, match="at step 2"):
        result = fit(key, start=TRUTH + 1.0 * TRUTH[::-1, ::-1])
    assert result.status == Status[status]
    np.testing.assert_array_equal(result.model.templates, sound.model.templates)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_templates": 61}, "61 templates are more than the 60 images"),
        ({"n_templates": 0}, "n_templates must be"),
        ({"shape": (13, 8)}, "image 0: at 12x13 it is smaller than the template"),
        ({"shape": (1, 2)}, "a correlation needs 4"),
        ({"law": "normal"}, "law must be"),
        ({"null": "pink"}, "null must be"),
        ({"start": "best"}, "start must be"),
        ({"start": TRUTH[:2]}, "start must be"),
    ],
)
def test_bad_settings_are_refused(key, options, message):
    with pytest.raises(ValueError, match=message):
        fit(key, **options)


def test_both_calls_hand_on_every_setting_under_its_own_name(key, monkeypatch):
    seen = []
    monkeypatch.setattr(fitting, "_fit_sets", lambda *x, **_: seen.append(x[2]) or [None])
    named = {name: name for name in ("n_templates", "shape", *fit_templates.__kwdefaults__)}
    fit_templates(key, IMAGES, **named)
    fitting.fit_template_mixtures(key, [IMAGES], **named)
    found = [{k: v for group in asdict(x).values() for k, v in group.items()} for x in seen]
    assert found == [named, named]


def test_a_swap_mends_a_greedy_choice():
    generalist_and_specialists = np.array([[6, 10, 0], [6, 0, 10.0]])
    assert sorted(best_columns(generalist_and_specialists, 2)) == [1, 2]
