"""Drawn trays of small parts, for inspection."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

SIDE = 256
PLACES = [(55, 55), (55, 128), (55, 200), (128, 75), (128, 180), (200, 60), (200, 195)]
KINDS = ["washer", "washer", "washer", "nut", "nut", "wedge", "wedge"]
FREE = (200, 128)  # No good tray has anything there.
_COLORS = {"washer": "#d2d2dc", "nut": "#c8a028", "wedge": "#285ac8", "stain": "#e02090"}


def draw(seed, parts):
    """Each part is a kind, a row and a column, and lies a little off."""
    rng = np.random.default_rng(seed)
    ground = 110 + ndimage.gaussian_filter(rng.normal(0, 20, (2 * SIDE, 2 * SIDE)), 2)
    image = Image.fromarray(ground.astype(np.uint8)).convert("RGB")
    pen = ImageDraw.Draw(image)
    for kind, *place in parts:
        y, x = 2 * (place + rng.normal(0, 1, 2))
        corners = {"washer": 24, "nut": 6, "wedge": 3, "stain": 4}[kind]
        pen.regular_polygon((x, y, 34), corners, rng.normal(0, 3), _COLORS[kind], "#202020", 3)
        if kind == "washer":
            pen.regular_polygon((x, y, 13), corners, fill="#3c3c3c")
        for lag in (-14, 0, 14) * (kind == "stain"):
            pen.line([x - 22, y + lag, x + 22, y + lag], "#20e040", 5)
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.LANCZOS))


def tray(seed, without=None, extra=None):
    parts = [(kind, *place) for kind, place in zip(KINDS, PLACES, strict=True) if place != without]
    return draw(seed, parts + [(extra, *FREE)] * bool(extra))


def jumble(seed, kinds=KINDS):
    """The parts anywhere, but apart."""
    rng, places = np.random.default_rng(seed), []
    while len(places) < len(kinds):
        place = rng.uniform(28, SIDE - 28, 2)
        places += [place] * all(np.linalg.norm(place - x) > 44 for x in places)
    return draw(seed, [(kind, *place) for kind, place in zip(kinds, places, strict=True)])


def moved(picture, degrees, shift):
    """Turned anticlockwise about its middle, and then shifted."""
    turned = ndimage.rotate(picture, degrees, reshape=False, order=1, mode="nearest")
    return ndimage.shift(turned, (*shift, 0), order=1, mode="nearest")


def where(place, degrees, shift):
    """Where `moved` takes a place."""
    step = complex(*np.subtract(place, SIDE / 2)) * np.exp(1j * np.radians(degrees))
    return np.add([step.real, step.imag], shift) + SIDE / 2
