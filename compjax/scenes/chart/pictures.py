"""Getting checked pictures and their masks into the few shapes that the engine is compiled for."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int
from scipy import ndimage

from compjax.andor.bits import check_bits
from compjax.core.compiling import stage
from compjax.core.images import Images, as_rgb, check_images, keeping_masks
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.pyramid import engine_input, view
from compjax.scenes.writing.viewer import Viewer


class Seen(NamedTuple):
    """Pixels, features or a map of cells; and which are not masked, or None if none is."""

    values: Any
    visible: Any = None


def as_batches(
    pictures: Images, viewer: Viewer
) -> Iterator[tuple[Int[np.ndarray, " picture"], Any]]:
    """The positions of the pictures of each size, and those pictures, checked, with any masks."""
    viewer.refuse_files(pictures)
    checked: Any = keeping_masks(lambda x: check_images(x, 2, viewer.image_channels), pictures)
    if isinstance(pictures, jax.Array):  # It stays on its devices.
        checked = pictures.reshape(checked.shape)
    if not isinstance(checked, list):
        yield np.arange(len(checked)), checked
        return
    by_shape = defaultdict(list)
    for index, picture in enumerate(checked):
        by_shape[picture.shape].append(index)
    for own in by_shape.values():
        same = [checked[index] for index in own]
        yield np.array(own), (np.ma.stack if any(map(np.ma.is_masked, same)) else np.stack)(same)


def prepared(viewer: Viewer, batch: Any, exact: bool = False) -> Seen:
    """What `on_lattice` takes, for each of a checked batch. Unless `exact`, it is padded."""
    if not np.ma.is_masked(batch):
        return Seen(engine_input(viewer.front_end, _as_floats(batch, viewer), exact))
    missing: Any = np.ma.getmaskarray(batch).any(axis=-1)
    filled = np.stack(list(map(_filled, batch.filled(0), missing)))
    visible = engine_input(None, ~missing[..., None], exact)[..., 0]
    return prepared(viewer, filled, exact)._replace(visible=visible)


def on_lattice(front_end: Any, picture: Seen, lattice: Lattice) -> Seen:
    """What the terminals look at: under a front end a map of cells, or else the picture itself."""
    if front_end is None:
        return picture
    visible = None if picture.visible is None else _visible_cells(picture.visible, lattice)
    return Seen(view(front_end, picture.values, lattice), visible)


@stage("glue")
def _visible_cells(visible: Array, lattice: Lattice) -> Array:
    """A cell is masked if the pixel at its centre is."""

    def of_tile(level: Array, corner: Array) -> Array:
        places = lattice.cells_of(corner)
        rows, columns = jnp.moveaxis(jnp.rint(lattice.in_picture(level, places)).astype(int), -1, 0)
        return visible.at[rows, columns].get(mode="clip") | ~lattice.holds(level, places)

    return jax.vmap(of_tile)(lattice.level, lattice.corner)


def _filled(picture: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Each missing pixel takes the nearest that is not, so that a front end sees no false edge."""
    if missing.all():
        return 0 * picture
    nearest = ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True)
    return picture[*nearest]


def _as_floats(stack: Any, viewer: Viewer) -> Any:
    """A checked batch in JAX's type of float, and in grey or in colour as a front end takes it."""
    front, channels, dtype = viewer.front_end, stack.shape[-1], jnp.result_type(float)
    if front is None and viewer.channels not in (None, channels):
        raise ValueError(f"the picture has {channels} channels, not {viewer.channels}")
    if viewer.values == "bits":
        stack = check_bits(stack)
    if front and front.color:
        stack = as_rgb(stack)
    is_wide = isinstance(stack, np.ndarray) and stack.itemsize >= 4 and stack.dtype != dtype
    if is_wide and viewer.values == "relative":
        # A large offset or gain would not survive the change of type.
        stack = stack - stack[:, :1, :1, :1].astype(np.float64)
        largest = np.abs(stack).max((1, 2, 3), keepdims=True)
        stack /= np.where(largest > 0, largest, 1)
    if front and not front.color and channels > 1:
        stack = stack.mean(axis=-1, keepdims=True, dtype=dtype)
    return stack.astype(dtype)
