"""The same fit on 1-D series (GunPoint) and on 3-D volumes (hippocampus MRI)."""

from pathlib import Path

import jax
import numpy as np
from common import report, timed

from compjax import inference, io, plots
from compjax.templates import correlation

KEY, SETTINGS = jax.random.key(0), {"scales": (0.9, 1.0, 1.1), "progress": False}


def agreement(crops: np.ndarray) -> np.ndarray:
    """The correlation of each crop with the mean of the others."""
    rows = crops.reshape(len(crops), -1)
    rows = (rows - rows.mean(axis=1, keepdims=True)) / rows.std(axis=1, keepdims=True)
    return np.asarray(correlation(rows, rows.sum(axis=0) - rows))


def bench_series(data: Path, out: Path) -> None:
    series = np.load(data / "gunpoint.npz")
    fit, seconds = timed(
        inference.fit_templates, KEY, series["x_train"], 8, (100,), null="sphere", **SETTINGS
    )
    train, test = (np.asarray(fit.model.align(series[x]).template) for x in ("x_train", "x_test"))
    votes = np.zeros((8, series["y_train"].max() + 1))
    np.add.at(votes, (train, series["y_train"]), 1)
    right = votes.argmax(axis=1)[test] == series["y_test"]
    report("gunpoint: accuracy", right)
    report("gunpoint: s", seconds)
    ax = plots.aligned(fit.model, series["x_test"], count=6)
    ax.figure.savefig(out / "gunpoint.png")


def bench_volumes(data: Path, out: Path) -> None:
    volumes, shape = io.read_images(data / "hippocampus.npz", ndim=3).images, (26, 38, 24)
    fit, seconds = timed(inference.fit_templates, KEY, volumes, 1, shape, **SETTINGS)
    corners = [(np.array(volume.shape) - shape) // 2 for volume in volumes]
    middles = [x[*map(slice, at, at + shape)] for x, at in zip(volumes, corners, strict=True)]
    report("hippocampus: middles", agreement(np.array(middles, float)))
    report("hippocampus: aligned", agreement(fit.model.crops(volumes)))
    report("hippocampus: s", seconds)
    plots.aligned(fit.model, volumes, count=4).figure.savefig(out / "hippocampus.png")
