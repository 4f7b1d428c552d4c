"""Animal faces as AND-OR graphs."""

from typing import Any

import numpy as np

from compjax.andor import AndOrGraph
from compjax.models.animals.drawings import SLOTS, panels, strokes

OTHERS = ("cat", "rabbit", "bear", "pig")


def face(animal: str = "dog", noise: float = 0.0) -> AndOrGraph:
    """Build the AND-OR graph of an animal's face.

    A face is an AND of seven slots, and a slot an OR of parts. A dog has two parts in six of its
    slots: 13 in all, each of which some other animal has too. Each other animal has one part a
    slot, and at least one that no dog has.

    Args:
        animal: "dog", "cat", "rabbit", "bear" or "pig".
        noise: The probability that a bit flips, either way, in 0..0.5.

    Returns:
        A graph on 15x15x18 bits, which are 18 kinds of sketch in each cell of a 15x15 grid.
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
    """Describe the layout of a face, as `inference.fit_graph` takes it.

    Args:
        animal: "dog", "cat", "rabbit", "bear" or "pig".

    Returns:
        For each slot by name, its region as a 15x15x18 mask and its number of parts. The root has
        the animal's name, the list of slots, and one branch.
    """
    rules = face(animal).rules
    slots = {slot: (region, len(rules[slot])) for slot, region in _regions().items()}
    return {animal: (list(slots), 1)} | slots


def _regions() -> dict[str, np.ndarray]:
    layout = panels()[0][1][..., None].repeat(len(strokes()), axis=-1)
    return {slot: layout == letter for letter, slot in SLOTS.items()}
