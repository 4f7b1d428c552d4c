"""An atlas of the hippocampus, beside SimpleITK's B-spline registration to the same template."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import numpy as np
import SimpleITK
from common import report, timed

from compjax import models, plots

# Voxels between knots. The peer is credited with the better on the test volumes themselves.
SPACINGS = (8, 16)


def dice(found: np.ndarray, truth: np.ndarray) -> float:
    """Of the whole hippocampus."""
    return 2 * ((found > 0) & (truth > 0)).sum() / ((found > 0).sum() + (truth > 0).sum())


def registered(
    template: np.ndarray, chances: np.ndarray, volume: np.ndarray, spacing: int
) -> np.ndarray:
    """The template's labels on a volume, after an affine and a B-spline stage, by correlation."""
    moving, labels, fixed = (
        SimpleITK.GetImageFromArray(np.asarray(x, np.float32))
        for x in (template / template.std(), chances, volume / volume.std())
    )
    method = SimpleITK.ImageRegistrationMethod()
    method.SetMetricAsCorrelation()
    method.SetInterpolator(SimpleITK.sitkLinear)
    method.SetShrinkFactorsPerLevel([2, 1])
    method.SetSmoothingSigmasPerLevel([1, 0.5])
    centres = SimpleITK.CenteredTransformInitializerFilter.GEOMETRY
    start = SimpleITK.CenteredTransformInitializer(
        fixed, moving, SimpleITK.AffineTransform(3), centres
    )
    method.SetInitialTransform(start, inPlace=False)
    method.SetOptimizerAsRegularStepGradientDescent(1.0, 1e-3, 100)
    method.SetOptimizerScalesFromPhysicalShift()
    affine = method.Execute(fixed, moving)

    mesh = [max(round(side / spacing), 1) for side in fixed.GetSize()]
    method = SimpleITK.ImageRegistrationMethod()
    method.SetMetricAsCorrelation()
    method.SetInterpolator(SimpleITK.sitkLinear)
    method.SetMetricSamplingStrategy(method.REGULAR)
    method.SetMetricSamplingPercentage(0.15, seed=1)
    method.SetMovingInitialTransform(affine)
    method.SetInitialTransform(SimpleITK.BSplineTransformInitializer(fixed, mesh))
    method.SetOptimizerAsLBFGSB(numberOfIterations=15)
    both = SimpleITK.CompositeTransform([affine, method.Execute(fixed, moving)])
    return SimpleITK.GetArrayFromImage(SimpleITK.Resample(labels, fixed, both)) > 0.5


def bench_hippocampus(data: Path, out: Path) -> None:
    files = [np.load(data / f"hippocampus{x}.npz") for x in ("", "_labels")]
    volumes, labels = ([file[name] for name in sorted(file)] for file in files)
    key, tests = jax.random.key(0), list(zip(volumes[20:], labels[20:], strict=True))
    atlas, seconds = timed(models.fit_atlas, key, volumes[:20], labels[:20], progress=False)
    report("training, s", seconds, target="120")
    plots.atlas(atlas).figure.savefig(out / "atlas.png")
    template = np.asarray(atlas.mixture.templates[0])
    chances = 1 - np.asarray(atlas.probabilities[0, ..., 0])

    def judge(segment: Callable) -> np.ndarray:
        """The Dice and the seconds of each test volume."""
        results = [(*timed(segment, volume), truth) for volume, truth in tests]
        return np.transpose([(dice(found, truth), spent) for found, spent, truth in results])

    scores, seconds = judge(atlas.segment)
    report("compjax: Dice", scores, target="0.85")
    report("compjax: s", seconds, np.median, target="2")
    forms = (judge(partial(registered, template, chances, spacing=x)) for x in SPACINGS)
    scores, seconds = max(forms, key=lambda form: form[0].mean())
    given = "Our template and labels, without brightness; the better of two grids on the test set"
    report("SimpleITK: Dice", scores, given=given)
    report("SimpleITK: s", seconds, np.median, given=given)
