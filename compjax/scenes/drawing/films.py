"""Drawing films from a grammar and a motion."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from compjax.core.poses import Pose
from compjax.core.randomness import host_generator
from compjax.io.validation import size_text, whole_number
from compjax.scenes.drawing.canvas import Canvas
from compjax.scenes.results.nodes import Node
from compjax.scenes.results.tracks import Track, Tracks, hidden_at
from compjax.scenes.results.translator import Translator
from compjax.scenes.writing.motion import ANGLE, LOG_SCALE, Motion
from compjax.scenes.writing.tables import Tables

MAX_VALUES = 2**30  # 4 GB of float32.

_START_RANGE = (0.2, 0.8)  # Of each side, so that an object does not leave at once.
_MIRROR_COST = 1e3  # Beyond any gap in scale and angle, as an object keeps its mirroring.


def sample_film(
    key: PRNGKeyArray,
    tables: Tables,
    translator: Translator,
    size: tuple[int, int],
    n_frames: int,
    objects: Mapping[str, int],
    poses: tuple[Pose, ...],
    motion: Motion,
    starts: Float[ArrayLike, "object 4"] | None,
) -> tuple[np.ndarray, Tracks]:
    """See `Grammar.sample_film`."""
    rng, n_frames = host_generator(key), whole_number("n_frames", n_frames)
    canvas = Canvas.of_noise(rng, tables, translator, size, poses, objects)
    if n_frames * canvas.values.size > MAX_VALUES:
        raise ValueError(f"{n_frames:,} frames of {size_text(size)} are over {MAX_VALUES:,} values")
    kinds = [name for name, count in objects.items() for _ in range(whole_number(name, count, 0))]
    if starts is None:
        places = rng.uniform(*_START_RANGE, (len(kinds), 2)) * size
        starts = np.hstack([places, rng.normal(0, np.asarray(motion.speed), places.shape)])
    if np.shape(starts) != (len(kinds), 4) or not np.isfinite(starts).all():
        raise ValueError(
            f"starts must hold a row, a column and a velocity for {len(kinds)} objects"
        )

    paths = [_path(rng, motion, x, poses, size) for x in np.asarray(starts, float)]
    frames, seen = [], [[] for _ in kinds]  # type: ignore[var-annotated]
    parts: list[Any] = [None] * len(kinds)
    for _ in range(n_frames):
        # A hidden object is painted on a canvas that is thrown away, which still gives its node.
        frame, spare = (Canvas.of_noise(rng, tables, translator, size, poses, {}) for _ in range(2))
        for index, (kind, path, nodes) in enumerate(zip(kinds, paths, seen, strict=True)):
            level, center, visible = next(path, (0, None, False))
            if center is None:
                continue
            parts[index] = frame.draw_parts(kind, level, parts[index], motion.part_persistence)
            if visible:
                nodes.append(frame.add_at(parts[index], center))
            else:
                node = spare.add_at(parts[index], center)
                nodes.append(hidden_at(node, node.center))
        frames.append(frame.picture)
    tracks = tuple(_track(*own, n_frames) for own in zip(kinds, seen, strict=True))
    return np.stack(frames), Tracks(tracks, n_frames, tuple(size), motion)


def _track(kind: str, nodes: list[Node], n_frames: int) -> Track:
    visible = np.array([node.present for node in nodes], float)
    return Track(kind, visible, tuple(nodes), n_after=n_frames - len(nodes))


def _path(
    rng: np.random.Generator, motion: Any, start: np.ndarray, poses: tuple[Pose, ...], size: tuple
) -> Iterator[tuple[int, np.ndarray, bool]]:
    """An object's level, centre and visibility in each frame, until it leaves."""
    first = poses[rng.integers(len(poses))]
    scales, rotations, mirrored = np.array(poses).T
    pose = np.array([*start[:2], np.log(first.scale), first.rotation])
    velocity, visible = start[2:], True
    while True:
        gaps = abs(np.log(scales) - pose[LOG_SCALE]) + (mirrored != first.mirrored) * _MIRROR_COST
        gaps += abs((rotations - pose[ANGLE] + 180) % 360 - 180) / 180
        center = pose[:2] + rng.normal(0, motion.jitter, 2)
        inside = bool(((center > -0.5) & (center < np.subtract(size, 0.5))).all())
        if motion.p_leave and (not inside or (not visible and rng.random() < motion.p_leave)):
            return
        yield int(gaps.argmin()), center, visible and inside

        velocity = motion.persistence * velocity + rng.normal(0, motion.acceleration, 2)
        noise = rng.normal(0, [motion.drift, motion.drift, motion.growth, motion.turn])
        pose += np.pad(velocity, (0, 2)) + noise
        if rng.random() < motion.p_jump:
            pose[:2] = rng.uniform(0, 1, 2) * size
        visible = rng.random() < (1 - motion.p_hide if visible else motion.p_show)
