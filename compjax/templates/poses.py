"""The poses that a template may take, and the image pixels that it covers in each."""

import itertools
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from compjax.core.poses import Pose
from compjax.io.geometry import VoxelAxes, nearest_axes
from compjax.io.storage import storable
from compjax.io.validation import size_text, whole_number
from compjax.templates.registration.settings import RegistrationSettings

# Each scale compiles its own code, and the tables of `projection.py` grow with poses and pixels.
MAX_SCALES = 16
MAX_POSES = 4096
MAX_SIDE = 1024
MAX_POSED_PIXELS = 2**21
MIN_PIXELS = 4  # With fewer, the sphere null is infinite at s = 1.

# Half a step is within the reach of registration, which is what takes a pose past the grid.
_ANY_ANGLE = tuple(range(0, 360, 10))
_USUAL_REGISTRATION = RegistrationSettings()


@storable("pose_grid")
@dataclass(frozen=True, repr=False)
class PoseGrid:
    """A template's outline, and every scale, rotation and sub-pixel offset that it may take.

    Attributes:
        shape: The template's size along each of one to three spatial axes.
        scales: Sizes of a template pixel, in image pixels.
        rotations: Degrees anticlockwise, in the plane of the last two axes. "any" stands for steps
            around the whole circle, turns `registers` on, and makes "disc" the default mask.
        subpixel: The number of places a pixel along each axis; 1 means whole-pixel shifts.
        mask: Which of the template's pixels belong to it, or None for all. "disc" is the ellipse
            that fills the last two axes.
        turns_channels: Whether the channels are directions around the circle, as a gradient front
            end's are, and so turn with the template.
        mirror: Whether the template may be reversed, at even odds: along its last axis, or for
            scans from left to right.
        overhang: How many pixels it may reach past an image's edge: one number, or one an axis.
            The image is mirrored there.
        continuous: Whether `align` refines the best pose past the grid.
        registers: Whether scores too are those of refined poses, and not sums over the grid.
        voxel_axes: If the templates were learned from scans, a voxel's step along each axis, as
            (x, y, z) in the scanner. Scans are brought to these, and turns are rigid in them.
        window_radius: That of the Blackman window through which a template is posed, in its own
            pixels or the image's, whichever are larger. The default is the thesis's.
        registration: The numbers by which poses are refined past the grid.
    """

    shape: tuple[int, ...]
    scales: tuple[float, ...] = (1.0,)
    rotations: Any = (0.0,)
    subpixel: int = 1
    mask: Any = None
    turns_channels: bool = False
    mirror: bool = False
    overhang: Any = 0
    continuous: bool = False
    registers: bool = False
    voxel_axes: VoxelAxes | None = None
    window_radius: float = 1.6
    registration: RegistrationSettings = _USUAL_REGISTRATION

    def __post_init__(self) -> None:
        # Tuples throughout, so that a grid can be hashed and serve jit as a static argument.
        store = partial(object.__setattr__, self)
        if isinstance(self.rotations, str):
            if self.rotations != "any":
                raise ValueError(f'rotations must be "any" or degrees, not {self.rotations!r}')
            store("rotations", _ANY_ANGLE)
            store("registers", True)
            store("mask", "disc" if self.mask is None else self.mask)
        store("shape", tuple(whole_number("each side of shape", n) for n in np.ravel(self.shape)))
        store("scales", _distinct_numbers("scales", self.scales))
        store("rotations", _distinct_numbers("rotations", self.rotations))
        store("subpixel", whole_number("subpixel", self.subpixel))
        store("continuous", self.continuous or self.registers)
        for switch in ("turns_channels", "mirror", "continuous", "registers"):
            store(switch, bool(getattr(self, switch)))
        self._check_geometry()
        self._check_limits()
        store("overhang", _checked_overhang(self.overhang, self.shape))
        if self.voxel_axes is not None:
            store("voxel_axes", _nested_tuples(_checked_axes(self.voxel_axes, self.ndim)))
        if self.mask is not None:
            store("mask", _nested_tuples(_checked_mask(self.mask, self.shape)))

    def _check_geometry(self) -> None:
        if not 1 <= self.ndim <= 3:
            raise ValueError(f"shape must have one, two or three sides, not {self.shape}")
        if min(self.scales) <= 0:
            raise ValueError(f"scales must be above 0, not {min(self.scales):g}")
        if not 1 <= self.window_radius <= MAX_SIDE:
            raise ValueError(f"window_radius must lie in 1..{MAX_SIDE}, not {self.window_radius}")
        if self.ndim == 1 and self.rotations != (0.0,):
            raise ValueError("a 1-D template cannot rotate")

    def _check_limits(self) -> None:
        n_poses = len(self.scales) * len(self.rotations) * self.n_variants
        if len(self.scales) > MAX_SCALES:
            raise ValueError(f"{len(self.scales)} scales are over the limit of {MAX_SCALES}")
        if n_poses > MAX_POSES:
            raise ValueError(
                f"{n_poses:,} poses (scales x rotations x mirror images x sub-pixel offsets) "
                f"are over the limit of {MAX_POSES:,}"
            )
        sides = [side * max(*self.scales, 1) for side in self.shape]
        if max(sides) > MAX_SIDE or n_poses * math.prod(sides) > MAX_POSED_PIXELS:
            raise ValueError(
                f"a template of {size_text(self.shape)} in {n_poses:,} poses is over the limit of "
                f"{MAX_SIDE:,} pixels a side or {MAX_POSED_PIXELS:,} over all poses; "
                "shrink the images, or use fewer poses"
            )

    @property
    def ndim(self) -> int:
        """The number of spatial axes."""
        return len(self.shape)

    @property
    def projects(self) -> bool:
        """Whether templates pass through the Blackman window, as all poses do or none."""
        return (self.scales, self.rotations, self.subpixel) != ((1.0,), (0.0,), 1)

    @property
    def support(self) -> np.ndarray:
        """The mask as a Boolean array of the template's shape."""
        return np.ones(self.shape, bool) if self.mask is None else np.array(self.mask)

    @property
    def offsets(self) -> Float[np.ndarray, "offset axis"]:
        """The sub-pixel shifts, each in [0, 1) along every axis."""
        steps = np.arange(self.subpixel) / self.subpixel
        return np.array(list(itertools.product(steps, repeat=self.ndim)))

    @property
    def n_variants(self) -> int:
        """The number of poses at one scale and rotation: mirror images times sub-pixel offsets."""
        return (1 + self.mirror) * self.subpixel**self.ndim

    @property
    def margins(self) -> Int[np.ndarray, " axis"]:
        """The overhang along each axis."""
        return np.broadcast_to(self.overhang, self.ndim)

    @property
    def closes_circle(self) -> bool:
        """Whether the rotations go all the way round, with no gap much wider than the rest."""
        angles = np.sort(np.mod(self.rotations, 360))
        gaps = np.diff(angles, append=angles[0] + 360)
        return len(angles) > 2 and bool(gaps.max() <= 1.5 * np.median(gaps) and gaps.max() < 150)

    @property
    def voxel_size(self) -> tuple[float, ...] | None:
        """A voxel's length along each axis, if the templates were learned from scans."""
        return tuple(math.hypot(*step) for step in self.voxel_axes) if self.voxel_axes else None

    @property
    def mirror_signs(self) -> Int[np.ndarray, " axis"]:
        """-1 for the axis that a mirror reverses, and 1 for the others."""
        along = nearest_axes(self.voxel_axes)[0] if self.voxel_axes else ()
        axis = along.index(0) if 0 in along else self.ndim - 1
        return np.where(np.arange(self.ndim) == axis, -1, 1)

    @property
    def mirrored_sense(self) -> int:
        """-1 if a mirror image turns the other way, as it does unless the mirror faces the axis."""
        return int(self.mirror_signs[-2:].prod())

    @property
    def aspects(self) -> Float[np.ndarray, "axis axis"]:
        """What a rotation's entries are multiplied by, for it to be rigid on oblong voxels."""
        sizes = np.array(self.voxel_size or [1.0] * self.ndim)
        return sizes / sizes[:, None]

    def __repr__(self) -> str:
        notes = ", masked" * (self.mask is not None) + ", turns channels" * self.turns_channels
        notes += f", overhang={self.overhang}" * bool(self.overhang)
        return (
            f"PoseGrid({size_text(self.shape)}, {poses_text(self)}, "
            f"subpixel={self.subpixel}{notes})"
        )


