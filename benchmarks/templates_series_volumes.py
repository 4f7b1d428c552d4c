"""The same fit on 1-D series (GunPoint) and on 3-D volumes (hippocampus MRI)."""

import jax
import numpy as np
from common import arguments, report, timed

from compjax import inference, io, plots
from compjax.templates import correlation


def agreement(crops: np.ndarray) -> float:
    """The mean correlation of each crop with the mean of the others."""
    rows = crops.reshape(len(crops), -1)
    rows = (rows - rows.mean(axis=1, keepdims=True)) / rows.std(axis=1, keepdims=True)
    return float(correlation(rows, rows.sum(axis=0) - rows).mean())


def main() -> None:
    options = arguments(__doc__)
    key, settings = jax.random.key(0), {"scales": (0.9, 1.0, 1.1), "progress": False}

    series = np.load(options.data / "gunpoint.npz")
    fit, seconds = timed(
        inference.fit_templates, key, series["x_train"], 8, (100,), null="sphere", **settings
    )
    train, test = (np.asarray(fit.model.align(series[x]).template) for x in ("x_train", "x_test"))
    votes = np.zeros((8, series["y_train"].max() + 1))
    np.add.at(votes, (train, series["y_train"]), 1)
    right = votes.argmax(axis=1)[test] == series["y_test"]
    report("gunpoint: test accuracy of each template's commonest label", right.mean())
    report("gunpoint: seconds", seconds)
    ax = plots.aligned(fit.model, series["x_test"], count=6)
    ax.figure.savefig(options.out / "gunpoint.png")

    volumes, shape = io.read_images(options.data / "hippocampus.npz", ndim=3).images, (26, 38, 24)
    fit, seconds = timed(inference.fit_templates, key, volumes, 1, shape, **settings)
    corners = [(np.array(volume.shape) - shape) // 2 for volume in volumes]
    middles = [x[*map(slice, at, at + shape)] for x, at in zip(volumes, corners, strict=True)]
    report("hippocampus: agreement of the middles", agreement(np.array(middles, float)))
    report("hippocampus: agreement of the aligned crops", agreement(fit.model.crops(volumes)))
    report("hippocampus: seconds", seconds)
    plots.aligned(fit.model, volumes, count=4).figure.savefig(options.out / "hippocampus.png")


if __name__ == "__main__":
    main()
