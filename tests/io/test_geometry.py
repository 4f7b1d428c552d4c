import copy
import pickle
import struct
from pathlib import Path

import mrcfile
import nibabel
import numpy as np
import pytest
import scans
from PIL import Image
from scipy.spatial.transform import Rotation

from compjax.io import read_images
from compjax.io.geometry import geometry_of
from compjax.io.resampling import labels_on_grid, resampled, usual_axes
from compjax.io.segmentations import read_segmented
from compjax.io.stack_writer import write_stack

LPS = tuple(map(tuple, scans.LPS.T))
GREY, LABELS = scans.anatomy(scans.places(*scans.grid()))


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path, ndim=3):
    return read_images(path, ndim=ndim).images[0]


def scan(**options):
    scans.subject("a.nii", **options)
    return read("a.nii")


def test_each_of_the_48_orientations_gives_the_same_voxels():
    for directions in scans.ORIENTATIONS:
        np.testing.assert_allclose(resampled(scan(directions=directions), LPS), GREY, atol=1e-6)
        on_image = labels_on_grid(scan(directions=directions, labels=True), scan(), 3)
        np.testing.assert_array_equal(on_image, LABELS)


@pytest.mark.parametrize("voxel", [0.5, (0.4, 1, 0.8), (1, 1, 2)])
def test_other_voxels_are_resampled(voxel):
    found = resampled(scan(directions=scans.ASL, voxel=np.array(voxel)), LPS)
    assert np.corrcoef(found.ravel(), GREY.ravel())[0, 1] > 0.97


def test_a_tilted_scan_is_set_straight():
    tilt = Rotation.from_euler("zx", (25, 10), degrees=True).as_matrix()
    found = resampled(scan(directions=tilt, voxel=0.7), LPS)
    at = (np.moveaxis(np.indices(found.shape), 0, -1) - np.subtract(found.shape, 1) / 2) @ scans.LPS
    truth = scans.anatomy(at + scans.FIELD / 2)[0]
    assert np.corrcoef(found.ravel(), truth.ravel())[0, 1] > 0.99


def test_lengths_are_in_the_headers_unit():
    image = nibabel.Nifti1Image(GREY, np.diag([-1000, -1000, 1000, 1.0]))
    image.header.set_xyzt_units("micron", "sec")
    nibabel.save(image, "a.nii")
    np.testing.assert_array_equal(resampled(read("a.nii"), LPS), GREY)


def test_a_scan_that_states_no_orientation_keeps_its_axes():
    nibabel.save(nibabel.Nifti1Image(GREY, None), "a.nii")
    np.testing.assert_array_equal(resampled(read("a.nii"), LPS), GREY)


def test_the_usual_frame_is_that_of_a_typical_scan():
    others = [scan(directions=scans.ASL), *(scan(voxel=x) for x in (0.5, 1, 2)), GREY]
    assert usual_axes(others, 3) == LPS
    assert usual_axes([GREY], 3) is None


def test_what_cannot_be_brought_to_the_frame_is_refused():
    with pytest.raises(ValueError, match=r"voxels of 900x900x900\. At the model's 1x1x1"):
        resampled(read(scans.save("a.nii", GREY, np.diag([900, 900, 900, 1.0]))), LPS)
    scans.subject("a.nii", scans.ASL)
    with pytest.raises(ValueError, match="a slice in another plane"):
        resampled(read("a.nii", 2), LPS[:2])


@pytest.mark.parametrize(
    ("change", "keeps"),
    [
        (lambda x: (x.astype(float) - x.mean()).copy() / 2, True),
        (lambda x: pickle.loads(pickle.dumps(x)), True),
        (lambda x: x[None][[0, 0]][1], True),
        (lambda x: np.where(x > 0, np.nan_to_num(np.copy(x)), 0).round(2), True),
        (lambda x: copy.deepcopy(copy.copy(x)), True),
        (np.flip, False),
        (lambda x: x[::-1], False),
        (lambda x: x[:, 2:], False),
        (lambda x: x.T + 1, False),
        (lambda x: x.sum(axis=0), False),
    ],
)
def test_geometry_follows_values_but_not_moved_voxels(change, keeps):
    assert (geometry_of(change(scan())) is not None) == keeps


