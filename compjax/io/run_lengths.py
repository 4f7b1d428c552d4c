"""A label image as COCO's run-length masks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Int


def run_lengths(labels: Int[np.ndarray, "row column"], count: int) -> Iterator[dict[str, Any]]:
    """The `segmentation` of each of the labels 1 to `count`.

    The runs of them all are found in one pass; pycocotools would read the picture for each.
    """
    from pycocotools import mask as coco

    size, flat = list(labels.shape), labels.ravel(order="F")
    starts = np.flatnonzero(np.diff(flat, prepend=-1))
    order = np.argsort(flat[starts], kind="stable")
    runs = np.column_stack([starts, np.append(starts[1:], flat.size)])[order]
    firsts = np.searchsorted(flat[starts][order], np.arange(1, count + 2))
    for own in np.split(runs, firsts)[1:-1]:
        counts = np.trim_zeros(np.diff(own.ravel(), prepend=0, append=flat.size), "b")
        packed = coco.frPyObjects({"size": size, "counts": counts}, *size)
        yield {"size": size, "counts": packed["counts"].decode()}
