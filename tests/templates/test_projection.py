import numpy as np
import pytest
import twin

from compjax.templates import PoseGrid, project


@pytest.mark.parametrize(("scale", "rotation"), [(1, 0), (0.4, 0), (2.5, 0), (1.17, 6.7), (1, -45)])
def test_projection_follows_the_blackman_window(scale, rotation):
    template = np.random.default_rng(0).normal(size=(7, 10))
    pixels, values, _ = twin.posed(template, np.ones((7, 10), bool), scale, rotation, 0, True)
    posed, footprint = map(np.asarray, project(template, scale, rotation))
    np.testing.assert_array_equal(np.argwhere(footprint), pixels - pixels.min(axis=0))
    values -= values.mean()
    np.testing.assert_allclose(posed[footprint > 0], values / np.linalg.norm(values), atol=1e-6)
    assert (posed[footprint == 0] == 0).all()


def test_a_positive_angle_turns_anticlockwise():
    template = np.random.default_rng(0).normal(size=(5, 7))
    upright, turned = project(template)[0], project(template, rotation=90)[0]
    np.testing.assert_allclose(turned, np.rot90(upright), atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shape": (4, 0)}, "each side of shape"),
        ({"shape": (4, 4.5)}, "each side of shape"),
        ({"shape": (2, 2, 2, 2)}, "one, two or three"),
        ({"scales": (1, -1)}, "above 0"),
        ({"scales": (1, 1)}, "no repeats"),
        ({"rotations": (np.nan,)}, "finite"),
        ({"shape": (9,), "rotations": (5,)}, "cannot rotate"),
        ({"scales": range(1, 30)}, "limit of 16"),
        ({"subpixel": 10**6}, "limit of 4,096"),
        ({"scales": (1e9,)}, "limit of 1,024"),
        ({"mask": np.ones((3, 3))}, "mask is 3x3"),
        ({"mask": np.zeros((4, 4))}, "mask must be"),
    ],
)
def test_a_bad_grid_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        PoseGrid(**{"shape": (4, 4), **settings})
