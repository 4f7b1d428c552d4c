"""Where a model's `commands.py` says how the command line trains, shows and judges it."""

from functools import singledispatch
from typing import Any

import typer
from matplotlib.axes import Axes

from compjax.commands.evaluation import Evaluation, Report

# `@app.command()` adds `compjax NAME`, and `@train.command()` adds `compjax train NAME`.
app = typer.Typer(
    help="Learn templates and objects from a few pictures, and find them in others.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
train = typer.Typer(help="Fit a model from the zoo.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(train, name="train")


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
