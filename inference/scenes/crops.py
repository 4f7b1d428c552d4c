"""Scoring many small pictures that each hold one object, in their middle."""

import numpy as np
from jaxtyping import Float

from compjax.inference.scenes.coarse import overhang, part_region, promise
from compjax.scenes import Grammar, Terminal
from compjax.templates import TemplateMixture
from compjax.templates.packing import on_cpu
from compjax.templates.projection import centred_bank
from compjax.templates.scanning import match, pose_centred

_CPU_CROPS, _ACCELERATOR_CROPS = 32, 256


def score_crops(
    grammar: Grammar, cells: Float[np.ndarray, "crop row column channel"]
) -> dict[str, Float[np.ndarray, " crop"]]:
    """For each kind of object, its coarse score at the middle cell of each crop.

    This is the parser's coarse pass, on those places alone that the object's parts can reach.
    """
    kinds, size = grammar.compiled, np.array(cells.shape[1:3])
    first, last = np.tile(size, (len(kinds), 1)), np.zeros((len(kinds), 2), int)
    for number, kind in reversed(list(enumerate(kinds))):
        if kind.is_object:
            first[number], last[number] = size // 2, size // 2 + 1
        for rule in kind.rules:
            for part, child in enumerate(rule.kinds):
                corner, span = part_region(rule, part, first[number], last[number] - first[number])
                first[child] = np.minimum(first[child], np.clip(corner, 0, size - 1))
                last[child] = np.maximum(last[child], np.clip(corner + span, 1, size))

    inside: list[np.ndarray] = []
    for kind, corner, span in zip(kinds, first, last - first, strict=True):
        if isinstance(kind.source, Terminal):
            inside.append(_log_ratios(kind.source.templates, cells, corner, span))
        else:
            inside.append(promise(kinds, kind, inside, first, corner, span))
    return {k.name: maps[:, 0, 0] for k, maps in zip(kinds, inside, strict=True) if k.is_object}


def _log_ratios(
    model: TemplateMixture, cells: np.ndarray, first: np.ndarray, size: np.ndarray
) -> Float[np.ndarray, "crop row column"]:
    last, posed = first + size + centred_bank(model.poses).frame - 1, pose_centred(model)
    found, count = [], _CPU_CROPS if on_cpu(None) else _ACCELERATOR_CROPS
    for start in range(0, len(cells), count):
        tiles = overhang(model, cells[start : start + count])[:, *map(slice, first, last)]
        found.append(match(model, posed, np.resize(tiles, (count, *tiles.shape[1:]))).log_ratio)
    return np.concatenate(found)[: len(cells)]
