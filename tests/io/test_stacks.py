import os
import sys

import mrcfile
import nibabel
import numpy as np
import pytest
import tifffile

from compjax.io import read_images
from compjax.io.stack_writer import write_stack
from compjax.io.stacks import volume_count

VOLUMES = np.random.default_rng(0).normal(0, 100, (3, 4, 5, 6)).round().astype(np.float32)
STACK = VOLUMES[0]


@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">i2", "<f2"])
@pytest.mark.parametrize(("name", "compression"), [("a.MRCS", None), ("a.mrc.gz", "gzip")])
def test_mrc_sections_are_images_or_a_volume(tmp_path, name, compression, dtype):
    with mrcfile.new(tmp_path / name, STACK.astype(dtype), compression) as mrc:
        mrc.set_extended_header(np.zeros(32, "V1"))
    images = read_images(tmp_path / name, lazy=True).images
    assert images[0].dtype.isnative
    np.testing.assert_array_equal(list(images), STACK)
    np.testing.assert_array_equal(read_images(tmp_path / name, ndim=3).images, [STACK])


def test_an_mrc_stack_is_mapped_even_without_its_stamps(tmp_path):
    with mrcfile.new(tmp_path / "a.mrcs", STACK) as mrc:
        mrc.header.map, mrc.header.machst = b"", 0
    images = read_images(tmp_path / "a.mrcs").images
    assert isinstance(images, np.memmap)
    np.testing.assert_array_equal(images, STACK)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_nifti_is_scaled_and_stacked_along_its_last_axis(tmp_path, name):
    header = nibabel.Nifti1Header(endianness=">")
    header.set_data_dtype(np.int16)
    image = nibabel.Nifti1Image(np.moveaxis(VOLUMES, 0, -1).astype(np.int16), np.eye(4), header)
    image.header.set_slope_inter(0.5, 10)
    nibabel.save(image, tmp_path / name)
    np.testing.assert_array_equal(read_images(tmp_path / name, ndim=3).images, VOLUMES / 2 + 10)
    assert volume_count(tmp_path / name) == 3
    with pytest.raises(ValueError, match="holds 3 volumes, where 2-D images are expected"):
        read_images(tmp_path / name)


def test_a_folder_of_stacks_keeps_few_files_open(tmp_path):
    for index in range(60):
        mrcfile.write(tmp_path / f"{index}.mrcs", STACK + index)
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    names, images = read_images(tmp_path, lazy=True)
    assert (names[41], len(images)) == (f"{tmp_path / '10.mrcs'}[1]", 240)
    np.testing.assert_array_equal(images[41], STACK[1] + 10)
    assert len(os.listdir("/dev/fd")) < before + 20  # noqa: PTH208


@pytest.mark.parametrize("name", ["a.mrc", "a.nii", "a.nii.gz"])
def test_a_cut_off_file_is_named(tmp_path, name):
    write_stack(tmp_path / name, VOLUMES, 3)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-200])
    with pytest.raises(ValueError, match=f"{name}: cannot read"):
        read_images(tmp_path / name, ndim=3)


def test_a_missing_library_names_its_extra(tmp_path, monkeypatch):
    write_stack(tmp_path / "a.nii", STACK, 2)
    monkeypatch.setitem(sys.modules, "nibabel", None)
    with pytest.raises(ValueError, match=r"a\.nii: .*compjax\[nifti\]"):
        read_images(tmp_path / "a.nii")


def load_nifti(path):
    return np.moveaxis(nibabel.load(path).get_fdata(), -1, 0)


@pytest.mark.parametrize(("images", "ndim"), [(STACK, 2), (VOLUMES, 3)])
@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("a.npy", np.load),
        ("a.tif", tifffile.imread),
        ("a.mrcs", mrcfile.read),
        ("a.nii", load_nifti),
        ("a.nii.gz", load_nifti),
    ],
)
def test_what_is_written_reads_back(tmp_path, name, load, images, ndim):
    write_stack(tmp_path / name, images, ndim)
    np.testing.assert_array_equal(load(tmp_path / name), images)
    np.testing.assert_array_equal(read_images(tmp_path / name, ndim=ndim).images, images)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_written_mrc_header_is_valid(tmp_path):
    write_stack(tmp_path / "a.mrcs", STACK, 2)
    assert mrcfile.validate(tmp_path / "a.mrcs")
    with mrcfile.open(tmp_path / "a.mrcs") as mrc:
        assert mrc.is_image_stack()


def test_colour_goes_only_where_it_fits(tmp_path):
    colored = VOLUMES[..., :3]
    write_stack(tmp_path / "a.tif", colored, 2)
    np.testing.assert_array_equal(read_images(tmp_path / "a.tif", color=True).images, colored)
    with pytest.raises(ValueError, match="MRC cannot hold 3 channels"):
        write_stack(tmp_path / "a.mrc", colored, 2)
    assert not (tmp_path / "a.mrc").exists()