def has_any_angle(grid: PoseGrid) -> bool:
    """Whether every angle is open to a template, and as likely as any other."""
    return grid.registers and grid.closes_circle


def poses_text(grid: PoseGrid) -> str:
    """The scales and rotations, as they are passed."""
    rotations = "'any'" if has_any_angle(grid) else grid.rotations
    return f"scales={grid.scales}, rotations={rotations}" + ", mirror=True" * grid.mirror


def similarity(pose: Pose, grid: PoseGrid) -> Any:
    """The matrix from a template's axes to an image's, for a series, a picture or a volume.

    In NumPy `pose` may hold many, and the result is then (..., axis, axis). In JAX it holds one.
    """
    xp: Any = jnp if isinstance(pose.rotation, jax.Array) else np
    plane = Pose(rotation=pose.rotation).turn
    volume = xp.pad(plane, [(0, 0)] * (plane.ndim - 2) + [(1, 0)] * 2) + np.diag([1, 0, 0])
    scale, mirrored = (xp.asarray(x)[..., None, None] for x in (pose.scale, pose.mirrored))
    signs = xp.where(mirrored, grid.mirror_signs[None], 1)
    return scale * volume[..., -grid.ndim :, -grid.ndim :] * grid.aspects * signs


def _distinct_numbers(name: str, values: Any) -> tuple[float, ...]:
    numbers = np.ravel(np.asarray(values, np.float64))
    if not numbers.size or not np.isfinite(numbers).all() or np.unique(numbers).size < numbers.size:
        raise ValueError(f"{name} must be one or more finite numbers, with no repeats")
    return tuple(numbers.tolist())


