"""Fits that register: what they learn, and that every way of running them gives the same."""

import bent
import jax
import numpy as np
import pytest
import twin
from scipy import ndimage

import compjax as cj
from compjax import inference, plots
from compjax.inference.templates import corpus

pytestmark = pytest.mark.usefixtures("quick_compilation")

PATTERNS = np.array([np.pad(bent.texture(seed, (12, 12), 1.3), 1) for seed in range(2)])
ROUGH = PATTERNS + 0.7 * PATTERNS[::-1, ::-1]
LABELS = np.arange(48) % 2


def images(height):
    rng = np.random.default_rng(0)
    fields = [bent.wave((14, 14), height * rng.normal(size=2)) for _ in LABELS]
    return np.array(
        [
            bent.laid(PATTERNS[x], (18, 18), rng.uniform(8, 9, 2), field=field, seed=seed)
            for seed, (x, field) in enumerate(zip(LABELS, fields, strict=True))
        ]
    )


IMAGES = images(1.0)


def fit(images=IMAGES, **options):
    options = {"deform": True, "progress": False} | options
    return inference.fit_templates(jax.random.key(0), images, 2, (14, 14), **options)


def from_rough(images=IMAGES, **options):
    return fit(images, **{"start": ROUGH, "stiffness": 1, "max_steps": 2} | options)


@pytest.mark.slow
def test_bent_patterns_come_back_sharp_and_unbent():
    result = fit()
    model, pose = result.model, result.model.align(IMAGES)
    assert result.converged
    assert (np.diff(result.objective) >= 0).all()
    assert len(set(zip(LABELS, pose.template.tolist(), strict=True))) == 2
    assert np.median(pose.correlation) > 0.97
    for label, pattern in enumerate(PATTERNS):
        assert twin.correlation(model.templates[pose.template[label]], pattern) > 0.9
        assert np.abs(model.fields(pose)[label == LABELS].mean(axis=0)).max() < 0.3
    assert len(plots.bent_grid(model, IMAGES, pose, count=3).lines) == 3 * 14


@pytest.mark.slow
def test_images_that_bend_less_give_a_stiffer_template():
    assert fit(images(0.2)).model.bending.stiffness > 3 * fit().model.bending.stiffness


def test_a_fit_that_takes_no_step_has_its_images_weights():
    uneven = np.concatenate([IMAGES[::2], IMAGES[1:16:2]])
    np.testing.assert_allclose(fit(uneven, max_steps=0).model.weights, [0.75, 0.25], atol=0.03)


def test_a_given_stiffness_stays_and_the_objective_rises():
    result = from_rough()
    assert (result.model.bending.stiffness, result.steps) == (1, 2)
    assert (np.diff(result.objective) > 0).all()


@pytest.mark.slow
def test_a_stream_gives_the_same_fit(monkeypatch):
    monkeypatch.setattr(corpus, "BLOCK_VALUES", 16 * IMAGES[0].size)
    streamed, whole = from_rough(stream=True), from_rough()
    np.testing.assert_allclose(streamed.objective, whole.objective, rtol=1e-3)
    np.testing.assert_allclose(streamed.model.templates, whole.model.templates, atol=2e-3)


def test_a_checkpoint_carries_on_to_the_same_fit(tmp_path):
    from_rough(checkpoint=tmp_path / "fit.cjx", max_steps=1)
    resumed = from_rough(checkpoint=tmp_path / "fit.cjx")
    np.testing.assert_array_equal(resumed.objective, from_rough().objective)
    with pytest.raises(ValueError, match="stiffness"):
        from_rough(checkpoint=tmp_path / "fit.cjx", stiffness=2)


@pytest.mark.slow
def test_mini_batches_reach_the_patterns_and_resume(tmp_path):
    options = {"batch_size": 16, "checkpoint": tmp_path / "fit.cjx"}
    from_rough(**options, max_steps=3)
    resumed = from_rough(**options, max_steps=8)
    np.testing.assert_array_equal(
        resumed.objective, from_rough(batch_size=16, max_steps=8).objective
    )
    assert np.median(resumed.model.align(IMAGES).correlation) > 0.95


