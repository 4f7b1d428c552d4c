"""Learning a reader: from printed glyphs first, then from crops that are aligned to their texts.

This is hard EM with the characters' places as the hidden part, except that the templates are
re-estimated to tell characters apart, and not to make them likely.
"""

import itertools
import string
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import PRNGKeyArray

from compjax.core.images import Images
from compjax.core.randomness import host_generator
from compjax.evidence import Margins
from compjax.inference.fit import FitWarning
from compjax.inference.templates.calibration import calibrate
from compjax.inference.templates.discrimination import cluster_classes, discriminate
from compjax.inference.templates.front_ends import background_pictures, fit_front_end
from compjax.io.atomic import PathLike
from compjax.io.progress import progress_bar
from compjax.io.validation import whole_number
from compjax.models.reader import samples
from compjax.models.reader.checks import checked_alphabet, checked_crops, checked_formats
from compjax.models.reader.glyphs import Style, example_style, font_styles, print_string
from compjax.models.reader.lines import FINDING, READING, STRIDE, Aligned, Gauge
from compjax.models.reader.model import CROP_HEIGHTS, Reader, as_unit_grey
from compjax.models.reader.search import best_string, find_lines, heights_between, refine_line
from compjax.models.reader.strings import Spacing, some_of, text_kinds
from compjax.scenes import Grammar
from compjax.templates import BetaLaw, FrontEnd, PoseGrid, TemplateMixture

# These trade the time of a fit, and the first two that of a parse, against the variety it learns.
_TEMPLATES_A_CHARACTER, _BLOBS_A_SHADE = 3, 12
_PRINTS_A_CHARACTER, _LEAST_PRINTS, _BLOB_PRINTS = 12, 160, 300  # Printed strings, in each round.
_VIEWS_A_CROP, _MOST_VIEWS = (4, 12), 2000  # The range for one crop, and the aim for all.
_EPOCHS = 4
_TRIAL_CROPS = 12  # Enough for a median aspect.
# Until crops say otherwise: narrow, usual and wide type; and `Reader.height` and `Reader.frame`.
_ASPECTS, _HEIGHT, _FRAME = (0.5, 0.65, 0.85), 32.0, (1.8, 1.0)
_EDGE_SHARPNESS = 12.0  # An edge's log-ratio is this times log(1 + s), plus a constant.


