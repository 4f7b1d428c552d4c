"""The names, keywords, commands and flags that the released code shows are still there.

This reads the code and runs none. `make examples` runs it, but for `py` and `console` blocks.
"""

import ast
import inspect
import pkgutil
import re
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import typer
from matplotlib.axes import Axes
from numpyro.infer import MCMC
from PIL import Image, ImageDraw, ImageFont
from release import interface, shown

from compjax.cli import app

# The types of the values, other than compjax's, whose attributes the code reads.
FOREIGN = (list, str, Path, TemporaryDirectory, np.ndarray, np.random.Generator, Axes, MCMC)
FOREIGN += (Image.Image, ImageDraw.ImageDraw, ImageFont.FreeTypeFont)
FOREIGN_FIELDS = {"name", "posterior", "sel"}  # Of a temporary folder and of ArviZ's results.

every_file = pytest.mark.parametrize("path", shown.released(), ids=lambda path: path.stem)


@cache
def classes():
    for package in interface.PACKAGES:
        import_module(package)
    ours = [x for name, x in sys.modules.items() if name.startswith("compjax.")]
    found = {x for module in ours for x in vars(module).values() if inspect.isclass(x)}
    return [*(x for x in found if x.__module__.startswith("compjax.")), *FOREIGN]


@cache
def members(name):
    """What each class has under this name; None for a field."""
    owners = [x for x in classes() if hasattr(x, name) or name in inspect.get_annotations(x)]
    return [getattr(x, name, None) for x in owners] + [None] * (name in FOREIGN_FIELDS)


def takes(function, call, is_method=False):
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # A field, or a function written in C.
        return True
    is_unbound = is_method and next(iter(signature.parameters), None) == "self"
    places = [x for x in call.args if not isinstance(x, ast.Starred)] + [None] * is_unbound
    keywords = {x.arg: None for x in call.keywords if x.arg}
    is_whole = len(places) + len(keywords) == len(call.args + call.keywords) + is_unbound
    try:
        (signature.bind if is_whole else signature.bind_partial)(*places, **keywords)
    except TypeError:
        return False
    return True


def broken_python(code):
    """What no longer resolves. A value's type is unknown, so any class may have its attribute."""
    nodes, imported, broken = list(ast.walk(ast.parse(code))), {}, []
    for node in nodes:
        if isinstance(node, ast.Import):
            imported |= {x.asname or x.name: x.name for x in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported |= {x.asname or x.name: f"{node.module}.{x.name}" for x in node.names}

    def dotted(node):
        if isinstance(node, ast.Attribute):
            return (owner := dotted(node.value)) and f"{owner}.{node.attr}"
        return isinstance(node, ast.Name) and imported.get(node.id)

    calls = {node.func: node for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        if (name := dotted(node)) and name.startswith("compjax"):
            try:
                found = [pkgutil.resolve_name(name)]
            except (AttributeError, ImportError):
                found = []
        elif not name and isinstance(node, ast.Attribute):
            found = members(node.attr)
        else:
            continue
        if not any(node not in calls or takes(x, calls[node], not name) for x in found):
            broken.append(ast.unparse(calls.get(node, node)))
    return broken


def flags(command):
    return {"--help", *(y for x in command.params for y in (*x.opts, *x.secondary_opts))}


def every_flag(command):
    return flags(command).union(*map(every_flag, getattr(command, "commands", {}).values()))


def broken_commands(text):
    """The subcommands and flags that are gone. A flag on its own may be any command's."""
    root, broken = typer.main.get_command(app), []
    for line in re.findall(r"(?:^|(?<=[ \"]))compjax [^\"#\n]*|^--.*", text, re.MULTILINE):
        command, words = root, line.split()
        for word in words[1:] if words[0] == "compjax" else ():
            if not (hasattr(command, "commands") and re.fullmatch("[a-z]+", word)):
                break
            if word not in command.commands:
                broken.append(word)
                break
            command = command.commands[word]
        known = every_flag(command)
        broken += [x for x in re.findall(r"(?<!\S)--[a-z-]+", line) if x not in known]
    return broken


@every_file
def test_the_released_code_names_what_exists(path):
    assert broken_python("".join(shown.blocks(path, "python", "py"))) == []
    assert broken_commands("".join(shown.blocks(path, "sh", "console"))) == []


@pytest.mark.parametrize(
    "line",
    [
        "cj.gone",
        "cj.io.gone(path)",
        "inference.parse(grammar, picture, gone=1)",
        "inference.parse(grammar)",
        "cj.save(path, model, third)",
        "model.gone",
        "model.align(images, gone=1)",
    ],
)
def test_a_lost_name_or_keyword_is_noticed(line):
    code = f"import compjax as cj\nfrom compjax import inference\ncj.load(path).align(x)\n{line}"
    assert broken_python(code) == [line]


@pytest.mark.parametrize(
    ("line", "lost"),
    [
        ("compjax gone images", "gone"),
        ("compjax train gone", "gone"),
        ("srun --nodes 2 compjax fit images --out a.cjx --overlays drawn", "--overlays"),
        ("--gone 3", "--gone"),
    ],
)
def test_a_lost_command_or_flag_is_noticed(line, lost):
    assert broken_commands(f"compjax train atlas images --labels labels\n{line}\n") == [lost]


def test_the_record_has_all_the_released_code():
    languages = [language for path in shown.released() for language, _ in shown.fenced(path)]
    counts = {x: languages.count(x) for x in languages}
    assert (len(shown.released("*.ipynb")), counts) == (
        9,
        {"python": 94, "sh": 7, "console": 14, "py": 2},
    )


def test_released_code_runs_only_where_no_page_begins_with_it():
    code = {"page": "abc", "no code": "", "same": "abc", "start": "ab", "edited": "ax", "gone": "z"}
    today, released = ["page", "no code"], ["same", "start", "edited", "gone"]
    assert shown.to_run(today, released, code.get) == ["page", "edited", "gone"]
