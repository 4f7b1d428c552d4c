"""From the samples that a picture file stores to the pixels that a viewer shows."""

import numpy as np
from jaxtyping import Float, Shaped

MAX_PIXELS = 2**26
MAX_STACKED_VALUES = 2**28
ORIENTATION_TAG = 274

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# For each EXIF orientation: whether to swap the axes, and then which of them to reverse.
_ORIENTATIONS = {
    2: (False, (1,)),
    3: (False, (0, 1)),
    4: (False, (0,)),
    5: (True, ()),
    6: (True, (1,)),
    7: (True, (0, 1)),
    8: (True, (0,)),
}

Bands = Float[np.ndarray, "row column band"]


def check_size(height: int, width: int) -> None:
    """Refuse a picture that is too large, before it is decoded."""
    if height * width > MAX_PIXELS:
        raise ValueError(f"{height}x{width} is over {MAX_PIXELS:,} pixels")


def check_values(count: int) -> None:
    """Refuse a volume that is too large, before it is decoded."""
    if count > MAX_STACKED_VALUES:
        raise ValueError(f"an image of {count:,} values is over {MAX_STACKED_VALUES:,}")


def fractions(samples: Shaped[np.ndarray, "row column *band"], full_scale: float) -> Bands:
    """Samples as shares of the value that means white, or opaque."""
    return np.atleast_3d(samples).astype(np.float32) / np.float32(full_scale)


def stretched(samples: Shaped[np.ndarray, "row column *band"]) -> Bands:
    """Samples that have no fixed range: as they are if within 0..1, or stretched to fill it."""
    values = np.atleast_3d(samples).astype(np.float64)  # float32 would lose detail on an offset.
    if not np.isfinite(values).all():
        raise ValueError("it has NaN or infinite pixels")
    low, high = values.min(), values.max()
    if low < 0 or high > 1:
        values = (values - low) / (high - low or 1)
    return values.astype(np.float32)


def over_white(bands: Bands) -> Bands:
    """Grey or RGB, laid over white if an alpha band follows it."""
    if bands.shape[-1] in (1, 3):
        return bands
    alpha = bands[..., -1:]
    return bands[..., :-1] * alpha + (1 - alpha)


def swaps_axes(orientation: int) -> bool:
    """Whether an EXIF orientation turns rows into columns."""
    return _ORIENTATIONS.get(orientation, (False, ()))[0]


def upright(bands: Bands, orientation: int) -> Bands:
    """Apply an EXIF orientation. Like a viewer, ignore one that has no meaning."""
    swapped, reversed_axes = _ORIENTATIONS.get(orientation, (False, ()))
    return np.flip(bands.swapaxes(0, 1) if swapped else bands, reversed_axes)


def grey_or_rgb(bands: Bands, color: bool) -> Float[np.ndarray, "row column *rgb"]:
    """One band or three as RGB if `color`, and otherwise as luma with no axis of bands."""
    if color:
        return np.broadcast_to(bands, (*bands.shape[:2], 3)).copy()
    if bands.shape[-1] == 1:
        return bands[..., 0].copy()
    # Weighing differences from green leaves a grey picture stored as RGB exactly as it was.
    green = bands[..., 1]
    return green + ((bands - green[..., None]) * _LUMA[None, None]).sum(axis=-1)
