"""How all the terminals of a grammar see a picture."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from compjax.evidence.interface import BaseEvidence, Values
from compjax.io.conversion import Channels

_STRICTER = ("relative", "absolute", "bits")


@dataclass(frozen=True, eq=False)
class Viewer:
    """What the terminals agree on.

    Attributes:
        front_end: What a picture passes through first, or None.
        channels: The number of values in a cell, or None if any will do.
        values: What the strictest of them takes a pixel's value to mean.
    """

    front_end: Any
    channels: int | None
    values: Values

    @property
    def stride(self) -> int:
        """The side of a cell, in pixels at scale 1."""
        return self.front_end.stride if self.front_end else 1

    @property
    def image_channels(self) -> Channels:
        """How many channels a picture must have. A front end takes any number."""
        if self.front_end is None:
            return self.channels
        return "color" if self.front_end.color else None

    def refuse_files(self, pictures: Any) -> None:
        """A file is read over 0..1 and in grey, which a function of its own values cannot guess."""
        each = pictures if isinstance(pictures, list | tuple) else [pictures]
        if self.values == "absolute" and any(isinstance(x, str | os.PathLike) for x in each):
            raise ValueError(
                "an Evidence function depends on its pixels' units, so pass arrays and not paths: "
                "np.asarray(Image.open(path)) has a file's own, and cj.io.read_image(path) 0..1"
            )


def viewer_of(terminals: Mapping[str, BaseEvidence]) -> Viewer:
    """That of some terminals, by name."""
    every = list(terminals.values())
    values = max((x.values for x in every), key=_STRICTER.index)
    channels = next((x.channels for x in every if x.channels), None)
    return Viewer(every[0].front_end, channels, "relative" if every[0].front_end else values)


def check_one_viewer(terminals: Mapping[str, BaseEvidence]) -> None:
    """Refuse terminals that could not look at the same cells."""
    viewer = viewer_of(terminals)
    shared, structure = jax.tree.flatten(viewer.front_end)
    for name, evidence in terminals.items():
        own, own_structure = jax.tree.flatten(evidence.front_end)
        pairs = zip(own, shared, strict=False)
        alike = own_structure == structure and all(a is b or np.array_equal(a, b) for a, b in pairs)  # type: ignore[operator]
        if not alike or evidence.channels not in (None, viewer.channels):
            first = next(iter(terminals))
            raise ValueError(
                f"kind {name!r}: its front end or channels differ from those of {first!r}"
            )
