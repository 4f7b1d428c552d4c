"""One picture, taken as far as the terminals' evidence."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from compjax.core.images import Picture, check_maskable_picture
from compjax.core.poses import Pose
from compjax.core.pytrees import take
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.pictures import Seen, on_lattice, prepared
from compjax.scenes.chart.terminals import TerminalMaps, score_terminals
from compjax.scenes.grammar import Grammar
from compjax.scenes.writing.tables import Tables


class Survey(NamedTuple):
    """A picture's size, the lattice over it, what the terminals see there, and their maps."""

    shape: tuple[int, ...]
    lattice: Lattice
    seen: Seen
    evidence: TerminalMaps


def survey(grammar: Grammar, image: Picture, poses: Sequence[Pose]) -> Survey:
    """Check a picture, and score every terminal at every cell of some levels."""
    lattice, tables, picture, shape = laid_out(grammar, image, poses)
    return Survey(shape, lattice, *surveyed(tables, lattice, picture))


def laid_out(
    grammar: Grammar, image: Picture, poses: Sequence[Pose]
) -> tuple[Lattice, Tables, Seen, tuple[int, ...]]:
    """The host's half of `survey`: the lattice, the tables, the padded picture, its size."""
    scales = sorted({pose.scale for pose in poses})
    grammar.viewer.refuse_files(image)
    picture = check_maskable_picture(image, scales, grammar.viewer.image_channels)
    lattice = grammar.lattice(picture.shape[:2], tuple(poses))
    padded = take(prepared(grammar.viewer, picture[None]), 0)
    return lattice, grammar.tables, padded, picture.shape[:2]


def surveyed(tables: Tables, lattice: Lattice, picture: Seen) -> tuple[Seen, TerminalMaps]:
    """The device's half: what the terminals see, and their maps."""
    seen = on_lattice(tables.front_end, picture, lattice)
    evidence = score_terminals(tables, seen, lattice)
    check_defined(evidence.log_ratio)
    return seen, evidence


def check_defined(scores: Any) -> None:
    """Refuse the NaN that a user's function gave, which would otherwise pass for no object."""
    if np.isnan(scores).any():
        raise ValueError("an Evidence function gives NaN or +inf for a window of this picture")
