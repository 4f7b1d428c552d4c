"""Compositional vision in JAX: learn parts from unaligned images, compose them, parse scenes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from compjax import andor, bricks, datasets, evidence, io, scenes, templates
    from compjax.bricks import Backbone, Brick, Constraint
    from compjax.core.caching import cache_compilations
    from compjax.evidence import Evidence
    from compjax.io.atomic import PathLike
    from compjax.io.storage import save
    from compjax.scenes import Choice, Composition, Grammar, Part, Terminal
    from compjax.templates import TemplateMixture

__version__ = "0.2.0"

__all__ = [
    "Backbone",
    "Brick",
    "Choice",
    "Composition",
    "Constraint",
    "Evidence",
    "Grammar",
    "Part",
    "TemplateMixture",
    "Terminal",
    "andor",
    "bricks",
    "cache_compilations",
    "datasets",
    "evidence",
    "io",
    "load",
    "save",
    "scenes",
    "templates",
]

# Nothing is imported until it is asked for, so that `compjax --help` need not wait for JAX.
_STORING = ("andor", "bricks", "evidence", "inference", "models", "scenes", "templates")
_MODULES = (*_STORING, "datasets", "distributions", "io", "plots", "testing", "widgets")
_HOMES = {
    **dict.fromkeys(("Backbone", "Brick", "Constraint"), "bricks"),
    **dict.fromkeys(("Choice", "Composition", "Grammar", "Part", "Terminal"), "scenes"),
    "Evidence": "evidence",
    "TemplateMixture": "templates",
    "cache_compilations": "core.caching",
    "save": "io.storage",
}


def load(
    path: "PathLike", attributes: Any = None, *, front_end: Any = None, evidence: Any = None
) -> Any:
    """Read a model that `save` wrote.

    Args:
        path: The file.
        attributes: For a perturbed prior or grammar, the attribute functions, which no file holds.
            Give a list in the order of the constraints, or a mapping by brick. With False the model
            loads without them, and can only be inspected.
        front_end: For a model whose front end is a function of your own, that function.
        evidence: For a grammar with an `Evidence`, its function; or a list or a mapping of several,
            in any order. The parameters of a `Partial` come from the file.

    Returns:
        The model, of the type that was saved.

    Raises:
        ValueError: The file is cut off, damaged, foreign, or from a newer compjax; its arrays
            disagree in shape or hold NaN; or a function is missing, or is not the one that the
            model was saved with.
    """
    for name in _STORING:  # Each registers its types as it is imported.
        import_module(f"compjax.{name}")
    return import_module("compjax.io.storage").load(path, attributes, front_end, evidence)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"compjax.{name}")
    if name in _HOMES:
        return getattr(import_module(f"compjax.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'compjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES, *_HOMES})
