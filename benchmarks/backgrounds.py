"""The background models, the tails of the natural null, and dense scoring beside OpenCV."""

import itertools
import tracemalloc
from pathlib import Path

import cv2
import jax
import numpy as np
from common import race, report, timed
from crops import face_parts
from scipy import stats

from compjax import TemplateMixture, datasets, inference, io, models, plots
from compjax.models.background.model import cut_patches
from compjax.templates.scanning import shrink

KEY = jax.random.key(0)


def photographs(data: Path) -> list[np.ndarray]:
    return list(io.read_images(data / "bsds68").images)


def bench_patch_models(data: Path, out: Path) -> None:
    small = [shrink(x[..., None], x.shape[1] / 240)[..., 0] * np.ptp(x) for x in photographs(data)]
    model, seconds = timed(models.fit_background, KEY, small, progress=False)
    report("patch model: training, s", seconds, target="15")
    for name, thesis in {"weight": 0.906, "shape": 0.48, "rate": 81}.items():
        report(f"flat {name}", getattr(model.flat, name), target=f"{thesis} in the thesis")
    plots.templates(model.mixture).figure.savefig(out / "background.png")
    held_out = [cut_patches(photo, (15, 15)) for photo in small[1::2]]
    for name, improved in (("basic", False), ("improved", True)):
        model = models.fit_background(KEY, small[::2], improved=improved, progress=False)
        report(f"{name} model: log-ratio", [model.log_ratio(x).mean() for x in held_out])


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


def bench_scan(data: Path, out: Path) -> None:
    photos = photographs(data)
    picture = cv2.resize(photos[0], (640, 480))
    model = TemplateMixture.from_templates(cut_patches(photos[1], (15, 19))[::7][:64])
    templates = np.asarray(model.templates)

    def opencv() -> list[np.ndarray]:
        return [cv2.matchTemplate(picture, x, cv2.TM_CCOEFF_NORMED) for x in templates]

    seconds = race({"scan": lambda: model.scan(picture), "OpenCV": opencv})
    for name, value in seconds.items():
        report(
            f"{name}: ms", 1000 * value, np.median, given="The same templates" * (name != "scan")
        )
    report("times as fast as OpenCV", seconds["OpenCV"] / seconds["scan"], np.median, target="2")
    windows = np.lib.stride_tricks.sliding_window_view(picture, (15, 19))
    varies = windows.std(axis=(2, 3)) > 2 / 255
    gaps = np.abs(model.scan(picture, correlations=True)[0].correlations - opencv())
    report("largest difference from OpenCV", gaps[:, varies].max())

    large = cv2.resize(photos[0], (4000, 3000))
    tracemalloc.start()
    report("12 megapixels: s", timed(model.scan, large)[1])
    report("12 megapixels: peak MB", tracemalloc.get_traced_memory()[1] / 1e6)
    tracemalloc.stop()
