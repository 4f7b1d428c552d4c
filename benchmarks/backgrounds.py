"""The background models, the tails of the natural null, and dense scoring beside OpenCV."""

import itertools
import tracemalloc
from argparse import Namespace

import cv2
import jax
import numpy as np
from common import arguments, race, report, timed
from crops import face_parts
from scipy import stats

from compjax import TemplateMixture, datasets, inference, io, models, plots
from compjax.models.background import cut_patches
from compjax.templates.scanning import shrink

KEY = jax.random.key(0)


def patch_models(photos: list[np.ndarray], options: Namespace) -> None:
    small = [shrink(x[..., None], x.shape[1] / 240)[..., 0] * np.ptp(x) for x in photos]
    model, seconds = timed(models.fit_background, KEY, small, progress=False)
    report("improved model, 14,000 patches, 20 steps, compilation included: s", seconds, "15")
    for name, thesis in {"weight": 0.906, "shape": 0.48, "rate": 81}.items():
        report(f"flat {name} (thesis: {thesis})", float(getattr(model.flat, name)))
    plots.templates(model.mixture).figure.savefig(options.out / "background.png")
    held_out = np.concatenate([cut_patches(photo, (15, 15)) for photo in small[1::2]])
    for name, improved in (("basic", False), ("improved", True)):
        model = models.fit_background(KEY, small[::2], improved=improved, progress=False)
        report(f"{name} model: held-out log-ratio", float(model.log_ratio(held_out).mean()))


def front_ends(photos: list[np.ndarray], options: Namespace) -> None:
    """Templates of eyes and noses, calibrated on some photographs and tried on others."""
    backgrounds = {"built-in": datasets.photos(), "own": photos[::2]}
    for kind, part in itertools.product((None, "whiten", "gradients"), ("eye_l", "nose")):
        crops = np.stack(face_parts(options.data, "train", part, (32, 32), 20, jitter=1))
        fit = inference.fit_templates(
            KEY, crops[:300, 4:-4, 4:-4], 4, (18, 20), front_end=kind, law="beta", progress=False
        )
        for source, background in backgrounds.items():
            model = inference.calibrate(fit.model, background)
            maps = [model.scan(photo, correlations=True)[0] for photo in photos[1::4]]
            s = np.hstack([found.correlations.reshape(4, -1) for found in maps])
            half = (np.asarray(model.null_sizes) - 2) / 2
            name = f"{kind or 'pixels'}, {part}, {source} photographs"
            for share in (0.01, 0.001):
                above = s > 2 * stats.beta.isf(share, half, half) - 1
                report(
                    f"{name}: above {share:.1%}, over predicted", above.mean() / share, "1/3 to 3"
                )
        chance = np.concatenate([found.log_ratio.ravel() for found in maps])
        found = model.log_ratio(crops[300:, 4:-4, 4:-4]) + np.log(35) > np.quantile(chance, 0.999)
        report(
            f"{kind or 'pixels'}, {part}: parts found at 0.1% false windows", float(found.mean())
        )


def dense(photos: list[np.ndarray]) -> None:
    picture = cv2.resize(photos[0], (640, 480))
    model = TemplateMixture.from_templates(cut_patches(photos[1], (15, 19))[::7][:64])
    templates = np.asarray(model.templates)

    def opencv() -> list[np.ndarray]:
        return [cv2.matchTemplate(picture, x, cv2.TM_CCOEFF_NORMED) for x in templates]

    seconds = race({"scan": lambda: model.scan(picture), "OpenCV": opencv})
    for name, value in seconds.items():
        report(f"64 templates on 480x640, {name}: ms", 1000 * value)
    report("times as fast as OpenCV", seconds["OpenCV"] / seconds["scan"], "2")
    windows = np.lib.stride_tricks.sliding_window_view(picture, (15, 19))
    varies = windows.std(axis=(2, 3)) > 2 / 255
    gaps = np.abs(model.scan(picture, correlations=True)[0].correlations - opencv())
    report("largest difference, where a window varies by 2 grey levels", gaps[:, varies].max())

    large = cv2.resize(photos[0], (4000, 3000))
    tracemalloc.start()
    report("12 megapixels: s", timed(model.scan, large)[1])
    report("12 megapixels: peak MB, with the result's 96", tracemalloc.get_traced_memory()[1] / 1e6)
    tracemalloc.stop()


def main() -> None:
    options = arguments(__doc__)
    photos = list(io.read_images(options.data / "bsds68").images)
    patch_models(photos, options)
    dense(photos)
    front_ends(photos, options)


if __name__ == "__main__":
    main()
