"""Models see scans by their headers, and answer on each scan's own voxels."""

import csv
from dataclasses import replace
from pathlib import Path

import jax
import mrcfile
import nibabel
import numpy as np
import pytest
import scans
import twin
from scipy import ndimage

import compjax as cj
from compjax import inference, models
from compjax.cli import main
from compjax.templates import PoseGrid

LPS = tuple(map(tuple, scans.LPS.T))
TEMPLATE, LABELS = (x[2:-2, 2:-2, 1:-1] for x in scans.anatomy(scans.places(*scans.grid())))
MODEL = cj.TemplateMixture.from_templates(TEMPLATE[None], PoseGrid(TEMPLATE.shape, voxel_axes=LPS))
SHIFT = np.array([1, -2, 0])


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line):
    with pytest.raises(SystemExit, match=r"^0$"):
        main([*line.split(), "--quiet"])


def dice(found, truth):
    both = [(found == label, truth == label) for label in (1, 2)]
    return min(2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in both)


@pytest.mark.parametrize("voxel", [1, 0.5])
def test_poses_crops_and_pastes_are_on_the_scans_own_voxels(voxel):
    truth = scans.subject("a.nii", scans.ASL, voxel, SHIFT)
    pose = MODEL.align(["a.nii"])
    place = nibabel.affines.apply_affine(nibabel.load("a.nii").affine, pose.center[0])
    np.testing.assert_allclose(place, scans.FIELD / 2 + SHIFT, atol=1e-4)
    assert np.corrcoef(MODEL.crops("a.nii").ravel(), TEMPLATE.ravel())[0, 1] > 0.99
    assert dice(MODEL.crops([truth], pose, nearest=True)[0], LABELS) > 0.85
    assert dice(MODEL.paste([LABELS], pose, truth.shape, nearest=True)[0], truth) > 0.85


@pytest.mark.parametrize("voxel_axes", [LPS, None])
def test_align_writes_a_scans_own_coordinates_and_orientation(voxel_axes):
    cj.save("m.cjx", replace(MODEL, poses=replace(MODEL.poses, voxel_axes=voxel_axes)))
    scans.subject("a.nii", *((scans.ASL, 0.5) if voxel_axes else (scans.LPS, 1)), SHIFT)
    run("align m.cjx a.nii --out t.csv --save-aligned b.nii --save-templates t.nii.gz")
    (row,) = csv.DictReader(Path("t.csv").read_text().splitlines())
    place = nibabel.affines.apply_affine(
        nibabel.load("a.nii").affine, [float(row[x]) for x in "xyz"]
    )
    np.testing.assert_allclose(place, scans.FIELD / 2 + SHIFT, atol=1e-4)
    np.testing.assert_allclose(scans.brightest_place("b.nii"), np.add((6, 6, 5), SHIFT), atol=0.1)
    np.testing.assert_allclose(scans.brightest_place("t.nii.gz"), (6, 6, 5), atol=0.1)


def test_a_model_with_no_frame_refuses_to_stack_scans_that_lie_two_ways(capsys):
    cj.save("m.cjx", cj.TemplateMixture.from_templates(TEMPLATE[None]))
    scans.subject("in/a.nii"), scans.subject("in/b.nii", np.eye(3))
    with pytest.raises(SystemExit, match="1"):
        main(["align", "m.cjx", "in", "--save-aligned", "b.nii"])
    assert "b.nii: is stored in another orientation" in capsys.readouterr().err


def test_particles_keep_their_pixel_size_and_are_found_at_another():
    truth = twin.smooth_noise(0, (1, 7, 8), blur=1.5)
    images, _, centers = twin.planted(0, truth, 12, (12, 13), noise=0.1)
    fine = ndimage.zoom(images, (1, 2, 2), grid_mode=True, mode="nearest")
    mrcfile.write("coarse.mrcs", np.float32(images), voxel_size=3.0)
    mrcfile.write("fine.mrcs", np.float32(fine), voxel_size=1.5)
    fit = inference.fit_templates(
        jax.random.key(0), "coarse.mrcs", 1, (7, 8), start=truth, max_steps=0
    )
    assert fit.model.poses.voxel_size == (3, 3)
    np.testing.assert_allclose(fit.model.align("fine.mrcs").center, 2 * centers + 0.5, atol=1e-4)
    cj.save("m.cjx", fit.model)
    run("align m.cjx coarse.mrcs --out t.csv --save-aligned a.mrcs")
    with mrcfile.open("a.mrcs") as mrc:
        assert (mrc.voxel_size.x, mrc.voxel_size.y, mrc.data.shape) == (3, 3, (12, 7, 8))


