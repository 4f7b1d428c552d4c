"""Files that the release wrote go on loading, answering and resuming."""

import json
import shutil
from dataclasses import dataclass, field, replace

import jax
import numpy as np
import pytest
import safetensors
from release import stored

import compjax as cj
from compjax import inference
from compjax.inference.templates import checkpoints, settings
from compjax.templates import FrontEnd, PoseGrid

INPUTS = dict(np.load(stored.FOLDER / "inputs.npz"))
NUMBERS = dict(np.load(stored.FOLDER / "numbers.npz"))
OBJECTS = json.loads((stored.FOLDER / "objects.json").read_text())
pytestmark = pytest.mark.usefixtures("quick_compilation")


def assert_as_released(name, answers):
    released = {x.partition("/")[2]: NUMBERS[x] for x in NUMBERS if x.startswith(f"{name}/")}
    assert released
    for what, expected in released.items():
        if expected.dtype.kind == "f":
            rounding = 5e-4 * np.abs(expected).max()
            np.testing.assert_allclose(answers[what], expected, 0, rounding, err_msg=what)
        else:
            np.testing.assert_array_equal(answers[what], expected, err_msg=what)


def copy_of(name, folder):
    return shutil.copy(stored.FOLDER / f"{name}_checkpoint.cjx", folder)


def test_every_released_type_is_in_some_file():
    trees = ""
    for path in stored.FOLDER.glob("*.cjx"):
        with safetensors.safe_open(path, "numpy") as file:
            assert file.metadata()["compjax"] == "1"
            trees += file.metadata()["tree"]
    types = """and_or_graph backbone background bernoulli_mixture beta_law brick_graph choice
        classifier composition either_sign_law exponential_law flat_component front_end grammar
        movable_parts part perturbed_prior pose_grid reader scene_model spacing template_checkpoint
        template_climb template_mixture terminal"""
    assert [name for name in types.split() if f'"type": "{name}"' not in trees] == []


@pytest.mark.parametrize("name", stored.NUMBERS)
def test_a_stored_model_gives_the_same_numbers(name):
    assert_as_released(name, stored.NUMBERS[name](stored.load(name), INPUTS))


@pytest.mark.parametrize("name", stored.OBJECTS)
@pytest.mark.slow
def test_a_stored_model_finds_the_same_objects(name):
    model, (pictures, cell) = stored.load(name), stored.OBJECTS[name]
    for picture, released in zip(INPUTS[pictures], OBJECTS[name], strict=True):
        found = stored.objects(model, picture)
        assert len(found) == len(released) > 0
        for ours, theirs in zip(found, released, strict=True):
            assert ours.keys() == theirs.keys()
            for path, node in theirs.items():
                *what, present = node["label"]
                assert ours[path]["label"][:2] == what, path
                if not present:
                    continue  # To find a part that the release missed is no break.
                assert ours[path]["label"][2], path
                assert ours[path]["place"] == pytest.approx(node["place"], abs=cell), path


@pytest.mark.parametrize("name", stored.FITS)
def test_a_half_finished_fit_ends_as_it_would_have(name, tmp_path):
    checkpoint = copy_of(name, tmp_path)
    assert cj.load(checkpoint).steps == stored.STOPPED_AT
    # In two calls, so that the second reads what today's code made of the released file.
    stored.carry_on(name, INPUTS, checkpoint, stored.STOPPED_AT + 1)
    assert_as_released(name, stored.carry_on(name, INPUTS, checkpoint))


@pytest.mark.parametrize(("value", "resumes"), [(0, True), (1, False)])
def test_a_new_field_of_a_grid_matters_only_in_use(value, resumes, tmp_path, monkeypatch):
    @dataclass(frozen=True)
    class Later(PoseGrid):
        added: int = 0

    monkeypatch.setattr(settings, "PoseGrid", lambda *fields: Later(*fields, added=value))
    arguments = ("full", INPUTS, copy_of("full", tmp_path), stored.STOPPED_AT)
    if resumes:
        assert len(stored.carry_on(*arguments)["objective"]) == stored.STOPPED_AT + 1
    else:
        with pytest.raises(ValueError, match="differs in added;"):
            stored.carry_on(*arguments)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class LaterFrontEnd(FrontEnd):
    added: int = field(default=0, metadata={"static": True})


@pytest.mark.parametrize(
    ("gain", "added", "resumes"), [(1 + 1e-5, 0, True), (1.05, 0, False), (1, 1, False)]
)
def test_a_front_end_may_differ_by_rounding_or_an_unused_field(
    gain, added, resumes, tmp_path, monkeypatch
):
    front_end = cj.load(copy_of("gradients", tmp_path)).front_end
    later = LaterFrontEnd(**vars(front_end), added=added)
    later = replace(later, whitening=gain * front_end.whitening)
    monkeypatch.setitem(checkpoints.storage._TYPES, "front_end", LaterFrontEnd)
    monkeypatch.setattr(inference, "fit_front_end", lambda *_, **__: later)
    arguments = ("gradients", INPUTS, copy_of("gradients", tmp_path), stored.STOPPED_AT)
    if resumes:
        assert len(stored.carry_on(*arguments)["objective"]) == stored.STOPPED_AT + 1
    else:
        with pytest.raises(ValueError, match="differs in front_end;"):
            stored.carry_on(*arguments)
