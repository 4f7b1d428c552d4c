"""What every model of the zoo promises: it scores, it is saved, and it loads to the same answer."""

import jax
import numpy as np
import pytest
import zoo

import compjax as cj
from compjax import models
from compjax.cli import main

ZOO = zoo.examples()
NAMES = [pytest.param(x, marks=[pytest.mark.slow] * hasattr(ZOO[x], "SLOW")) for x in ZOO]


@pytest.fixture(params=NAMES)
def member(request):
    return (
        request.getfixturevalue(request.param),
        ZOO[request.param].score,
        ZOO[request.param].IMAGE,
    )


def test_no_model_is_left_out():
    # The tracker scores films, and test_tracker.py holds it to the same promises.
    fits = {name for name in models.__all__ if name.startswith("fit_")}
    assert fits == {f"fit_{x}" for x in (*ZOO, "tracker")}


@pytest.mark.parametrize("name", ZOO)
def test_the_command_line_trains_it(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["train", name, "--help"])
    assert {"--out", "--seed", "--quiet"} <= set(capsys.readouterr().out.split())


def test_a_loaded_model_gives_the_same_answer(member, tmp_path):
    model, score, image = member
    before = np.asarray(score(model, image))
    assert before.size
    assert np.isfinite(before).all()
    cj.save(tmp_path / "model.cjx", model)
    loaded = cj.load(tmp_path / "model.cjx")
    np.testing.assert_array_equal(score(loaded, image), before)
    assert repr(loaded) == repr(model)
    assert len(repr(model)) < 120


def test_it_is_a_pytree_of_numbers(member):
    model, score, image = member
    leaves, structure = jax.tree.flatten(model)
    assert {np.asarray(leaf).dtype.kind for leaf in leaves} == {"f"}
    rebuilt = jax.tree.unflatten(structure, jax.device_put(leaves))
    np.testing.assert_allclose(score(rebuilt, image), score(model, image), rtol=1e-4, atol=1e-4)


def test_a_constant_image_is_legal_and_nan_is_not(member):
    model, score, image = member
    assert np.isfinite(score(model, np.zeros_like(image))).all()
    with pytest.raises(ValueError, match="NaN"):
        score(model, image * np.nan)


def test_the_command_line_shows_it(member, tmp_path, capsys):
    cj.save(tmp_path / "model.cjx", member[0])
    with pytest.raises(SystemExit, match="0"):
        main(["show", str(tmp_path / "model.cjx"), "--plot", str(tmp_path / "model.png")])
    assert capsys.readouterr().out
    assert cj.io.read_image(tmp_path / "model.png").std() > 0.05
