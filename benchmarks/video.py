"""Tracking: sampled films, and the Object Tracking Benchmark beside OpenCV's CSRT."""

from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from common import pooled, report, timed
from scipy import stats

import compjax as cj
from compjax import io, models
from compjax.models.metrics import box_overlaps
from compjax.scenes import Motion
from compjax.templates import ExponentialLaw

KEY, FILMS = jax.random.key(0), 40


def dumbbells(rate: float) -> cj.Grammar:
    law, patterns = (
        ExponentialLaw(jnp.asarray(rate)),
        np.random.default_rng(0).normal(size=(2, 1, 7, 7)),
    )
    a, b = (cj.Terminal(cj.TemplateMixture.from_templates(x, law=law), p_on=0) for x in patterns)
    parts = [cj.Part("a", (0, -5), spread=0.5), cj.Part("b", (0, 5), spread=0.5)]
    return cj.Grammar({"a": a, "b": b, "dumbbell": cj.Composition(parts)})


def bench_calibration(data: Path, out: Path) -> None:
    """Faint objects that often hide. A claim holds if it is visible, and its node within 4 px."""
    grammar, stated, right = dumbbells(2.0), [], []
    motion = Motion(
        acceleration=0.1, speed=0.4, persistence=0.9, p_hide=0.1, p_show=0.25, p_leave=0
    )
    for key in jax.random.split(KEY, FILMS):
        film, (truth,) = grammar.sample_film(key, (64, 64), 60, {"dumbbell": 1}, motion=motion)
        for track in grammar.track(film):
            there = np.array([node is not None for node in track.nodes])
            near = np.abs(track.centers - truth.centers).max(axis=1) < 4
            stated += track.probability[there].tolist()
            placed = np.array([bool(node and node.present) for node in track.nodes])
            right += (truth.probability * (near | ~placed))[there].tolist()
    bins = np.digitize(stated, [0.05, 0.35, 0.65, 0.95])
    for index in np.unique(bins):
        own = bins == index
        # A film's frames are not independent, so these have no standard error.
        report(f"bin {index}: stated", np.mean(stated, where=own))
        report(f"bin {index}: true", np.mean(right, where=own))
        report(f"bin {index}: frames", own.sum())


def overlaps(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return np.array(
        [box_overlaps(x[None], y[None])[0, 0] for x, y in zip(found, truth, strict=True)]
    )


def ours(path: Path, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    frames = io.read_frames(path, color=True)
    (track,) = models.fit_tracker(KEY, frames[0], box).track(frames)
    return track.boxes, track.probability


def csrt(path: Path, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With its defaults. Where it gives up, its last box stands."""
    import cv2

    video, tracker, boxes, found = cv2.VideoCapture(str(path)), cv2.TrackerCSRT_create(), [box], [1]
    tracker.init(video.read()[1], box[[1, 0, 3, 2]].astype(int).tolist())
    while (frame := video.read()[1]) is not None:
        is_found, (left, top, width, height) = tracker.update(frame)
        boxes.append((top, left, height, width) if is_found else boxes[-1])
        found.append(is_found)
    return np.array(boxes, float), np.array(found, float)


def otb(data: Path, name: str, run: Callable, given: str = "") -> list[float]:
    successes, speeds, films = [], [], []
    for path in sorted((data / "otb").glob("*.mp4")):
        truth = np.loadtxt(path.with_suffix(".csv"), delimiter=",", skiprows=1)
        (boxes, probability), seconds = timed(run, path, truth[0])
        overlap = overlaps(boxes, truth)
        successes.append(np.mean(overlap[:, None] > np.linspace(0, 1, 21)))
        speeds.append((len(truth), seconds))
        films.append((probability[overlap > 0.5], probability[overlap < 0.1]))
        report(f"{name}, {path.stem}", successes[-1], given=given)

    def area(films: list) -> float:
        """Under the ROC curve that tells frames on target from lost ones."""
        on, lost = map(np.concatenate, zip(*films, strict=True))
        return stats.mannwhitneyu(on, lost).statistic / (len(on) * len(lost))

    report(name, successes, given=given)
    report(f"{name}: frames a second", speeds, pooled, given=given)
    report(f"{name}: area", films, area, given=given)
    return successes


def bench_otb(data: Path, out: Path) -> None:
    """The settings were chosen on the first twelve sequences alone."""
    report("all 22", otb(data, "OTB", ours) + otb(data / "second", "second", ours), target="0.62")


def bench_csrt(data: Path, out: Path) -> None:
    otb(data, "CSRT", csrt, "Its defaults, and the same frames in colour")