def fit_reader(
    key: PRNGKeyArray,
    crops: Images | None = None,
    texts: Sequence[str] | None = None,
    *,
    alphabet: str | None = None,
    format: str | Sequence[str] | None = None,
    fonts: Sequence[PathLike] | None = None,
    examples: Mapping[str, Images] | None = None,
    background: Images | None = None,
    rounds: int = 2,
    progress: bool = True,
) -> Reader:
    """Learn to read plates from crops that are labelled with their text alone, or from fonts.

    Args:
        key: The source of randomness, for the printed strings and the order of learning.
        crops: Pictures of one plate each, whose characters have 22% to 85% of its height.
        texts: What each says. Spaces are ignored.
        alphabet: The characters to know. By default those of `texts` and `examples`, or with
            neither, the digits and A to Z.
        format: One or more patterns that every text follows, such as "LLLDDDD": L is a letter, D a
            digit and ? any character. By default, any text of the lengths in `texts`, or of 4 to 8.
        fonts: Font files to start from; by default, some of matplotlib's.
        examples: For each character, pictures of it alone, to start from as well.
        background: Photographs without text; by default, the built-in ones.
        rounds: How many times to align the crops and learn from them.
        progress: Whether to show a progress bar.

    Returns:
        The reader.

    Examples:
        >>> from matplotlib.font_manager import findfont
        >>> from PIL import Image, ImageDraw, ImageFont
        >>> picture = Image.new("L", (230, 60), 230)
        >>> font = ImageFont.truetype(findfont("DejaVu Sans Mono:bold"), 40)
        >>> ImageDraw.Draw(picture).text((16, 44), "KXT 4729", 20, font, "ls")
        >>> reader = models.fit_reader(jax.random.key(0), format="LLLDDDD")
        >>> reader.parse(picture).objects[0].text
        'KXT4729'
    """
    pictures, texts = checked_crops(crops, texts)
    alphabet = checked_alphabet(alphabet, texts, examples or {})
    formats = checked_formats(format, alphabet, texts)
    rounds = whole_number("rounds", rounds) * bool(texts)
    styles = _styles(alphabet, fonts, examples or {})
    photos = list(map(as_unit_grey, background_pictures(background)))
    rng = host_generator(key)
    front_end = fit_front_end("gradients", photos, stride=STRIDE)
    trainer = _Trainer(rng, alphabet, styles, photos, front_end)

    with progress_bar(total=1 + rounds, desc="reader", show=progress) as bar:
        reader = Reader(
            alphabet=alphabet,
            glyphs=trainer.glyphs([], None),
            blobs=trainer.blobs([], None),
            edge=_edge_templates(front_end, photos),
            formats=tuple(formats),
            format_weights=tuple(formats.values()),
            spacing=Spacing(),
            aspects=_ASPECTS,
            height=_HEIGHT,
            frame=_FRAME,
        )
        found: list[Aligned | None] = [None] * len(texts)
        # A few crops show how narrow the characters are, which spares the rest that search.
        few = rng.permutation(len(texts))[:_TRIAL_CROPS]
        if trial := list(filter(None, (align(reader, pictures[i], texts[i], None) for i in few))):
            reader = replace(reader, aspects=_aspects(trial))
        for _ in range(rounds):
            bar.update()
            found = [align(reader, *crop) for crop in zip(pictures, texts, found, strict=True)]
            reader = _refitted(reader, trainer, list(filter(None, found)))
        bar.update()
    if 5 * (lost := found.count(None)) > len(found):
        message = f"{lost} of {len(found)} crops did not match their texts, and were left out"
        warnings.warn(f"{message}; give fonts or examples like theirs", FitWarning, stacklevel=2)
    return reader


def align(reader: Reader, crop: np.ndarray, text: str, before: Aligned | None) -> Aligned | None:
    """Forced alignment: the best parse of a crop under the grammar that can say only its text.

    It starts from the line of `before`, if there is one. None means that nothing scored above 0.
    """
    # With a kind for each position, all texts of one length share their compiled code.
    positions = string.ascii_lowercase[: len(text)]
    slots = {
        i: some_of(reader.glyphs, reader.alphabet, x) for i, x in zip(positions, text, strict=True)
    }
    grammar = Grammar(text_kinds(slots, {positions: 1.0}, reader.spacing, READING, reader.settings))
    if before:
        lines = [before.line]
    else:
        heights = heights_between(*(share * len(crop) for share in CROP_HEIGHTS))
        lines = [x.line for x in find_lines(reader._finder, crop, heights, reader.aspects, most=3)]
    if not lines:
        return None
    start = max((best_string(grammar, crop, line) for line in lines), key=lambda x: x.score)
    best = refine_line(grammar, crop, start)
    return Aligned(crop, text, best.line, best.centers) if best.score > 0 else None


