"""What a detector says of its objects: outlines, hiding, counts, and the same at other sizes."""

from dataclasses import replace

import jax
import numpy as np
import pytest
import shapes
from scipy import ndimage
from scipy.special import expit

from compjax import models
from compjax.inference import FitWarning
from compjax.models.detector.boxes import gathered
from compjax.models.metrics import box_overlaps, match_masks

LABELS = ["red", "blue", "red", "blue", "red"]
PICTURE, TRUTH = shapes.discs(51, LABELS)
QUICK = {"front_end": "gradients", "rotations": (0,), "mirror": True, "progress": False}


def boxes_of(parse):
    return np.reshape([x.box for x in parse.objects], (-1, 4))


def finds(parse, truth, overlap=0.6):
    found = boxes_of(parse)
    return len(found) == len(truth) and (box_overlaps(truth, found).max(axis=1) > overlap).all()


def disc_labels(size, centers, radii):
    """Later discs lie in front."""
    labels, pixels = np.zeros(size, int), np.moveaxis(np.indices(size), 0, -1)
    for number, (center, radius) in enumerate(zip(centers, radii, strict=True), start=1):
        labels[np.linalg.norm(pixels - center, axis=-1) < radius] = number
    return labels


def spots(seed, rows, columns):
    """Bright spots and, in every fifth place, a ring; the spots' labels and boxes; the rings'."""
    rng, size = np.random.default_rng(seed), (28 * rows, 28 * columns)
    centers = 28 * np.indices((rows, columns)).reshape(2, -1).T + rng.uniform(
        11, 17, (rows * columns, 2)
    )
    radii, is_ring = rng.uniform(6, 8.5, len(centers)), np.arange(len(centers)) % 5 == 4
    ink = (disc_labels(size, centers, radii) > 0) & (
        disc_labels(size, centers[is_ring], radii[is_ring] / 3) == 0
    )
    boxes = np.column_stack([centers - radii[:, None] + 0.5, 2 * radii, 2 * radii])
    picture = ndimage.gaussian_filter(ink * 1.0, 0.8) + rng.normal(0, 0.05, size)
    return picture, disc_labels(size, centers, radii), boxes, is_ring


@pytest.fixture(scope="module")
def from_three():
    picture, _, boxes, _ = spots(0, 5, 6)
    return models.fit_detector(
        jax.random.key(0), [picture], boxes=[boxes[[7, 14, 22]]], exhaustive=False, **QUICK
    )


def test_boxes_alone_give_outlines_in_the_order_of_the_objects(detector):
    parse = detector.parse(PICTURE)
    assert finds(parse, TRUTH)
    truth = TRUTH[box_overlaps(boxes_of(parse), TRUTH).argmax(axis=1)]
    wanted = disc_labels(PICTURE.shape[:2], truth[:, :2] + truth[:, 2:] / 2 - 0.5, truth[:, 2] / 2)
    for number, node in enumerate(parse.objects, start=1):
        own, true = parse.masks == number, wanted == number
        assert (own & true).sum() / (own | true).sum() > 0.85
        assert node.probability == pytest.approx(expit(node.score))
        assert node.visible > 0.85
    assert parse.count.low <= 5 <= parse.count.high <= 7


@pytest.mark.parametrize("zoom", [0.5, 2])
def test_another_resolution_gives_the_same_objects(detector, zoom):
    resized = ndimage.zoom(PICTURE, (zoom, zoom, 1), order=1, grid_mode=True, mode="nearest")
    assert finds(detector.parse(resized), zoom * TRUTH)


def test_a_larger_picture_of_the_same_world_has_all_its_objects(detector):
    picture, truth = shapes.discs(52, ["red", "blue"] * 30, (288, 384))
    assert finds(detector.parse(picture), truth)


@pytest.mark.parametrize("size", [(96, 128), (24, 128), (200, 200)])
def test_noise_alone_holds_nothing(detector, size):
    parse = detector.parse(shapes.ground(np.random.default_rng(0), size))
    assert (parse.objects, parse.count.low) == ((), 0)
    assert not parse.masks.any()


def test_a_lower_threshold_only_adds_objects(detector):
    faint = PICTURE.copy()
    faint[:, 64:] = 0.5 + (faint[:, 64:] - 0.5).clip(-0.06, 0.06)
    sure, more = detector.parse(faint, threshold=3), detector.parse(faint, threshold=-9)
    assert len(more.objects) > len(sure.objects) > 0
    assert np.array_equal(boxes_of(more)[: len(sure.objects)], boxes_of(sure))
    assert more.count == sure.count


def test_a_thing_of_doubtful_class_comes_under_each_name_but_is_there_once(detector, key):
    odds = replace(detector.voter.odds, sharpness=1.0)
    unsure = replace(detector, voter=replace(detector.voter, odds=odds))
    sure, parse = detector.parse(PICTURE), unsure.parse(PICTURE, threshold=-2)
    assert len(parse.objects) == 10
    for node in sure.objects:
        first, second = (x for x in parse.objects if x.box == node.box)
        assert first.kind == node.kind != second.kind
        assert first.probability + second.probability == pytest.approx(node.probability, abs=0.01)
        assert first.visible > 0.85 < second.visible
    assert parse.count == sure.count
    assert finds(unsure.parse(PICTURE, n_objects=5), TRUTH)
    assert finds(unsure.posterior(key, PICTURE, threshold=-2).parse, TRUTH)