def test_labels_come_to_their_images_grid_from_any_other():
    affine = scans.grid()[0]
    affine[:3, 3] += affine[:3, :3] @ (2, 3, 1)
    cropped = read(scans.save("b.nii", LABELS[2:, 3:, 1:], affine))
    np.testing.assert_array_equal(labels_on_grid(cropped, scan(), 3), LABELS)
    fine = labels_on_grid(scan(voxel=1 / 3, labels=True), scan(), 3)
    np.testing.assert_array_equal(fine, LABELS)


def test_labels_with_a_stand_in_for_a_header_lie_on_their_images_voxels():
    blank = read(scans.save("b.nii", LABELS, np.eye(4)))
    image = read(scans.save("a.nii", GREY, np.diag([-2, -2, 2, 1.0])))
    np.testing.assert_array_equal(labels_on_grid(blank, image, 3), LABELS)
    no_origin = read(scans.save("b.nii", LABELS, np.diag([-1, -1, 1, 1.0])))
    np.testing.assert_array_equal(labels_on_grid(no_origin, scan(), 3), LABELS)
    elsewhere = read(scans.save("b.nii", LABELS, scans.grid()[0] + np.eye(4, k=3) * 50))
    with pytest.raises(ValueError, match="most of its segmentation lies outside it"):
        labels_on_grid(elsewhere, image, 3)


def test_nifti_and_mrc_are_written_as_their_source_lies():
    source = scan(directions=scans.ASL, voxel=np.array([1, 0.5, 2]))
    for name in ("b.nii.gz", "b.mrc"):
        write_stack(Path(name), source[None], 3, source.geometry)
    np.testing.assert_allclose(nibabel.load("b.nii.gz").affine, nibabel.load("a.nii").affine)
    upright = nibabel.as_closest_canonical(nibabel.load("a.nii"))
    assert mrcfile.validate("b.mrc")
    with mrcfile.open("b.mrc") as mrc:
        np.testing.assert_array_equal(mrc.data.T, upright.get_fdata())
        assert mrc.voxel_size.tolist() == (2, 1, 0.5)
        assert mrc.header.origin.tolist() == tuple(upright.affine[:3, 3])
    write_stack(Path("c.nii"), read("b.mrc")[None], 3, read("b.mrc").geometry)
    np.testing.assert_allclose(scans.brightest_place("c.nii"), scans.brightest_place("a.nii"))


def test_an_mrc_file_keeps_its_order_of_axes():
    with mrcfile.new("a.mrc", GREY) as mrc:
        mrc.header.mapc, mrc.header.mapr, mrc.header.maps = 3, 1, 2
        mrc.header.mx, mrc.header.my, mrc.header.mz = 20, 16, 12
        mrc.voxel_size = (1.5, 2, 3)
    source = read("a.mrc")
    np.testing.assert_array_equal(source.geometry.steps, [[0, 2, 0], [1.5, 0, 0], [0, 0, 3]])
    write_stack(Path("b.mrc"), source[None], 3, source.geometry)
    with mrcfile.open("b.mrc") as mrc:
        assert (mrc.header.mapc, mrc.header.mapr, mrc.voxel_size.tolist()) == (3, 1, (1.5, 2, 3))
        np.testing.assert_array_equal(mrc.data, GREY)


def test_an_array_is_written_with_no_claim_of_left_and_right():
    write_stack(Path("a.nii"), GREY[None], 3)
    header = nibabel.load("a.nii").header
    assert (header["sform_code"], header["qform_code"]) == (0, 0)


