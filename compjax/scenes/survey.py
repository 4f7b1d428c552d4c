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


class Survey(NamedTuple):
    """A picture's size, the lattice over it, what the terminals see there, and their maps."""

    shape: tuple[int, ...]
    lattice: Lattice
    seen: Seen
    evidence: TerminalMaps


def survey(grammar: Grammar, image: Picture, poses: Sequence[Pose]) -> Survey:
    """Check a picture, and score every terminal at every cell of some levels."""
    scales = sorted({pose.scale for pose in poses})
    grammar.viewer.refuse_files(image)
    picture = check_maskable_picture(image, scales, grammar.viewer.image_channels)
    lattice, tables = grammar.lattice(picture.shape[:2], tuple(poses)), grammar.tables
    seen = on_lattice(tables.front_end, take(prepared(grammar.viewer, picture[None]), 0), lattice)
    evidence = score_terminals(tables, seen, lattice)
    check_defined(evidence.log_ratio)
    return Survey(picture.shape[:2], lattice, seen, evidence)


def check_defined(scores: Any) -> None:
    """Refuse the NaN that a user's function gave, which would otherwise pass for no object."""
    if np.isnan(scores).any():
        raise ValueError("an Evidence function gives NaN or +inf for a window of this picture")
