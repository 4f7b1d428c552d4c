"""Whatever a program could write against the release still means the same. Additions are free."""

import json
from importlib import import_module

import pytest
from release import interface, stored

RECORD = json.loads((stored.FOLDER / "interface.json").read_text())
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")


def each(section):
    entries = {
        key.partition(" ")[2]: value for key, value in RECORD.items() if key.startswith(section)
    }
    return pytest.mark.parametrize(("name", "released"), entries.items(), ids=list(entries))


def breaks(released, today):
    """The parameters for which a released call would fail, or mean something else."""
    by_name = {name: (place, kind, default) for place, (name, kind, default) in enumerate(today)}
    kinds, broken = {kind for _, kind, _ in today}, []
    for place, (name, kind, default) in enumerate(released):
        new_place, new_kind, new_default = by_name.pop(name, (None, None, None))
        same_default = default in (new_default, interface.REQUIRED)
        if kind in VARIADIC:
            kept = kind in kinds
        elif kind == "KEYWORD_ONLY":
            kept = new_kind in (kind, "POSITIONAL_OR_KEYWORD") and same_default
        else:
            kept = (new_place, new_kind) == (place, kind) and same_default
        broken += [name] * (not kept)
    added = [(name, x) for name, (_, kind, x) in by_name.items() if kind not in VARIADIC]
    return broken + [name for name, default in added if default == interface.REQUIRED]


@pytest.mark.parametrize(
    ("today", "broken"),
    [
        (lambda a, b=1, *, c=2, new=3: 0, []),
        (lambda a=0, b=1, c=2: 0, []),
        (lambda a, b=5, *, c=2: 0, ["b"]),
        (lambda a, *, b=1, c=2: 0, ["b"]),
        (lambda a, new=0, b=1, *, c=2: 0, ["b"]),
        (lambda a, b=1, *, renamed=2: 0, ["c"]),
        (lambda a, b=1, *, c=2, new: 0, ["new"]),
    ],
)
def test_a_breaking_change_is_told_from_an_addition(today, broken):
    released = interface.parameters(lambda a, b=1, *, c=2: 0)
    assert breaks(released, interface.parameters(today)) == broken


@each("exports")
def test_a_module_exports_what_it_did(name, released):
    module = import_module(name)
    assert [x for x in released if x not in module.__all__ or not hasattr(module, x)] == []


@each("members")
def test_a_class_has_the_members_that_it_had(name, released):
    assert set(released) - interface.attributes(interface.look_up(name)) == set()


@each("call")
def test_a_call_takes_the_arguments_that_it_took(name, released):
    assert breaks(released, interface.parameters(interface.look_up(name))) == []


@each("command")
def test_a_command_takes_the_arguments_and_flags_that_it_took(name, released):
    today = interface.commands()[name]
    for flag, (is_switch, default) in released["flags"].items():
        assert today["flags"][flag][0] == is_switch, flag
        assert default in (today["flags"][flag][1], interface.REQUIRED), flag
    new_flags = {x for x, (_, default) in today["flags"].items() if default == interface.REQUIRED}
    assert new_flags <= released["flags"].keys()

    def by_place(arguments):
        """Their names are only help text, so each is known by its place and its count."""
        return [
            [f"argument {place} of {count}", "POSITIONAL_ONLY", default]
            for place, (_, count, default) in enumerate(arguments)
        ]

    assert breaks(by_place(released["arguments"]), by_place(today["arguments"])) == []
