"""Writes api.md from the docstrings of all that compjax exports. `make api` runs it."""

import ast
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any

MODULES = [
    "compjax",
    *(f"compjax.{x}" for x in ("inference", "models", "models.roc", "models.animals", "plots")),
    *(f"compjax.{x}" for x in ("templates", "bricks", "scenes", "andor", "distributions")),
    *(f"compjax.{x}" for x in ("io", "datasets", "testing")),
]
# The other classes come from functions, and the order of their fields is no promise.
BUILT_BY_USERS = {
    *("Backbone", "Brick", "Constraint", "Interpretation", "ObjectPicture", "SubtreeMoves"),
    *("Choice", "Composition", "Grammar", "Part", "Terminal"),
    *("BetaLaw", "ExponentialLaw", "FrontEnd", "PoseGrid", "TemplateWindow"),
}
# Members that other parts of compjax, JAX or NumPyro call, and users should not.
INTERNAL = {
    "Backbone": "tree_flatten_with_keys tree_unflatten",
    "BetaLaw": "fit statistics",
    "Constraint": "event tree_flatten tree_unflatten",
    "ExponentialLaw": "fit sign statistics",
    "FrontEnd": "reach",
    "Grammar": "lattice poses tables translator tree_flatten_with_keys tree_unflatten viewer",
    "PoseGrid": "offsets projects support",
    "SubtreeMoves": "postprocess_fn sample_field",
    "Tabulation": "log_laws perturbed",
    "TemplateMixture": "features image_channels",
}
PREFACE = """# API reference

This page is the whole public interface. A name that is not on it may change in any release.
`make api` builds it from the docstrings.
"""


def reference() -> str:
    """The text of the page."""
    contents = " · ".join(f"[{name}](#{name.replace('.', '')})" for name in MODULES)
    parts, homes = [PREFACE.strip(), contents], {}
    for module in map(importlib.import_module, MODULES):
        parts += [f"## {module.__name__}", prose(module.__doc__)]
        again = []
        for name in module.__all__:
            thing = getattr(module, name)
            if id(thing) in homes:
                again.append(f"`{name}`")
            elif not inspect.ismodule(thing):
                homes[id(thing)] = module
                parts += entry(name, thing)
        parts += [f"Also here, and described above: {', '.join(again)}."] * bool(again)
    return "\n\n".join(parts) + "\n"


def entry(name: str, thing: Any) -> Iterator[str]:
    """A function, or a class and its members."""
    yield f"### {name}"
    if not inspect.isclass(thing):
        yield f"`{name}({parameters(thing)})`"
    elif name in BUILT_BY_USERS:
        yield f"`{name}{constructor(thing)}`"
    yield prose(thing.__doc__)
    if inspect.isclass(thing) and issubclass(thing, Enum):
        yield ", ".join(f"`{member.name}`" for member in thing)
    elif inspect.isclass(thing):
        yield from members(thing)


def members(cls: type) -> Iterator[str]:
    """The documented methods and properties that a class defines itself."""
    for name, member in vars(cls).items():
        is_property = isinstance(member, property | cached_property)
        if name.startswith("_") or not (is_property or inspect.isroutine(member)):
            continue
        if member.__doc__ and name not in INTERNAL.get(cls.__name__, "").split():
            call = "" if is_property else f"({parameters(getattr(cls, name))})"
            yield f"**`.{name}{call}`** {prose(member.__doc__)}"


def constructor(cls: type) -> str:
    """The parameters of a class, without their annotations."""
    plain = [x.replace(annotation=x.empty) for x in inspect.signature(cls).parameters.values()]
    return str(inspect.Signature(plain))


def parameters(function: Any) -> str:
    """As the source writes them, so that they read the same under every Python."""
    definition: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    for argument in ast.walk(definition.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return re.sub(r"^(self|cls)(, |$)", "", ast.unparse(definition.args))


def prose(docstring: str | None) -> str:
    """A docstring as Markdown: the items of a section become a list."""
    paragraphs = []
    for paragraph in inspect.cleandoc(docstring or "").split("\n\n"):
        title, _, body = paragraph.partition("\n")
        if title in ("Args:", "Attributes:", "Raises:"):
            items = (x.split(":", 1) for x in re.split(r"\n(?=\S)", textwrap.dedent(body)))
            lines = [f"- `{x}`: {' '.join(text.split())}" for x, text in items]
            paragraphs += ["Raises:"] * (title == "Raises:") + ["\n".join(lines)]
        else:
            paragraphs.append(" ".join(paragraph.split()))
    return "\n\n".join(paragraphs)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference())
