"""The 18 kinds of sketch, and the faces that are drawn in them on a 15x15 grid."""

import numpy as np
from jaxtyping import Float

SIDE = 15
SLOTS = {
    "E": "ears",
    "B": "brows",
    "Y": "eyes",
    "N": "nose",
    "C": "cheeks",
    "M": "mouth",
    "H": "head",
}

# The first panel says which slot owns each cell. A dog takes each slot from either of its panels.
_SHEET = r"""
layout           dog              dog              cat
EEEEEEEEEEEEEEE     ^       ^                         ^       ^
EEEEEEEEEEEEEEE    / \     / \                       / \     / \
EEEEEEEEEEEEEEE    |v|     |v|     ╭-╮       ╭-╮     |v|     |v|
EEHHHHHHHHHHHEE    ╭---------╮    / ╭---------╮ \    ╭---------╮
EEHBBBBBBBBBHEE    |╭--╮ ╭--╮|    | | ^^^ ^^^ | |    |╭--╮ ╭--╮|
EEHYYYYYYYYYHEE    | ╭-╮ ╭-╮ |    | |  n   n  | |    |  ^   ^  |
EEHYYYYYYYYYHEE    | |o| |o| |    | | <o> <o> | |    | (|) (|) |
EEHYYYYYYYYYHEE    | ╰-╯ ╰-╯ |    ╰╯|  u   u  |╰╯    |  v   v  |
CCHCCNNNNNCCHCC   \|   ╭-╮   |/     | x  n  x |     \|    n    |/
CCHCCNNNNNCCHCC  --|-- \x/ --|--    |xx (o) xx|    --|-- (o) --|--
CCHCCNNNNNCCHCC   /|    v    |\     | x  u  x |     /|    u    |\
CCHMMMMMMMMMHCC    | ╰--^--╯ |      |    |    |      |    |    |
..HMMMMMMMMMH..    |   | |   |      | ╭-----╮ |      | ╭-----╮ |
..HMMMMMMMMMH..    |   ╰-╯   |      |  v   v  |      |  v   v  |
..HHHHHHHHHHH..    ╰---------╯      ╰---------╯      ╰---------╯

rabbit           bear             pig
    ╭╮   ╭╮
    ||   ||       ╭--╮     ╭--╮
    ||   ||       (oo)     (oo)    ╭-╮       ╭-╮
  ╭---------╮      ╭---------╮    / ╭---------╮ \
  | ^^^ ^^^ |      |╭--╮ ╭--╮|    | | ^^^ ^^^ | |
  | ╭-╮ ╭-╮ |      |  n   n  |    | | ╭-╮ ╭-╮ | |
  | |o| |o| |      | <o> <o> |    | | |o| |o| | |
  | ╰-╯ ╰-╯ |      |  u   u  |    ╰╯| ╰-╯ ╰-╯ |╰╯
 \|    n    |/     | x ╭-╮ x |      | x╭---╮x |
--|-- (o) --|--    |xx \x/ xx|      |xx|o o|xx|
 /|    u    |\     | x  v  x |      | x╰---╯x |
  |  uu^uu  |      | ╰--^--╯ |      |    |    |
  |   (|)   |      |   | |   |      | ╭-----╮ |
  |    u    |      |   ╰-╯   |      |  v   v  |
  ╰---------╯      ╰---------╯      ╰---------╯
"""
_PITCH = SIDE + 2  # Columns from one panel to the next.


def panels() -> list[tuple[str, np.ndarray]]:
    """Each panel's title and its characters, with the layout first."""
    found = []
    for block in _SHEET.strip("\n").split("\n\n"):
        titles, *lines = block.split("\n")
        names = titles.split()
        cells = np.array([list(line.ljust(_PITCH * len(names))) for line in lines])
        found += [(name, cells[:, _PITCH * i :][:, :SIDE]) for i, name in enumerate(names)]
    return found


def strokes() -> dict[str, Float[np.ndarray, "point 2"]]:
    """Each kind of sketch as a line through (x, y) points in a unit cell, with y downward."""

    def arc(x: float, y: float, start: float, stop: float, radius: float = 0.5) -> np.ndarray:
        angles = np.radians(np.linspace(start, stop, 13))
        return np.column_stack([x + radius * np.cos(angles), y - radius * np.sin(angles)])

    lines = {
        "-": [(0, 0.5), (1, 0.5)],
        "/": [(0, 1), (1, 0)],
        "|": [(0.5, 0), (0.5, 1)],
        "\\": [(0, 0), (1, 1)],
        "^": [(0, 1), (0.5, 0.3), (1, 1)],
        "v": [(0, 0), (0.5, 0.7), (1, 0)],
        "<": [(1, 0), (0.3, 0.5), (1, 1)],
        ">": [(0, 0), (0.7, 0.5), (0, 1)],
        "x": [(0.3, 0.3), (0.7, 0.7), (0.5, 0.5), (0.3, 0.7), (0.7, 0.3)],
    }
    arcs = {
        "╭": arc(1, 1, 90, 180),
        "╮": arc(0, 1, 0, 90),
        "╰": arc(1, 0, 180, 270),
        "╯": arc(0, 0, 270, 360),
        "n": arc(0.5, 1, 0, 180),
        "u": arc(0.5, 0, 180, 360),
        "(": arc(1, 0.5, 90, 270),
        ")": arc(0, 0.5, -90, 90),
        "o": arc(0.5, 0.5, 0, 360, radius=0.3),
    }
    return {symbol: np.array(points, float) for symbol, points in (lines | arcs).items()}
