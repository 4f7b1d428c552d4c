"""Scenes: kinds of bricks, repeated over a lattice of poses."""

from compjax.scenes.grammar import Grammar
from compjax.scenes.kinds import Choice, Composition, Part, Terminal
from compjax.scenes.motion import Motion
from compjax.scenes.nodes import Node, Parse
from compjax.scenes.tracks import Track, Tracks

__all__ = [
    "Choice",
    "Composition",
    "Grammar",
    "Motion",
    "Node",
    "Parse",
    "Part",
    "Terminal",
    "Track",
    "Tracks",
]
