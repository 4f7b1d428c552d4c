"""The size, shape and brightness of each region of a label image."""

import numpy as np
from jaxtyping import Float, Int

from compjax.io.samples import grey_or_rgb


def region_measures(
    masks: Int[np.ndarray, "row column"], count: int, picture: np.ndarray
) -> dict[str, Float[np.ndarray, " region"]]:
    """Measure the regions 1 to `count`. One with no pixels has an area of 0, and otherwise NaN.

    The axes are the whole lengths of the ellipse with the same second moments, and the angle is the
    major one's, in degrees anticlockwise from level, above -90 and up to 90.
    """
    rows, columns = np.nonzero(masks)
    region = masks[rows, columns] - 1
    area = np.bincount(region, minlength=count)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(region, values, count) / np.where(area, area, np.nan)

    up, right = mean(rows)[region] - rows, columns - mean(columns)[region]
    tall, wide, slant = mean(up * up), mean(right * right), mean(up * right)
    middle, half_gap = (wide + tall) / 2, np.hypot((wide - tall) / 2, slant)
    # Rounding error must not turn a disc, nor tip an upright region over to -90.
    angle = np.arctan2((2 * slant).round(9) + 0.0, (wide - tall).round(9) + 0.0) / 2
    return {
        "area": area,
        "major_axis": 4 * np.sqrt(middle + half_gap),
        "minor_axis": 4 * np.sqrt((middle - half_gap).clip(0)),
        "angle": np.degrees(angle),
        "mean_intensity": mean(_grey(picture)[rows, columns]),
    }


def _grey(picture: np.ndarray) -> Float[np.ndarray, "row column"]:
    """Colour becomes luma, so that it does not matter whether the model sees colour."""
    bands = np.atleast_3d(np.asarray(picture, np.result_type(picture, np.float32)))
    return grey_or_rgb(bands, color=False) if bands.shape[-1] == 3 else bands.mean(axis=-1)
