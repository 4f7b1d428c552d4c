"""No scale or rotation that was asked for is dropped in silence."""

import numpy as np
import pytest

import compjax as cj
from compjax import inference
from compjax.templates import PoseGrid
from compjax.templates.image_sizes import lost_poses

CIRCLE = tuple(range(0, 360, 10))
pytestmark = pytest.mark.usefixtures("quick_compilation")


def test_the_warning_names_the_angles_and_a_remedy_that_works():
    grid = PoseGrid((48, 48), rotations=CIRCLE)
    message = lost_poses(np.array([[64, 64], [80, 80]]), grid)
    lost = ", ".join(str(angle) for angle in CIRCLE if 30 <= angle % 90 <= 60)
    assert f"of 64x64, a template of 48x48 has no room for 16 of 36 rotations ({lost})," in message
    assert "pad the images to 66x66" in message
    assert lost_poses(np.array([[65, 66]]), grid)
    assert not lost_poses(np.array([[66, 66]]), grid)
    disc = np.hypot(*(np.indices((48, 48)) - 23.5)) < 24
    assert not lost_poses(np.array([[64, 64]]), PoseGrid((48, 48), rotations=CIRCLE, mask=disc))


def test_scales_are_named_and_sizes_are_in_pixels():
    message = lost_poses(np.array([[13, 13]]), PoseGrid((6, 6), (1, 2, 3), (0, 45)), stride=2)
    assert "in images of 26x26, a template of 12x12 has no room for 1 of 3 scales (3)" in message
    assert "nor for 1 of 2 rotations (45) at scale 2," in message


@pytest.mark.parametrize("stream", [False, True])
def test_a_fit_warns_once_and_goes_on(key, stream):
    images = np.random.default_rng(0).random((4, 7, 7))
    options = {"rotations": (0, 45), "start": "random", "max_steps": 1, "stream": stream}
    with pytest.warns(inference.FitWarning, match=r"1 of 2 rotations \(45\)") as caught:
        fit = inference.fit_templates(key, images, 1, (6, 6), **options)
    assert (len(caught), fit.steps) == (1, 1)


def test_aligning_smaller_images_warns_at_the_callers_line():
    image = np.random.default_rng(0).random((7, 7))
    model = cj.TemplateMixture.from_templates([image[:6, :6]], PoseGrid((6, 6), rotations=(0, 45)))
    with pytest.warns(UserWarning, match=r"1 of 2 rotations \(45\)") as caught:
        assert model.align([image]).rotation.tolist() == [0]
    assert [warning.filename for warning in caught] == [__file__]
