"""Corrections are the least change that obeys the marks."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import minimize

from compjax.inference.voting.corrections import compressed
from compjax.inference.voting.finding import Candidates
from compjax.inference.voting.learning import correcting
from compjax.inference.voting.parsing import rejected
from compjax.inference.voting.voter import Search

COUNT = 24
LOOK = SimpleNamespace(gains=np.ones((3, 6)))
BOXES = np.column_stack([np.zeros(COUNT), 20 * np.arange(COUNT), np.full((COUNT, 2), 10)])
IS_OTHER = np.arange(COUNT) % 2 == 1


def corrected(log_odds, like, is_new, unlike, classes=None, seed=0):
    """Candidates of two looks, all of which are said to be of class 0."""
    rng, blank = np.random.default_rng(seed), np.zeros(COUNT)
    looks = rng.normal(IS_OTHER[:, None], 0.15, (COUNT, 6)), np.zeros((COUNT, 3))
    candidates = Candidates(BOXES, blank, blank, blank, np.eye(2)[[0] * COUNT], blank)
    classes = np.zeros(len(like), int) if classes is None else np.array(classes)
    found, marks = (
        Search(None, 1, candidates, log_odds),
        (classes, np.array(is_new, bool), BOXES[unlike]),
    )
    verdicts = correcting.verdicts_on(correcting.Marked(found, looks, BOXES[like], *marks))
    own = correcting.fit_corrections(LOOK, [verdicts])
    return own and (*own.applied(looks, candidates, log_odds), own, verdicts)


@pytest.mark.parametrize("seed", range(4))
def test_they_are_the_optimum_of_the_primal_problem(seed):
    log_odds, like, unlike = (
        np.random.default_rng(seed).normal(1, 3, COUNT),
        [0, 2, 4, 5],
        [1, 3, 8],
    )
    _, after, own, verdicts = corrected(log_odds, like, [0, 0, 1, 1], unlike, seed=seed)
    words = np.hstack(verdicts.looks)
    gram = np.exp(-np.square(words[:, None] - words) @ own.gains)

    def cost(weights):
        shortfall = (verdicts.gaps - verdicts.signs * (gram @ weights)).clip(0)
        return weights @ gram @ weights + shortfall @ shortfall / correcting._SLACK

    shifts = (compressed(after) - compressed(log_odds))[like + unlike]
    np.testing.assert_allclose(shifts, gram @ minimize(cost, np.zeros(7)).x, atol=0.01)


def test_marks_that_agree_with_the_model_change_nothing():
    assert corrected(np.where(IS_OTHER, -9.0, 5), [0, 2], [0, 1], [1]) is None


def test_a_missed_object_raises_its_like():
    before = np.where(IS_OTHER, -1.0, 5)
    after = corrected(before, [0, 2, 1], [0, 0, 1], [])[1]
    assert (after[IS_OTHER] > 0).all()
    rises = compressed(after) - compressed(before)
    assert 0 <= rises[~IS_OTHER].min() < rises[~IS_OTHER].max() < rises[IS_OTHER].min() / 2


def test_a_found_object_that_is_given_another_class_renames_its_like():
    candidates, after, *_ = corrected(np.full(COUNT, 5.0), [0, 2, 1], [0, 0, 1], [], [0, 0, 1])
    np.testing.assert_allclose(after, 5)
    assert (candidates.classes.argmax(axis=1) == IS_OTHER).all()


def test_a_click_spares_a_neighbour_and_a_loose_box_does_not():
    pair, half = [0, 0, 10, 20], [0, 0, 10, 10]
    assert rejected(np.array([pair]), np.array([pair, half]))[1].tolist() == [0]
    assert rejected(np.array([[0, 0, 12, 22]]), np.array([pair, half]))[1].tolist() == [0, 1]
