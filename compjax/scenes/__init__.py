"""Scenes: kinds of bricks, repeated over a lattice of poses."""

from compjax.scenes.grammar import Grammar
from compjax.scenes.results.counts import Count
from compjax.scenes.results.nodes import Node, Parse
from compjax.scenes.results.tracks import Track, Tracks
from compjax.scenes.stacking import stack
from compjax.scenes.writing.conventions import Conventions
from compjax.scenes.writing.kinds import Choice, Composition, Part, Terminal
from compjax.scenes.writing.motion import Motion

__all__ = [
    "Choice",
    "Composition",
    "Conventions",
    "Count",
    "Grammar",
    "Motion",
    "Node",
    "Parse",
    "Part",
    "Terminal",
    "Track",
    "Tracks",
    "stack",
]
