"""The names by which `grammars.py` imports the canvas."""

from compjax.figures.canvas import ACCENT as ACCENT
from compjax.figures.canvas import axes as axes
