"""Experiments 1 to 5 of section 4.3.1 of Zhang's thesis, on LFPW, and the questions of 4.5."""

from functools import partial
from pathlib import Path

import jax
import numpy as np
from common import report
from crops import face_parts

from compjax import TemplateMixture, inference, plots

KEY = jax.random.key(0)
COUNT = 499


def sharpness(stack: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The mean energy of the gradients of some images, over that of the images themselves."""
    energy = sum(np.square(np.diff(stack, axis=axis)).sum((1, 2)) for axis in (1, 2))
    return float(np.average(energy / stack[0].size / stack.var(axis=(1, 2)), weights=weights))


def bench_thesis(data: Path, out: Path) -> None:
    parts = partial(face_parts, data, "train")
    fit = partial(inference.fit_templates, KEY, progress=False)

    def experiment(name: str, images: list, *settings: object, **poses: object) -> TemplateMixture:
        result = fit(images, *settings, start="random", keep_history=True, **poses)
        for picture, ax in {
            "templates": plots.templates(result.model),
            "evolution": plots.evolution(result),
            "aligned": plots.aligned(result.model, images),
        }.items():
            ax.figure.savefig(out / f"experiment_{name}_{picture}.png")
        report(f"experiment {name}: steps", result.steps)
        return result.model

    experiment("1", parts("eye_l", (12, 19), 30)[:COUNT], 16, (12, 19))

    eyes = np.stack(parts("eye_l", (15, 23), 30, jitter=1.5))
    for name, images in (("2_fixed", eyes[:, 1:-2, 2:-2]), ("2_shifts", eyes)):
        model = experiment(name, images[:COUNT], 16, (12, 19))
        own = sharpness(np.asarray(model.templates), np.asarray(model.weights))
        report(f"experiment {name}: sharpness", own)
        report(f"experiment {name}: over its crops'", own / sharpness(model.crops(images[:COUNT])))
        report(f"experiment {name}: held out", np.asarray(model.log_ratio(images[COUNT:])))

    sized = parts("eye_l", (12, 18), 30, jitter=1, growth=0.15, largest=(18, 27))
    experiment("3", sized[:COUNT], 16, (12, 19), scales=(0.9, 1.1))

    noses = parts("nose", (16, 18), 22, jitter=1, growth=0.25, tilt=10, largest=(30, 33))
    experiment("4", noses[:COUNT], 16, (15, 18), scales=(0.83, 1, 1.17), rotations=(-6.7, 0, 6.7))

    mixed = [x for part in ("nose", "mouth") for x in parts(part, (13, 18), 16, jitter=1)[:COUNT]]
    model = experiment("5", mixed, 32, (11, 16))
    owners = np.asarray(model.align(mixed).template).reshape(2, COUNT)
    noses_of, mouths_of = (np.bincount(row, minlength=32) for row in owners)
    purity = np.maximum(noses_of, mouths_of).sum() / (2 * COUNT)
    report("experiment 5: purity", purity)
    weight = float(model.weights[noses_of > mouths_of].sum())
    report("experiment 5: weight of noses", weight, target="0.45 to 0.55")

    wide = np.stack(parts("eye_l", (24, 28), 24, jitter=1))
    for name, mask in (("rectangles", None), ("learned masks", "learn")):
        model = fit(wide[:COUNT], 8, (20, 24), mask=mask).model
        report(f"eyes, {name}: held out", np.asarray(model.log_ratio(wide[COUNT:])))
    plots.templates(model).figure.savefig(out / "masks.png")

    counts = (1, 4, 16, 64, 128)
    choice = inference.choose_n_templates(KEY, eyes[:COUNT], counts, (12, 19), progress=False)
    print(choice)
    plots.template_count(choice).figure.savefig(out / "template_count.png")
