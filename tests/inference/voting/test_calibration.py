"""Hidden cells, and the calibration of probabilities and counts."""

import numpy as np
from scipy.special import expit, softmax

from compjax.inference.voting import hiding
from compjax.inference.voting.finding import Candidates
from compjax.inference.voting.learning.calibration import Outcome, calibrate
from compjax.inference.voting.marks import Folds, Marks

NONE = np.zeros((0, 4))


def test_a_hidden_cell_costs_a_bounded_amount():
    ratios = np.array([1e-30, 0.1, 1, 8])
    assert np.allclose(hiding.evidence(np.log(ratios), 0.2), np.log(0.8 * ratios + 0.2))
    assert np.allclose(1 - hiding.p_seen(np.log(ratios), 0.2), 0.2 / (0.8 * ratios + 0.2))
    assert np.allclose(hiding.evidence(np.log(ratios), 0), np.log(ratios))


def outcome(rng):
    """Candidates apart, whose true law is unlike the prior; a fifth of the objects have none."""
    score, classes = np.sort(rng.random(60))[::-1], rng.random((60, 2))
    boxes = np.column_stack([20 * np.arange(60), np.zeros(60), np.full((60, 2), 10)])
    chances = expit(5 * score - 3.5)
    real = rng.random(60) < chances
    missed = boxes[real][rng.random(real.sum()) < 0.25] + (0, 50, 0, 0)
    labels = rng.random(60) < softmax(4 * classes, axis=1)[:, 1]
    labels = np.append(labels[real], np.zeros(len(missed))).astype(int)
    marks = Marks(np.vstack([boxes[real], missed]), labels, NONE, NONE)
    found = Candidates(boxes, score, score, score, classes, np.zeros((60, 25)))
    return Outcome.of(found, marks), chances


def test_calibration_recovers_the_law_of_the_candidates_and_covers_the_counts():
    rng = np.random.default_rng(0)
    odds = calibrate([outcome(rng)[0] for _ in range(60)])
    fresh, chances = zip(*(outcome(rng) for _ in range(300)), strict=True)
    log_odds = [odds.of_objects(x.candidates) for x in fresh]
    assert np.abs(expit(log_odds) - chances).max() < 0.04
    assert abs(odds.ratio - 1.25) < 0.05
    assert abs(odds.sharpness - 4) < 0.8
    counts = zip(map(odds.count, log_odds), fresh, strict=True)
    assert 0.86 < np.mean([x.low <= len(y.marks.boxes) <= x.high for x, y in counts]) < 0.98
    share = softmax(odds.sharpness * fresh[0].candidates.classes, axis=1).max(axis=1)
    joint = expit(odds.of_classes(fresh[0].candidates, log_odds[0]).max(axis=1))
    assert np.allclose(joint, expit(log_odds[0]) * share)


def test_the_pictures_of_a_rare_class_are_never_held_out_together():
    box = np.array([[0, 0, 9, 9.0]])
    marks = [Marks(box, np.array([index % 10]), NONE, NONE) for index in range(20)]
    folds = Folds.of(marks)
    own = [folds.at(index, np.zeros((1, 2)))[0] for index in range(20)]
    assert all(first != second for first, second in zip(own[:10], own[10:], strict=True))
