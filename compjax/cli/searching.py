"""What the commands that apply a model share: its colours, its kinds, and the flags of a search."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from compjax.commands.arguments import parse_numbers, parse_rotations
from compjax.commands.streaming import ImageStream
from compjax.inference.scenes.parsing import parse_batch
from compjax.models import Detector, Landmarks, Reader, SceneModel, Tracker, scene_model
from compjax.models.scene_model import as_the_model_has_it, object_kinds, search_options
from compjax.scenes import Grammar, Parse
from compjax.templates import ImageError

PICTURES_AT_ONCE = 16

# A model that parses and tracks, and has `kinds`, `points` and `color`.
ObjectModel: TypeAlias = Detector | Landmarks | SceneModel
OBJECT_MODELS = (Detector, Landmarks, SceneModel)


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


def sees_color(model: ObjectModel | Reader | Tracker | Grammar) -> bool:
    """Whether pictures should be read in colour for a model."""
    own = model.grammar if isinstance(model, Reader | Tracker) else model
    return scene_model.sees_color(own) if isinstance(own, Grammar) else own.color


def kind_names(model: ObjectModel | Reader) -> tuple[str, ...]:
    """What its objects may be called."""
    return object_kinds(model.grammar) if isinstance(model, Reader) else model.kinds


def point_names(model: ObjectModel | Reader | Tracker | Grammar) -> tuple[str, ...]:
    """The names of its objects' points. Only landmarks have any."""
    return model.points if isinstance(model, OBJECT_MODELS) else ()


def parse_stream(
    pictures: ImageStream,
    parse_one: Callable[[str, np.ndarray], Parse],
    parse_many: Callable[[list[np.ndarray]], list[Parse]] | None = None,
) -> Iterator[tuple[str, np.ndarray, Parse]]:
    """The name, the pixels and `parse_one` of those two, for each picture that can be parsed."""

    def parse_block(names: list[str], block: list[np.ndarray]) -> list[Parse]:
        if parse_many:
            with suppress(ValueError):  # Taken one at a time, the faulty picture shows itself.
                return parse_many(block)
        parses: list[Parse] = []
        for name, picture in zip(names, block, strict=True):
            try:
                parses.append(parse_one(name, picture))
            except ValueError as error:  # With its index, the stream can skip the picture.
                raise ImageError(len(parses), str(error)) from error
        return parses

    return (x for block in pictures.named_results(parse_block) for x in zip(*block, strict=True))


def parse_all(
    model: ObjectModel | Reader, pictures: ImageStream, options: dict[str, Any]
) -> Iterator[tuple[str, np.ndarray, Parse]]:
    """`parse_stream` by the model's `parse`. A scene model takes pictures of one size together."""

    def parse_one(_: str, picture: np.ndarray) -> Parse:
        return model.parse(picture, **options)

    if not isinstance(model, SceneModel):
        return parse_stream(pictures, parse_one)

    def parse_many(block: list[np.ndarray]) -> list[Parse]:
        found = parse_batch(model.grammar, block, **search_options(model, **options))
        return [as_the_model_has_it(model, parse) for parse in found]

    pictures.block_length = PICTURES_AT_ONCE
    return parse_stream(pictures, parse_one, parse_many)
