"""The initial model of a fit: its shape, poses, laws and front end, before any search or EM."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from compjax.core.images import Arrays
from compjax.front_ends.base import AbstractFrontEnd
from compjax.front_ends.registry import is_fitted, resolve
from compjax.inference.templates.checkpoints import settings_in_use
from compjax.inference.templates.corpus import spread_sample
from compjax.inference.templates.front_ends import fit_front_end
from compjax.inference.templates.settings import ModelSettings, Settings
from compjax.io.geometry import VoxelAxes
from compjax.templates.bending import Bending
from compjax.templates.laws import BetaLaw, ExponentialLaw, Law
from compjax.templates.mixture import TemplateMixture
from compjax.templates.poses import PoseGrid
from compjax.templates.scans import usual_axes_of

# By default a template may overhang by a quarter of its side, up to this many pixels. Each pixel
# adds places to try, and more would serve few images.
_OVERHANG_SHARE, _MOST_OVERHANG = 4, 4
# A front end is whitened on at most this many images, so that a set that streams is not all read.
_WHITENED_ON = 256


def initial_model(
    settings: Settings, sets: Sequence[Arrays], voxel_axes: VoxelAxes | None
) -> TemplateMixture:
    """The model that all the fits begin like. Its templates are those given, or else 0."""
    model, poses = settings.model, settings.poses
    fewest = min(map(len, sets))
    if model.n_templates > fewest:
        raise ValueError(f"{model.n_templates} templates are more than the {fewest} images")
    front_end = _front_end(model, sets[0])
    templates = _templates(settings, sets[0], front_end)
    grid = replace(_completed_grid(settings, sets, front_end), voxel_axes=voxel_axes)
    stiffness = 1.0 if poses.stiffness is None else poses.stiffness
    bending = Bending.for_shape(grid.shape, stiffness) if poses.deform else None
    # The natural null is measured after EM, on the finished templates.
    null = "gaussian" if model.null == "natural" else model.null
    mixture = TemplateMixture.from_templates(templates, grid, _law(model.law), null, bending)
    return replace(mixture, front_end=front_end)


def voxel_axes_of(settings: Settings, sets: Sequence[Arrays]) -> VoxelAxes | None:
    """The frame that scans are brought to. A checkpoint that began with none goes on so."""
    in_use = settings_in_use(settings.run.checkpoint)
    if in_use is not None and "voxel_axes" not in in_use:
        return None
    return usual_axes_of(sets, settings.poses.grid.ndim)


def _front_end(model: ModelSettings, images: Arrays) -> AbstractFrontEnd | None:
    kind, pictures = model.front_end, model.background
    if kind is None:
        return None
    front = resolve(kind)
    # The built-in photographs suit only filters of plain grey. Others are whitened on the images.
    suits_photographs = front.is_local and not (front.color or front.log)
    if pictures is None and not (suits_photographs or is_fitted(kind)):
        step = -(-len(images) // _WHITENED_ON)
        pictures = [images[index] for index in range(0, len(images), step)]
    return fit_front_end(kind, pictures)


def _templates(
    settings: Settings, images: Arrays, front_end: AbstractFrontEnd | None
) -> np.ndarray:
    grid, start = settings.poses.grid, settings.starts.start
    if front_end is None:
        channel_axis = np.shape(images[0])[grid.ndim :][:1]
    else:
        channel_axis = (front_end.channels,) if front_end.channels > 1 else ()
    shape = (settings.model.n_templates, *grid.shape, *channel_axis)
    templates = np.zeros(shape) if isinstance(start, str) else np.asarray(start, float)
    if templates.shape != shape or not np.isfinite(templates).all():
        raise ValueError(f"start must be a finite array of shape {shape}")
    return templates


def _completed_grid(
    settings: Settings, sets: Sequence[Arrays], front_end: AbstractFrontEnd | None
) -> PoseGrid:
    """The grid, with the defaults that follow from the images, the front end and the start."""
    poses, grid = settings.poses, settings.poses.grid
    turns = any(grid.rotations) or poses.mirror
    if turns and front_end and 0 < front_end.orientations < front_end.channels:
        raise ValueError(
            f'templates of "{front_end.name}" cannot turn, since only some of their channels are '
            'directions; use "gradients" or "color"'
        )
    is_posed = len(grid.scales) * len(grid.rotations) > 1
    is_searched = settings.starts.method == "search"
    may_register = poses.register is None and is_searched and not poses.learns_masks
    implied: dict[str, Any] = {
        "turns_channels": bool(front_end and front_end.orientations and turns),
        "continuous": grid.projects,
        "overhang": _default_overhang(settings, sets, front_end.stride if front_end else 1),
    }
    if is_posed and may_register:
        implied["registers"] = True
    # A fit that began without one of them, in an earlier release, must end as it began.
    if (in_use := settings_in_use(settings.run.checkpoint)) is not None:
        implied = {name: value for name, value in implied.items() if name in in_use}
    if poses.overhang is not None:
        implied["overhang"] = poses.overhang
    return replace(grid, **implied)


def _default_overhang(settings: Settings, sets: Sequence[Arrays], stride: int) -> tuple[int, ...]:
    """It is 0 from a random start, and along an axis that an unposed template fills."""
    grid = settings.poses.grid
    if settings.starts.method == "random":
        return (0,) * grid.ndim
    sizes = [np.shape(x)[: grid.ndim] for images in sets for x in spread_sample(images)]
    largest = np.max([x for x in sizes if len(x) == grid.ndim] or [grid.shape], axis=0)
    room = largest // stride - grid.shape + (grid.projects or grid.continuous)
    usual = np.minimum(np.floor_divide(grid.shape, _OVERHANG_SHARE), _MOST_OVERHANG)
    return tuple(np.where(room > 0, usual, 0).tolist())


def _law(name: str) -> Law:
    """A broad law with a mean correlation of about 2/3, which the first M-step replaces."""
    if name == "exponential":
        return ExponentialLaw(jnp.asarray(3.0))
    if name == "beta":
        return BetaLaw(jnp.asarray(5.0), jnp.asarray(1.0))
    raise ValueError(f'law must be "exponential" or "beta", not {name!r}')
