"""An atlas of the hippocampus, beside SimpleITK's B-spline registration to the same template."""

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
    methods = {"compjax": atlas.segment} | {
        f"SimpleITK, knots every {x}": lambda volume, x=x: registered(template, chances, volume, x)
        for x in SPACINGS
    }
    for name, segment in methods.items():
        results = [(*timed(segment, volume), truth) for volume, truth in tests]
        given = "Our template and its labels, without our laws of brightness" * (name != "compjax")
        scores = [dice(found, truth) for found, _, truth in results]
        report(f"{name}: Dice", scores, given=given, target="0.85")
        report(f"{name}: s", [x[1] for x in results], np.median, given=given, target="2")
