"""Models that the released commands trained on scans treat such scans as they did then.

The scans are neither RAS nor of 1 mm, and the release worked on the voxels as they were stored.
"""

import csv

import nibabel
import numpy as np
import pytest
from release.release_c345498 import RECORD

from compjax.cli import main

SCAN = RECORD.folder / "scan.nii.gz"
pytestmark = pytest.mark.usefixtures("quick_compilation")


def run(command, model, out):
    with pytest.raises(SystemExit) as stop:
        main([command, str(RECORD.folder / model), str(SCAN), "--out", str(out), "--quiet"])
    assert stop.value.code == 0


def only_row(path):
    (row,) = csv.DictReader(path.read_text().splitlines())
    return row


@pytest.mark.slow
def test_an_atlas_labels_the_same_voxels_on_the_scans_own_grid(tmp_path):
    run("segment", "scan_atlas.cjx", tmp_path / "labels.nii.gz")
    ours = nibabel.load(tmp_path / "labels.nii.gz")
    released = nibabel.load(RECORD.folder / "scan.labels.nii.gz")
    np.testing.assert_array_equal(ours.affine, released.affine)
    assert ours.shape == released.shape
    assert np.unique(released.dataobj).tolist() == [0, 1, 4]
    # Rounding may decide a voxel at which two labels tie.
    assert np.sum(np.asarray(ours.dataobj) != np.asarray(released.dataobj)) <= 1


def test_a_mixture_finds_the_same_match(tmp_path):
    run("align", "scan_mixture.cjx", tmp_path / "poses.csv")
    ours, released = only_row(tmp_path / "poses.csv"), only_row(RECORD.folder / "scan.poses.csv")
    for column in ("template", "scale", "rotation", "correlation", "score"):
        assert float(ours[column]) == pytest.approx(float(released[column]), rel=5e-4), column
