"""Tracking: sampled films, a mouse, and the Object Tracking Benchmark beside OpenCV's CSRT."""

import itertools
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from common import pooled, report, timed
from points import fit, read, watch
from scipy import stats

import compjax as cj
from compjax import io, models
from compjax.cli.flags.applying import Layout
from compjax.cli.track_tables import table_text
from compjax.models.metrics import box_overlaps
from compjax.plots.drawn_films import drawn_frames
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


def bench_crossings(data: Path, out: Path) -> None:
    """Two like objects meet in the middle of the film, from directions 60 to 180 degrees apart."""
    grammar, rng, kept = dumbbells(10.0), np.random.default_rng(0), []
    for key in jax.random.split(KEY, FILMS):
        angles = rng.uniform(0, 2 * np.pi) + np.array([0, rng.uniform(np.pi / 3, np.pi)])
        velocities = rng.uniform(1.2, 1.8, (2, 1)) * np.column_stack(
            [np.sin(angles), np.cos(angles)]
        )
        starts = np.hstack([48 - 20 * velocities, velocities])
        options = {"motion": Motion(acceleration=0.02, p_hide=0), "starts": starts}
        film, truth = grammar.sample_film(key, (96, 96), 40, {"dumbbell": 2}, **options)
        tracks = grammar.track(film)
        ends = [[np.abs(x.centers - y.centers)[[2, -3]].max() < 5 for x in tracks] for y in truth]
        kept.append(np.any(ends, axis=1).all())
    report("crossings", kept, target="0.9")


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


def passing_frame(grammar: cj.Grammar, index: int) -> np.ndarray:
    """Every ten frames a dumbbell enters, in one of two lanes, and it stays for fifteen."""
    frame = np.random.default_rng(index).normal(0, 0.3, (48, 64))
    pattern = np.zeros((7, 17))
    for name, left in (("a", 0), ("b", 10)):
        template = np.reshape(grammar.kinds[name].templates.templates, (7, 7))
        pattern[:, left : left + 7] = template / template.std()
    for number in (index // 10 - 1, index // 10):
        if number >= 0 and (age := index - 10 * number) < 15:
            top, left = 8 + 24 * (number % 2), 2 + 3 * age
            frame[top : top + 7, left : left + 17] += pattern
    return frame


def bench_length(data: Path, out: Path) -> None:
    """A film in which objects come and go, and one ten times as long: tracks, table and drawing."""
    grammar = dumbbells(10.0)

    def run(length: int) -> int:
        frames = io.Frames(partial(passing_frame, grammar), range(length))
        tracks = grammar.track(frames, progress=False)
        for _ in itertools.chain(table_text(tracks, Layout.csv), drawn_frames(tracks, frames)):
            pass
        return len(tracks)

    run(100)  # For compilation.
    seconds, peaks = [], []
    for length in (100, 1000):
        tracemalloc.start()  # It counts NumPy's arrays and Python's objects.
        n_tracks, elapsed = timed(run, length)
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
        seconds.append(elapsed)
        report(f"{length} frames: tracks", n_tracks, target=str(length // 10))
        report(f"{length} frames: seconds", elapsed)
        report(f"{length} frames: peak MB", peaks[-1])
    report("ten times the film: time", seconds[1] / seconds[0], target="12")
    report("ten times the film: memory", peaks[1] / peaks[0], target="12")


def bench_mouse(data: Path, out: Path) -> None:
    train, names = read(data / "mice", "train")
    model, frames = (
        fit("mouse", train, names),
        io.read_frames(data / "mice/video.mp4"),
    )
    tracks, seconds = timed(model.track, frames)
    print(tracks, tracks.motion)
    watch("mouse", tracks, frames, out)
    report("mouse: frames a second", len(frames) / seconds)

    # The film has no labels. A mouse runs head first, and cannot turn round within a frame.
    nodes = [x for x in tracks[0].nodes if x]
    snout, tail = (
        np.array([x.parts[name].center for x in nodes]) for name in ("snout", "tailbase")
    )
    np.savez(out / "mouse.npz", snout=snout, tail=tail)
    body, middle = snout - tail, (snout + tail) / 2
    run = middle[10:] - middle[:-10]
    running = np.hypot(*run.T) > np.median(np.hypot(*body.T)) / 3
    report("mouse: tracks", len(tracks), target="1")
    report("mouse: visible", np.mean(tracks[0].probability > 0.5))
    report("mouse: half turns", np.sum((body[1:] * body[:-1]).sum(axis=1) < 0))
    backward = (run * body[5:-5]).sum(axis=1)[running] < 0
    report("mouse: tail first", backward.mean())
    headings = np.degrees(np.arctan2(*body.T)) // 30
    report("mouse: headings", len(np.unique(headings)))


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
