"""Animal faces as AND-OR graphs."""

from typing import Any

import numpy as np

from compjax.andor import AndOrGraph
from compjax.models.animals.drawings import SLOTS, panels, strokes

OTHERS = ("cat", "rabbit", "bear", "pig")


def face(animal: str = "dog", noise: float = 0.0) -> AndOrGraph:
    """The face of a "dog", "cat", "rabbit", "bear" or "pig", on 15x15x18 bits.

    A face is an AND of seven slots, and a slot an OR of parts. A dog has two parts in six of its
    slots: 13 in all, each of which some other animal has too. Each other animal has one part a
    slot, and at least one that no dog has. `noise` flips bits both ways.
    """
    symbols = np.array(list(strokes()))
    drawings = [cells[..., None] == symbols for name, cells in panels()[1:] if name == animal]
    if not drawings:
        raise ValueError(f"animal must be one of dog, {', '.join(OTHERS)}, not {animal!r}")
    rules: dict[str, Any] = {animal: [list(SLOTS.values())]}
    for slot, region in _regions().items():
        rules[slot] = dict.fromkeys(tuple(np.flatnonzero(x & region)) for x in drawings)
    return AndOrGraph.from_rules(
        rules, drawings[0].shape, foreground_noise=noise, background_noise=noise
    )


def structure(animal: str = "dog") -> dict[str, tuple[Any, int]]:
    """What `inference.fit_graph` is told of a face: each slot's region and its number of parts."""
    rules = face(animal).rules
    slots = {slot: (region, len(rules[slot])) for slot, region in _regions().items()}
    return {animal: (list(slots), 1)} | slots


def _regions() -> dict[str, np.ndarray]:
    layout = panels()[0][1][..., None].repeat(len(strokes()), axis=-1)
    return {slot: layout == letter for letter, slot in SLOTS.items()}
