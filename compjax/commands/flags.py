"""Declaring commands, and the flags that several take.

This and every other `flags.py` import nothing slow, so help and a mistyped flag come at once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

app = typer.Typer(
    help="Learn templates and objects from a few pictures, and find them in others.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
train = typer.Typer(help="Fit a model from the zoo.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(train, name="train")


@dataclass(frozen=True)
class Flags:
    """What was typed. A subclass's fields are a command's flags, and its docstring is the help."""

    context: typer.Context


_F = TypeVar("_F", bound=type[Flags])


def command(module: str, group: typer.Typer = app) -> Callable[[_F], _F]:
    """Make a command of a class `NameFlags`. Once they parse, the function `name` is given them.

    Args:
        module: Where that function is. It is imported only then.
        group: `app` for `compjax NAME`, or `train` for `compjax train NAME`.
    """

    def declare(fields: _F) -> _F:
        flags: Any = dataclass(frozen=True)(fields)
        name = flags.__name__.removesuffix("Flags").lower()

        def run(context: typer.Context, **values: Any) -> None:
            if prepare := context.obj:
                prepare()
            getattr(import_module(module), name)(flags(context, **values))

        vars(run)["__signature__"] = signature(flags)
        group.command(name, help=flags.__doc__)(run)
        return flags

    return declare


FORMATS = "a CSV file, or COCO, Pascal VOC, YOLO, LabelMe or DeepLabCut annotations"
FRONT_END_NAMES = "pixels, whiten, bandpass, color, gradients, color gradients, dinov2"

Sources = Annotated[
    list[Path],
    typer.Argument(
        metavar="IMAGES...",
        help="A folder, picture files, or stacks: TIFF, MRC, NIfTI, .npy or .npz. FILE.npz:NAME "
        "picks one array.",
    ),
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="The same seed gives the same fit.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress bar.")]
Rotations = Annotated[
    str,
    typer.Option(
        help="Degrees anticlockwise: a list such as -10,0,10, a range as 0:360:10, or any."
    ),
]
Mirror = Annotated[bool, typer.Option("--mirror", help="Allow mirror images too.")]
ChosenRotations = Annotated[
    str | None,
    typer.Option(
        help="Degrees anticlockwise: a list such as -10,0,10, a range as 0:360:10, or any. "
        "[default: chosen by held-out examples]"
    ),
]
ChosenMirror = Annotated[
    bool | None,
    typer.Option(
        "--mirror/--no-mirror",
        help="Whether to allow mirror images. [default: chosen by held-out examples]",
    ),
]
FrontEndName = Annotated[
    str | None,
    typer.Option(
        "--front-end", help=f"One of {FRONT_END_NAMES}. [default: chosen from the pictures]"
    ),
]
Resume = Annotated[
    bool,
    typer.Option(
        "--resume", help="Carry on from a run that was stopped; refuse if it was another job."
    ),
]
Out = Annotated[Path, typer.Option(help="Where to save the model.")]
Photos = Annotated[
    Path | None, typer.Option(help="Pictures without the object, to measure it against.")
]
Folder = Annotated[
    Path | None,
    typer.Option("--images", help="Where the table's file names start. [default: its own folder]"),
]
Split = Annotated[
    str | None, typer.Option(help="Use only the rows with this in their `split` column.")
]
