"""Files that the releases wrote go on loading, answering and resuming."""

import json
import re
import shutil
from dataclasses import dataclass, field, replace

import jax
import numpy as np
import pytest
import safetensors
from release import release_0_1, release_c345498
from release.record import STOPPED_AT

import compjax as cj
from compjax import inference
from compjax.core.poses import Pose
from compjax.inference.grammars.examples import Examples
from compjax.inference.grammars.expectation import blank_counts
from compjax.inference.templates import checkpoints, settings
from compjax.scenes.chart.layouts import Summation
from compjax.scenes.writing.symbols import spreads
from compjax.templates import FrontEnd, PoseGrid

FIRST, SECOND = RECORDS = release_0_1.RECORD, release_c345498.RECORD
pytestmark = pytest.mark.usefixtures("quick_compilation")

TYPES = {
    1: """and_or_graph backbone background bernoulli_mixture beta_law brick_graph choice classifier
        composition either_sign_law exponential_law flat_component front_end grammar movable_parts
        part perturbed_prior pose_grid reader scene_model spacing template_checkpoint
        template_climb template_mixture terminal""",
    2: """and_or_graph appearance atlas backbone background bending bernoulli_mixture beta_law
        brick_graph choice classifier composition dinov2 either_sign_law exemplars exponential_law
        flat_component front_end function_front_end grammar grammar_checkpoint moments part
        perturbed_prior pose_grid reader scene_model spacing template_checkpoint template_climb
        template_mixture terminal tracker""",
}


def each(what):
    cases = [
        pytest.param(record, name, id=f"{record.name} {name}", marks=[pytest.mark.slow] * x.slow)
        for record in RECORDS
        for name, x in getattr(record, what).items()
    ]
    return pytest.mark.parametrize(("record", "name"), cases)


def assert_as_released(answers, released, rounding):
    assert released
    for what, expected in released.items():
        assert np.shape(answers[what]) == expected.shape, what
        if expected.dtype.kind == "f":
            error = rounding * np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(answers[what], expected, 0, error, err_msg=what)
        else:
            np.testing.assert_array_equal(answers[what], expected, err_msg=what)


def copy_of(name, folder, record=FIRST):
    return shutil.copy(record.checkpoint(name), folder)


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_every_file_opens_and_every_released_type_is_in_one(record):
    types = set()
    for path in record.folder.glob("*.cjx"):
        cj.load(path, attributes=False)
        with safetensors.safe_open(path, "numpy") as file:
            assert file.metadata()["compjax"] == str(record.version)
            types |= set(re.findall(r'"type": "(\w+)"', file.metadata()["tree"]))
    assert types == set(TYPES[record.version].split())


@each("questions")
def test_a_stored_model_gives_the_same_answers(record, name):
    released = record.released(name)
    if name == "tracker":  # Its parts have gained a spread, where the release stated none.
        assert not released.pop("last frame: spread").size
    if name == "posed_grammar":  # The next test has it.
        del released["log_ratio"]
    assert_as_released(record.ask(name), released, record.questions[name].rounding)


def log_share_inside(grammar, size):
    """That of the layouts which stay in a picture. The releases gave the others no density."""
    lattice, tables = grammar.lattice(size, (Pose(),), exact=True), grammar.tables
    return float(
        blank_counts(tables, tables.edges.middle, lattice, summation=Summation()).log_ratio
    )


@pytest.mark.slow
def test_a_released_log_ratio_is_that_without_the_correlations_and_the_edge():
    grammar, pictures = SECOND.load("posed_grammar"), SECOND.inputs["numbers"]
    number = grammar.kinds["number"]
    parts = [replace(x, spread=y) for x, y in zip(number.parts, spreads(number), strict=True)]
    markov = grammar.with_targets(kinds={"number": replace(number, parts=parts, covariance=None)})
    found = {"log_ratio": markov.log_ratio(pictures) + log_share_inside(markov, pictures.shape[1:])}
    assert_as_released(found, {"log_ratio": SECOND.released("posed_grammar")["log_ratio"]}, 5e-4)


@pytest.mark.parametrize("name", release_0_1.OBJECTS)
@pytest.mark.slow
def test_a_stored_model_finds_the_same_objects(name):
    model, (pictures, cell) = FIRST.load(name), release_0_1.OBJECTS[name]
    objects = json.loads((FIRST.folder / "objects.json").read_text())[name]
    for picture, released in zip(FIRST.inputs[pictures], objects, strict=True):
        found = release_0_1.objects(model, picture)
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


@each("fits")
def test_a_half_finished_fit_ends_as_it_would_have(record, name, tmp_path, monkeypatch):
    # A grammar's objective now allows for the picture's edge. The next test resumes with that.
    monkeypatch.setattr(Examples, "blanks", lambda *_: ())
    checkpoint = copy_of(name, tmp_path, record)
    assert cj.load(checkpoint).steps == STOPPED_AT
    # In two calls, so that the second reads what today's code made of the released file.
    record.carry_on(name, checkpoint, STOPPED_AT + 1)
    answers = record.carry_on(name, checkpoint)
    assert_as_released(answers, record.released(name), record.fits[name].rounding)


@pytest.mark.slow
def test_a_grammar_s_fit_carries_on_under_the_likelihood_of_today(tmp_path):
    objective = SECOND.carry_on("grammar", copy_of("grammar", tmp_path, SECOND))["objective"]
    released, pictures = SECOND.released("grammar")["objective"], SECOND.inputs["pairs"]
    lift = -log_share_inside(SECOND.load("rough_grammar"), pictures.shape[1:])
    np.testing.assert_allclose(objective[: STOPPED_AT + 1], released[: STOPPED_AT + 1])
    np.testing.assert_allclose((objective - released)[STOPPED_AT + 1 :], lift, rtol=0.5)


@pytest.mark.parametrize(("value", "resumes"), [(0, True), (1, False)])
def test_a_new_field_of_a_grid_matters_only_in_use(value, resumes, tmp_path, monkeypatch):
    @dataclass(frozen=True)
    class Later(PoseGrid):
        added: int = 0

    monkeypatch.setattr(settings, "PoseGrid", lambda *fields: Later(*fields, added=value))
    arguments = ("full", copy_of("full", tmp_path), STOPPED_AT)
    if resumes:
        assert len(FIRST.carry_on(*arguments)["objective"]) == STOPPED_AT + 1
    else:
        with pytest.raises(ValueError, match="differs in added;"):
            FIRST.carry_on(*arguments)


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
    arguments = ("gradients", copy_of("gradients", tmp_path), STOPPED_AT)
    if resumes:
        assert len(FIRST.carry_on(*arguments)["objective"]) == STOPPED_AT + 1
    else:
        with pytest.raises(ValueError, match="differs in front_end;"):
            FIRST.carry_on(*arguments)
