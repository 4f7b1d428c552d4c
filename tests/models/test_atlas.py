"""An atlas of drawn shapes, whose true labels are known."""

from pathlib import Path

import bent
import jax
import nibabel
import numpy as np
import pytest
from PIL import Image

import compjax as cj
from compjax import models
from compjax.cli import main

IMAGES, MAPS = bent.blobs(6, (25, 28), seed=1)


def dice(found, truth):
    return 2 * (found & truth).sum() / (found.sum() + truth.sum())


def run(*words):
    with pytest.raises(SystemExit, match="0"):
        main([str(word) for word in words])


@pytest.mark.slow
def test_new_pictures_of_another_size_get_their_labels(atlas):
    found = np.array([atlas.segment(x) for x in IMAGES])
    assert (atlas.labels, atlas.outside) == ((0, 1, 5), 0)
    assert min(dice(found == label, label == MAPS) for label in (1, 5)) > 0.93


def test_the_probabilities_are_about_as_often_right_as_they_say(atlas):
    chances = np.array([atlas.predict_proba(x) for x in IMAGES])
    np.testing.assert_allclose(chances.sum(axis=-1), 1)
    errors = (np.array(atlas.labels)[chances.argmax(axis=-1)] != MAPS).sum()
    assert 0.5 < (1 - chances.max(axis=-1)).sum() / errors < 2


def test_gain_and_offset_change_nothing(atlas):
    np.testing.assert_allclose(
        atlas.predict_proba(IMAGES[0] * 50 - 3), atlas.predict_proba(IMAGES[0]), atol=0.01
    )


def test_format_2_holds_an_atlas():
    stored = cj.load(Path(__file__).parents[1] / "fixtures/atlas_v2.cjx")
    assert dice(stored.segment(IMAGES[0]) > 0, MAPS[0] > 0) > 0.9


def test_a_folder_of_pictures_gives_a_folder_of_labels(atlas, tmp_path):
    cj.save(tmp_path / "atlas.cjx", atlas)
    Image.fromarray((1000 * IMAGES[0] + 2000).astype(np.uint16)).save(tmp_path / "A.PNG")
    run("segment", tmp_path / "atlas.cjx", tmp_path / "A.PNG", "--out", tmp_path / "labels")
    assert (np.array(Image.open(tmp_path / "labels/A.labels.png")) == MAPS[0]).mean() > 0.97


@pytest.mark.slow
def test_nifti_in_gives_nifti_out_in_the_same_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    affine = np.array([[0, -2.0, 0, 5], [2, 0, 0, 6], [0, 0, 2, 7], [0, 0, 0, 1]])
    slab = np.pad(np.ones(6), 3)
    for folder, arrays in zip(("images", "labels"), bent.blobs(6), strict=True):
        Path(folder).mkdir()
        for index, array in enumerate(arrays):
            volume = np.multiply.outer(array - np.median(array), slab).astype(np.float32)
            nibabel.save(nibabel.Nifti1Image(volume, affine), f"{folder}/{index}.nii.gz")
    Path("images/0.nii.gz").rename("new.nii.gz")
    Path("labels/0.nii.gz").rename("truth.nii.gz")
    run("train", "atlas", "images", "--labels", "labels", "--out", "atlas.cjx")
    run("segment", "atlas.cjx", "new.nii.gz", "--out", "found.nii.gz")
    found, truth = (nibabel.load(f"{x}.nii.gz") for x in ("found", "truth"))
    np.testing.assert_array_equal(found.affine, affine)
    assert dice(found.get_fdata() == 5, truth.get_fdata() == 5) > 0.85


@pytest.mark.parametrize(
    ("maps", "message"),
    [
        (MAPS[:5], "5 segmentations for 6 images"),
        (MAPS[:, 1:], "image 0: it is 25x28, and its segmentation 24x28"),
        (MAPS / 2, "must hold whole numbers"),
        (np.stack([MAPS] * 3, axis=-1), "one number a pixel"),
        (np.arange(MAPS.size).reshape(MAPS.shape), "over the limit of 256"),
        ([], "there are no segmentations"),
    ],
)
def test_labels_that_do_not_fit_are_refused(maps, message):
    with pytest.raises(ValueError, match=message):
        models.fit_atlas(jax.random.key(0), IMAGES, maps)
