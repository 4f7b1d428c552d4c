"""What the commands that apply a model share: its colours, its kinds, and the flags of a search."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from compjax.cli.arguments import load_model, parse_numbers, parse_rotations
from compjax.cli.streaming import ImageStream
from compjax.front_ends.base import AbstractFrontEnd
from compjax.inference.scenes.parsing import parse_batch
from compjax.models import Classifier, Reader, SceneModel, Tracker
from compjax.models.scene_model import search_options, with_names_swapped
from compjax.scenes import Grammar, Node, Parse
from compjax.templates import ImageError

PICTURES_AT_ONCE = 16

Scales = Annotated[
    str | None, typer.Option(help="Sizes to look for, such as 1,1.2. [default: the model's]")
]
Angles = Annotated[
    str | None,
    typer.Option(
        help="Degrees anticlockwise to look at: a list such as -10,0,10, a range as 0:360:10, or "
        "any. [default: the model's]"
    ),
]
Mirrored = Annotated[
    bool | None,
    typer.Option("--mirror/--no-mirror", help="Look for mirror images. [default: the model's]"),
]
Threshold = Annotated[float, typer.Option(help="The least score of an object.")]
OverlayFolder = Annotated[
    Path | None, typer.Option(help="A folder for each picture with what was found in it.")
]


def search_flags(
    scales: str | None, rotations: str | None, mirror: bool | None, threshold: float = 0.0
) -> dict[str, Any]:
    """The arguments of a model's `parse`. What was not asked for is left to the model."""
    sizes = parse_numbers("--scales", scales) if scales else None
    if sizes is not None and not (sizes and all(0 < size < np.inf for size in sizes)):
        raise ValueError(f"--scales {scales!r} must be sizes above 0")
    if not np.isfinite(threshold):
        raise ValueError(f"--threshold must be a finite number, not {threshold}")
    options: dict[str, Any] = {"scales": sizes, "threshold": threshold}
    options |= {} if rotations is None else {"rotations": parse_rotations(rotations)}
    return options | ({} if mirror is None else {"mirror": mirror})


def load_ready(path: Path, *kinds: type) -> Any:
    """`load_model`, with the weights of a pretrained front end."""
    model = load_model(path, *kinds)
    if front_end := _front_end(model):
        front_end.read_weights()
    return model


def sees_color(model: SceneModel | Reader | Classifier | Tracker | Grammar) -> bool:
    """Whether pictures should be read in colour for a model."""
    if front_end := _front_end(model):
        return front_end.color
    if isinstance(model, SceneModel | Grammar):
        return (model if isinstance(model, Grammar) else model.grammar).viewer.channels == 3
    mixtures = model.model if isinstance(model, Classifier) else None
    return isinstance(mixtures, tuple) and mixtures[0].channels == 3


def spatial_axes_of(model: Classifier) -> int:
    """Whether a classifier takes series, pictures or volumes."""
    return model.model[0].poses.ndim if isinstance(model.model, tuple) else 2


def object_kinds(model: SceneModel | Reader) -> list[str]:
    """What a model's objects may be called."""
    return list(dict.fromkeys(x.name for x in model.grammar.symbols if x.is_object))


def point_names(model: SceneModel | Reader) -> tuple[str, ...]:
    """The names of its objects' points. A detector and a reader have none."""
    return model.points if isinstance(model, SceneModel) else ()


def parts_by_role(node: Node) -> dict[str, Node]:
    """Its parts and theirs. Of several in one role, the first and highest."""
    below = [parts_by_role(part) for part in reversed(list(node.parts.values()))]
    return {role: part for own in [*below, node.parts] for role, part in own.items()}


def parse_stream(
    pictures: ImageStream,
    parse_one: Callable[[np.ndarray], Parse],
    parse_many: Callable[[list[np.ndarray]], list[Parse]] | None = None,
) -> Iterator[tuple[str, np.ndarray, Parse]]:
    """The name, the pixels and the parse of each picture that can be parsed."""

    def parse_block(block: list[np.ndarray]) -> list[Parse]:
        if parse_many:
            with suppress(ValueError):  # Taken one at a time, the faulty picture shows itself.
                return parse_many(block)
        return [
            _parse_or_image_error(index, parse_one, picture) for index, picture in enumerate(block)
        ]

    return (x for block in pictures.results(parse_block) for x in zip(*block, strict=True))


def parse_all(
    model: SceneModel, pictures: ImageStream, options: dict[str, Any]
) -> Iterator[tuple[str, np.ndarray, Parse]]:
    """`parse_stream` for a scene model, which takes pictures of one size together."""

    def parse_many(block: list[np.ndarray]) -> list[Parse]:
        found = parse_batch(model.grammar, block, **search_options(model, **options))
        return [with_names_swapped(model, parse) for parse in found]

    return parse_stream(pictures, lambda picture: model.parse(picture, **options), parse_many)


def _front_end(model: Any) -> AbstractFrontEnd | None:
    has_one = isinstance(model, SceneModel | Classifier | Tracker | Grammar)
    return model.front_end if has_one else None


def _parse_or_image_error(
    index: int, parse_one: Callable[[np.ndarray], Parse], picture: np.ndarray
) -> Parse:
    """Parse a block's picture. A fault is raised with its index, so that the stream skips it."""
    try:
        return parse_one(picture)
    except ValueError as error:
        raise ImageError(index, str(error)) from error
