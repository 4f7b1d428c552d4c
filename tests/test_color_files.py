"""A model that sees colour gets it from files, as it does from arrays."""

from dataclasses import replace

import numpy as np
import pytest
import shapes
from PIL import Image
from release.release_c345498 import RECORD

import compjax as cj
from compjax import inference, models
from compjax.templates import PoseGrid

pytestmark = pytest.mark.usefixtures("quick_compilation")

LABELS = ["red", "blue"] * 3
DISCS = np.array([shapes.discs(seed, [x], (32, 32))[0] for seed, x in enumerate(LABELS)])
DISCS = np.rint(DISCS.clip(0, 1) * 255).astype(np.uint8)


def saved(pictures, folder):
    paths = [folder / f"{index}.png" for index in range(len(pictures))]
    for picture, path in zip(pictures, paths, strict=True):
        Image.fromarray(picture).save(path)
    return paths


def test_files_reach_a_colour_front_end_in_colour(tmp_path):
    saved(DISCS, tmp_path)
    front = inference.fit_front_end("color", DISCS, stride=2)
    templates = np.random.default_rng(0).random((1, 3, 3, 3))
    model = replace(cj.TemplateMixture.from_templates(templates, PoseGrid((3, 3))), front_end=front)
    np.testing.assert_allclose(model.features(tmp_path), model.features(DISCS), atol=1e-3)


@pytest.mark.slow
def test_templates_learn_align_and_scan_in_colour(key, tmp_path):
    paths = saved(DISCS, tmp_path)
    options = {"front_end": "color", "start": "random", "max_steps": 1, "progress": False}
    model, from_files = (
        inference.fit_templates(key, x, 1, (24, 24), **options).model for x in (DISCS, tmp_path)
    )
    np.testing.assert_allclose(from_files.templates, model.templates, atol=1e-4)
    np.testing.assert_allclose(model.log_ratio(tmp_path), model.log_ratio(DISCS), rtol=1e-3)
    (ours,), (expected,) = model.scan(paths[0]), model.scan(DISCS[0])
    np.testing.assert_allclose(ours.log_ratio, expected.log_ratio, rtol=1e-3, atol=1e-2)


@pytest.mark.slow
def test_a_classifier_can_choose_colour(key, tmp_path):
    paths = saved(DISCS, tmp_path)
    model = models.fit_classifier(key, paths, LABELS, progress=False)
    assert model.front_end.name == "color"
    np.testing.assert_allclose(model.log_ratio(paths), model.log_ratio(DISCS), atol=1e-3)


@pytest.mark.slow
def test_a_detector_finds_what_only_colour_shows(tmp_path):
    (path,) = saved(RECORD.inputs["discs"], tmp_path)
    found = RECORD.load("class_detector").parse(path).objects
    assert sorted(node.kind for node in found) == ["blue", "red", "red"]
