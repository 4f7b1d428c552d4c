"""Masked pixels under a front end, in lists and in colour."""

import numpy as np
import pytest
import tiny_scenes
from release import release_0_1

from compjax import inference
from compjax.core.poses import Pose
from compjax.scenes.survey import survey


@pytest.mark.slow
def test_under_a_front_end_masked_cells_say_nothing_and_far_ones_the_same():
    grammar = release_0_1.RECORD.load("landmarks").grammar
    picture = np.random.default_rng(0).normal(size=(40, 30 * grammar.stride + 60))
    missing = np.broadcast_to(np.arange(picture.shape[1]) < 12 * grammar.stride, picture.shape)

    def first_tile(given):
        return np.asarray(survey(grammar, given, [Pose()]).evidence.log_ratio[:, 0, 2:6])

    masked = first_tile(np.ma.masked_array(picture, missing))
    other = first_tile(np.ma.masked_array(picture + 50 * missing, missing))
    np.testing.assert_array_equal(masked, other)
    np.testing.assert_allclose(masked[..., :4], 0, atol=1e-5)
    np.testing.assert_allclose(masked[..., 28:], first_tile(picture)[..., 28:], atol=0.3, rtol=0.05)


def test_a_masked_part_costs_its_object_nothing_but_its_evidence():
    grammar, picture = tiny_scenes.faces(), tiny_scenes.painted((40, 40), *tiny_scenes.face(20, 20))
    masked = np.ma.masked_array(picture)
    masked[19:] = np.ma.masked
    (face,) = inference.parse(grammar, masked).objects
    assert face.parts["mouth"].score == 0
    assert face.parts["left"].score == pytest.approx(
        inference.parse(grammar, picture).objects[0].parts["left"].score, rel=1e-4
    )


def test_a_list_may_mix_masked_pictures_and_plain_ones_of_any_size():
    grammar, picture = tiny_scenes.faces(), tiny_scenes.painted((40, 40), *tiny_scenes.face(20, 20))
    hidden = np.ma.masked_array(picture, True)
    found = grammar.log_ratio([picture, hidden[:30], hidden, np.ma.masked_array(picture)])
    np.testing.assert_allclose(found[np.array([0, 3])], grammar.log_ratio([picture] * 2), rtol=1e-4)
    assert (np.abs(found[1:3]) < 1).all()
