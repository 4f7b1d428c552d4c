"""The colours of tracks and of named points, which are the same in every picture."""

import colorsys

from matplotlib import colormaps

Color = tuple[float, float, float]


def track_color(index: int) -> Color:
    """Orange comes first, as objects are in a parse."""
    return colormaps["tab10"]((index + 1) % 10)[:3]


def point_color(index: int, count: int) -> Color:
    """Hues round the circle. Of many points, every other one is paler."""
    return colorsys.hsv_to_rgb(index / count, 0.55 if index % 2 and count > 8 else 1.0, 1.0)
