import numpy as np
import pytest

from compjax.models import metrics

NAN = np.nan


def test_overlaps_are_those_of_painted_boxes():
    boxes = np.random.default_rng(0).integers(1, 9, (12, 4))
    masks = np.zeros((12, 16, 16), bool)
    for mask, (top, left, height, width) in zip(masks, boxes, strict=True):
        mask[top : top + height, left : left + width] = True
    painted = [[(a & b).sum() / (a | b).sum() for b in masks[5:]] for a in masks[:5]]
    np.testing.assert_allclose(metrics.box_overlaps(boxes[:5], boxes[5:]), painted)
    assert metrics.box_overlaps([], boxes).shape == (0, 12)
    assert metrics.box_overlaps([[1, 1, 0, 0]], [[1, 1, 0, 0]]) == 0


def test_touching_boxes_are_the_overlaps_that_are_not_zero():
    rng = np.random.default_rng(0)
    a, b = (np.hstack([rng.random((n, 2)) * 99, rng.lognormal(1, 1.5, (n, 2))]) for n in (70, 90))
    dense = [{j: x for j, x in enumerate(row) if x} for row in metrics.box_overlaps(a, b)]
    assert metrics.touching_boxes(a, b) == dense
    assert (metrics.touching_boxes([], b), metrics.touching_boxes(a[:1], [])) == ([], [{}])


@pytest.mark.parametrize("overlap", [0.1, 0.3, 0.5])
def test_masks_are_matched_as_by_comparing_every_pair(overlap):
    rng = np.random.default_rng(1)
    truth = np.repeat(np.arange(30) * 1000, rng.integers(3, 30, 30))[None]
    found = np.repeat(rng.permutation(40), rng.integers(3, 30, 40))[None, : truth.size]
    own, true = np.unique(found[found > 0]), np.unique(truth)[1:]
    pairs = [
        (np.sum((found == i) & (truth == j)) / np.sum((found == i) | (truth == j)), i, j)
        for i in own
        for j in true
    ]
    expected = []
    for share, i, j in sorted(pairs, key=lambda x: -x[0]):
        if share >= overlap and all(i != x[0] and j != x[1] for x in expected):
            expected.append((i, j, share))
    matches = metrics.match_masks(found, truth, overlap)
    assert list(zip(*matches[:3], strict=True)) == expected != []
    assert matches.f1 == 2 * len(expected) / (len(own) + len(true))


def test_masks_at_the_edges_of_matching():
    assert metrics.match_masks([[1, 2]], [[7, 7]]).f1 == 2 / 3  # Both halves overlap by 0.5.
    assert metrics.match_masks([[1, 2]], [[0, 0]]).f1 == 0
    assert np.isnan(metrics.match_masks([[0]], [[0]]).f1)
    with pytest.raises(ValueError, match="have shape"):
        metrics.match_masks([[1, 2]], [[1]])


def square(left):
    return [0, left, 10, 10]


def average_precision(found, truth, overlap=0.5):
    matches = [metrics.match_boxes(*pair, overlap) for pair in zip(found, truth, strict=True)]
    scores = np.concatenate([scores for _, scores in found])
    return metrics.ranked_precision(scores, np.concatenate(matches) >= 0, sum(map(len, truth)))


def test_average_precision_of_a_worked_example():
    # Best first: right, a duplicate, nothing there, right, right. One of the four is never found.
    found = [
        ([square(1), square(0), square(50)], [8, 9, 6]),
        ([square(0)], [7]),
        ([square(23)], [5]),
        ([], []),
    ]
    truth = [[square(0), square(50)], [], [square(20)], [square(0)]]
    assert average_precision(found, truth) == pytest.approx((1 + 3 / 5 + 3 / 5) / 4)
    assert average_precision(found, truth, 0.6) == pytest.approx((1 + 2 / 4) / 4)
    assert average_precision([([], [])], [[square(0)]]) == 0
    assert np.isnan(average_precision(found[1:2], [[]]))


@pytest.mark.parametrize("lefts", [(0, 50), (50, 0)])
def test_the_order_of_equal_scores_does_not_matter(lefts):
    assert average_precision([(list(map(square, lefts)), [1, 1])], [[square(0)]]) == 0.5


def test_points_are_paired_and_only_the_labelled_count():
    truth = [[(0, 0), (0, 10)], [(50, 0), (NAN, NAN)], [(200, 0), (200, 10)]]
    found = [[(53, 4), (99, 99)], [(0, 1), (0, 30)]]
    matches, errors = metrics.match_points(found, truth)
    assert matches.tolist() == [1, 0, -1]
    np.testing.assert_array_equal(errors, [(1, 20), (5, NAN), (np.inf, np.inf)])
    assert metrics.points_found(errors, 5) == 2 / 5
    assert metrics.points_found(errors, [20, 4, 100]) == 2 / 5
    assert metrics.points_found(metrics.match_points([], truth)[1], 5) == 0


def test_dice():
    assert metrics.dice([True, True, True, False], [False, True, True, False]) == 0.8
