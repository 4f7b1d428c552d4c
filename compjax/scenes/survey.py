"""One picture, taken as far as the terminals' evidence."""

from collections.abc import Sequence
from typing import NamedTuple

from jaxtyping import Array

from compjax.core.images import Picture, check_picture
from compjax.core.poses import Pose
from compjax.core.pytrees import take
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.pictures import as_floats
from compjax.scenes.chart.pyramid import engine_input, view
from compjax.scenes.chart.terminals import Evidence, score_terminals
from compjax.scenes.grammar import Grammar


class Survey(NamedTuple):
    """A picture's size, the lattice over it, what the terminals see there, and their maps."""

    shape: tuple[int, ...]
    lattice: Lattice
    seen: Array
    evidence: Evidence


def survey(grammar: Grammar, image: Picture, poses: Sequence[Pose]) -> Survey:
    """Check a picture, and score every terminal at every cell of some levels."""
    scales = sorted({pose.scale for pose in poses})
    picture, _ = check_picture(image, scales, channels=grammar.viewer.image_channels)
    lattice, tables = grammar.lattice(picture.shape[:2], tuple(poses)), grammar.tables
    inputs = engine_input(tables.front_end, as_floats(picture[None], grammar.viewer))
    seen = view(tables.front_end, take(inputs, 0), lattice)
    return Survey(picture.shape[:2], lattice, seen, score_terminals(tables, seen, lattice))
