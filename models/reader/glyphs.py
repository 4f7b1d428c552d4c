"""The shapes of characters, from fonts or from examples, and strings printed with them."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.ft2font import FT2Font
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from compjax.core.images import Images, as_grey
from compjax.io.atomic import PathLike
from compjax.io.conversion import as_images
from compjax.models.reader.lines import Aligned, Line

_FONTS = (
    "DejaVuSans",
    "DejaVuSans-Bold",
    "DejaVuSansMono",
    "DejaVuSansMono-Bold",
    "DejaVuSerif-Bold",
    "cmss10",
    "cmtt10",
)
_HEIGHT = 32  # Of a capital, in a glyph and in a printed string.
_ROOM = 10  # Above and below it in a glyph, for accents and tails.
_FONT_SIZE = 128  # Glyphs are drawn large and then shrunk, for smooth edges.
_PRINTED_LENGTH = 8  # That of a long plate.

Glyph = Float[np.ndarray, "row column"]
# A style holds one or more glyphs for each character that it has. Ink is 1, on a ground of 0.
Style = Mapping[str, Sequence[Glyph]]


def font_styles(fonts: Sequence[PathLike] | None, alphabet: str) -> list[Style]:
    """A style for each font file; by default, for some of those that come with matplotlib."""
    if fonts is None:
        folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
        # The Computer Modern files have symbols in the places of other scripts' characters.
        usable = [name for name in _FONTS if alphabet.isascii() or not name.startswith("cm")]
        fonts = [folder / f"{name}.ttf" for name in usable]
    paths = [fonts] if isinstance(fonts, str | Path) else fonts
    return [style for path in paths if (style := _font_style(str(path), alphabet))]


def example_style(examples: Mapping[str, Images], alphabet: str) -> Style:
    """A style from pictures that each hold one character, in ink of either shade."""
    style = {}
    for character in alphabet:
        if len(pictures := as_images(examples.get(character, ()))):
            style[character] = [_from_example(x, character) for x in as_grey(pictures)]
    return style


def print_string(rng: np.random.Generator, style: Style) -> Aligned:
    """Random characters with random spacing, weight, frame, blur and noise."""
    text = "".join(rng.choice(list(style), _PRINTED_LENGTH))
    glyphs = [style[x][int(rng.integers(len(style[x])))] for x in text]
    widths = np.array([glyph.shape[1] for glyph in glyphs], float)
    usual = max(np.quantile(widths, 0.6), 0.4 * _HEIGHT)
    space = usual * rng.uniform(0.1, 0.45)
    if rng.random() < 0.7:  # Plates mostly give every character the same room.
        widths = np.minimum(widths * rng.uniform(0.92, 1.15, len(text)), usual * 1.08)
        rooms = np.full(len(text), usual + space)
    else:
        rooms = widths + space
    steps = (rooms[1:] + rooms[:-1]) / 2
    pitch, gap = float(np.median(steps)), rng.integers(len(steps))
    steps[gap] += pitch * rng.uniform(0.3, 1.5) * (rng.random() < 0.7)
    columns = np.cumsum([3 * pitch + widths[0], *steps])

    ink = np.zeros((3 * _HEIGHT, int(columns[-1] + 3 * pitch + widths[-1])), np.float32)
    for index, (glyph, width) in enumerate(zip(glyphs, np.ceil(widths).astype(int), strict=True)):
        left = round(columns[index] - width / 2)
        place = ink[_HEIGHT - _ROOM : 2 * _HEIGHT + _ROOM, left : left + width]
        np.maximum(place, _resized(glyph, len(glyph), width), out=place)
        columns[index] = left + (width - 1) / 2
    middle = (len(ink) - 1) / 2
    if steps[gap] > 1.3 * pitch and rng.random() < 0.5:
        dash = rng.uniform(0.06, 0.3) * pitch
        _fill(ink, (middle, columns[gap : gap + 2].mean()), (rng.uniform(1.5, 3), dash), 1)
    line = Line((middle, (columns[0] + columns[-1]) / 2), _HEIGHT, pitch)
    picture = _weathered(rng, ink, line, (columns[-1] - columns[0] + widths[[0, -1]].max()) / 2)
    return Aligned(picture, text, line, np.column_stack([np.full(len(text), middle), columns]))


def _weathered(rng: np.random.Generator, ink: np.ndarray, line: Line, reach: float) -> np.ndarray:
    """Ink as a photograph of a plate might show it. The text ends `reach` from its centre."""
    soft = ndimage.gaussian_filter(ink, 0.9)
    ink = np.clip((soft - rng.uniform(0.25, 0.65)) * 3 + 0.5, 0, 1)
    if rng.random() < 0.8:
        half = np.array(
            [_HEIGHT * rng.uniform(0.65, 1.3), reach + line.pitch * rng.uniform(0.2, 1)]
        )
        frame = np.full_like(ink, rng.uniform(0, 1))
        _fill(frame, line.center, half + rng.uniform(1.5, 6), rng.uniform(0.3, 1))
        _fill(frame, line.center, half, 0)
        ink = np.maximum(ink, frame)
    blotches = _resized(rng.standard_normal((8, 32), np.float32), *ink.shape)
    grain = rng.standard_normal(ink.shape, np.float32)
    picture = ndimage.gaussian_filter(1 - ink, rng.uniform(0.2, 1.6))
    return picture + rng.uniform(0, 0.35) ** 2 * blotches + rng.uniform(0, 0.3) ** 2 * grain


def _fill(picture: np.ndarray, center: ArrayLike, half: ArrayLike, value: float) -> None:
    edges = np.rint([np.subtract(center, half), np.add(center, half)])
    picture[*map(slice, *np.maximum(edges, 0).astype(int))] = value


@functools.lru_cache(maxsize=32)
def _font_style(path: str, alphabet: str) -> Style:
    Path(path).open("rb").close()  # FreeType's errors do not name the file.
    try:
        known, font = FT2Font(path).get_charmap(), ImageFont.truetype(path, _FONT_SIZE)
    except (OSError, RuntimeError) as error:
        raise ValueError(f"{path}: not a TrueType or OpenType font") from error
    boxes = {x: font.getbbox(x, anchor="ls") for x in alphabet if ord(x) in known}
    boxes = {x: box for x, box in boxes.items() if box[3] > box[1]}
    if not boxes:
        return {}
    # The tall characters of the alphabet stand for its capitals, whatever the script.
    top, base = np.quantile([(-box[1], box[3]) for box in boxes.values()], 0.6, axis=0)
    zoom, style = _HEIGHT / (top + base), {}
    for character, (left, _, right, _) in boxes.items():
        sheet = Image.new("L", (int(right - left) + 2, round((_HEIGHT + 2 * _ROOM) / zoom)))
        ImageDraw.Draw(sheet).text((1 - left, _ROOM / zoom + top), character, 255, font, "ls")
        ink: Glyph = np.asarray(sheet, np.float32) / 255
        ink = ink[:, _span(ink.any(axis=0))]
        style[character] = [_resized(ink, _HEIGHT + 2 * _ROOM, round(ink.shape[1] * zoom))]
    return style


def _from_example(picture: np.ndarray, character: str) -> Glyph:
    picture = picture.astype(np.float32)
    if not np.ptp(picture):
        raise ValueError(f"an example of {character!r} is blank")
    ink = (picture - picture.min()) / np.ptp(picture)
    if np.median(np.concatenate([ink[0], ink[-1], ink[:, 0], ink[:, -1]])) > 0.5:
        ink = 1 - ink
    ink = ink[_span((ink > 0.5).any(axis=1)), _span((ink > 0.5).any(axis=0))]
    glyph = _resized(ink, _HEIGHT, round(ink.shape[1] * _HEIGHT / len(ink)))
    return np.pad(glyph, [(_ROOM, _ROOM), (0, 0)])


def _span(inked: ArrayLike) -> slice:
    places = np.flatnonzero(inked)
    return slice(places[0], places[-1] + 1)


def _resized(picture: np.ndarray, rows: int, columns: int) -> np.ndarray:
    size = (max(int(columns), 1), rows)
    return np.asarray(Image.fromarray(picture).resize(size, Image.Resampling.BILINEAR))
