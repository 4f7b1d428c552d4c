"""UIUC cars: the detector beside HOG with a linear SVM, and what parts and perturbations add."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import jax
import numpy as np
from common import arguments, report, timed
from detection import THRESHOLD, covered, draw_curves, equal_error
from scipy import ndimage
from skimage.feature import hog
from sklearn.svm import LinearSVC

from compjax import TemplateMixture, inference, io, models
from compjax.templates.poses import rotation_matrix

KEY = jax.random.key(0)

# A finder gives the score, top and left of each detection in a picture.
Finder = Callable[[np.ndarray], list[tuple[float, float, float]]]


def parser(model: models.SceneModel, picture: np.ndarray) -> list[tuple[float, float, float]]:
    return [(x.score, *x.box[:2]) for x in model.parse(picture, threshold=THRESHOLD).objects]


def enlarged(model: models.SceneModel, picture: np.ndarray) -> list[tuple[float, float, float]]:
    """Each picture is 1.5 times its size, and the model is not told which scale that is."""
    larger = ndimage.zoom(picture.astype(float), 1.5, grid_mode=True, mode="nearest")
    found = model.parse(larger, scales=1.15 ** np.arange(6)).objects
    return [(x.score, *(np.divide(x.center, 1.5) - (19.5, 49.5))) for x in found]


def turned_cars(model: models.SceneModel, pictures: list[np.ndarray], boxes: np.ndarray) -> float:
    """The share of cars found, with the angle within 15 degrees, in pictures at random angles."""
    angles, errors = np.random.default_rng(0).uniform(0, 360, len(pictures)), {}

    def find(index: int) -> list[tuple[float, float, float]]:
        picture, angle, found = pictures[index].astype(float), angles[index], []
        turned = ndimage.rotate(picture, angle, order=1, mode="nearest")
        for car in model.parse(turned, threshold=THRESHOLD, rotations="any").objects:
            offset = np.subtract(car.center, (np.array(turned.shape) - 1) / 2)
            center = offset @ rotation_matrix(angle, 2) + (np.array(picture.shape) - 1) / 2
            errors[car.score] = abs((car.rotation - angle + 180) % 360 - 180)
            found.append((car.score, *(center - (19.5, 49.5))))
        return found

    detections = judge(find, range(len(pictures)), boxes)
    return equal_error([(x, hit and errors[x] <= 15) for x, hit in detections], len(boxes))


def against_patches(
    model: models.SceneModel, patches: TemplateMixture, picture: np.ndarray
) -> list[tuple[float, float, float]]:
    """Each car loses what the background's templates could explain of its box, as clutter."""
    odds, found = patches.scan(picture)[0].log_ratio + np.log(0.01), []
    for score, top, left in parser(model, picture):
        box = odds[max(round(top), 0) : round(top) + 31, max(round(left), 0) : round(left) + 91]
        clutter = max(np.maximum(box[i::10, j::10], 0).sum() for i, j in np.ndindex(10, 10))
        found.append((score - clutter, top, left))
    return found


def hog_svm(positives: np.ndarray, negatives: np.ndarray) -> Finder:
    features = partial(hog, pixels_per_cell=(4, 4), cells_per_block=(2, 2), feature_vector=False)
    blocks = np.array([features(x) for x in (*positives, *negatives)])
    labels = np.arange(len(blocks)) < len(positives)
    svm = LinearSVC(C=0.01).fit(blocks.reshape(len(blocks), -1), labels)
    weights = svm.coef_.reshape(blocks.shape[1:])

    def find(picture: np.ndarray) -> list[tuple[float, float, float]]:
        cells = features(np.pad(picture, 12, mode="edge"))
        windows = np.lib.stride_tricks.sliding_window_view(cells, weights.shape)[:, :, 0, 0, 0]
        scores = np.einsum("rcijklm,ijklm->rc", windows, weights)
        peaks = np.argwhere(scores == ndimage.maximum_filter(scores, (15, 31)))
        return [(scores[*peak], *(4 * peak - 12)) for peak in peaks]

    return find


def judge(find: Callable, pictures: Sequence, boxes: np.ndarray) -> list[tuple[float, bool]]:
    """A detection is right if its corner is within 10 rows and 25 columns of an unclaimed car's."""
    detections = []
    for index, picture in enumerate(pictures):
        cars = boxes[boxes[:, 0] == index, 1:3].astype(float)
        for score, *corner in sorted(find(picture), reverse=True):
            distances = np.square((cars - corner) / (10, 25)).sum(axis=1)
            detections.append((score, distances.min() <= 1))
            cars[distances.argmin()] += 1e6 * detections[-1][1]
    return detections


def main() -> None:
    options = arguments(__doc__)
    train, test = (np.load(options.data / f"uiuc_cars/{x}.npz") for x in ("train", "test_single"))
    boxes, whole = test["boxes"], [test[name] for name in sorted(test) if name != "boxes"]
    fit = partial(models.fit_detector, KEY, train["pos"], train["neg"], kind="car", progress=False)
    model, seconds = timed(fit)
    report("training: s", seconds, "300")
    photos, hidden = io.read_images(options.data / "bsds68").images, list(whole)
    for seed, (index, top, left, width) in enumerate(boxes):
        hidden[index] = covered(hidden[index], (top, left, 40, width), photos, seed)

    finders = {
        "parts with perturbations": partial(parser, model),
        "parts, plain backbone": partial(
            parser, replace(model, grammar=model.grammar.unperturbed())
        ),
        "rigid": partial(parser, fit(n_parts=0)),
        "HOG and linear SVM": hog_svm(train["pos"], train["neg"]),
    }
    results: dict = {}
    for title, pictures in (("whole", whole), ("a third covered", hidden)):
        results[title] = {name: judge(find, pictures, boxes) for name, find in finders.items()}
        for name, detections in results[title].items():
            report(f"{title}: {name}", equal_error(detections, len(boxes)))
    draw_curves(results, len(boxes), options.out / "cars_roc.png")

    patches = models.fit_background(KEY, train["neg"], progress=False).mixture
    patches = inference.calibrate(replace(patches, flat=None), train["neg"])
    for name, find in {
        "with the patch background as clutter": partial(against_patches, model, patches),
        "enlarged 1.5 times, over six scales": partial(enlarged, model),
    }.items():
        report(name, equal_error(judge(find, whole, boxes), len(boxes)))
    report("turned to random angles", turned_cars(model, whole, boxes), "0.9")
    model.parse(whole[1]).draw(whole[1]).figure.savefig(options.out / "cars_parse.png")


if __name__ == "__main__":
    main()
