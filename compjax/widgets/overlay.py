"""A parse as plain data, from which the browser draws outlines and says the count."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import contourpy
import numpy as np
from jaxtyping import Int
from scipy import ndimage

from compjax.scenes import Node, Parse

_MOST_CORNERS = 120  # Of one outline. More would not show, and would slow the browser.


def overlay(parse: Parse, doubtful: Sequence[Node], n_marked: int) -> dict[str, Any]:
    """The objects, whose first `n_marked` are the user's own; the doubtful; and the count."""
    outlines = svg_outlines(parse.masks, len(parse.objects))
    return {
        "objects": [
            _plain(node) | {"outline": outline, "marked": index < n_marked}
            for index, (node, outline) in enumerate(zip(parse.objects, outlines, strict=True))
        ],
        "doubtful": list(map(_plain, doubtful)),
        "counts": list(map(list, Counter(x.kind for x in parse.objects).items())),
        "interval": [parse.count.low, parse.count.high],
    }


def svg_outlines(masks: Int[np.ndarray, "row column"], count: int) -> list[str]:
    """The SVG path round each region of a label image, from the picture's corner."""
    paths = []
    for number, block in enumerate(ndimage.find_objects(masks, count), start=1):
        block = block or (slice(0, 1), slice(0, 1))
        inside = np.pad(masks[block] == number, 1)
        corner = np.array([block[1].start, block[0].start]) - 0.5
        loops = (corner + x for x in contourpy.contour_generator(z=inside).lines(0.5))
        thinned = (x[: -1 : len(x) // _MOST_CORNERS + 1].ravel().tolist() for x in loops)
        paths.append("".join(f"M{' '.join(map(str, x))}Z" for x in thinned))
    return paths


def _plain(node: Node) -> dict[str, Any]:
    return {"box": list(node.box), "label": node.kind, "probability": node.probability}
