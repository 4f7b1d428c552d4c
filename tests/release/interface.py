"""The public interface as plain data, so that a release's can be stored and compared."""

import inspect
import re
from importlib import import_module

import typer

from compjax.cli import app

REQUIRED = "required"
_SUBJECTS = "inference models models.roc models.animals plots templates bricks scenes andor"
_EDGES = "distributions io datasets testing"
PACKAGES = ["compjax", *(f"compjax.{x}" for x in f"{_SUBJECTS} {_EDGES}".split())]
INTERNAL = (
    r"_|tree_|(fit|statistics|sign|lattice|poses|postprocess_fn|log_laws|perturbed|features)$"
)


def documented(reference):
    """From a release's api.md: each public name, its members, and whether it is called."""
    names = {}
    for section in reference.split("\n## ")[1:]:
        module = section.partition("\n")[0]
        for entry in section.split("\n### ")[1:]:
            name = entry.partition("\n")[0]
            names[f"{module}:{name}"] = f"\n`{name}(" in entry
            for member, bracket in re.findall(r"^\*\*`\.(\w+)(\(?)", entry, re.MULTILINE):
                names[f"{module}:{name}.{member}"] = bool(bracket)
    return names


def public_calls():
    """Today's exported functions, and the methods of exported classes that the reference shows."""
    calls = {}
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            thing = getattr(package, name)
            if inspect.isclass(thing):
                own = [x for x in vars(thing) if not re.match(INTERNAL, x)]
                methods = {f"{name}.{x}": getattr(thing, x) for x in own}
                calls |= {x: y for x, y in methods.items() if inspect.isroutine(y) and callable(y)}
            elif callable(thing):
                calls[name] = thing
    return calls


def look_up(path):
    module, _, name = path.partition(":")
    thing = import_module(module)
    for step in name.split("."):
        thing = getattr(thing, step)
    return thing


def parameters(function):
    """The name, kind and default of each parameter."""
    return [
        [x.name, x.kind.name, REQUIRED if x.default is x.empty else repr(x.default)]
        for x in inspect.signature(function).parameters.values()
        if x.name != "self"
    ]


def attributes(cls):
    """The names that an instance of a class answers to."""
    annotated = {name for base in cls.__mro__ for name in inspect.get_annotations(base)}
    return annotated | set(dir(cls))


def commands(command=None, name="compjax"):
    """For each command, its arguments in order, and its flags with their defaults."""
    command = command or typer.main.get_command(app)
    arguments, flags = [], {}
    for x in command.params:
        default = REQUIRED if x.required else repr(x.default)
        if x.param_type_name == "argument":
            arguments.append([x.name, x.nargs, default])
        else:
            flags |= {flag: [x.is_flag, default] for flag in (*x.opts, *x.secondary_opts)}
    found = {name: {"arguments": arguments, "flags": flags}}
    for word, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{name} {word}")
    return found
