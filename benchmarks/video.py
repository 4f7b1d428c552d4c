"""Tracking: sampled films, a mouse, and the Object Tracking Benchmark beside OpenCV's CSRT.

Set ONLY to some of sampled, mouse, otb, csrt and dinov2, joined by commas. LONGEST leaves out the
sequences that have more frames than that.
"""

import os
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from common import arguments, report, timed
from points import fit, read
from scipy import stats

import compjax as cj
from compjax import io, models, plots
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


def crossings() -> None:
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
    report("crossings that keep both identities", np.mean(kept), "0.9")


def calibration() -> None:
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
        said, was = np.mean(stated, where=own), np.mean(right, where=own)
        report(f"calibration: {own.sum()} claims of mean probability {said:.3f} hold in", was)


def mouse(data: Path, out: Path) -> None:
    train, names = read(data / "mice", "train")
    model, frames = (
        fit("mouse", train, names, rotations="any"),
        io.read_frames(data / "mice/video.mp4"),
    )
    tracks, seconds = timed(model.track, frames)
    print(tracks, tracks.motion)
    plots.tracks(tracks, frames[0]).figure.savefig(out / "mouse.png")
    report("mouse: frames a second, with compilation", len(frames) / seconds)
    sample = list(frames[:: len(frames) // 40])
    model.parse(sample[0])
    parsing = timed(lambda: [model.parse(x) for x in sample])[1] / len(sample)
    report("mouse: times as fast as parsing each frame", parsing * len(frames) / seconds, "3")

    # The film has no labels. A mouse runs head first, and cannot turn round within a frame.
    nodes = [x for x in tracks[0].nodes if x]
    snout, tail = (
        np.array([x.parts[name].center for x in nodes]) for name in ("snout", "tailbase")
    )
    np.savez(out / "mouse.npz", snout=snout, tail=tail)
    body, middle = snout - tail, (snout + tail) / 2
    run = middle[10:] - middle[:-10]
    running = np.hypot(*run.T) > np.median(np.hypot(*body.T)) / 3
    report("mouse: tracks", len(tracks), "1")
    report("mouse: frames in which it is visible", np.mean(tracks[0].probability > 0.5))
    report("mouse: half turns within a frame", np.sum((body[1:] * body[:-1]).sum(axis=1) < 0))
    backward = (run * body[5:-5]).sum(axis=1)[running] < 0
    report(f"mouse: tail first, of {running.sum()} frames of running", backward.mean(), "0.01")
    headings = np.degrees(np.arctan2(*body.T)) // 30
    report("mouse: headings seen, of 12", len(np.unique(headings)))


def overlaps(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return np.array(
        [box_overlaps(x[None], y[None])[0, 0] for x, y in zip(found, truth, strict=True)]
    )


def ours(path: Path, box: np.ndarray, front_end: str | None) -> tuple[np.ndarray, np.ndarray]:
    frames = io.read_frames(path, color=True)
    (track,) = models.fit_tracker(KEY, frames[0], box, front_end=front_end).track(frames)
    return track.boxes, track.probability


def csrt(path: Path, box: np.ndarray, _: None) -> tuple[np.ndarray, np.ndarray]:
    """With its defaults. Where it gives up, its last box stands."""
    import cv2

    video, tracker, boxes, found = cv2.VideoCapture(str(path)), cv2.TrackerCSRT_create(), [box], [1]
    tracker.init(video.read()[1], box[[1, 0, 3, 2]].astype(int).tolist())
    while (frame := video.read()[1]) is not None:
        is_found, (left, top, width, height) = tracker.update(frame)
        boxes.append((top, left, height, width) if is_found else boxes[-1])
        found.append(is_found)
    return np.array(boxes, float), np.array(found, float)


def otb(data: Path, name: str, run: object, front_end: str | None = None) -> None:
    successes, chances, on_target, seconds = [], [], [], 0.0
    for path in sorted((data / "otb").glob("*.mp4")):
        truth = np.loadtxt(path.with_suffix(".csv"), delimiter=",", skiprows=1)
        if len(truth) > float(os.environ.get("LONGEST", "inf")):
            continue
        start = time.perf_counter()
        boxes, probability = run(path, truth[0], front_end)
        spent, own = time.perf_counter() - start, overlaps(boxes, truth)
        successes.append(np.mean(own[:, None] > np.linspace(0, 1, 21)))
        chances, on_target, seconds = [*chances, *probability], [*on_target, *own], seconds + spent
        report(
            f"{name}, {path.stem} at {len(truth) / spent:.0f} frames a second: success",
            successes[-1],
        )
    report(f"{name}: success", np.mean(successes), "0.68" if front_end else "0.58")
    report(f"{name}: frames a second, with compilation", len(chances) / seconds, "15")
    on, lost = (
        np.compress(x, chances) for x in (np.greater(on_target, 0.5), np.less(on_target, 0.1))
    )
    area = stats.mannwhitneyu(on, lost).statistic / (len(on) * len(lost))
    report(f"{name}: area under the ROC curve, overlap over 0.5 or under 0.1", area, "0.85")


def main() -> None:
    options = arguments(__doc__)
    rows = os.environ.get("ONLY", "sampled,mouse,otb,csrt,dinov2").split(",")
    if "sampled" in rows:
        calibration()
        crossings()
    if "mouse" in rows:
        mouse(options.data, options.out)
    for name, *how in (("otb", ours), ("csrt", csrt), ("dinov2", ours, "dinov2")):
        if name in rows:
            otb(options.data, name, *how)


if __name__ == "__main__":
    main()
