"""Both pose searches against one table, on images whose templates and poses are known."""

from dataclasses import replace

import bent
import jax
import numpy as np
import pytest
import twin

import compjax as cj
from compjax.inference import refine_templates
from compjax.inference.templates.em import EMState
from compjax.templates import Bending, ExponentialLaw, PoseGrid
from compjax.templates.bending import prior_covariance
from compjax.templates.pose_search import GRID_SUM, REGISTRATION, pose_search
from compjax.templates.projection import banks
from compjax.templates.registration.settings import RegistrationSettings

pytestmark = pytest.mark.usefixtures("quick_compilation")

SHAPE, SIZE = (12, 12), (20, 20)
PATTERNS = np.array([bent.texture(seed, SHAPE, 1.3) for seed in range(2)])
WHICH, ANGLES = np.array([0, 0, 0, 1] * 3), np.array([0, 20, 20] * 4)
CENTERS = np.random.default_rng(0).integers(8, 11, (12, 2)) + 0.5
IMAGES = np.array(
    [bent.laid(PATTERNS[WHICH[i]], SIZE, CENTERS[i], ANGLES[i], seed=i) for i in range(12)]
)
SUMMED = PoseGrid(SHAPE, rotations=(0, 20))
REGISTERED = replace(SUMMED, registers=True)
CASES = {
    "grid sum": (GRID_SUM, SUMMED, None),
    "registration": (REGISTRATION, REGISTERED, None),
    "bending": (REGISTRATION, SUMMED, Bending.for_shape(SHAPE, 50)),
}


def mixture(poses, bending=None, templates=PATTERNS):
    law = ExponentialLaw(50.0)
    return cj.TemplateMixture.from_templates(templates, poses, law, bending=bending)


@pytest.fixture(
    params=["grid sum", "registration", pytest.param("bending", marks=pytest.mark.slow)]
)
def case(request):
    search, *settings = CASES[request.param]
    model = mixture(*settings)
    assert pose_search(model.poses) is search
    return search, model


def sums_of(search, model, images=IMAGES):
    return search.expect(model, model.pack(images), False)


def test_it_finds_each_template_and_pose(case):
    pose = case[1].align(IMAGES)
    np.testing.assert_array_equal(pose.template, WHICH)
    np.testing.assert_allclose(pose.center, CENTERS, atol=0.3)
    np.testing.assert_allclose(pose.rotation, ANGLES, atol=3)


def test_its_sums_add_up_and_agree_with_its_scores(case):
    whole, *parts = (sums_of(*case, x) for x in (IMAGES, IMAGES[:5], IMAGES[5:]))
    assert whole.n_images == len(IMAGES)
    np.testing.assert_allclose(whole.log_ratio, case[1].log_ratio(IMAGES).sum(), rtol=1e-4)
    for total, one, other in zip(*map(jax.tree.leaves, (whole, *parts)), strict=True):
        np.testing.assert_allclose(total, one + other, atol=1e-3 * np.abs(total).max())


def test_its_estimates_count_the_true_poses(case):
    search, model = case
    estimates = jax.jit(search.maximise)(model, sums_of(*case))
    counts = [[np.sum((angle == ANGLES) & (x == WHICH)) for x in range(2)] for angle in (0, 20)]
    np.testing.assert_allclose(estimates.counts, counts, atol=0.01)
    np.testing.assert_allclose(np.linalg.norm(estimates.templates, axis=(1, 2)), 1, atol=1e-5)


def test_em_takes_rough_templates_to_the_true_ones(case):
    rough = PATTERNS + 0.7 * PATTERNS[::-1, ::-1]
    model = mixture(case[1].poses, case[1].bending, rough)
    fit = refine_templates(model, IMAGES, max_steps=4, progress=False)
    assert fit.objective[-1] > fit.objective[0]
    for template, start, truth in zip(fit.model.templates, rough, PATTERNS, strict=True):
        assert twin.correlation(template, truth) > 0.93 > twin.correlation(start, truth)


def test_a_checkpoint_holds_its_sums_and_no_others(case, tmp_path):
    def stored(sums):
        cj.save(tmp_path / "state.cjx", replace(EMState.at(case[1]), sums=tuple(sums)))
        return cj.load(tmp_path / "state.cjx")

    sums = [np.asarray(x) for x in jax.tree.leaves(sums_of(*case))]
    assert len(stored(sums).sums) == len(sums)
    for index, own in enumerate(sums):
        with pytest.raises(ValueError, match="shape of a running sum"):
            stored([*sums[:index], np.stack([own, own]), *sums[index + 1 :]])
    with pytest.raises(ValueError, match="length of sums"):
        stored(sums[:-1])


def test_it_finds_its_own_samples(case, key):
    pose = case[1].align(case[1].sample(key, (12,), size=SIZE))
    assert np.median(pose.correlation) > 0.9


def with_settings(**settings):
    return mixture(replace(REGISTERED, registration=RegistrationSettings(**settings)))


def test_a_file_holds_the_settings_that_registration_obeys(tmp_path):
    between = [bent.laid(PATTERNS[0], SIZE, (9.5, 9.5), 6)]
    cj.save(tmp_path / "model.cjx", with_settings(steps=(1, 1)))
    assert cj.load(tmp_path / "model.cjx").align(between).rotation == 0
    assert with_settings().align(between).rotation == pytest.approx(6, abs=1.5)


@pytest.mark.parametrize(
    "settings", [{"steps": (0, 10)}, {"refined": 3}, {"coarse_side": 1.5}, {"damping": "none"}]
)
def test_a_file_with_unusable_settings_is_refused(settings, tmp_path):
    cj.save(tmp_path / "model.cjx", with_settings(**settings))
    with pytest.raises(ValueError, match=f"registration_settings, .*{next(iter(settings))}"):
        cj.load(tmp_path / "model.cjx")


def test_a_checkpoint_refuses_other_settings(tmp_path):
    options = {"max_steps": 0, "checkpoint": tmp_path / "fit.cjx", "progress": False}
    refine_templates(with_settings(), IMAGES, **options)
    with pytest.raises(ValueError, match="differs in registration;"):
        refine_templates(with_settings(steps=(5, 10)), IMAGES, **options)


def test_a_file_holds_the_window_and_the_kernel(tmp_path):
    bending = replace(Bending.for_shape(SHAPE), kernel=(0.4, 0.3, 0.1))
    cj.save(tmp_path / "model.cjx", mixture(replace(SUMMED, window_radius=1.0), bending))
    model, usual = cj.load(tmp_path / "model.cjx"), mixture(SUMMED, Bending.for_shape(SHAPE))
    np.testing.assert_allclose(prior_covariance(model.spline), 4 * prior_covariance(usual.spline))
    # A window of radius 1 reaches no neighbour, so the upright pose is the template itself.
    upright = banks(model.poses)[0].project(model.pixels)[0, :, :12, :12, 0]
    np.testing.assert_allclose(upright, model.templates, atol=1e-6)
