"""Where a model's `commands.py` says how the command line shows and judges it."""

import pkgutil
from functools import singledispatch
from importlib import import_module
from typing import Any

from matplotlib.axes import Axes

from compjax.commands.evaluation import Evaluation, Report


@singledispatch
def describe(model: Any) -> str:
    """What `compjax show` prints."""
    return repr(model)


@singledispatch
def draw(model: Any) -> Axes | None:
    """The picture of `compjax show --plot`, or None for a type that has none."""
    return None


@singledispatch
def judge(model: Any, job: Evaluation) -> Report:
    """What `compjax evaluate` reports. It loads only the types that are registered here."""
    raise NotImplementedError


def register_the_zoo() -> None:
    """Import each `commands.py` under `models`. A program that only uses a model never does."""
    zoo = import_module("compjax.models")
    for module in pkgutil.walk_packages(zoo.__path__, "compjax.models."):
        if module.name.endswith(".commands"):
            import_module(module.name)
