"""Streams, mini-batches, many fits and checkpoints, each against the plain fit."""

import errno
import os
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
import twin

import compjax as cj
from compjax.inference import fit_template_mixtures, fit_templates
from compjax.inference.templates import corpus, resident
from compjax.io.lazy import LazySequence

TRUTH = twin.smooth_noise(0, (3, 7, 8))
IMAGES = twin.planted(0, TRUTH, 61, (12, 13), noise=1.0)[0]
ROUGH = TRUTH + TRUTH[::-1, ::-1]
FIXTURE = Path(__file__).parents[2] / "fixtures/template_checkpoint_v1.cjx"
# Fits that must agree exactly run the same code, however it is optimised.
pytestmark = pytest.mark.usefixtures("quick_compilation")


def fit(images=IMAGES, seed=0, **options):
    options = {"start": "random", "max_steps": 5, "progress": False} | options
    return fit_templates(jax.random.key(seed), images, 3, (7, 8), **options)


def assert_alike(found, expected, tolerance=1e-3):
    assert (found.steps, found.status) == (expected.steps, expected.status)
    np.testing.assert_allclose(found.objective, expected.objective, rtol=tolerance / 10)
    for ours, theirs in zip(*map(jax.tree.leaves, (found.model, expected.model)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(corpus, "BLOCK_VALUES", 16 * IMAGES[0].size)


@pytest.mark.slow
@pytest.mark.parametrize("law", ["exponential", "beta"])
def test_a_streamed_file_gives_the_plain_fit(tmp_path, small_blocks, law):
    np.save(tmp_path / "images.npy", IMAGES)
    mapped = cj.io.read_images(tmp_path / "images.npy", lazy=True).images
    assert_alike(fit(mapped, stream=True, law=law), fit(law=law))


def test_large_data_streams_unasked(monkeypatch, small_blocks):
    loaded, pack = [], resident.pack
    monkeypatch.setattr(corpus, "MAX_RESIDENT_BYTES", IMAGES.nbytes - 1)
    monkeypatch.setattr(
        resident, "pack", lambda x, *a, **k: loaded.append(len(x)) or pack(x, *a, **k)
    )
    fit(LazySequence(IMAGES.__getitem__, range(61)), max_steps=1)
    assert loaded == [15, 15, 15, 16] * 2


def test_a_front_ends_channels_count_toward_streaming(monkeypatch):
    monkeypatch.setattr(corpus, "MAX_RESIDENT_BYTES", 2 * IMAGES.nbytes)
    plain = cj.TemplateMixture.from_templates(np.ones((1, 7, 8)))
    assert not corpus.Corpus(plain, [IMAGES], [0]).streams
    assert corpus.Corpus(replace(plain, front_end=cj.templates.FrontEnd()), [IMAGES], [0]).streams


def test_a_faulty_image_is_named_by_its_place_in_the_whole(key, small_blocks):
    spoilt = np.where(np.arange(61)[:, None, None] == 50, np.nan, IMAGES)
    with pytest.raises(ValueError, match=r"^image 50: it has NaN"):
        fit(spoilt, stream=True)
    with pytest.raises(ValueError, match=r"^set 1, image 50: it has NaN"):
        fit_template_mixtures(key, [IMAGES, spoilt], 3, (7, 8))


def test_stepwise_em_reaches_the_likelihood_of_full_em():
    def likelihood(**options):
        return fit(start=ROUGH, **options).model.log_ratio(IMAGES).mean()

    start, goal = likelihood(max_steps=0), likelihood(max_steps=50)
    assert likelihood(max_steps=60, batch_size=16, tolerance=0) > goal - 0.03 * (goal - start)


@pytest.mark.slow
def test_sets_of_different_sizes_give_their_own_fits(key):
    faint = twin.planted(0, TRUTH, 61, (12, 13), noise=3.0)[0]
    sets, keys = [faint[:20], faint, faint[30:]], jax.random.split(key, 3)
    fits = fit_template_mixtures(key, sets, 3, (7, 8), tolerance=1e-3, progress=False)
    for own_key, images, found in zip(keys, sets, fits, strict=True):
        assert_alike(found, fit_templates(own_key, images, 3, (7, 8), tolerance=1e-3))
    assert len({x.steps for x in fits}) > 1


def test_fits_side_by_side_as_on_an_accelerator(key, monkeypatch):
    monkeypatch.setattr(resident.Resident, "_width", lambda _: 2)
    sets, options = [IMAGES[:20], IMAGES, IMAGES[30:]], {"start": ROUGH, "max_steps": 3}
    fits = fit_template_mixtures(key, sets, 3, (7, 8), progress=False, **options)
    for images, found in zip(sets, fits, strict=True):
        assert_alike(found, fit(images, **options))


@pytest.mark.parametrize(
    "options", [{}, {"batch_size": 16}, {"start": TRUTH * np.array([1, 1, 0])[:, None, None]}]
)
def test_a_fit_taken_a_step_at_a_time_is_the_unbroken_one(tmp_path, options):
    for max_steps in range(6):
        resumed = fit(checkpoint=tmp_path / "c", max_steps=max_steps, keep_history=True, **options)
    assert_alike(resumed, fit(**options), tolerance=0)
    assert len(resumed.history) == resumed.steps + 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"images": IMAGES[::-1]}, "differs in images;"),
        ({"seed": 1}, "differs in key;"),
        ({"scales": [1.1], "tolerance": 0}, "differs in scales, tolerance;"),
        ({"law": "beta"}, "differs in law;"),
        ({"start": TRUTH}, "differs in start;"),
        ({"max_steps": 1}, "at step 2, past max_steps=1"),
    ],
)
def test_the_checkpoint_of_another_fit_is_refused_and_kept(tmp_path, options, message):
    fit(checkpoint=tmp_path / "c", max_steps=2)
    before = (tmp_path / "c").read_bytes()
    with pytest.raises(ValueError, match=message):
        fit(checkpoint=tmp_path / "c", **options)
    assert (tmp_path / "c").read_bytes() == before


def test_a_model_is_not_taken_for_a_checkpoint(tmp_path):
    cj.save(tmp_path / "m", cj.TemplateMixture.from_templates(TRUTH))
    with pytest.raises(ValueError, match="holds a TemplateMixture, not a checkpoint"):
        fit(checkpoint=tmp_path / "m")


def test_a_full_disk_harms_no_earlier_checkpoint(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    fit(checkpoint=tmp_path / "c", max_steps=2)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match=r"No space left on device: .*c'"):
            fit(checkpoint=tmp_path / "c")
    assert ([x.name for x in tmp_path.iterdir()], cj.load(tmp_path / "c").steps) == (["c"], 2)
    assert_alike(fit(checkpoint=tmp_path / "c"), fit(), tolerance=0)


def test_a_checkpoint_of_the_first_format_resumes(tmp_path):
    images = np.arange(61 * 12 * 13).reshape(61, 12, 13) ** 2 % 251
    options = {"start": images[:3, :7, :8], "checkpoint": shutil.copy(FIXTURE, tmp_path)}
    saved = cj.load(FIXTURE)
    assert (saved.steps, saved.models[0].templates.shape) == (1, (3, 7, 8))
    resumed = fit(images, max_steps=2, **options)
    assert resumed.objective[:2].tolist() == saved.states[0].objective.tolist()
    assert resumed.objective[2] > resumed.objective[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be"),
        ({"mask": "learn", "stream": True}, "needs all the images at once"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit(**options)
