"""The time and memory of a detector: one picture, a first command, and crowds."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import in_new_process, report, timed
from marked import Marked, by_area, fit, inside, read, splits
from PIL import Image
from scipy import ndimage

import compjax as cj
from compjax.models.metrics import match_boxes

SIDE = 512
GRIDS = ((25, 50), (50, 100), (100, 200))  # The rows and columns of spots.
_PITCH, _RADIUS = 20, 5


def bench_picture(data: Path, out: Path) -> None:
    """Pictures of 640 px that the network has not seen."""
    train, test = splits(data, "aquarium")
    model = fit(train, front_end="dinov2")
    large = [x for x in test.pictures if max(x.shape) == 640]
    first, *rest = (timed(model.parse, picture)[1] for picture in large[:16])
    report("640 px: first, s", first)
    report("640 px: s", rest, np.median, target="2")


def micrograph(data: Path) -> tuple[np.ndarray, np.ndarray]:
    """A training picture of 126 nuclei, cut and mirrored out to a square; and its whole nuclei."""
    train = read(data / "nuclei", "train", 12)
    cut = train.pictures[-1][:SIDE, :SIDE, 0]
    square = np.pad(cut, [(0, SIDE - n) for n in cut.shape], mode="reflect")
    return square, inside(train.boxes[-1], cut)


def bench_find(data: Path, out: Path) -> None:
    """The whole command, with the weights on disk: with no compiled code, and then with its own."""
    picture, boxes = micrograph(data)
    with tempfile.TemporaryDirectory() as folder:
        Image.fromarray(np.uint8(np.rint(255 * picture))).save(path := Path(folder, "nuclei.png"))
        command = [Path(sys.executable).with_name("compjax"), "find", path, "--quiet"]
        command += [f"--like={','.join(f'{x:g}' for x in box)}" for box in by_area(boxes)]
        cache = {
            "JAX_COMPILATION_CACHE_DIR": str(Path(folder, "cache")),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        options = {"env": os.environ | cache, "stdout": subprocess.DEVNULL, "check": True}
        report("find: cold, s", timed(subprocess.run, command, **options)[1], target="20")
        report("find: warm, s", timed(subprocess.run, command, **options)[1])


def spots(grid: tuple[int, int], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A picture of bright discs, each near a point of a grid, in faint noise; and their boxes."""
    rng, shape = np.random.default_rng(seed), np.multiply(grid, _PITCH)
    middles = np.indices(grid).reshape(2, -1).T * _PITCH + _PITCH // 2
    middles += rng.integers(-3, 4, middles.shape)
    disc = np.argwhere(np.hypot(*np.indices((2 * _RADIUS + 1,) * 2) - _RADIUS) <= _RADIUS + 0.5)
    picture = np.full(shape, 0.2, np.float32)
    picture[*(middles[:, None] + disc - _RADIUS).T] = 0.8
    picture = ndimage.gaussian_filter(picture, 0.8) + 0.03 * rng.standard_normal(shape, np.float32)
    return picture, np.hstack([middles - _RADIUS, np.full(middles.shape, 2 * _RADIUS + 1)])


def learn_spots(path: Path) -> None:
    pictures, boxes = map(list, zip(*(spots((10, 10), seed) for seed in range(3)), strict=True))
    model = fit(Marked(pictures, boxes, [np.full(len(own), "spot") for own in boxes], []))
    print(model)
    cj.save(path, model)


def parse_spots(path: Path, grid: tuple[int, int]) -> dict[str, float]:
    """After another of the smallest size, for compilation. Memory is the whole process's."""
    model, (picture, boxes) = cj.load(path), spots(grid, 4)
    model.parse(spots(GRIDS[0], 3)[0])
    parse, seconds = timed(model.parse, picture)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    found = [x.box for x in parse.objects], [x.score for x in parse.objects]
    right = np.sum(match_boxes(found, boxes) >= 0)
    return {"found": len(parse.objects), "right": right, "s": seconds, "GB": gigabytes}


def bench_crowds(data: Path, out: Path) -> None:
    """The picture grows with the number of spots."""
    in_new_process(learn_spots, path := out / "spots.cjx")
    results = [in_new_process(parse_spots, path, grid) for grid in GRIDS]
    for grid, figures in zip(GRIDS, results, strict=True):
        for figure, value in figures.items():
            report(f"{np.prod(grid)} spots: {figure}", value)
    for figure, unit in (("time", "s"), ("memory", "GB")):
        report(f"16 times the spots: {figure}", results[-1][unit] / results[0][unit], target="16")
