"""From a decoded frame to the picture that a player shows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from compjax.io.samples import check_size, fractions, grey_or_rgb

_UNTAGGED = (0, 2, 3)  # FFmpeg's numbers for "unspecified" and "reserved".


@dataclass(frozen=True)
class Display:
    """How all the frames of a stream are shown.

    Attributes:
        size: The rows and columns with square pixels, before any turn.
        transposed: Whether rows become columns.
        steps: Then, along the rows and along the columns, -1 to reverse them or else 1.
        color_tags: As in `Frames`.
    """

    size: tuple[int, int]
    transposed: bool
    steps: tuple[int, int]
    color_tags: dict[str, int]

    @classmethod
    def of(cls, stream: Any, first: Any) -> Self:
        """From the first frame, since some streams state their display matrix only there."""
        size = first.height, round(first.width * (stream.sample_aspect_ratio or 1))
        check_size(*size)
        stated = first.side_data.get("DISPLAYMATRIX")
        matrix = np.frombuffer(stated, np.int32).reshape(3, 3) if stated else np.eye(3)
        # A stored (x, y) is shown at (a x + c y, b x + d y).
        (a, b), (c, d) = matrix[:2, :2].tolist()
        transposed = abs(b) + abs(c) > abs(a) + abs(d)
        down, across = (b, c) if transposed else (d, a)
        tags = {name: int(getattr(first, name)) for name in ("color_primaries", "color_trc")}
        return cls(
            size,
            transposed,
            steps=(-1 if down < 0 else 1, -1 if across < 0 else 1),
            color_tags={name: tag for name, tag in tags.items() if tag not in _UNTAGGED},
        )

    def pixels(self, frame: Any, color: bool) -> Float[np.ndarray, "row column *rgb"]:
        """A frame at its full depth. FFmpeg converts it by its own tags for matrix and range."""
        deep = max(part.bits for part in frame.format.components) > 8
        height, width = self.size
        samples = frame.to_ndarray(
            format="rgb48le" if deep else "rgb24", height=height, width=width
        )
        samples = samples.swapaxes(0, 1) if self.transposed else samples
        samples = samples[:: self.steps[0], :: self.steps[1]]
        return grey_or_rgb(fractions(samples, np.iinfo(samples.dtype).max), color)
