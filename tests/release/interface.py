"""The public interface as plain data, so that a release's can be stored and compared."""

import inspect
import re
from importlib import import_module

import typer

from compjax.cli import app

REQUIRED = "required"


def documented(reference):
    """From the text of api.md: each public name, its members, and whether it is called."""
    names = {}
    for section in reference.split("\n## ")[1:]:
        module = section.partition("\n")[0]
        for entry in section.split("\n### ")[1:]:
            name = entry.partition("\n")[0]
            names[f"{module}:{name}"] = f"\n`{name}(" in entry
            for member, bracket in re.findall(r"^\*\*`\.(\w+)(\(?)", entry, re.MULTILINE):
                names[f"{module}:{name}.{member}"] = bool(bracket)
    return names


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
