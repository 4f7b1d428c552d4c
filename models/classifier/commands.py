"""The classifier on the command line."""

from typing import Any

import numpy as np

from compjax import models
from compjax.commands.arguments import (
    fit_options,
    naming,
    parse_numbers,
    parse_shape,
)
from compjax.commands.destinations import check_destinations
from compjax.commands.evaluation import Evaluation, Report, bare_name, worst_first
from compjax.commands.labelled import read_classes
from compjax.commands.output import counted
from compjax.commands.registry import draw, judge
from compjax.commands.training import fit_and_save
from compjax.figures.canvas import as_picture
from compjax.figures.mistakes import Mistake
from compjax.io.lazy import LazySequence
from compjax.models.classifier.flags import ClassifierFlags
from compjax.models.classifier.model import image_form
from compjax.models.classifier.plots import classes as draw_classes


def classifier(flags: ClassifierFlags) -> None:
    """`compjax train classifier`."""
    for flag, value in {
        "--templates": flags.templates,
        "--shape": flags.shape,
        "--scales": flags.scales,
    }.items():
        if flags.method != "whole" and value is not None:
            raise ValueError(f"{flag} is for whole templates; add --method whole, or leave it out")
    options = fit_options(flags.front_end, flags.rotations, flags.mirror) | {
        "method": flags.method,
        "progress": not flags.quiet,
    }
    options |= {"scales": parse_numbers("--scales", flags.scales)} if flags.scales else {}
    # Whole templates with no front end would take red, green and blue for three channels.
    color = bool(flags.front_end) or flags.method != "whole"
    sides = parse_shape(flags.shape) if flags.shape else None
    examples = read_classes(
        flags.classes, flags.folder, flags.split, color, len(sides) if sides else 2
    )
    if len(set(examples.labels)) < 2:
        each = "a subfolder of pictures" if flags.classes.is_dir() else "rows"
        raise ValueError(f"{flags.classes}: needs {each} for each of two or more classes")
    check_destinations(flags.out, inputs=examples.inputs)
    options |= {"n_templates": flags.templates, "shape": sides} if flags.method == "whole" else {}
    data = examples.images, examples.labels
    fit_and_save(models.fit_classifier, flags.out, flags.seed, examples.names, *data, **options)


draw.register(models.Classifier, draw_classes)


@judge.register
def _judge(model: models.Classifier, job: Evaluation) -> Report:
    """Accuracy, beside the probability that the classifier states."""
    ndim, color = image_form(model)
    examples = job.classes("a classifier", color, ndim)
    classes = np.array([str(label) for label in model.classes], object)
    truth = np.array(examples.labels, object)
    if unknown := [label for label in dict.fromkeys(examples.labels) if label not in classes]:
        listing = ", ".join(classes[:8])
        raise ValueError(
            f"{job.annotations}: the model has no class {unknown[0]!r}; it has {listing}"
        )
    with naming(examples.names):
        probabilities = model.predict_proba(examples.images)
    found, stated = classes[probabilities.argmax(axis=1)], probabilities.max(axis=1)

    def row(name: str, own: np.ndarray) -> list[Any]:
        right = float(np.mean(found[own] == truth[own]))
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
    pictures = LazySequence(lambda i: as_picture(examples.images[i], ndim), range(len(truth)))
    header = ["label", "images", "accuracy", "stated_probability"]
    return Report(summary, header, table, mistakes, pictures, list(map(bare_name, examples.names)))
