import jax
import jax.numpy as jnp
import numpy as np
import pytest
import twin
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from compjax.core.matching import correlation_maps, unit
from compjax.templates import correlation


@given(st.integers(0, 999), st.floats(1e-20, 1e20), st.floats(-100, 100))
def test_correlation_is_pearsons_whatever_the_gain_and_offset(seed, gain, offset):
    window, template = np.random.default_rng(seed).normal(size=(2, 31))
    s = correlation(gain * (window + offset), template)
    assert s == pytest.approx(np.corrcoef(window, template)[0, 1], abs=1e-4)


def test_a_large_offset_costs_no_accuracy():
    window = np.random.default_rng(0).integers(0, 8, 50).astype(np.float32)
    assert correlation(window + 1e4, window) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("level", [0.0, 0.1, 1e4])
def test_a_flat_window_scores_zero_with_a_finite_gradient(level):
    flat, ramp = jnp.full(9, level), jnp.arange(9.0)
    assert correlation(flat, ramp) == correlation(ramp, flat) == 0
    assert np.isfinite(jax.grad(correlation)(flat, ramp)).all()


def test_a_mask_leaves_pixels_out():
    window, template = np.random.default_rng(0).normal(size=(2, 12))
    mask = np.arange(12) % 3 > 0
    expected = twin.correlation(window[mask], template[mask])
    assert correlation(window, template, mask) == pytest.approx(expected, abs=1e-6)


def maps_of(image, template):
    places = tuple(np.subtract(image.shape, template.shape) + 1)
    posed = unit(template.ravel()).reshape(1, 1, *template.shape, 1)
    centred = jnp.asarray(image - image.mean())[..., None, None]
    maps = jax.jit(correlation_maps, static_argnums=3)
    return maps(centred, posed, jnp.ones((1, *template.shape)), places)[0][:, 0, 0, ..., 0]


@pytest.mark.parametrize(
    ("size", "shape"),
    [
        ((211,), (7,)),
        ((13, 11), (5, 4)),
        ((6, 9), (5, 4)),
        ((150, 9), (6, 3)),
        ((7, 6, 5), (3, 2, 4)),
        ((7, 15, 14), (3, 12, 11)),
    ],
)
def test_maps_match_each_window_taken_alone(size, shape):
    rng = np.random.default_rng(0)
    image, template = rng.normal(size=size), rng.normal(size=shape)
    windows = sliding_window_view(image, shape).reshape(-1, *shape)
    expected = [twin.correlation(window, template) for window in windows]
    np.testing.assert_allclose(maps_of(image, template).ravel(), expected, atol=1e-4)


def test_flat_parts_of_an_image_score_zero_and_cropping_changes_nothing():
    rng = np.random.default_rng(0)
    image, template = rng.random((20, 20)), rng.normal(size=(4, 4))
    image[:10] = 0.9
    maps = maps_of(image, template)
    assert (maps[:7] == 0).all()
    np.testing.assert_allclose(maps_of(image[5:, 3:], template), maps[5:, 3:], atol=1e-4)
