"""Outlines: nuclei from three boxes or from masks, beside Otsu with a watershed; and horses."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from common import report, timed
from judging import Detections, Judged, report_threshold, report_trust
from marked import LOW_THRESHOLD, Marked, by_area, fit, fit_few, inside, read, read_masks, splits
from scipy import ndimage

from compjax.models.metrics import UNMATCHED, match_masks
from compjax.scenes import Parse

FEW, MANY = "nuclei from three boxes", "nuclei from masks"


def crowded(data: Path) -> Marked:
    """The first 30 test pictures with 15 nuclei or more."""
    test = read(data / "nuclei", "test")
    return test.only([i for i, own in enumerate(test.boxes) if len(own) >= 15][:30])


def three_marks(test: Marked) -> list[np.ndarray]:
    return list(map(by_area, map(inside, test.boxes, test.pictures)))


def mask_f1(masks: Sequence[np.ndarray], truth: Sequence[np.ndarray]) -> list[float]:
    return [match_masks(x, y).f1 for x, y in zip(masks, truth, strict=True)]


def count_errors(counts: Sequence[int], test: Marked) -> np.ndarray:
    return np.abs(np.divide(counts, [len(own) for own in test.boxes]) - 1)


def judged_by_masks(parse: Parse, truth: np.ndarray, labels: np.ndarray) -> Judged:
    found, pairs = Detections.of(parse), match_masks(parse.masks, truth)
    matches = np.full(len(found.scores), UNMATCHED)
    matches[pairs.found - 1] = pairs.truth - 1
    return Judged(found.scores, found.labels, matches, labels)


def bench_three_boxes(data: Path, out: Path) -> None:
    """Each picture by itself. One whose marks are refused counts as having nothing found."""
    test, parses, wider, seconds = crowded(data), [], [], []
    for picture, marks in zip(test.pictures, three_marks(test), strict=True):
        try:
            model, elapsed = timed(fit_few, picture, marks)
        except ValueError as error:
            print(f"Picture {len(parses)} was refused: {error}")
            parses.append(Parse((), (), picture.shape[:2], 0.0))
            wider.append(parses[-1])
            continue
        seconds.append(elapsed)
        parses.append(model.parse(picture, like=marks))
        wider.append(model.parse(picture, like=marks, threshold=LOW_THRESHOLD))
    truth = read_masks(data / "nuclei", test)
    report(FEW, mask_f1([x.masks for x in parses], truth), target="0.85")
    errors = count_errors([len(x.objects) for x in parses], test)
    report(f"{FEW}: count error", errors, target="0.1")
    pictures = list(map(judged_by_masks, wider, truth, test.labels))
    report_threshold(FEW, pictures)
    report_trust(FEW, wider, pictures, n_marked=3)
    report(f"{FEW}: refused", len(parses) - len(seconds))
    report(f"{FEW}: training, s", seconds, np.median)
    parses[0].draw(test.pictures[0]).figure.savefig(out / f"{FEW}.png")


def bench_nuclei(data: Path, out: Path) -> None:
    train, test = splits(data, "nuclei")
    model, seconds = timed(fit, train, masks=read_masks(data / "nuclei", train))
    print(model)
    report(f"{MANY}: training, s", seconds, target="90")
    parses, truth = list(map(model.parse, test.pictures)), read_masks(data / "nuclei", test)
    report(MANY, mask_f1([x.masks for x in parses], truth), target="0.88")
    report(f"{MANY}: count error", count_errors([len(x.objects) for x in parses], test))
    wider = [model.parse(picture, threshold=LOW_THRESHOLD) for picture in test.pictures]
    pictures = list(map(judged_by_masks, wider, truth, test.labels))
    report_threshold(MANY, pictures)
    report_trust(MANY, wider, pictures)
    parses[0].draw(test.pictures[0]).figure.savefig(out / f"{MANY}.png")


def horses(data: Path, out: Path, count: int, marks: str, target: str) -> None:
    """The overlap of all that is found with the true mask."""
    name, folder = f"horses from {count} {marks}", data / "horses"
    train, test = read(folder, "train", count), read(folder, "test")
    model, seconds = timed(
        fit, train, masks=None if marks == "boxes" else read_masks(folder, train)
    )
    print(model)
    report(f"{name}: training, s", seconds)
    parses = list(map(model.parse, test.pictures))
    pairs = zip((x.masks > 0 for x in parses), read_masks(folder, test), strict=True)
    report(name, [np.sum(x & (y > 0)) / np.sum(x | (y > 0)) for x, y in pairs], target=target)
    parses[0].draw(test.pictures[0]).figure.savefig(out / f"{name}.png")


def bench_horses_1(data: Path, out: Path) -> None:
    horses(data, out, 1, "mask", "0.82")


def bench_horses_boxes(data: Path, out: Path) -> None:
    horses(data, out, 10, "boxes", "0.75")


def otsu_watershed(picture: np.ndarray, marks: np.ndarray, blur: float, gap: float) -> np.ndarray:
    """A label image. The marks say if nuclei are bright, and set the unit of `blur` and `gap`."""
    from skimage import feature, filters, segmentation

    side = np.median(np.sqrt(marks[:, 2:].prod(axis=1)))
    grey = ndimage.gaussian_filter(picture.mean(axis=-1), blur * side)
    middles = (marks[:, :2] + marks[:, 2:] / 2).astype(int)
    grey *= 1 if grey[*middles.T].mean() > np.median(grey) else -1
    covered = ndimage.binary_fill_holes(grey > filters.threshold_otsu(grey))
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(covered), side / 16)
    peaks = feature.peak_local_max(depth, max(round(gap * side), 1), exclude_border=False)
    seeds = np.zeros(covered.shape, int)
    seeds[*peaks.T] = np.arange(1, len(peaks) + 1)
    labels = segmentation.watershed(-depth, seeds, mask=covered)
    return np.where(np.bincount(labels.ravel())[labels] >= side**2 / 10, labels, 0)


def bench_peers(data: Path, out: Path) -> None:
    given = (
        "Three boxes in each test picture, for polarity and size; the best of six settings on those"
    )
    for name, test in ((FEW, crowded(data)), (MANY, read(data / "nuclei", "test"))):
        truth, marks = read_masks(data / "nuclei", test), three_marks(test)
        forms = (
            [otsu_watershed(*pair, *setting) for pair in zip(test.pictures, marks, strict=True)]
            for setting in itertools.product((0.03, 0.08), (0.2, 0.3, 0.45))
        )
        best = max(forms, key=lambda x, truth=truth: np.mean(mask_f1(x, truth)))
        report(f"{name}: watershed", mask_f1(best, truth), given=given)
        errors = count_errors([np.count_nonzero(np.unique(x)) for x in best], test)
        report(f"{name}: watershed, count error", errors, given=given)
