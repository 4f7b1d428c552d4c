"""Class averages at any angle: ribosome views in heavy noise, beside RELION and plain NumPy.

Every fit runs in a process of its own, so that its time includes starting up and compiling.
"""

import os
import resource
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import mrcfile
import numpy as np
from common import cpu_seconds, report
from scipy import ndimage
from sklearn.metrics import adjusted_rand_score

SIDE, CLASSES = 56, 8
FIT = """
import sys, jax, numpy as np
from compjax import inference
images, seed = np.load(sys.argv[1]), int(sys.argv[2])
key = jax.random.key(seed)
fit = inference.fit_templates(key, images, 8, (56, 56), rotations="any", progress=False)
pose = fit.model.align(images)
np.savez(sys.argv[3], template=pose.template, rotation=pose.rotation)
"""


def particles(views: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """1,000 views, turned and shifted, in ten times their variance of noise; labels and angles."""
    rng = np.random.default_rng(seed)
    labels, angles = rng.integers(len(views), size=1000), rng.uniform(0, 360, 1000)
    turned = (
        ndimage.rotate(views[x], a, reshape=False) for x, a in zip(labels, angles, strict=True)
    )
    clean = np.stack([ndimage.shift(x, rng.uniform(-4, 4, 2)) for x in turned])
    noisy = clean + np.sqrt(10 * clean.var()) * rng.normal(size=clean.shape)
    return (noisy / noisy.std()).astype(np.float32), labels, angles


def angle_error(found: np.ndarray, truth: np.ndarray, classes: np.ndarray) -> float:
    """The median error in degrees, once each class's mean error is taken away."""
    errors = np.exp(1j * np.radians(found - truth))
    means = np.array([errors[classes == own].mean() for own in classes])
    return float(np.median(np.abs(np.angle(errors / means, deg=True))))


def compjax_fit(folder: Path, seed: int) -> tuple:
    """Classes, angles and CPU-seconds."""
    files = [folder / "particles.npy", str(seed), folder / "poses.npz"]
    seconds = cpu_seconds([sys.executable, "-c", FIT, *files])
    poses = np.load(files[-1])
    return poses["template"], poses["rotation"], seconds


def relion_fit(folder: Path, seed: int, fudge: float) -> tuple:
    """The same from 25 iterations of RELION's 2-D classification, with its parameter T."""
    mrcfile.write(folder / "particles.mrcs", np.load(folder / "particles.npy"), overwrite=True)
    optics = "_rlnOpticsGroup 1\n_rlnOpticsGroupName one\n_rlnImagePixelSize 5\n_rlnImageSize 64\n"
    optics += "_rlnImageDimensionality 2\n_rlnVoltage 300\n_rlnSphericalAberration 2.7"
    names, values = zip(*map(str.split, optics.splitlines()), strict=True)
    lines = ["data_optics", "loop_", *names, " ".join(values), ""]
    lines += ["data_particles", "loop_", "_rlnImageName", "_rlnOpticsGroup"]
    lines += [f"{index + 1}@particles.mrcs 1" for index in range(1000)]
    (folder / "particles.star").write_text("\n".join(lines) + "\n")
    command = (
        f"relion_refine --i particles.star --o ./relion --iter 25 --K {CLASSES} --pad 2 "
        f"--particle_diameter {5 * SIDE} --tau2_fudge {fudge} --flatten_solvent --zero_mask "
        "--oversampling 1 --psi_step 12 --offset_range 6 --offset_step 2 --preread_images "
        f"--pool 30 --dont_check_norm --random_seed {seed + 1} --j {os.cpu_count()}"
    )
    seconds = cpu_seconds(command.split(), cwd=folder, stderr=subprocess.DEVNULL)
    table = (folder / "relion_it025_data.star").read_text().partition("data_particles")[2]
    rows = [line.split() for line in table.splitlines()]
    columns = [row[0] for row in rows if row and row[0].startswith("_rln")]
    rows = [dict(zip(columns, row, strict=True)) for row in rows if len(row) == len(columns)]
    rows.sort(key=lambda row: int(row["_rlnImageName"].partition("@")[0]))
    classes = np.array([int(row["_rlnClassNumber"]) for row in rows])
    return classes, np.array([float(row["_rlnAnglePsi"]) for row in rows]), seconds


def numpy_fit(folder: Path, seed: int, steps: int = 25) -> tuple:
    """Multi-reference alignment from a random partition: 72 angles, 81 shifts, one product each."""
    images = np.load(folder / "particles.npy")
    start, rng = resource.getrusage(resource.RUSAGE_SELF).ru_utime, np.random.default_rng(seed)
    disc = np.hypot(*(np.indices((SIDE, SIDE)) - (SIDE - 1) / 2)) < SIDE / 2
    windows = np.lib.stride_tricks.sliding_window_view(images, (SIDE, SIDE), axis=(1, 2))
    angles, classes = np.arange(0, 360, 5.0), rng.integers(CLASSES, size=len(images))
    turns, upright = np.zeros(len(images), int), windows[:, 4, 4].copy()
    for _ in range(steps):
        means = [upright[classes == own].sum(axis=0) for own in range(CLASSES)]
        means = ndimage.gaussian_filter(means, 1, axes=(1, 2))
        posed = [ndimage.rotate(means, x, (1, 2), reshape=False, order=1)[:, disc] for x in angles]
        posed = np.concatenate(posed) - np.concatenate(posed).mean(axis=1, keepdims=True)
        posed /= np.linalg.norm(posed, axis=1, keepdims=True) + 1e-9
        for index, own in enumerate(windows):
            products = own[:, :, disc] @ posed.T
            row, column, best = np.unravel_index(products.argmax(), products.shape)
            turns[index], classes[index] = divmod(best, CLASSES)
            back = -angles[turns[index]]
            upright[index] = ndimage.rotate(own[row, column], back, reshape=False, order=1)
    return classes, angles[turns], resource.getrusage(resource.RUSAGE_SELF).ru_utime - start


def judge(data: Path, out: Path, fit: Callable, seeds: int = 1) -> np.ndarray:
    """The index, angle and CPU-seconds of each seed's `fit(folder, seed)`, which reads a folder."""
    views, figures = np.load(data / "ribosome_views.npz")["views"], []
    for seed in range(seeds):
        images, labels, angles = particles(views, seed)
        np.save(out / "particles.npy", images)
        classes, turns, seconds = fit(out, seed)
        # Programs differ in which way they count an angle.
        error = min(angle_error(sign * turns, angles, classes) for sign in (1, -1))
        figures.append((adjusted_rand_score(labels, classes), error, seconds))
    return np.transpose(figures)


def report_fits(name: str, figures: np.ndarray, given: str = "") -> None:
    for what, each in zip(("index", "angle", "CPU-s"), figures, strict=True):
        report(f"{name}: {what}", each, seeds=len(each), given=given)


def bench_compjax(data: Path, out: Path) -> None:
    report_fits("compjax", judge(data, out, compjax_fit, seeds=10))


def bench_numpy(data: Path, out: Path) -> None:
    given = "25 steps, 72 angles, 81 shifts, and the same disc"
    report_fits("NumPy", judge(data, out, numpy_fit), given)


def bench_relion(data: Path, out: Path) -> None:
    forms = (judge(data, out, partial(relion_fit, fudge=fudge)) for fudge in (2, 4))
    given = "25 iterations, 8 classes and the diameter; the better of T = 2 and 4"
    report_fits("RELION", max(forms, key=lambda form: form[0].mean()), given)
