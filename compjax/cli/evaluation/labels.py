"""Evaluating the models that give labels: of images, of plates, and of pixels."""

from pathlib import Path
from typing import Any

import numpy as np

from compjax import io
from compjax.cli.arguments import naming
from compjax.cli.evaluation.report import Report, for_each, worst_first
from compjax.cli.labelled import Classes
from compjax.cli.output import counted
from compjax.cli.searching import spatial_axes_of
from compjax.io.annotations.rows import picture_rows
from compjax.io.lazy import LazySequence
from compjax.io.resampling import labels_on_grid
from compjax.io.segmentations import read_segmented
from compjax.models import Atlas, Classifier, Reader, metrics
from compjax.plots.canvas import as_picture
from compjax.plots.mistakes import Marks, Mistake


def evaluate_classes(model: Classifier, path: Path, examples: Classes) -> Report:
    """Accuracy, beside the probability that the classifier states."""
    classes = np.array([str(label) for label in model.classes], object)
    truth = np.array(examples.labels, object)
    if unknown := [label for label in dict.fromkeys(examples.labels) if label not in classes]:
        listing = ", ".join(classes[:8])
        raise ValueError(f"{path}: the model has no class {unknown[0]!r}; it has {listing}")
    with naming(examples.names):
        probabilities = model.predict_proba(examples.images)
    found, stated = classes[probabilities.argmax(axis=1)], probabilities.max(axis=1)

    def row(name: str, own: np.ndarray) -> list[Any]:
        right = metrics.accuracy(found[own].tolist(), truth[own].tolist())
        return [name, int(own.sum()), right, float(stated[own].mean())]

    table = [row(label, truth == label) for label in classes if label in examples.labels]
    table.append(row("all", np.ones(len(truth), bool)))
    summary = [
        f"Accuracy {table[-1][2]:.1%} on {counted(len(truth), 'image')}",
        f"The mean stated probability is {stated.mean():.1%}",
    ]
    mistakes = worst_first(
        (stated[i], Mistake(i, f"{truth[i]}\ntaken for {found[i]}, p = {stated[i]:.2f}"))
        for i in np.flatnonzero(found != truth).tolist()
    )
    ndim, images = spatial_axes_of(model), examples.images
    pictures = LazySequence(lambda i: as_picture(images[i], ndim), range(len(images)))
    header = ["label", "images", "accuracy", "stated_probability"]
    return Report(summary, header, table, mistakes, pictures, list(map(_bare, examples.names)))


def evaluate_texts(
    model: Reader, rows: io.Annotations, options: dict[str, Any], quiet: bool
) -> Report:
    """The share of texts read wholly right, among as many best plates as a picture has rows."""
    texts, labelled = ["".join(x.split()) for x in rows.texts("text")], rows.by_picture()
    by_picture = [[texts[index] for index in own] for own in picture_rows(rows)]
    names = [f"{rows.path} ({file})" for file in labelled.files]
    parses = for_each(names, labelled.pictures, lambda _, x: model.parse(x, **options), quiet)

    wrong, stated = [], []
    for index, (found, own) in enumerate(zip(parses, by_picture, strict=True)):
        plates = found.objects[: len(own)]
        stated += [plate.probability or 0 for plate in plates]
        misread = iter([plate for plate in plates if plate.text not in own])
        for text in (x for x in own if x not in [plate.text for plate in plates]):
            if plate := next(misread, None):
                caption = f"{text}\nread as {plate.text}, p = {plate.probability:.2f}"
                box, weight = np.array(plate.box), plate.probability or 0
                wrong.append((weight, Mistake(index, caption, Marks(box), focus=box)))
            else:
                wrong.append((0, Mistake(index, f"{text}\nnot found")))
    right, mean = 1 - len(wrong) / len(texts), sum(stated) / len(texts)
    summary = [
        f"{right:.1%} of {counted(len(texts), 'text')} read wholly right",
        f"The mean stated probability is {mean:.1%}",
    ]
    header = ["label", "texts", "accuracy", "stated_probability"]
    table, files = [["all", len(texts), right, mean]], [file.name for file in labelled.files]
    return Report(summary, header, table, worst_first(wrong), labelled.pictures, files)


def evaluate_regions(model: Atlas, path: Path, source: Path, quiet: bool) -> Report:
    """Dice's overlap for each label and for all together, as a mean over the images."""
    ndim, color = model.mixture.poses.ndim, model.mixture.image_channels in (3, "color")
    names, images, truth = read_segmented([source], [path], ndim, color)
    labels, slices = [x for x in model.labels if x != model.outside], {}

    def judge(index: int, image: np.ndarray) -> tuple[list[float], Mistake]:
        true = labels_on_grid(truth[index], image, ndim)
        found = model.segment(image)
        figures = [metrics.dice(found == label, true == label) for label in labels]
        figures.append(metrics.dice(found != model.outside, true != model.outside))
        # A volume shows the slice with the most wrong voxels.
        at: Any = (found != true).sum(axis=(1, 2)).argmax() if ndim == 3 else ...
        slices[index], caption = at, f"Dice {figures[-1]:.3f}" + f", slice {at}" * (ndim == 3)
        return figures, Mistake(index, caption, Marks(regions=found[at]), Marks(regions=true[at]))

    figures, mistakes = zip(*for_each(names, images, judge, quiet), strict=True)
    table = []
    for label, column in zip([*labels, "all"], np.transpose(figures), strict=True):
        if len(known := column[~np.isnan(column)]):
            table.append([label, len(known), float(known.mean()), float(known.min())])
    if not table:
        raise ValueError(f"{path}: nothing is labelled, and nothing was found")
    summary = [
        f"Dice {table[-1][2]:.3f} for all the labels together, on {counted(len(names), 'image')}"
    ]
    pictures = LazySequence(lambda i: np.asarray(images[i])[slices[i]], range(len(names)))
    worst = worst_first((1 - x[-1], y) for x, y in zip(figures, mistakes, strict=True) if x[-1] < 1)
    header = ["label", "images", "dice", "least_dice"]
    return Report(summary, header, table, worst, pictures, list(map(_bare, names)))


def _bare(name: str) -> str:
    """A file's name without its folders, or the table and line that list it."""
    return Path(name.rpartition(" (")[2].removesuffix(")") if ", line " in name else name).name