def _checked_overhang(overhang: Any, shape: tuple[int, ...]) -> Any:
    margins = [whole_number("overhang", n, least=0) for n in np.ravel(overhang)]
    margins *= len(shape) if len(margins) == 1 else 1
    if len(margins) != len(shape) or (np.greater(margins, shape)).any():
        raise ValueError(
            f"overhang must be one number or one an axis, and within {size_text(shape)}, "
            f"not {overhang}"
        )
    return tuple(margins) if any(margins) else 0


def _checked_axes(steps: Any, ndim: int) -> np.ndarray:
    axes = np.asarray(steps, float)
    if axes.shape != (ndim, 3) or not np.isfinite(axes).all() or np.linalg.matrix_rank(axes) < ndim:
        raise ValueError(f"voxel_axes must be {ndim} independent steps of (x, y, z), not {steps}")
    return axes


def _checked_mask(mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    if isinstance(mask, str):
        if mask != "disc":
            raise ValueError(f'a mask is an array, "disc" or, in a fit, "learn", not {mask!r}')
        radii = [(2 * x + 1) / n - 1 for x, n in zip(np.indices(shape), shape, strict=True)]
        return np.square(radii[-2:]).sum(axis=0) < 1
    mask = np.asarray(mask)
    if mask.shape != shape:
        raise ValueError(f"the mask is {size_text(mask.shape)}, the template {size_text(shape)}")
    if not mask.any() or not np.isin(mask, (0, mask.max())).all():
        raise ValueError("the mask must be true or 1 on the template's pixels, and 0 elsewhere")
    return mask != 0


def _nested_tuples(array: np.ndarray) -> tuple[Any, ...]:
    return tuple(array.tolist()) if array.ndim == 1 else tuple(map(_nested_tuples, array))
