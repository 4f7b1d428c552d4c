"""The time and memory of parsing with a grammar of faces over five scales."""

import math
import resource
import statistics
from functools import partial
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from common import in_new_process, report, timed
from crops import faces
from scipy import ndimage

import compjax as cj
from compjax import models
from compjax.inference.scenes import coarse
from compjax.templates.frames import crop

SCALES = (0.76, 0.87, 1, 1.15, 1.32)
Figures = dict[str, float]


def portraits(data: Path) -> list[np.ndarray]:
    return [x for x in faces(data, "train")[0][50:] if x.shape == (192, 192)]


def scene(data: Path, shape: tuple[int, int]) -> np.ndarray:
    """A photograph of any size, with a face in it."""
    photo = cj.io.read_images(data / "bsds68").images[0]
    picture = ndimage.zoom(photo, np.divide(shape, photo.shape), order=1)
    picture[100:292, 200:392] = portraits(data)[0]
    return picture


def usual_seconds(model: models.SceneModel, picture: np.ndarray) -> float:
    return statistics.median(timed(model.parse, picture, SCALES)[1] for _ in range(7))


def train(data: Path, path: Path) -> Figures:
    pictures, known = faces(data, "train")
    middles, eyes = (
        np.mean(list(known.values()), axis=0),
        np.linalg.norm(known["eye_l"] - known["eye_r"], axis=1),
    )
    crops = [
        crop(x[..., None], (72, 72), at, 2.2 * gap / 72, 0)
        for x, at, gap in zip(pictures[:50], middles, eyes, strict=False)
    ]
    cj.save(path, models.fit_detector(jax.random.key(0), crops, n_parts=4, progress=False))
    return {}


def parses(data: Path, path: Path) -> Figures:
    model, large, small = cj.load(path), scene(data, (480, 640)), portraits(data)[0]
    return {
        "first parse: s": timed(model.parse, large, SCALES)[1],
        "480x640: s": usual_seconds(model, large),
        "192x192: s": usual_seconds(model, small),
    }


def posteriors(data: Path, path: Path) -> Figures:
    model, key, pictures = cj.load(path), jax.random.key(0), portraits(data)[:6]
    first, *rest = (timed(model.posterior, key, x, progress=False)[1] for x in pictures)
    return {"first posterior: s": first, "later posterior: s": statistics.median(rest)}


def many_sizes(data: Path, path: Path) -> Figures:
    model, picture, events = cj.load(path), scene(data, (800, 800)), []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: events.append(event.endswith("backend_compile_duration"))
    )
    compiling = 0
    for rows, columns in np.random.default_rng(0).integers(100, 800, (200, 2)):
        events.clear()
        model.parse(picture[:rows, :columns], SCALES)
        compiling += any(events)
    return {"sizes that compile": compiling}


def twelve_megapixels(data: Path, path: Path) -> Figures:
    model, picture = cj.load(path), scene(data, (3000, 4000))
    seconds = timed(model.parse, picture, SCALES)[1]
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    later = statistics.median(timed(model.parse, picture, SCALES)[1] for _ in range(3))
    return {"3000x4000: s": seconds, "3000x4000: GB": gigabytes, "3000x4000, later: s": later}


def mosaic(data: Path, seed: int) -> np.ndarray:
    """Eleven megapixels of photographs, with a dozen faces of any size, some of them in noise."""
    rng, photos = np.random.default_rng(seed), cj.io.read_images(data / "bsds68").images
    wide = np.array([(x if len(x) < x.shape[1] else x.T)[:320, :480] for x in photos])
    picture = rng.choice(wide, (9, 8)).swapaxes(1, 2).reshape(2880, 3840)
    for face in rng.choice(portraits(data), 12, replace=False):
        face = ndimage.zoom(face, rng.uniform(0.75, 1.3), order=1)
        row, column = rng.integers(np.subtract(picture.shape, face.shape))
        noise = rng.normal(0, rng.uniform(0, 0.15), face.shape)
        picture[row : row + len(face), column : column + len(face)] = face + noise
    return picture


def on_noise(data: Path, seed: int) -> np.ndarray:
    """Twelve megapixels of faint noise, with three faces."""
    rng = np.random.default_rng(seed)
    picture = rng.normal(0.5, 0.02, (3000, 4000)).astype(np.float32)
    for index, face in enumerate(rng.choice(portraits(data), 3, replace=False)):
        face, corner = ndimage.zoom(face, rng.uniform(0.8, 1.3), order=1), 900 * index + 100
        picture[corner : corner + len(face), corner : corner + len(face)] = face
    return picture


def bench_coarse(data: Path, out: Path) -> None:
    """The default search of large pictures, beside a search of everything."""
    train(data, out / "faces.cjx")
    parse = partial(cj.load(out / "faces.cjx").parse, scales=SCALES)
    for name, draw in (("noise", on_noise), ("mosaics", mosaic)):
        pictures = [draw(data, seed) for seed in range(3)]
        quick, seconds = zip(*(timed(parse, x) for x in pictures), strict=True)
        with mock.patch.object(coarse, "LEAST_TILES", np.inf):
            full, longer = zip(*(timed(parse, x) for x in pictures), strict=True)
        kept = [
            any(math.dist(x.center, node.center) < 1 for x in ours.objects)
            for ours, right in zip(quick, full, strict=True)
            for node in right.objects
        ]
        report(f"{name}: times as fast", np.divide(longer, seconds)[1:])  # The first compiles.
        report(f"{name}: objects", len(kept))
        report(f"{name}: kept", sum(kept))


def crowds(data: Path, path: Path) -> Figures:
    """The picture stays the same size, and ever more of it is faces."""
    model, figures, (pictures, points) = cj.load(path), {}, faces(data, "train")
    noses = points["nose"].astype(int)
    cut = [x[r - 48 : r + 48, c - 48 : c + 48] for x, (r, c) in zip(pictures, noses, strict=True)]
    heads = np.array([x for x in cut if x.shape == (96, 96)][:300])
    for count in (0, 75, 150, 300):
        tiles = np.where(np.arange(300)[:, None, None] < count, heads, 0.5)
        picture = tiles.reshape(15, 20, 96, 96).swapaxes(1, 2).reshape(1440, 1920)
        figures[f"{count} faces: found"] = len(model.parse(picture, SCALES).objects)
        figures[f"{count} faces: s"] = timed(model.parse, picture, SCALES)[1]
    return figures


def bench_parsing(data: Path, out: Path) -> None:
    for step in (train, parses, posteriors, many_sizes, twelve_megapixels, crowds):
        for figure, value in in_new_process(step, data, out / "faces.cjx").items():
            report(figure, value)
