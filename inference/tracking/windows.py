"""Gating: small lattices about the predicted poses, which are searched in place of a frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from compjax.core.poses import Pose
from compjax.core.pytrees import take
from compjax.inference.tracking.state import Grid
from compjax.scenes import Grammar
from compjax.scenes.chart.lattice import Lattice, squares

_NEIGHBOURS = 3  # Sizes and angles are searched one step to either side.
_LEAST_GATE, _GATE_SHARE = 4, 1 / 3  # Cells to each side, and a share of the object's size.
_LEAST_CAPACITY, _GROWTH = 32, 8  # Unused windows cost little, and each new size is compiled.


@dataclass(frozen=True, eq=False)
class Windows:
    """A whole frame's lattice, from which windows are cut. Their cells are cells of the whole."""

    grammar: Grammar
    poses: tuple[Pose, ...]
    whole: Lattice

    @cached_property
    def grid(self) -> Grid:
        """The lattice as the filter knows it. An axis with one value has a step of 0."""
        scales, angles, _ = np.array(self.poses).T
        turns = np.unique(angles % 360)
        scale_gaps = np.diff(np.unique(np.log(scales)))
        scale_step = np.median(scale_gaps) if len(scale_gaps) else 0
        angle_step = np.diff(turns, append=turns[0] + 360).min() % 360
        shape, stride = np.asarray(self.whole.picture, float), self.grammar.stride
        n_poses = shape.prod() * np.sum((stride * scales) ** -2)
        steps = np.array([stride, stride, scale_step, angle_step], float)
        arrays: Any = {"steps": steps, "shape": shape, "n_poses": np.array(n_poses)}
        return Grid(**arrays, radius=self.size * stride / 2)

    @cached_property
    def size(self) -> float:
        """The side of a square as large as the largest object, in cells."""
        return max(math.sqrt(math.prod(x.extent)) for x in self.grammar.symbols if x.is_object)

    @cached_property
    def gate(self) -> int:
        """How many cells from its prediction a root is looked for."""
        return max(_LEAST_GATE, round(_GATE_SHARE * self.size))

    @cached_property
    def side(self) -> int:
        """The side of a window in cells. It holds all the parts of any root within the gate."""
        radii: list[float] = []
        for symbol in self.grammar.symbols:
            own = [np.add(np.abs(x.middle), x.reach).max() + radii[x.child] for x in symbol.edges]
            if not own and self.grammar.front_end:  # Pixels are read from the frame itself.
                kind: Any = self.grammar.kinds[symbol.name]
                own = [symbol.scale * max(kind.evidence.poses.shape) / 2]
            radii.append(max(own, default=0))
        extent = max(max(x.extent) for x in self.grammar.symbols)
        return math.ceil(max(2 * (max(radii) + self.gate), extent) / 4) * 4

    def levels_near(
        self, pose: Float[np.ndarray, " 4"], mirrored: bool
    ) -> Int[np.ndarray, " level"]:
        """The levels whose sizes and angles are next to those of a pose."""
        scales, angles, mirrors = np.array(self.poses).T
        near = mirrors == mirrored
        for gaps in (abs(np.log(scales) - pose[2]), abs((angles - pose[3] + 180) % 360 - 180)):
            near &= gaps <= np.unique(gaps)[:_NEIGHBOURS].max()
        return np.flatnonzero(near)

    def covers(
        self, window: Sequence[Any], pose: np.ndarray, mirrored: bool, margin: float = 1
    ) -> bool:
        """Whether a pose lies in the inner half of the gate about `window`, a pose and mirroring.

        With a `margin` of 2, it may lie anywhere in the gate.
        """
        cells = self.gate / 2 * np.exp(pose[2])
        slack = self.grid.steps * np.array([cells, cells, 1.01, 1.01])
        gaps = abs(pose - window[0])
        gaps[3] = abs((gaps[3] + 180) % 360 - 180)
        return bool(mirrored == window[1] and (gaps <= margin * slack + 1e-3).all())

    def about(
        self, expected: Sequence[tuple[np.ndarray, bool]]
    ) -> tuple[Lattice, np.ndarray] | None:
        """A lattice of windows about some poses, and the level that each is cut from.

        It is None if the whole is hardly larger.
        """
        pairs = [
            (x, pose[:2]) for pose, mirrored in expected for x in self.levels_near(pose, mirrored)
        ]
        if 2 * len(pairs) * self.side**2 > self.whole.count * self.whole.side**2:
            return None
        capacity = _LEAST_CAPACITY
        while capacity < len(pairs):
            capacity *= _GROWTH
        source, centers = (
            np.array(x)[np.arange(capacity) % len(pairs)] for x in zip(*pairs, strict=True)
        )
        levels, stride = take(self.whole.levels, source), self.grammar.stride
        cells = np.linalg.solve(levels.matrix, (centers + 0.5 - levels.origin)[..., None]) / stride
        origin = levels.origin + (levels.matrix @ np.rint(cells - self.side / 2) * stride)[..., 0]
        lattice = squares(
            levels._replace(origin=origin), len(pairs), self.whole.picture, stride, self.side, 1
        )
        shared = {name: getattr(self.whole, name) for name in ("turns", "zooms", "turned")}
        return replace(lattice, **shared), source
