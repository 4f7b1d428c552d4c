"""What each front end finds in photographs, and the tails of the natural null."""

import itertools
from pathlib import Path

import jax
import numpy as np
from common import report
from crops import face_parts
from scipy import stats

from compjax import datasets, inference, io

KEY = jax.random.key(0)


def photographs(data: Path) -> list[np.ndarray]:
    return list(io.read_images(data / "bsds68").images)


def bench_front_ends(data: Path, out: Path) -> None:
    """Templates of eyes and noses, calibrated on some photographs and tried on others."""
    photos = photographs(data)
    backgrounds = {"built-in": datasets.photos(), "own": photos[::2]}
    for kind, part in itertools.product((None, "whiten", "gradients"), ("eye_l", "nose")):
        crops = np.stack(face_parts(data, "train", part, (32, 32), 20, jitter=1))
        fit = inference.fit_templates(
            KEY, crops[:300, 4:-4, 4:-4], 4, (18, 20), front_end=kind, law="beta", progress=False
        )
        for source, background in backgrounds.items():
            model = inference.calibrate(fit.model, background)
            maps = [model.scan(photo, correlations=True)[0] for photo in photos[1::4]]
            each = [found.correlations.reshape(4, -1) for found in maps]
            half = (np.asarray(model.null_sizes) - 2) / 2
            for share in (0.01, 0.001):
                level = 2 * stats.beta.isf(share, half, half) - 1
                ratios = [np.mean(s > level) / share for s in each]
                name = f"{kind or 'pixels'}, {part}, {source}, {share:.1%}"
                report(name, ratios, target="1/3 to 3")
        chance = np.concatenate([found.log_ratio.ravel() for found in maps])
        found = model.log_ratio(crops[300:, 4:-4, 4:-4]) + np.log(35) > np.quantile(chance, 0.999)
        report(f"{kind or 'pixels'}, {part}: found", np.asarray(found))
