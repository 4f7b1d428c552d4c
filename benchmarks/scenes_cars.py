"""UIUC cars: the detector beside HOG with a linear SVM, and what parts and perturbations add."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
from common import report, timed
from detection import Judged, covered, draw_curves, equal_error, past_equal_error
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from skimage.feature import hog
from sklearn.svm import LinearSVC

from compjax import io, models

KEY = jax.random.key(0)

# The score, top and left of each detection in a picture.
Found = list[tuple[float, float, float]]
# It is given a picture and a threshold.
Finder = Callable[[np.ndarray, float], Found]


def parser(model: models.SceneModel, picture: np.ndarray, threshold: float) -> Found:
    return [(x.score, *x.box[:2]) for x in model.parse(picture, threshold=threshold).objects]


def hog_svm(positives: np.ndarray, negatives: np.ndarray, cost: float, rounds: int) -> Finder:
    """With mirrored examples, and some rounds of hard negatives from the training crops."""
    features = partial(hog, pixels_per_cell=(4, 4), cells_per_block=(2, 2), feature_vector=False)
    cars = [features(x) for x in (*positives, *positives[:, :, ::-1])]
    others, shape = [features(x) for x in negatives], cars[0].shape

    def windows(picture: np.ndarray) -> np.ndarray:
        return sliding_window_view(features(picture), shape)[:, :, 0, 0, 0]

    # Mosaics of the negatives hold windows at every shift, and at two sizes.
    mosaics = [np.block([list(x[:5]), list(x[5:])]) for x in np.split(negatives, 50)]
    mined = [windows(ndimage.zoom(x, zoom, order=1)) for x in mosaics for zoom in (1, 0.7)]
    for last in [False] * rounds + [True]:
        rows, labels = np.reshape(cars + others, (-1, cars[0].size)), [1] * len(cars)
        svm = LinearSVC(C=cost).fit(rows, labels + [0] * len(others))
        weights = svm.coef_.reshape(shape)
        for own in [] if last else mined:
            scores = np.einsum("rcijklm,ijklm->rc", own, weights) + svm.intercept_
            others += list(own[(scores == ndimage.maximum_filter(scores, 5)) & (scores > -1)])

    def find(picture: np.ndarray, threshold: float) -> Found:
        """Every peak: a threshold in nats means nothing to an SVM."""
        scores = np.einsum("rcijklm,ijklm->rc", windows(np.pad(picture, 12, mode="edge")), weights)
        peaks = np.argwhere(scores == ndimage.maximum_filter(scores, (15, 31)))
        return [(scores[*peak], *(4 * peak - 12)) for peak in peaks]

    return find


def judge(find: Callable, pictures: Sequence, boxes: np.ndarray) -> list[Judged]:
    """A detection is right if its corner is within 10 rows and 25 columns of an unclaimed car's."""

    def in_picture(index: int, threshold: float) -> Judged:
        cars, detections = boxes[boxes[:, 0] == index, 1:3].astype(float), []
        for score, *corner in sorted(find(pictures[index], threshold), reverse=True):
            distances = np.square((cars - corner) / (10, 25)).sum(axis=1)
            detections.append((score, distances.min() <= 1))
            cars[distances.argmin()] += 1e6 * detections[-1][1]
        return Judged(detections, len(cars))

    return past_equal_error(lambda least: [in_picture(i, least) for i in range(len(pictures))])


def read(data: Path) -> tuple[np.ndarray, np.ndarray, dict[str, list], np.ndarray]:
    """The training cars and other crops; the test pictures, whole and covered; and their boxes."""
    train, test = (np.load(data / f"uiuc_cars/{x}.npz") for x in ("train", "test_single"))
    boxes, whole = test["boxes"], [test[name] for name in sorted(test) if name != "boxes"]
    photos, hidden = io.read_images(data / "bsds68").images, list(whole)
    for seed, (index, top, left, width) in enumerate(boxes):
        hidden[index] = covered(hidden[index], (top, left, 40, width), photos, seed)
    return train["pos"], train["neg"], {"whole": whole, "covered": hidden}, boxes


def bench_parts(data: Path, out: Path) -> None:
    cars, others, tests, boxes = read(data)
    fit = partial(models.fit_detector, KEY, cars, others, kind="car", progress=False)
    model, seconds = timed(fit)
    report("training, s", seconds, target="300")
    finders = {
        "perturbed": [partial(parser, model)],
        "plain": [partial(parser, replace(model, grammar=model.grammar.unperturbed()))],
        "rigid": [partial(parser, fit(n_parts=0))],
        "HOG": [hog_svm(cars, others, cost, n) for cost in (0.003, 0.03) for n in (0, 2)],
    }
    given = "Mirrored examples; hard negatives or none, at two costs: the best on the test set"
    results: dict = {title: {} for title in tests}
    for title, pictures in tests.items():
        for name, forms in finders.items():
            best = max((judge(find, pictures, boxes) for find in forms), key=equal_error)
            report(f"{title}, {name}", best, equal_error, given=given * (name == "HOG"))
            results[title][name] = best
    draw_curves(results, out / "cars_roc.png")
    model.parse(tests["whole"][1]).draw(tests["whole"][1]).figure.savefig(out / "cars_parse.png")
