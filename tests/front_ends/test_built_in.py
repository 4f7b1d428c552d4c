import numpy as np
import pytest
import twin

import compjax as cj
from compjax import inference
from compjax.templates import FrontEnd

PHOTOS = cj.datasets.photos()


@pytest.mark.parametrize("kind", ["whiten", "gradients"])
def test_gain_and_offset_do_not_matter_and_blank_stays_blank(kind):
    front, photo = inference.fit_front_end(kind, PHOTOS[:2], stride=2), PHOTOS[3][:60, :70]
    changed = front(photo.astype(float) * 255 + 1e4)
    assert changed.shape == (30, 35, front.channels)
    np.testing.assert_allclose(changed, front(photo), atol=5e-4)
    assert not front(np.full((9, 9), 0.7)).any()


@pytest.mark.parametrize("direction", range(4))
def test_an_edge_lands_in_the_channel_of_its_direction(direction):
    brighter_to_the_right = np.tile(np.arange(20) >= 10, (20, 1))
    cells = FrontEnd(8, stride=2)(np.rot90(brighter_to_the_right, -direction))
    assert cells.max(axis=(0, 1)).argmax() == 2 * direction


def test_whitening_decorrelates_neighbours_in_another_photograph():
    def likeness(front):
        cells = front(PHOTOS[0])
        return twin.correlation(cells[1:], cells[:-1])

    assert likeness(inference.fit_front_end("whiten", PHOTOS[1:])) < 0.6 * likeness(FrontEnd(0))


@pytest.mark.slow
def test_a_fit_through_a_front_end_gives_poses_in_pixels_and_is_stored(key, tmp_path):
    images, _, centers = twin.planted(0, twin.smooth_noise(0, (1, 16, 16), 1.5), 30, (24, 24), 0.1)
    front = inference.fit_front_end("gradients", PHOTOS[:2], stride=2)
    model = inference.fit_templates(key, images, 1, (8, 8), front_end=front, progress=False).model
    cj.save(tmp_path / "model.cjx", model)
    pose = cj.load(tmp_path / "model.cjx").align(images)
    np.testing.assert_array_equal(pose.score, model.log_ratio(images))
    assert np.abs(pose.center - centers).max() <= 2
    assert model.crops(images).shape == (30, 16, 16)
