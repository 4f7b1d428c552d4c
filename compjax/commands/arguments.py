"""Arguments that several commands take, and how people type them."""

import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import compjax
from compjax.front_ends.registry import FRONT_ENDS
from compjax.templates import ImageError
from compjax.templates.poses import MAX_POSES


def parse_shape(text: str) -> tuple[int, ...]:
    """15x18, or 15,18."""
    if not re.fullmatch(r"\s*\d+(\s*[xX\u00d7, ]\s*\d+)*\s*", text):
        raise ValueError(f"--shape {text!r} is not a size such as 15x18 (rows, then columns)")
    return tuple(int(side) for side in re.findall(r"\d+", text))


def parse_numbers(option: str, text: str) -> tuple[float, ...]:
    """0.9,1,1.1, with commas or spaces. FIRST:LAST:STEP stands for all from one to the other."""
    try:
        items = re.sub(r"\s*:\s*", ":", text).replace(",", " ").split()
        return tuple(x for item in items for x in _expanded(*map(float, item.split(":"))))
    except (TypeError, ValueError):
        raise ValueError(
            f"{option} {text!r} is not a list of numbers such as 0.9,1,1.1, nor a range of at most "
            f"{MAX_POSES:,} such as 0:360:10"
        ) from None


def _expanded(first: float, *rest: float) -> list[float]:
    if not rest:
        return [first]
    last, step = rest
    if step == 0 or not 0 <= (last - first) / step < MAX_POSES:
        raise ValueError
    return [round(first + step * i, 9) for i in range(int((last - first) / step + 1e-9) + 1)]


def parse_rotations(text: str) -> tuple[float, ...] | Literal["any"]:
    """any, or degrees such as -10,0,10. A range of a whole turn has its end only once."""
    if text.strip().casefold() == "any":
        return "any"
    angles = parse_numbers("--rotations", text)
    if not angles or not all(map(math.isfinite, angles)):
        raise ValueError(f"--rotations {text!r} must be any, or degrees such as -10,0,10")
    return angles[:-1] if ":" in text and math.isclose(abs(angles[-1] - angles[0]), 360) else angles


def parse_box(option: str, text: str, name: str, shape: Sequence[int]) -> list[float]:
    """TOP,LEFT,HEIGHT,WIDTH, whose middle lies in the picture `name` of this `shape`."""
    try:
        top, left, height, width = box = [float(x) for x in text.replace(",", " ").split()]
    except ValueError:
        raise ValueError(f"{option} {text!r} is not four numbers: TOP,LEFT,HEIGHT,WIDTH") from None
    if not (all(map(math.isfinite, box)) and height > 0 and width > 0):
        raise ValueError(f"{option} {text!r} must have a height and a width above 0")
    if not (0 <= top + height / 2 <= shape[0] and 0 <= left + width / 2 <= shape[1]):
        raise ValueError(
            f"{name}: {option} {text} (top, left, height, width) lies outside its "
            f"{shape[0]} rows and {shape[1]} columns"
        )
    return box


def fit_options(
    front_end: str | None, rotations: str | None, mirror: bool | None
) -> dict[str, Any]:
    """The arguments of a zoo model's fit, for those of these flags that were given."""
    if front_end not in (None, *FRONT_ENDS):
        raise ValueError(f"--front-end {front_end!r} is none of {', '.join(FRONT_ENDS)}")
    options: dict[str, Any] = {"front_end": front_end} if front_end else {}
    options |= {"rotations": parse_rotations(rotations)} if rotations else {}
    return options | ({} if mirror is None else {"mirror": mirror})


def load_model(path: Path, *kinds: type) -> Any:
    """The model in a file, if it is of a kind that a command works on."""
    model = compjax.load(path)
    if not isinstance(model, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise ValueError(f"{path}: holds a {type(model).__name__}, not a {wanted}")
    return model


def load_ready(path: Path, *kinds: type) -> Any:
    """`load_model`, with the weights of a pretrained front end."""
    model = load_model(path, *kinds)
    if front_end := getattr(model, "front_end", None):
        front_end.read_weights()
    return model


@contextmanager
def naming(names: Sequence[str]) -> Iterator[None]:
    """Call a faulty image by its file's name, where the library knows only its index."""
    show = warnings.showwarning

    def show_named(message: Warning | str, *rest: Any) -> None:
        show(re.sub(r"(?<=first in )image (\d+)$", lambda x: names[int(x[1])], str(message)), *rest)

    warnings.showwarning = show_named  # type: ignore[assignment]
    try:
        yield
    except ImageError as error:
        raise ValueError(f"{names[error.index]}: {error.cause}") from error
    finally:
        warnings.showwarning = show