@pytest.mark.parametrize("name", ["a.rec", "a.mrc.gz"])
@pytest.mark.parametrize(
    ("imod", "version", "least", "greatest", "last"),
    [
        ((1146047817, 0), 0, 0, 100, 255),
        ((1146047817, 1), 0, 0, 255, -1),
        ((0, 0), 0, 0, 255, 255),
        ((0, 0), 20140, 3, 250, 255),
        ((0, 0), 0, 0, 0, 255),
        ((0, 0), 0, -128, 127, -1),
        ((0, 0), 20140, 0, -1, -1),
    ],
)
def test_bytes_have_the_sign_that_imod_gives_them(name, imod, version, least, greatest, last):
    ramp = np.arange(256, dtype=np.uint8).reshape(1, 16, 16).view(np.int8)
    with mrcfile.new(name, ramp, "gzip" if name.endswith("gz") else None) as mrc:
        mrc.header.nversion, mrc.header.dmin, mrc.header.dmax = version, least, greatest
        mrc.header.extra2 = bytes(40) + struct.pack("=2i", *imod) + bytes(36)
    assert read(name, 2)[-1, -1] == last


def paired(images, labels):
    """The position among `labels` of the file that each of `images` gets."""
    for folder, names in (("images", images.split()), ("labels", labels.split())):
        Path(folder).mkdir()
        for index, name in enumerate(names):
            Image.new("L", (2, 2), index).save(f"{folder}/{name}.png")
    found = read_segmented([Path("images")], [Path("labels")], 2)
    return {round(x[0, 0] * 255): y[0, 0] for x, y in zip(found.images, found.labels, strict=True)}


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("s1 s1_2 s10", "s1_seg s1_2_seg s10_seg"),
        ("a a.b B", "mask-A mask-a.b mask-b"),
        ("x.1 x.2", "x.1.labels x.2.labels"),
        ("case_01_0000 case_02_0000", "case_01 case_02"),
        ("sub-01_T1w sub-02_T1w", "sub-01_dseg sub-02_dseg"),
        ("img9 img10", "seg09 seg10"),
        ("01 1", "01 1"),
        ("only", "only_gt"),
        ("sub-1_FLAIR sub-2_FLAIR", "sub-1_desc-lesion_mask sub-2_desc-lesion_mask"),
        ("p1_ct p2_ct", "p1_ground_truth p2_ground_truth"),
    ],
)
def test_images_and_labels_pair_up_by_name(images, labels):
    assert paired(images, labels) == {x: x for x in range(len(images.split()))}


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        ("s1 s2", "s1_seg s3_seg", r"s2\.png: no segmentation has its name"),
        ("s1", "s1 s2", r"s2\.png: no image has the name"),
        ("train_1 train_2", "test_1 test_2", "no segmentation has its name"),
        ("p1_1 p1_2", "p2_1 p2_2", "no segmentation has its name"),
        ("alice", "bob", "no segmentation has its name"),
        ("s1 s2", "s1_seg s01_seg", "too like"),
    ],
)
def test_what_cannot_be_paired_is_refused(images, labels, message):
    with pytest.raises(ValueError, match=message):
        paired(images, labels)


def test_the_arrays_of_two_archives_pair_up_by_name():
    np.savez("a.npz", img_2=GREY, img_2b=GREY + 1)
    np.savez("b.npz", **{"2b_seg": LABELS + 1, "2_seg": LABELS})
    found = read_segmented([Path("a.npz")], [Path("b.npz")], 3)
    assert [x.min() for x in found.labels] == [0, 1]


def test_a_folder_for_each_subject_tells_files_of_one_name_apart():
    images = [Path(scans.save(f"case_{x}/ct.nii", GREY, np.eye(4))) for x in (1, 2)]
    labels = [Path(scans.save(f"case_{x}/seg.nii", LABELS + x, np.eye(4))) for x in (2, 1)]
    assert [x.min() for x in read_segmented(images, labels, 3).labels] == [1, 2]


def test_each_slice_gets_the_labels_of_its_own_place():
    scans.subject("a.nii"), scans.subject("b.nii", -scans.ASL, labels=True)
    found = read_segmented([Path("a.nii")], [Path("b.nii")], 2)
    np.testing.assert_array_equal(np.stack(list(found.labels), axis=-1), LABELS)