@pytest.mark.parametrize("registers", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_mirror_image_is_left_for_right(registers):
    model = replace(MODEL, poses=replace(MODEL.poses, mirror=True, registers=registers))
    affine, shape = scans.grid(scans.ASL)
    other_side = scans.places(affine, shape) * (-1, 1, 1) + (scans.FIELD[0], 0, 0)
    scans.subject("0.nii"), scans.save("1.nii", scans.anatomy(other_side)[0], affine)
    pose = model.align(["0.nii", "1.nii"])
    assert pose.mirrored.tolist() == [False, True]
    assert pose.correlation.min() > 0.999
    np.testing.assert_allclose(model.crops(["1.nii"])[0], TEMPLATE, atol=0.05)


def test_format_3_holds_the_voxels():
    stored = cj.load(Path(__file__).parents[1] / "fixtures/scan_mixture_v3.cjx")
    scans.subject("a.nii", scans.ASL, 0.5, SHIFT)
    assert stored.poses.voxel_axes == LPS
    assert stored.align(["a.nii"]).center.tolist() == [[15.5, 11.5, 13.5]]


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_turn_is_rigid_on_oblong_pixels(mirrored):
    sides, pattern = np.array([1.0, 2.0]), ndimage.zoom(twin.smooth_noise(3, (1, 12, 12))[0], 4)

    def sampled(shape, degrees=0, signs=(1, 1)):
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        at = (np.moveaxis(np.indices(shape), 0, -1) - np.subtract(shape, 1) / 2) * sides
        at = at @ np.array([[cos, -sin], [sin, cos]]) * signs
        return ndimage.map_coordinates(pattern, np.moveaxis(at + 23.5, -1, 0), mode="nearest")

    axes = ((1, 0, 0), (0, 2, 0))
    grid = PoseGrid((24, 12), rotations=(0, 20, 40), mirror=True, registers=True, voxel_axes=axes)
    model = cj.TemplateMixture.from_templates(sampled((24, 12))[None], grid)
    pose = model.align([sampled((36, 18), 26, (-1 if mirrored else 1, 1))])
    assert (bool(pose.mirrored[0]), float(pose.rotation[0])) == (
        mirrored,
        pytest.approx(26, abs=1.5),
    )
    assert pose.correlation[0] > 0.995


@pytest.mark.slow
def test_an_atlas_learns_from_scans_that_lie_every_way_and_labels_any():
    ways = [(scans.LPS, 1), (scans.ASL, 0.5), (scans.LPS, 1), (np.eye(3), 1), (scans.LPS, 1)]
    for index, way in enumerate(ways):
        shift = np.random.default_rng(index).uniform(-1, 1, 3)
        scans.subject(f"images/s{index}.nii", *way, shift)
        scans.subject(f"labels/s{index}_seg.nii", scans.ORIENTATIONS[7 * index], 1, shift, True)
    run("train atlas images --labels labels --out m.cjx")
    atlas = cj.load("m.cjx")
    assert atlas.voxel_size == (1, 1, 1)
    in_python = models.fit_atlas(jax.random.key(0), "images", "labels")
    np.testing.assert_array_equal(in_python.probabilities, atlas.probabilities)

    truth = scans.subject("new.nii.gz", scans.ASL, np.array([0.5, 0.5, 1]), SHIFT / 2)
    run("segment m.cjx new.nii.gz --out found.nii")
    np.testing.assert_array_equal(
        nibabel.load("found.nii").affine, nibabel.load("new.nii.gz").affine
    )
    assert dice(nibabel.load("found.nii").get_fdata(), truth) > 0.85
    assert dice(atlas.segment("new.nii.gz"), truth) > 0.85
    grey, truth = scans.anatomy(scans.places(*scans.grid()))
    assert dice(atlas.segment(grey), truth) > 0.85  # An array lies as most training scans did.

    mrcfile.write(
        "new.mrc", scans.anatomy(scans.places(*scans.grid(np.eye(3), 0.5)))[0].T, voxel_size=0.5
    )
    run("segment m.cjx new.mrc --out folder")
    with mrcfile.open("folder/new.labels.mrc") as mrc:
        assert mrc.voxel_size.tolist() == (0.5, 0.5, 0.5)
        assert dice(mrc.data.T, scans.subject("a.nii", np.eye(3), 0.5)) > 0.85


@pytest.mark.slow
def test_a_classifier_tells_left_from_right_however_a_slice_is_stored():
    digits, labels = cj.datasets.digits()
    rows = ["file,label"]
    for index, seven in enumerate(np.float32(digits[labels == 7][:8])):
        # The later ones are stored from right to left, and say so.
        step = 1 if index < 4 else -1
        for label, picture in (("plain", seven.T), ("mirrored", seven.T[::-1])):
            name = scans.save(f"{label}{index}.nii", picture[::step], np.diag([step, 1, 1, 1.0]))
            rows.append(f"{name},{label}")
    Path("t.csv").write_text("\n".join(rows))
    table = cj.io.read_annotations("t.csv")
    pictures, names = table.pictures(), table.texts("label")
    cj.save("m.cjx", models.fit_classifier(jax.random.key(0), pictures[:8], names[:8]))
    assert cj.load("m.cjx").predict(pictures[8:]).tolist() == names[8:]
