"""From the settings of `fit_templates` to finished fits, for one set of images or many."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from compjax.inference.devices import Devices, device_mesh
from compjax.inference.fit import Fit, Status
from compjax.inference.templates.calibration import (
    background_cells,
    calibrate_on_cells,
)
from compjax.inference.templates.checkpoints import settings_in_use
from compjax.inference.templates.corpus import Corpus, spread_sample
from compjax.inference.templates.front_ends import FrontEndOption, fit_front_end
from compjax.inference.templates.masks import learn_masks
from compjax.inference.templates.resident import Models
from compjax.inference.templates.runs import Run
from compjax.inference.templates.search import MAX_ROUNDS, Search
from compjax.io.atomic import PathLike
from compjax.io.validation import whole_number
from compjax.templates.bending import Bending
from compjax.templates.features import AnyFrontEnd
from compjax.templates.images import Arrays, Images
from compjax.templates.laws import BetaLaw, ExponentialLaw, Law
from compjax.templates.mixture import TemplateMixture, reordered
from compjax.templates.poses import PoseGrid
from compjax.templates.sampling import host_generator

# By default a template may overhang by a quarter of its side, up to this many pixels. Each pixel
# adds places to try, and more would serve few images.
_OVERHANG_SHARE, _MOST_OVERHANG = 4, 4

_WHITENED_ON = 256  # Images.


@dataclass(frozen=True, eq=False)
class Recipe:
    """The arguments of `fit_templates` but the key and the images."""

    n_templates: int
    shape: Sequence[int]
    scales: Sequence[float]
    rotations: Sequence[float] | Literal["any"]
    subpixel: int
    mask: Any
    front_end: FrontEndOption
    law: str
    null: str
    background: Images | None
    start: Any
    restarts: int
    max_steps: int
    tolerance: float
    keep_history: bool
    progress: bool
    batch_size: int | None
    stream: bool | None
    devices: Devices
    checkpoint: PathLike | None
    mirror: bool
    deform: bool
    stiffness: float | None
    overhang: int | Sequence[int] | None
    register: bool | None

    def __post_init__(self) -> None:
        whole_number("n_templates", self.n_templates)
        whole_number("restarts", self.restarts)
        if self.grid.ndim != 2 and (self.front_end or self.null == "natural"):
            raise ValueError("front ends and the natural null are for 2-D images")
        if self.learns_masks and (self.stream or self.batch_size):
            raise ValueError('mask="learn" needs all the images at once: no stream or batch_size')
        if self.grid.registers and (self.learns_masks or self.register is False):
            raise ValueError(
                'rotations="any" and deform register each image, as register=True does, and that '
                'goes with neither register=False nor mask="learn"'
            )
        if self.stiffness is not None and not self.deform:
            raise ValueError("stiffness needs deform=True")
        if isinstance(self.start, str) and self.start not in ("search", "random"):
            raise ValueError(f'start must be "search", "random" or an array, not {self.start!r}')

    @property
    def learns_masks(self) -> bool:
        """Whether gradient ascent on masks follows EM."""
        return isinstance(self.mask, str) and self.mask == "learn"

    def starts_from(self, name: str) -> bool:
        """Whether `start` is that name, and not another or an array."""
        return isinstance(self.start, str) and self.start == name

    @cached_property
    def grid(self) -> PoseGrid:
        """The template's outline and poses."""
        sides, sizes = (tuple(np.ravel(x).tolist()) for x in (self.shape, self.scales))
        mask = None if self.learns_masks else self.mask
        grid = PoseGrid(sides, sizes, self.rotations, self.subpixel, mask)
        registers = bool(grid.registers or self.deform or self.register)
        return replace(grid, mirror=self.mirror, registers=registers)

    def fit(
        self, keys: Sequence[PRNGKeyArray], sets: Sequence[Arrays]
    ) -> list[Fit[TemplateMixture]]:
        """The best of the restarts on each set."""
        corpus = self._corpus(sets)
        # A background that cannot serve is better found before the fit.
        cells = background_cells(corpus.like, self.background) if self.null == "natural" else None
        seeds = [int(host_generator(key).integers(2**63)) for key in keys]
        limits = (self.max_steps, self.tolerance, self.keep_history)
        run = Run(corpus, seeds, *limits, self.progress, self.checkpoint, self.batch_size)
        settings = {name: getattr(self, name) for name in ("law", "null", "start", "restarts")}
        settings |= {"deform": True, "stiffness": self.stiffness} if self.deform else {}
        fits = run.fits(partial(self._starts, run, keys), settings)
        best = [
            self._finish(run, owner, fits[owner * self.restarts : (owner + 1) * self.restarts])
            for owner in range(len(sets))
        ]
        if cells is None:
            return best
        return [replace(fit, model=calibrate_on_cells(fit.model, cells)) for fit in best]

    def _corpus(self, sets: Sequence[Arrays]) -> Corpus:
        fewest = min(map(len, sets))
        if self.n_templates > fewest:
            raise ValueError(f"{self.n_templates} templates are more than the {fewest} images")
        front = self._front_end(sets)
        if front is None:
            channels = np.shape(sets[0][0])[self.grid.ndim :][:1]
        else:
            channels = (front.channels,) * (front.channels > 1)
        shape = (self.n_templates, *self.grid.shape, *channels)
        templates = (
            np.zeros(shape) if isinstance(self.start, str) else np.asarray(self.start, float)
        )
        if templates.shape != shape or not np.isfinite(templates).all():
            raise ValueError(f"start must be a finite array of shape {shape}")
        white = "gaussian" if self.null == "natural" else self.null
        grid = self._grid_for(sets, front)
        stiffness = 1.0 if self.stiffness is None else self.stiffness
        bending = Bending.for_shape(grid.shape, stiffness) if self.deform else None
        like = TemplateMixture.from_templates(templates, grid, _first_law(self.law), white, bending)
        owners = np.repeat(range(len(sets)), self.restarts).tolist()
        stream = False if self.learns_masks else self.stream
        return Corpus(
            replace(like, front_end=front), sets, owners, device_mesh(self.devices), stream
        )

    def _front_end(self, sets: Sequence[Arrays]) -> AnyFrontEnd | None:
        kind, pictures = self.front_end, self.background
        if kind is None or isinstance(kind, AnyFrontEnd):
            return kind
        if pictures is None and kind not in ("whiten", "gradients"):  # Photographs suit only those.
            pictures = [
                sets[0][i] for i in range(0, len(sets[0]), -(-len(sets[0]) // _WHITENED_ON))
            ]
        return fit_front_end(kind, pictures)

    def _grid_for(self, sets: Sequence[Arrays], front_end: AnyFrontEnd | None) -> PoseGrid:
        """The grid, with the settings that follow from the images and the front end."""
        grid, turns = self.grid, any(self.grid.rotations) or self.mirror
        if turns and front_end and front_end.name == "color gradients":
            raise ValueError(
                'templates of "color gradients" cannot turn; use "gradients" or "color"'
            )
        is_posed = len(grid.scales) * len(grid.rotations) > 1
        is_open = self.register is None and self.starts_from("search") and not self.learns_masks
        implied: dict[str, Any] = {
            "registers": grid.registers or (is_posed and is_open),
            "turns_channels": bool(front_end and front_end.orientations and turns),
            "continuous": grid.projects,
            "overhang": self._default_overhang(sets, front_end.stride if front_end else 1),
        }
        # A fit that began without one of them, in an earlier release, must end as it began.
        if (in_use := settings_in_use(self.checkpoint)) is not None:
            implied = {name: value for name, value in implied.items() if name in in_use}
        if self.overhang is not None:
            implied["overhang"] = self.overhang
        return replace(grid, **implied)

    def _default_overhang(self, sets: Sequence[Arrays], stride: int) -> tuple[int, ...]:
        """None from a random start, or along an axis that an unposed template fills."""
        grid = self.grid
        if self.starts_from("random"):
            return (0,) * grid.ndim
        sizes = [np.shape(x)[: grid.ndim] for images in sets for x in spread_sample(images)]
        largest = np.max([x for x in sizes if len(x) == grid.ndim] or [grid.shape], axis=0)
        room = largest // stride - grid.shape + (grid.projects or grid.registers)
        usual = np.minimum(np.floor_divide(grid.shape, _OVERHANG_SHARE), _MOST_OVERHANG)
        return tuple(np.where(room > 0, usual, 0).tolist())

    def _starts(self, run: Run, keys: Sequence[PRNGKeyArray]) -> Models:
        like = replace(run.corpus.like, front_end=None)
        likes = dict.fromkeys(range(len(run.corpus.owners)), like)
        own_keys = [own for key in keys for own in jax.random.split(key, self.restarts)]
        stiffens = self.deform and self.stiffness is None

        def search() -> Search:
            return Search(run.sample, dict(enumerate(map(host_generator, own_keys))), stiffens)

        if self.starts_from("search"):
            with run.bar("start", MAX_ROUNDS) as bar:
                return search().start(jax.device_get(likes), bar.update)
        if self.starts_from("random"):
            likes = {fit: _from_noise(key, like) for fit, key in enumerate(own_keys)}
        return search().stiffened(likes) if stiffens else likes

    def _finish(
        self, run: Run, owner: int, restarts: Sequence[Fit[TemplateMixture]]
    ) -> Fit[TemplateMixture]:
        corpus = run.corpus
        best = max(restarts, key=lambda fit: np.nan_to_num(fit.objective[-1], nan=-np.inf))
        if self.learns_masks and best.status in (Status.CONVERGED, Status.MAX_STEPS):
            alone = replace(corpus, sets=[corpus.sets[owner]]) if len(corpus.sets) > 1 else corpus
            with run.bar("masks", self.max_steps) as bar:
                best = learn_masks(best, alone.whole.batches, self.max_steps, bar)
        return finished(best, corpus.like.front_end)


def finished(fit: Fit[TemplateMixture], front_end: AnyFrontEnd | None) -> Fit[TemplateMixture]:
    """The fit with its heaviest templates first, and the front end that EM had no need of."""
    order = np.argsort(-np.asarray(fit.model.weights), kind="stable")
    model, *history = (
        replace(reordered(x, order), front_end=front_end) for x in (fit.model, *fit.history)
    )
    return replace(fit, model=model, history=tuple(history))


def _from_noise(key: PRNGKeyArray, like: TemplateMixture) -> TemplateMixture:
    noise: ArrayLike = jax.random.normal(key, like.templates.shape)
    return TemplateMixture.from_templates(noise, like.poses, like.law, like.null, like.bending)


def _first_law(name: str) -> Law:
    if name == "exponential":
        return ExponentialLaw(jnp.asarray(3.0))
    if name == "beta":
        return BetaLaw(jnp.asarray(5.0), jnp.asarray(1.0))
    raise ValueError(f'law must be "exponential" or "beta", not {name!r}')