def test_an_object_says_how_much_is_hidden_by_another_by_a_stranger_or_by_the_edge(detector):
    centers = np.array([(25, 25), (25, 40), (70, 40), (50, 125), (70, 85)])
    labels, picture = (
        disc_labels((96, 128), centers, [10] * 5),
        shapes.ground(np.random.default_rng(1), (96, 128)),
    )
    for number, color in enumerate(["red", "blue", "red", "blue", "red"], start=1):
        picture[labels == number] += np.subtract(shapes.COLORS[color], 0.5)
    picture[55:85, 43:58] = (0.4, 0.55, 0.4)
    parse = detector.parse(picture, threshold=-2)
    nearest = [
        min(parse.objects, key=lambda x, at=at: np.linalg.norm(x.center - at)) for at in centers
    ]
    assert all(np.linalg.norm(x.center - at) < 6 for x, at in zip(nearest, centers, strict=True))
    behind, front, covered, leaving, whole = (x.visible for x in nearest)
    assert min(front, whole) > 0.85
    assert 0.4 < behind < min(front, 0.9)
    assert 0.4 < covered < 0.85
    assert 0.4 < leaving < 0.8


def test_grey_is_refused_only_by_a_model_that_needs_colour(detector, from_three):
    for grey in (PICTURE.mean(axis=-1), PICTURE.mean(axis=-1, keepdims=True).repeat(3, axis=-1)):
        with pytest.raises(ValueError, match="grey, and the model needs colour"):
            detector.parse(grey)
    picture, _, boxes, _ = spots(1, 3, 3)
    assert finds(from_three.parse(picture[..., None] * (1, 0.8, 0.6)), boxes)


def test_three_boxes_outline_and_count_the_rest(from_three):
    picture, labels, boxes, _ = spots(0, 5, 6)
    parse = from_three.parse(picture, like=boxes[[7, 14]])
    assert np.array_equal(boxes_of(parse)[:2], boxes[[7, 14]])
    assert [x.probability for x in parse.objects[:2]] == [1, 1]
    assert match_masks(parse.masks, labels, 0.7).f1 == 1
    assert parse.count.low <= 30 <= parse.count.high


@pytest.mark.slow
def test_no_limit_cuts_a_count_short(from_three):
    picture, labels, *_ = spots(2, 50, 50)
    assert match_masks(from_three.parse(picture).masks, labels).f1 > 0.99


def test_unlike_teaches_what_to_leave_out(key):
    picture, _, boxes, is_ring = spots(0, 5, 6)
    marks = {"boxes": [boxes[[7, 13, 22]]], "unlike": [boxes[is_ring][:2]], "exhaustive": False}
    model = models.fit_detector(key, [picture], **marks, **QUICK)
    assert finds(model.parse(picture), boxes[~is_ring])


def test_masks_alone_give_the_boxes_and_teach_the_shape(key):
    def scene(seed):
        picture, _, _ = shapes.letters(seed, [(0, False)] * 2)
        ink = picture - shapes.ground(np.random.default_rng(seed), picture.shape)[..., 0] > 0.2
        return picture, 7 * ndimage.label(ink)[0]

    pictures, masks = zip(*map(scene, range(2)), strict=True)
    model = models.fit_detector(key, pictures, masks=masks, **QUICK | {"mirror": False})
    picture, truth = scene(9)
    assert match_masks(model.parse(picture).masks, truth, 0.85).f1 == 1
    assert (model.quality.n_marks, model.quality.recall) == (4, 1)


@pytest.mark.parametrize(("noise", "cause"), [(0, "blank"), (1, "nothing tells")])
def test_boxes_around_nothing_are_an_error_that_says_why(key, noise, cause):
    rng = np.random.default_rng(0)
    boxes = [np.hstack([rng.uniform(0, 100, (4, 2)), np.full((4, 2), 16)]) for _ in range(2)]
    with pytest.raises(ValueError, match=f"cannot find its own examples: .*{cause}"):
        models.fit_detector(key, noise * rng.random((2, 128, 128)), boxes=boxes, **QUICK)


def test_a_hot_speck_changes_nothing_else(from_three):
    picture, _, boxes, _ = spots(3, 4, 4)
    picture[:2, :2] = 300
    assert box_overlaps(boxes, boxes_of(from_three.parse(picture))).max(axis=1).min() > 0.6


def test_a_few_marks_on_noise_are_not_vouched_for_by_what_they_adopted(key):
    picture = ndimage.gaussian_filter(np.random.default_rng(0).random((140, 168)), 1.5)
    boxes = [[(20, 30, 16, 16), (70, 100, 16, 16), (100, 40, 16, 16)]]
    with pytest.warns(FitWarning, match="none of the 3 marks is found from the others"):
        models.fit_detector(key, [picture], boxes=boxes, exhaustive=False, **QUICK)


def test_known_boxes_count_once_and_must_agree(detector):
    assert len(detector.parse(PICTURE, like=TRUTH[[0, 0]]).objects) == len(TRUTH)
    with pytest.raises(ValueError, match="both as an object and as unlike"):
        detector.parse(PICTURE, like=TRUTH[:1], unlike=TRUTH[:1])
    with pytest.raises(ValueError, match="n_objects is 1"):
        detector.parse(PICTURE, like=TRUTH[:2], n_objects=1)


def test_masks_are_read_as_their_user_means_them():
    _, labels, boxes, _ = spots(0, 2, 2)
    for mask in (labels > 0, 255 * (labels > 0), 3 * labels):
        (marks,), _ = gathered([labels.shape], "spot", masks=[mask])
        assert len(marks.boxes) == 4
        assert box_overlaps(marks.boxes, boxes).max(axis=0).min() > 0.8
    with pytest.raises(ValueError, match="neither boxes nor a mask"):
        gathered([labels.shape] * 2, "spot", masks=[labels, None])
    with pytest.raises(ValueError, match="outside its box"):
        gathered([labels.shape], "spot", masks=[labels], boxes=[boxes[::-1]])
