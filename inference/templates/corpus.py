"""The images of one fit or many: held on the devices, or read afresh in blocks at every step."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from compjax.core.hardware import chunk_values, device_bytes, on_cpu
from compjax.core.images import Arrays, CheckedImages, ImageError, SetImageError, image_sizes
from compjax.inference.fit import FitWarning
from compjax.inference.templates.maximisation import log_prior
from compjax.inference.templates.resident import Models, Resident, Steps
from compjax.inference.templates.step import (
    HALVINGS,
    backtracked,
    e_step,
    m_step,
    total_log_ratio,
)
from compjax.io.lazy import read_ahead
from compjax.io.progress import progress_bar
from compjax.templates.image_sizes import lost_poses
from compjax.templates.mixture import TemplateMixture
from compjax.templates.pose_search import pose_search

# Past these, images stream by default: bytes on a CPU, and a share of the accelerators' memory,
# which leaves room for their padding. `fit_templates` documents both.
MAX_RESIDENT_BYTES, _RESIDENT_SHARE = 2**28, 1 / 8
# What a CPU gets of a stream at a time. Larger blocks take more memory, and smaller more calls.
BLOCK_VALUES = 2**23

_SIZE_SAMPLE = 16  # Sizes are judged from so few images, since a lazy set must read each one.

# For each set, the positions of some of its images.
Picks = Sequence[np.ndarray]


@dataclass(frozen=True, eq=False)
class Corpus:
    """Sets of images, of which nothing is read until it is needed.

    Attributes:
        like: A model of the shape that all the fits have, with the front end.
        sets: The images as the caller gave them.
        owners: For each fit, the set that it learns from.
        mesh: The devices that share the images, or None for one.
        stream: Whether to read them in blocks; None, if they are large.
        warned: What has been said of poses that are too large, so that no step says it again.
    """

    like: TemplateMixture
    sets: Sequence[Arrays]
    owners: Sequence[int]
    mesh: Mesh | None = None
    stream: bool | None = None
    warned: set[str] = field(default_factory=set)

    @cached_property
    def streams(self) -> bool:
        """Whether each step reads the images afresh."""
        if self.stream is not None:
            return self.stream
        return self._resident_share < 1

    @property
    def _resident_share(self) -> float:
        """How much of the images may be held at once."""
        _, n_bytes = self._values_and_bytes
        if on_cpu(self.mesh):
            return MAX_RESIDENT_BYTES / max(n_bytes, 1)
        return _RESIDENT_SHARE * device_bytes(self.mesh) * self._n_devices / max(n_bytes, 1)

    @property
    def _n_devices(self) -> int:
        return 1 if self.mesh is None else self.mesh.size

    @cached_property
    def _values_and_bytes(self) -> tuple[float, float]:
        """About how many values and bytes the images come to, after the front end."""
        front, values, size = self.like.front_end, 0.0, 0.0
        for images in self.sets:
            few = spread_sample(images)
            if front:
                pixels = np.mean([math.prod(x.shape[:2]) for x in few])
                each, itemsize = pixels * front.channels / front.stride**2, 4  # float32
            else:
                each, itemsize = np.mean([x.size for x in few]), few[0].itemsize
            values += len(images) * each
            size += len(images) * each * itemsize
        return values, size

    @cached_property
    def whole(self) -> Resident:
        """All the images, on the devices."""
        return self.load([np.arange(len(images)) for images in self.sets])

    def prepare(self, progress: bool) -> None:
        """Load the images now, unless they stream, so that a faulty one stops the fit at once."""
        with progress_bar(desc="reading images", bar_format="{desc}", show=progress):
            if not self.streams:
                jax.block_until_ready(self.whole.batches)

    def size_of(self, fit: int) -> int:
        """The number of images that one fit learns from."""
        return len(self.sets[self.owners[fit]])

    def load(self, picks: Picks) -> Resident:
        """Read and check some images of each set, in rising order, and put them on the devices."""
        cells = [self._cells(owner, own) for owner, own in enumerate(picks)]
        sizes = np.concatenate([image_sizes(own) for own in cells if len(own)])
        message = lost_poses(sizes, self.like.poses, self.like.stride)
        if message and message not in self.warned:
            self.warned.add(message)
            warnings.warn(message, FitWarning, stacklevel=1)
        with self._naming(picks):
            return Resident.of(self.like, cells, self.owners, self.mesh)

    def sample(self, rngs: Sequence[np.random.Generator], count: int) -> Resident:
        """At most `count` images of each set, drawn by that set's generator."""
        if not self.streams and max(map(len, self.sets)) <= count:
            return self.whole
        pairs = zip(rngs, map(len, self.sets), strict=True)
        return self.load([np.sort(rng.choice(n, min(n, count), replace=False)) for rng, n in pairs])

    def pools(self, rngs: Sequence[np.random.Generator]) -> Sequence[CheckedImages]:
        """Each set as templates see it; or if they stream, as many of its images as may be held."""
        if not self.streams:
            return self.whole.sets
        pools = []
        for owner, (rng, images) in enumerate(zip(rngs, self.sets, strict=True)):
            picks = np.arange(len(images))
            if (count := math.ceil(len(images) * self._resident_share)) < len(images):
                picks = rng.choice(picks, count, replace=False)
            pools.append(self._cells(owner, np.sort(picks)))
        return pools

    def step(self, models: Models) -> Steps:
        """One step of EM from each model, over all its images."""
        if not self.streams:
            return self.whole.step(models)
        sums = self._total(e_step, models)
        steps = jax.device_get({fit: m_step(models[fit], sums[fit]) for fit in models})
        skips_backtracking = self.like.law.convex or not pose_search(self.like.poses).is_monotone
        return steps if skips_backtracking else self._backtrack(models, steps)

    def _total(self, function: Callable[..., Any], models: Models) -> dict[int, Any]:
        """The sum of `function` over the blocks, each read while the one before is computed."""
        total: dict[int, Any] = {}
        for block in read_ahead(map(self.load, self._blocks() if models else ())):
            # Without the wait, blocks would pile up in the device's queue.
            total = jax.block_until_ready(block.total(function, models, total))
        return total

    def _blocks(self) -> Iterator[Picks]:
        """Even parts of every set, so that all blocks have one shape."""
        lengths = [len(images) for images in self.sets]
        each = chunk_values(BLOCK_VALUES, self.mesh) * self._n_devices
        n_values, _ = self._values_and_bytes
        count = min(math.ceil(n_values / each), max(lengths))
        for part in range(count):
            yield [np.arange(n * part // count, n * (part + 1) // count) for n in lengths]

    def _backtrack(self, models: Models, steps: Steps) -> Steps:
        """`em_step`'s backtracking line search, in which each try is a pass over the blocks."""
        found: Steps = {}
        for halvings in range(HALVINGS + 1):
            pending = steps.keys() - found.keys()
            tries = {fit: backtracked(models[fit], steps[fit][0], halvings) for fit in pending}
            tries = jax.device_get(tries)
            totals = self._total(total_log_ratio, tries if halvings < HALVINGS else {})
            for fit, model in tries.items():
                info = steps[fit][1]
                total = float(totals.get(fit, np.inf)) + float(_log_prior(model))
                if halvings == HALVINGS or total / self.size_of(fit) >= info.objective:
                    found[fit] = model, info
        return found

    def _cells(self, owner: int, picks: np.ndarray) -> CheckedImages:
        images: Any = self.sets[owner]
        if len(picks) == 0:
            return []
        if len(picks) < len(images):
            stack = isinstance(images, np.ndarray)
            images = images[picks] if stack else [images[index] for index in picks.tolist()]
        with self._naming([picks], owner):
            return self.like.features(images)

    @contextmanager
    def _naming(self, picks: Picks, first_set: int = 0) -> Iterator[None]:
        """Call a faulty image by its place in the caller's set, and not in the block."""
        try:
            yield
        except ImageError as error:
            owner = first_set + np.repeat(range(len(picks)), [*map(len, picks)])[error.index]
            index = np.concatenate(picks)[error.index]
            if len(self.sets) == 1:
                raise ImageError(index, error.cause) from None
            raise SetImageError(index, error.cause, owner) from None


def spread_sample(images: Arrays) -> list[np.ndarray]:
    """A few images from all through a set, from which to judge the sizes of the rest."""
    return [np.asarray(x) for x in images[:: math.ceil(len(images) / _SIZE_SAMPLE)]]


_log_prior = jax.jit(log_prior)
