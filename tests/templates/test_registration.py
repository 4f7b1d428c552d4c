"""Poses past the grid, mirror images and overhang, against images whose poses are known."""

from dataclasses import replace

import bent
import numpy as np
import pytest
import twin

from compjax import TemplateMixture
from compjax.templates import PoseGrid

pytestmark = pytest.mark.usefixtures("quick_compilation")

PATTERNS = np.array([bent.texture(seed, (16, 16)) for seed in range(2)])
ANY = TemplateMixture.from_templates(PATTERNS, PoseGrid((16, 16), rotations="any", mirror=True))
RNG = np.random.default_rng(0)
WHICH, MIRRORED = RNG.integers(2, size=(2, 12))
ANGLES, CENTERS = RNG.uniform(0, 360, 12), RNG.uniform(9, 14, (12, 2))
IMAGES = np.array(
    [
        bent.laid(PATTERNS[WHICH[i]], (24, 24), CENTERS[i], ANGLES[i], MIRRORED[i], seed=i)
        for i in range(12)
    ]
)


def test_any_angle_comes_out_finer_than_the_grid():
    pose = ANY.align(IMAGES)
    np.testing.assert_array_equal(pose.template, WHICH)
    np.testing.assert_array_equal(pose.mirrored, MIRRORED)
    assert np.abs((pose.rotation - ANGLES + 180) % 360 - 180).max() < 1.5
    np.testing.assert_allclose(pose.center, CENTERS, atol=0.15)


def test_the_outline_for_any_angle_is_a_disc():
    radii = np.hypot(*(np.indices((16, 16)) - 7.5))
    np.testing.assert_array_equal(ANY.poses.support, radii <= 8)


def test_crops_and_paste_undo_each_other():
    pose, disc = ANY.align(IMAGES), ANY.poses.support
    for crop, which in zip(ANY.crops(IMAGES, pose), WHICH, strict=True):
        assert twin.correlation(crop[disc], PATTERNS[which][disc]) > 0.98
    pasted = ANY.paste(PATTERNS[WHICH] * disc, pose, (24, 24))
    for laid, image, center in zip(pasted, IMAGES, CENTERS, strict=True):
        radii = np.linalg.norm(np.indices((24, 24)).T - center, axis=-1).T
        assert twin.correlation(laid[radii < 6], image[radii < 6]) > 0.97
        assert not laid[radii > 10].any()


def test_other_counts_and_like_sizes_compile_nothing(compilations):
    ANY.align(IMAGES)
    compilations.clear()
    for images in (IMAGES[:1], np.tile(IMAGES, (70, 1, 1)), IMAGES[:, 1:], [IMAGES[0, :, 2:]]):
        ANY.align(images)
    assert compilations == []


@pytest.mark.slow
def test_a_sample_is_found_at_an_angle_off_the_grid(key):
    sharp = replace(ANY, law=replace(ANY.law, rate=np.full(2, 100, np.float32)))
    pose = ANY.align(sharp.sample(key, (24,), size=(24, 24)))
    assert np.median(pose.correlation) > 0.9
    assert 0 < pose.mirrored.sum() < 24
    assert np.abs((pose.rotation + 5) % 10 - 5).mean() > 1.5


def test_a_mirror_is_an_even_mixture_of_two_sums():
    model, flipped = (TemplateMixture.from_templates(x) for x in (PATTERNS, PATTERNS[..., ::-1]))
    both = replace(model, poses=replace(model.poses, mirror=True))
    expected = np.logaddexp(model.log_ratio(IMAGES), flipped.log_ratio(IMAGES)) - np.log(2)
    np.testing.assert_allclose(both.log_ratio(IMAGES), expected, rtol=1e-4)


def test_a_template_overhangs_by_as_much_as_it_may():
    centers = [[4.5, 11.5], [11.5, 17.5]]
    images = np.array([bent.laid(PATTERNS[0], (24, 24), x) for x in centers])
    inside = TemplateMixture.from_templates(PATTERNS)
    model = replace(inside, poses=replace(inside.poses, overhang=3))
    np.testing.assert_array_equal(model.align(images).center, centers)
    assert np.abs(inside.align(images).center - 11.5).max() <= 4
    mirrored_out = np.pad(images, [(0, 0), (3, 3), (3, 3)], "symmetric")
    np.testing.assert_allclose(model.log_ratio(images), inside.log_ratio(mirrored_out), rtol=1e-4)
