"""Arguments that several commands take, and how people type them."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import compjax
from compjax.scenes.lattice import Rotations
from compjax.templates import ImageError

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


def parse_shape(text: str) -> tuple[int, ...]:
    """15x18, or 15,18."""
    if not re.fullmatch(r"\s*\d+(\s*[xX\u00d7, ]\s*\d+)*\s*", text):
        raise ValueError(f"--shape {text!r} is not a size such as 15x18 (rows, then columns)")
    return tuple(int(side) for side in re.findall(r"\d+", text))


def parse_numbers(option: str, text: str) -> tuple[float, ...]:
    """0.9,1,1.1, with commas or spaces."""
    try:
        return tuple(float(number) for number in text.replace(",", " ").split())
    except ValueError:
        raise ValueError(f"{option} {text!r} is not a list of numbers such as 0.9,1,1.1") from None


def parse_rotations(text: str) -> Rotations:
    """any, or degrees such as -10,0,10."""
    if text.strip().casefold() == "any":
        return "any"
    angles = parse_numbers("--rotations", text)
    if not angles or not all(map(math.isfinite, angles)):
        raise ValueError(f"--rotations {text!r} must be any, or degrees such as -10,0,10")
    return angles


def load_model(path: Path, *kinds: type) -> Any:
    """The model in a file, if it is of a kind that a command works on."""
    model = compjax.load(path)
    if not isinstance(model, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise ValueError(f"{path}: holds a {type(model).__name__}, not a {wanted}")
    return model


@contextmanager
def naming(names: Sequence[str]) -> Iterator[None]:
    """Call a faulty image by its file's name, where the library knows only its index."""
    try:
        yield
    except ImageError as error:
        raise ValueError(f"{names[error.index]}: {error.cause}") from error
