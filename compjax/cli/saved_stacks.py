"""The templates and the aligned images that `fit` and `align` write, with their geometry."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from compjax.commands.resuming import Run
from compjax.io.geometry import Geometry, geometry_of, nearest_axes
from compjax.io.stack_writer import stackable, write_stack
from compjax.io.stacks import stack_format
from compjax.templates import Alignment, TemplateMixture

_CROPS, _LAYOUT = "aligned.float32", "aligned.json"


class AlignedStack:
    """Aligned images, which wait among a run's files, since a header must state their number."""

    def __init__(self, path: Path, model: TemplateMixture, run: Run) -> None:
        self._path, self._model, self._run = path, model, run

    def append(self, names: list[str], images: list[np.ndarray], pose: Alignment) -> None:
        """Add the crops of a block of images."""
        model = self._model
        crops = stackable(self._path, model.crops(images, pose), model.poses.ndim)
        if not self._run.kept(_LAYOUT).exists():
            first = _frame_geometry(model, images[0], np.asarray(pose.center[0]))
            layout = {"shape": crops.shape[1:], "geometry": first and asdict(first)}
            self._run.keep(_LAYOUT, json.dumps(layout, default=np.ndarray.tolist).encode())
        shape, geometry = self._layout()
        if crops.shape[1:] != shape:
            raise ValueError(f"{self._path}: cannot hold both grey and colour images")
        if geometry and not model.poses.voxel_axes and stack_format(self._path) in ("MRC", "NIfTI"):
            _check_one_orientation(names, images, geometry)
        self._run.keep(_CROPS, crops.tobytes())

    def write(self) -> None:
        """Replace the file."""
        shape, geometry = self._layout()
        crops = np.memmap(self._run.kept(_CROPS), np.float32, "r").reshape(-1, *shape)
        write_stack(self._path, crops, self._model.poses.ndim, geometry)

    def _layout(self) -> tuple[tuple[int, ...], Geometry | None]:
        layout = json.loads(self._run.kept(_LAYOUT).read_text())
        if own := layout["geometry"]:
            own = Geometry(**own | {"affine": np.array(own["affine"]), "order": (*own["order"],)})
        return tuple(layout["shape"]), own


def write_templates(path: Path, model: TemplateMixture, first_image: Any) -> None:
    """Write a model's templates. In a scanner's space they lie amid the first image."""
    middle = np.subtract(np.shape(first_image)[: model.poses.ndim], 1) / 2
    geometry = _frame_geometry(model, first_image, middle, model.stride)
    write_stack(path, model.templates, model.poses.ndim, geometry)


def _frame_geometry(
    model: TemplateMixture, image: Any, center: np.ndarray, step: int = 1
) -> Geometry | None:
    """That of the templates' frame at `center` in an image, sampled every `step` pixels."""
    grid, own = model.poses, geometry_of(image)
    if own is None:
        if grid.voxel_axes is None:
            return None
        own = Geometry.along(grid.voxel_axes)
    steps = np.array(grid.voxel_axes or own.steps) * np.median(grid.scales) * step
    middle = (np.multiply(grid.shape, model.stride / step) - 1) / 2
    return own.regridded(steps, own.places(center) - middle @ steps)


def _check_one_orientation(names: list[str], images: list[np.ndarray], first: Geometry) -> None:
    for name, own in zip(names, map(geometry_of, images), strict=True):
        if own and nearest_axes(own.steps) != nearest_axes(first.steps):
            raise ValueError(
                f"{name}: is stored in another orientation than the first scan, and the model "
                "records none to bring them to; fit it again on scans"
            )
