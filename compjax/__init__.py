"""Compositional vision in JAX: learn parts from unaligned images, compose them, parse scenes."""

from importlib import import_module
from types import ModuleType
from typing import Any

from compjax import andor, bricks, datasets, evidence, io, scenes, templates
from compjax.bricks import Backbone, Brick, Constraint
from compjax.evidence import Evidence
from compjax.io import storage as _storage
from compjax.io.atomic import PathLike as _PathLike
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
    "datasets",
    "evidence",
    "io",
    "load",
    "save",
    "scenes",
    "templates",
]

# These pull in NumPyro, optax, matplotlib or Hypothesis, so they wait until they are asked for.
_ON_DEMAND = ("distributions", "inference", "models", "plots", "testing")


def load(
    path: _PathLike, attributes: Any = None, *, front_end: Any = None, evidence: Any = None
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
    import_module("compjax.models")  # The zoo registers its types as it is imported.
    return _storage.load(path, attributes, front_end, evidence)


def __getattr__(name: str) -> ModuleType:
    if name in _ON_DEMAND:
        return import_module(f"compjax.{name}")
    raise AttributeError(f"module 'compjax' has no attribute {name!r}")
