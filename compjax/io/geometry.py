"""Where a scan's voxels lie, and arrays that carry this with them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from jaxtyping import ArrayLike, Float
from scipy import optimize

# For each axis of an array, one voxel's step along x (to the subject's right), y and z.
VoxelAxes = tuple[tuple[float, float, float], ...]
Steps = VoxelAxes | Float[np.ndarray, "axis 3"]

ANGSTROM = "angstrom"
_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}
_VOXELWISE = (np.copy, np.nan_to_num, np.where, np.select, np.interp, np.digitize, np.isin)
_ALIGNED = 2  # NIfTI's code for a space that is not the scanner's own, nor a standard one.


@dataclass(frozen=True, eq=False)
class Geometry:
    """What the header of a NIfTI or MRC file says of one of its images.

    Attributes:
        affine: From the file's voxel (x, y, z, 1) to its place, in `unit`.
        order: Which of those three each axis of the array is.
        unit: As nibabel names it, or `ANGSTROM`.
        space: NIfTI's code for what the places are measured in; 0 if no orientation is stated.
    """

    affine: Float[np.ndarray, "4 4"]
    order: tuple[int, ...]
    unit: str = "unknown"
    space: int = _ALIGNED

    @classmethod
    def along(cls, steps: Steps) -> Self:
        """That of an array with these steps, and its first voxel at the origin."""
        columns = list(np.asarray(steps, float))
        if len(columns) == 2:
            normal = np.cross(*columns)
            columns.append(normal / np.linalg.norm(normal))
        affine = np.eye(4)
        affine[:3, :3] = np.transpose(columns)
        return cls(affine, tuple(range(np.shape(steps)[0])))

    @property
    def steps(self) -> Float[np.ndarray, "axis 3"]:
        """One voxel along each axis of the array, in millimetres or, for MRC, in angstroms."""
        return self.affine[:3, self.order].T * self.unit_length

    @property
    def unit_length(self) -> float:
        """What the affine's lengths are multiplied by to give those of `steps`."""
        return _MILLIMETRES.get(self.unit, 1.0)

    def places(self, indices: Float[ArrayLike, "*batch axis"]) -> Float[np.ndarray, "*batch 3"]:
        """Where positions in the array lie, in the unit of `steps`."""
        return np.asarray(indices) @ self.steps + self.affine[:3, 3] * self.unit_length

    def regridded(
        self, steps: Float[np.ndarray, "axis 3"], origin: Float[np.ndarray, " 3"]
    ) -> Self:
        """That of another array in the same space, given in the unit of `steps`."""
        affine = self.affine.copy()
        affine[:3, self.order] = steps.T / self.unit_length
        affine[:3, 3] = origin / self.unit_length
        return replace(self, affine=affine)


def nearest_axes(steps: Steps) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Which of x, y and z each axis runs along, and 1 or -1 for which way."""
    directions = np.asarray(steps) / np.linalg.norm(steps, axis=1, keepdims=True)
    own, nearest = optimize.linear_sum_assignment(np.abs(directions), maximize=True)
    return tuple(nearest.tolist()), tuple(np.where(directions[own, nearest] < 0, -1, 1).tolist())


class Scan(np.ndarray):
    """An image of a NIfTI or MRC file, or a stack of them, that knows where its voxels lie.

    Copies, conversions, arithmetic and the images of a stack keep the geometry. Whatever moves the
    voxels, as a crop or a transposition does, has none.
    """

    geometry: Geometry | None = None

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        if not isinstance(item, np.ndarray):
            return item
        is_stack = self.geometry is not None and self.ndim > len(self.geometry.order)
        picks_images = is_stack and not isinstance(index, tuple) and np.ndim(index) <= 1
        return located(item, self.geometry if picks_images or index is None else None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        result = located(array, self.geometry if array.shape == self.shape else None)
        return result[()] if return_scalar else result

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        result = super().__array_function__(function, types, arguments, options)
        is_voxelwise = function in _VOXELWISE and getattr(result, "shape", None) == self.shape
        return located(result, self.geometry) if is_voxelwise else result

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, _: Any) -> Any:
        return self.copy()

    def __reduce__(self) -> Any:
        return located, (np.asarray(self), self.geometry)

    def astype(self, *arguments: Any, **options: Any) -> Any:
        return located(super().astype(*arguments, **options), self.geometry)

    def copy(self, *arguments: Any, **options: Any) -> Any:
        return located(super().copy(*arguments, **options), self.geometry)

    def round(self, *arguments: Any, **options: Any) -> Any:
        return located(super().round(*arguments, **options), self.geometry)


class MappedScan(Scan, np.memmap):
    """A stack that stays in its file."""


def located(array: np.ndarray, geometry: Geometry | None) -> np.ndarray:
    """A view of an array as a scan; or with no geometry, as a plain array."""
    if geometry is None:
        return np.asarray(array)
    scan = array.view(Scan)
    scan.geometry = geometry
    return scan


def geometry_of(image: Any) -> Geometry | None:
    """That of a scan, or None for any other image."""
    return image.geometry if isinstance(image, Scan) else None