@dataclass(frozen=True)
class _Trainer:
    """Learns the templates, on fresh views of the crops, of prints and of background."""

    rng: np.random.Generator
    alphabet: str
    styles: list[Style]
    photos: list[np.ndarray]
    front_end: FrontEnd

    def glyphs(self, crops: list[Aligned], model: Margins | None) -> Margins:
        strings = self._strings(crops, max(_PRINTS_A_CHARACTER * len(self.alphabet), _LEAST_PRINTS))
        views = samples.reading_views(self.rng, strings, self.alphabet)
        return self._learn(READING, views, len(strings) // 4, model, _TEMPLATES_A_CHARACTER)

    def blobs(self, crops: list[Aligned], model: Margins | None) -> Margins:
        strings = self._strings(crops, _BLOB_PRINTS)
        views = samples.finding_views(self.rng, strings)
        return self._learn(FINDING, views, len(strings), model, _BLOBS_A_SHADE)

    def _strings(self, crops: list[Aligned], n_prints: int) -> list[Aligned]:
        styles = itertools.islice(itertools.cycle(self.styles), n_prints)
        copies = int(np.clip(_MOST_VIEWS // max(len(crops), 1), *_VIEWS_A_CROP))
        return [print_string(self.rng, style) for style in styles] + crops * copies

    def _learn(
        self,
        gauge: Gauge,
        views: Iterator[samples.LabelledView],
        n_empty: int,
        model: Margins | None,
        each: int,
    ) -> Margins:
        views = itertools.chain(views, samples.empty_views(self.rng, gauge, self.photos, n_empty))
        windows, labels = samples.labelled_windows(self.rng, gauge, views, self.front_end, model)
        model = model or cluster_classes(self.rng, windows, labels, each, self.front_end)
        return discriminate(self.rng, model, windows, labels, _EPOCHS)


def _refitted(reader: Reader, trainer: _Trainer, crops: list[Aligned]) -> Reader:
    """The M-step: templates, spacing and sizes from the crops that were aligned."""
    if not crops:
        raise ValueError(
            "no crop matches its text; each must be a close picture of one line of characters, "
            "and the fonts or examples must be something like them"
        )
    heights, pitches = np.array([(x.line.height, x.line.pitch) for x in crops]).T
    spans = [np.ptp(x.centers[:, 1]) for x in crops] + pitches
    margins = np.array([x.picture.shape for x in crops]) - np.outer(spans, (0, 1))
    rows, columns = np.median(margins / heights[:, None], axis=0).tolist()
    return replace(
        reader,
        glyphs=trainer.glyphs(crops, reader.glyphs),
        blobs=trainer.blobs(crops, reader.blobs),
        spacing=Spacing().fitted(crops),
        aspects=_aspects(crops),
        height=float(np.median(heights)),
        frame=(rows, max(columns, 0.0)),
    )


def _aspects(crops: list[Aligned]) -> tuple[float, ...]:
    """The usual ratio of pitch to height, and the narrow and wide ones if they are far from it."""
    ratios = [x.line.pitch / x.line.height for x in crops]
    narrow, usual, wide = np.quantile(ratios, [0.1, 0.5, 0.9])
    return (float(usual), *(float(x) for x in (narrow, wide) if abs(np.log(x / usual)) > 0.25))


def _edge_templates(front_end: FrontEnd, photos: list[np.ndarray]) -> TemplateMixture:
    """Level steps and thin rules of either shade, three characters long."""
    rows = np.arange(64)[:, None] - 32.5 + np.zeros(128)
    profiles = [rows > 0, rows < 0, np.abs(rows) < 1, np.abs(rows) > 1]
    cells = front_end(np.array(profiles, np.float32))[:, 15:18, 20:41]
    model = TemplateMixture.from_templates(cells, PoseGrid(cells.shape[1:3]))
    model = calibrate(replace(model, front_end=front_end), photos)
    assert model.null_sizes is not None
    # With the null's own tail at s = 1 the ratio is bounded, so no edge outweighs a character.
    tail = (model.null_sizes[:, 0] - 2) / 2
    return replace(model, law=BetaLaw(tail + _EDGE_SHARPNESS, tail))


def _styles(
    alphabet: str, fonts: Sequence[PathLike] | None, examples: Mapping[str, Images]
) -> list[Style]:
    """Those of the fonts; and that of the examples, repeated more the more characters it has."""
    styles = font_styles(fonts, alphabet)
    if given := example_style(examples, alphabet):
        styles += [given] * max(2 * len(styles) * len(given) // len(alphabet), 1)
    if unknown := "".join(x for x in alphabet if not any(x in style for style in styles)):
        raise ValueError(f"no font or example shows {unknown!r}; give one that does")
    return styles
