import errno
import os
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

import compjax as cj
from compjax.io import storage
from compjax.templates import BetaLaw, PoseGrid

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def model():
    grid = PoseGrid((3, 4), (1, 1.5), (0, 10), 2, np.arange(12).reshape(3, 4) > 0)
    templates = np.sin(np.arange(24.0) ** 2).reshape(2, 3, 4)
    return cj.TemplateMixture.from_templates(templates, grid, BetaLaw(4.0, 2.0), "sphere")


@pytest.fixture
def path(model, tmp_path):
    cj.save(tmp_path / "model.cjx", model)
    return tmp_path / "model.cjx"


def test_a_model_comes_back_whole(model, path):
    jax.tree.map(np.testing.assert_array_equal, cj.load(path), model)


def test_format_1_still_opens(model):
    loaded = cj.load(FIXTURES / "template_mixture_v1.cjx")
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), loaded, model)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-9], "cut off"),
        (lambda data: b"", "cut off"),
        (lambda data: b"\x80\x04 a pickle, perhaps", "not a compjax model"),
        (lambda data: safetensors.numpy.save({"w": np.ones(2)}), "not a compjax model"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "damaged"),
    ],
)
def test_a_spoiled_file_is_named(path, spoil, message):
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=rf"model\.cjx: .*{message}"):
        cj.load(path)


def test_a_newer_file_asks_for_an_upgrade(model, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", storage.FORMAT_VERSION + 1)
        cj.save(path, model)
    with pytest.raises(ValueError, match="newer compjax"):
        cj.load(path)


def test_a_failed_save_harms_nothing(model, path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.cjx"):
        cj.save(path, model)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"earlier"]


def test_only_models_are_saved(tmp_path):
    with pytest.raises(TypeError, match="a dict is not a model"):
        cj.save(tmp_path / "a", {})
