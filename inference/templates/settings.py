"""The settings of `fit_templates`, which explains each, grouped by what they govern."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from compjax.core.images import Images
from compjax.front_ends.registry import FrontEndOption
from compjax.inference.devices import Devices
from compjax.io.atomic import PathLike
from compjax.io.validation import whole_number
from compjax.templates.poses import PoseGrid


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelSettings:
    """How many templates there are, what they are matched with, and the laws p(s) and p0(s)."""

    n_templates: int
    front_end: FrontEndOption
    law: str
    null: str
    background: Images | None


@dataclass(frozen=True, eq=False, kw_only=True)
class PoseSettings:
    """A template's outline, and how it may move and bend."""

    shape: Sequence[int]
    mask: Any
    scales: Sequence[float]
    rotations: Sequence[float] | Literal["any"]
    subpixel: int
    mirror: bool
    overhang: int | Sequence[int] | None
    register: bool | None
    deform: bool
    stiffness: float | None

    @property
    def learns_masks(self) -> bool:
        """Whether gradient ascent on masks follows EM."""
        return isinstance(self.mask, str) and self.mask == "learn"

    @property
    def learns_stiffness(self) -> bool:
        """Whether the stiffness is chosen from the images, before EM."""
        return self.deform and self.stiffness is None

    @property
    def asks_to_register(self) -> bool:
        """Whether registration is asked for, by name or by poses that only it can find."""
        return bool(isinstance(self.rotations, str) or self.deform or self.register)

    @cached_property
    def grid(self) -> PoseGrid:
        """The grid that was asked for. `initial_model` adds what follows from the images."""
        shape, scales = (tuple(np.ravel(x).tolist()) for x in (self.shape, self.scales))
        mask = None if self.learns_masks else self.mask
        grid = PoseGrid(shape, scales, self.rotations, self.subpixel, mask)
        return replace(grid, mirror=self.mirror, registers=self.asks_to_register)


@dataclass(frozen=True, eq=False, kw_only=True)
class StartSettings:
    """Where EM starts, and how many times."""

    start: Any
    restarts: int

    @property
    def method(self) -> str:
        """The name in `start`, or "given" if it holds the templates themselves."""
        return self.start if isinstance(self.start, str) else "given"


@dataclass(frozen=True, eq=False, kw_only=True)
class EMSettings:
    """How EM steps, when it stops, and what it keeps."""

    max_steps: int
    tolerance: float
    keep_history: bool
    batch_size: int | None = None

    def check(self) -> None:
        """Refuse a setting that is out of range."""
        whole_number("max_steps", self.max_steps, least=0)
        if not self.tolerance >= 0:
            raise ValueError(f"tolerance must be 0 or more, not {self.tolerance}")
        if self.batch_size is not None:
            whole_number("batch_size", self.batch_size)


@dataclass(frozen=True, eq=False, kw_only=True)
class RunSettings:
    """Where the work is done, and how it is reported and saved."""

    stream: bool | None
    devices: Devices
    checkpoint: PathLike | None
    progress: bool


@dataclass(frozen=True, eq=False)
class Settings:
    """All the arguments of `fit_templates` but the key and the images."""

    model: ModelSettings
    poses: PoseSettings
    starts: StartSettings
    em: EMSettings
    run: RunSettings

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Sort a value for every one of those arguments into its group."""

        def filled(group: Any) -> Any:
            return group(**{field.name: keywords[field.name] for field in fields(group)})

        groups = (ModelSettings, PoseSettings, StartSettings, EMSettings, RunSettings)
        return cls(*map(filled, groups))

    def check(self) -> None:
        """Refuse settings that clash or are out of range, so far as that shows without images."""
        model, poses, start = self.model, self.poses, self.starts.start
        whole_number("n_templates", model.n_templates)
        whole_number("restarts", self.starts.restarts)
        if poses.grid.ndim != 2 and (model.front_end or model.null == "natural"):
            raise ValueError("front ends and the natural null are for 2-D images")
        if poses.learns_masks and (self.run.stream or self.em.batch_size):
            raise ValueError('mask="learn" needs all the images at once: no stream or batch_size')
        if poses.asks_to_register and (poses.learns_masks or poses.register is False):
            raise ValueError(
                'rotations="any" and deform register each image, as register=True does, and that '
                'goes with neither register=False nor mask="learn"'
            )
        if poses.stiffness is not None and not poses.deform:
            raise ValueError("stiffness needs deform=True")
        if isinstance(start, str) and start not in ("search", "random"):
            raise ValueError(f'start must be "search", "random" or an array, not {start!r}')
        self.em.check()
