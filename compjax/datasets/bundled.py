"""The files in this folder."""

from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from compjax.io import read_image

_HERE = Path(__file__).parent


def coins() -> Float[np.ndarray, "303 384"]:
    """Load the grey photograph of 24 coins that ships with compjax.

    Returns:
        Its pixels, in 0..1.
    """
    return read_image(_HERE / "coins.png")


def digits() -> tuple[Float[np.ndarray, "2000 28 28"], Int[np.ndarray, " 2000"]]:
    """Load the 2,000 MNIST digits that ship with compjax.

    Returns:
        The 28x28 images, with ink in 0..1, and their labels, which run 0 to 9 and begin again.
    """
    with np.load(_HERE / "digits.npz") as archive:
        return archive["images"].astype(np.float32) / 255, archive["labels"].astype(int)


def photos() -> list[Float[np.ndarray, "row column"]]:
    """Load the eight grey photographs of people, things and textures that ship with compjax.

    Returns:
        A list of arrays of shape (rows, columns), in 0..1.
    """
    return [read_image(path) for path in sorted((_HERE / "photographs").glob("*.png"))]