@pytest.mark.slow
def test_the_pure_step_never_loses():
    model = from_rough(max_steps=0).model
    batches, objective = model.pack(IMAGES), []
    for _ in range(12):
        model, info = inference.em_step(model, batches)
        objective.append(float(info.objective))
    assert np.diff(objective).min() > -1e-5 * objective[-1]
    assert objective[-1] > 1.2 * objective[0]


@pytest.mark.slow
def test_a_template_is_centred_and_has_the_middle_size_and_tilt(key):
    rng = np.random.default_rng(0)
    shape = np.pad(bent.texture(1, (10, 10), 1.2) + 2, 5)
    angles, centers = rng.uniform(-15, 15, 40), rng.uniform(10, 17, (40, 2))
    laid = [bent.laid(shape, (28, 28), centers[i], angles[i], seed=i) for i in range(40)]
    poses = {"scales": (0.9, 1, 1.1), "rotations": (-12, 0, 12)}
    model = inference.fit_templates(key, laid, 1, (16, 16), **poses, progress=False).model
    pose, (template,) = model.align(laid), np.asarray(model.templates)
    np.testing.assert_allclose(ndimage.center_of_mass(template > 0), 7.5, atol=1)
    np.testing.assert_allclose(pose.scale, 1, atol=0.04)
    np.testing.assert_allclose(pose.rotation, angles - angles.mean(), atol=2.5)


@pytest.mark.slow
def test_rigid_templates_do_not_creep_out_of_their_frames(key):
    digits, labels = cj.datasets.digits()
    scattered = cj.datasets.scatter(key, digits[labels < 5][:300])
    options = {"rotations": (-12, 0, 12), "keep_history": True, "progress": False}
    history = inference.fit_templates(key, scattered, 8, (24, 24), **options).history
    first, last = (
        [ndimage.center_of_mass(x > 0) for x in np.asarray(history[i].templates)] for i in (0, -1)
    )
    np.testing.assert_allclose(last, first, atol=1)
    assert np.abs(np.subtract(last, 11.5)).mean() < 1


@pytest.mark.slow
def test_a_picked_particle_is_centred_though_its_neighbour_has_more_contrast(key):
    rows, columns = np.indices((25, 25)) - 12
    scene = np.exp(-((np.hypot(rows, columns) - 4) ** 2)) + 2 * (np.hypot(rows, columns - 11) < 4)
    laid = [bent.laid(scene, (22, 22), (10.5, 10.5), 15 * i, seed=i) for i in range(24)]
    model = inference.fit_templates(key, laid, 1, (16, 16), rotations="any", progress=False).model
    np.testing.assert_allclose(model.align(laid).center, 10.5, atol=0.6)


@pytest.mark.slow
@pytest.mark.parametrize("front_end", [None, "whiten", "gradients"])
def test_one_template_is_learned_from_all_angles(key, front_end):
    rng = np.random.default_rng(0)
    seven = cj.datasets.digits()[0][cj.datasets.digits()[1] == 7][0]
    angles, mirrored = rng.uniform(0, 360, 24), np.arange(24) % 2
    laid = [bent.laid(seven, (36, 36), (17, 18), angles[i], i % 2, seed=i) for i in range(24)]
    options = {"rotations": "any", "mirror": True, "front_end": front_end, "progress": False}
    pose = inference.fit_templates(key, laid, 1, (26, 26), **options).model.align(laid)
    errors = np.exp(1j * np.radians(pose.rotation - angles))
    flips = np.asarray(pose.mirrored) == mirrored
    # Each image agrees with another of its side, or not, about the template's own angle and side.
    agrees = np.abs(np.angle(errors[:, None] / errors[None], deg=True)) < 4
    agrees &= flips[:, None] == flips[None]
    assert agrees[mirrored[:, None] == mirrored[None]].mean() > 0.8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"deform": False, "stiffness": 2}, "stiffness needs deform=True"),
        ({"mask": "learn"}, 'neither register=False nor mask="learn"'),
        ({"rotations": "all"}, '"any"'),
        ({"overhang": -1}, "overhang"),
    ],
)
def test_settings_that_clash_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit(**options)
