"""B-spline fields, against SciPy's splines and against images that were bent by a known field."""

from dataclasses import replace
from pathlib import Path

import bent
import jax
import numpy as np
import pytest
import twin
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline

import compjax as cj
from compjax.templates import Bending, ExponentialLaw
from compjax.templates.bending import Spline, along_axes, areas, pixel_axes

pytestmark = pytest.mark.usefixtures("quick_compilation")

FIXTURE = Path(__file__).parents[1] / "fixtures/bending_mixture_v2.cjx"
SHAPE, SIZE = (16, 17), (24, 24)
PATTERN = bent.texture(0, SHAPE)


def mixture(pattern=PATTERN, stiffness=0.5):
    bending = Bending.for_shape(pattern.shape, stiffness)
    return cj.TemplateMixture.from_templates(
        pattern[None], law=ExponentialLaw(50.0), bending=bending
    )


def determinants(field):
    """Of x + field(x), by finite differences."""
    moved = np.moveaxis(field, -1, 0) + np.indices(field.shape[:-1])
    return np.linalg.det(np.array([np.gradient(x) for x in moved]).T)


@given(st.integers(2, 40), st.integers(1, 7))
def test_the_basis_is_scipys(side, intervals):
    spline, (x,) = Spline((side,), (intervals,)), pixel_axes((side,))
    breaks = x[0] + (side - 1) / intervals * np.arange(-3, intervals + 4)
    reference = BSpline(breaks, np.eye(intervals + 3), 3)
    np.testing.assert_allclose(spline.bases([x])[0], reference(x), atol=1e-9)
    np.testing.assert_allclose(spline.bases([x], 0)[0], reference(x, 1), atol=1e-9)


@pytest.mark.parametrize("shape", [(40, 50), (30, 30, 40)])
def test_areas_are_the_determinants_of_the_field(shape):
    spline, axes = Spline(shape, (2,) * len(shape)), pixel_axes(shape)
    bend = 4 * np.random.default_rng(0).normal(size=spline.knots.shape)
    expected = determinants(np.moveaxis(along_axes(bend, spline.bases(axes)), 0, -1)).T
    inner = (slice(1, -1),) * len(shape)
    found = np.reshape(areas(spline, bend, axes), shape)
    np.testing.assert_allclose(found[inner], expected[inner], atol=0.01)
    assert expected.std() > 0.05


@pytest.mark.parametrize(
    "shape", [(40,), SHAPE, pytest.param((10, 11, 12), marks=pytest.mark.slow)]
)
def test_a_known_field_is_found(shape):
    pattern, size = bent.texture(0, shape), np.add(shape, 7)
    field = bent.wave(shape, (1.5, -1.2, 1.0)[: len(shape)])
    image, model = bent.laid(pattern, size, (size - 1) / 2, field=field), mixture(pattern)
    pose = model.align([image])
    found = model.fields(pose)[0] + pose.center[0].tolist() - (size - 1) / 2
    truth = np.moveaxis(field, 0, -1)
    assert np.abs(found - truth).mean() < np.abs(truth).mean() / 4
    assert twin.correlation(model.crops([image], pose)[0], pattern) > 0.97
    ramp = np.indices(size)[0] * 1.0
    (back,) = model.paste(model.crops([ramp], pose), pose, size)
    core = tuple(slice(7, -7) for _ in shape)
    np.testing.assert_allclose(back[core], ramp[core], atol=0.05)


def test_the_loosest_field_does_not_fold_on_noise():
    model = mixture(stiffness=1e-3)
    fields = model.fields(model.align([bent.texture(seed, SIZE) for seed in range(40)]))
    assert np.abs(fields).max() > 3
    assert min(determinants(x).min() for x in fields) > 0


def test_labels_are_carried_whole():
    model, labels = mixture(), 7 * (PATTERN > 0).astype(np.uint8)
    pose = model.align([bent.laid(PATTERN, SIZE, (11, 12))])
    (laid,) = model.paste([labels], pose, SIZE, nearest=True)
    (back,) = model.crops([laid], pose, nearest=True)
    assert (set(laid.flat), laid.dtype, back.dtype) == ({0, 7}, np.uint8, np.uint8)
    assert (back == labels).mean() > 0.9


@pytest.mark.slow
def test_samples_bend_as_much_as_the_prior_says(key):
    def spread(stiffness):
        images = mixture(stiffness=stiffness).sample(key, (32,), size=SIZE)
        fields = mixture().fields(mixture().align(images))
        return np.median(fields.std(axis=(1, 2)))

    assert 1.5 < spread(2) / spread(8) < 2.5


def test_format_2_stores_the_field_and_the_poses(tmp_path):
    grid = replace(mixture().poses, mirror=True, overhang=2)
    model, image = replace(mixture(), poses=grid), bent.laid(PATTERN, SIZE, (7, 12), mirrored=True)
    cj.save(tmp_path / "model.cjx", model)
    expected = model.align([image])
    assert expected.mirrored.all()
    for path in (tmp_path / "model.cjx", FIXTURE):
        found = cj.load(path).align([image])
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-2, 1e-2), found, expected)


@pytest.mark.parametrize("stiffness", [0, -1, np.nan, np.inf])
def test_a_stiffness_must_be_above_zero(stiffness):
    with pytest.raises(ValueError, match="stiffness must be a number above 0"):
        mixture(stiffness=stiffness)
