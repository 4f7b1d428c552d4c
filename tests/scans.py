"""One anatomy, sampled on any grid of the scanner. Its truth is known at every place."""

import itertools
from pathlib import Path

import nibabel
import numpy as np

FIELD = np.array([16, 20, 12])  # In millimetres, from the origin.
ORIENTATIONS = [
    np.eye(3)[:, order] * signs
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]
LPS = np.diag([-1.0, -1, 1])
ASL = np.array([[0, 0, -1.0], [1, 0, 0], [0, 1, 0]])


def grid(directions=LPS, voxel=1.0):
    """The affine and the shape of voxels that fill the field."""
    columns = directions * voxel
    shape = np.rint(np.abs(directions.T) @ FIELD / voxel).astype(int)
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = columns, FIELD / 2 - columns @ (shape - 1) / 2
    return affine, tuple(shape)


def places(affine, shape):
    return nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))


def anatomy(at):
    """A ball (1) on the left at the back, and a bar (2) on the right at the front."""
    ball = np.linalg.norm(at - (6, 6, 5), axis=-1) - 3
    bar = (np.abs(at - (9, 14, 7)) - (4, 2, 2)).max(axis=-1)
    grey = 1 / (1 + np.exp(3 * ball)) + 0.6 / (1 + np.exp(3 * bar))
    return grey.astype(np.float32), ((ball < 0) + 2 * (bar < 0)).astype(np.uint8)


def save(path, values, affine):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(values, affine), path)
    return path


def subject(path, directions=LPS, voxel=1.0, shift=(0, 0, 0), labels=False):
    """Write a scan or its labels, and return its true labels."""
    affine, shape = grid(directions, voxel)
    both = anatomy(places(affine, shape) - shift)
    save(path, both[labels], affine)
    return both[1]


def brightest_place(path):
    """The centre of the ball, in the scanner."""
    image = nibabel.load(path)
    values = image.get_fdata().reshape(*image.shape[:3], -1)[..., 0]
    bright = values > values.min() + 0.8 * np.ptp(values)
    return places(image.affine, values.shape)[bright].mean(axis=0)
