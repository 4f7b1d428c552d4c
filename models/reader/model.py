"""The reader: what it holds, and how it goes through a picture."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from compjax.bricks import Constraint
from compjax.bricks.tabulation import as_constraints
from compjax.core.images import Picture, check_picture
from compjax.inference import perturb
from compjax.io.schema import check_shapes
from compjax.io.storage import storable
from compjax.io.validation import check_key, whole_number
from compjax.models.reader.lines import FINDING, READING, STRIDE
from compjax.models.reader.plates import one_parse, without_legends
from compjax.models.reader.reading import LineModel, Reading, read_line
from compjax.models.reader.search import (
    Candidate,
    best_string_either_slant,
    find_lines,
    heights_between,
    refine_line,
)
from compjax.models.reader.settings import ReaderSettings
from compjax.models.reader.spelling import spelling_grammar
from compjax.models.reader.strings import SLOTS, Spacing, plate_kinds, some_of, text_kinds
from compjax.models.reader.turning import ANY_ANGLE, turned_back, turned_forward
from compjax.scenes import Grammar, Parse, Terminal
from compjax.scenes.chart.lattice import Rotations, searched_poses
from compjax.scenes.constraints.attributes import reads_of
from compjax.scenes.writing.kinds import Kind
from compjax.templates import TemplateMixture

LEAST_HEIGHT = 10.0
# In a crop the characters have between these shares of the picture's height.
CROP_HEIGHTS = (0.22, 0.85)

_LINES_IN_A_CROP, _LINES_IN_A_SCENE = 3, 24  # The most in one search. Each costs a few parses.
_CROWD = 3  # A search that finds so many plates may have had no room for others.
# The finder looks for rows of so many blobs. Its spacing is loose, since a row may be tilted.
_FINDING_LENGTHS = (3, 4, 5, 6, 7)
_FINDING_SPACING = Spacing(step=0.2, baseline=0.08)
_LONGEST_LISTED, _DRAWS = 3, 100_000  # Longer formats have more texts than are worth listing.
_ANY_PLATE = -60.0  # The threshold when plates are known to be there: any line can pass it.
_STATIC = "alphabet formats format_weights spacing aspects height frame perturbed settings".split()  # noqa: SIM905


@storable("reader")
@partial(
    jax.tree_util.register_dataclass,
    data_fields=["glyphs", "blobs", "edge", "spelling"],
    meta_fields=_STATIC,
)
@dataclass(frozen=True, eq=False)
class Reader:
    """Finds and reads licence plates, or other short printed codes. `fit_reader` makes one.

    Attributes:
        alphabet: The characters that it knows.
        glyphs: Evidence with an equal number of templates for each of those, in turn.
        blobs: Coarse templates of any dark character, and then as many of any light one.
        edge: The templates of a straight piece of a frame.
        formats: The patterns that a text may have: L is a letter, D a digit and ? either.
        format_weights: The probability of each.
        spacing: The law of each character's place, given the one before it.
        aspects: The ratios of pitch to height at which it looks for characters.
        height: The height of a character at scale 1, in pixels.
        frame: A plate's height, and its width beyond the text, in heights of a character.
        perturbed: False leaves each part uniform within its reach, as the backbone has it.
        spelling: The constraints on its texts, if `constrained` gave it any.
        settings: Its priors and thresholds.
    """

    alphabet: str
    glyphs: Any
    blobs: Any
    edge: TemplateMixture
    formats: tuple[str, ...]
    format_weights: tuple[float, ...]
    spacing: Spacing
    aspects: tuple[float, ...]
    height: float
    frame: tuple[float, float]
    perturbed: bool = True
    spelling: Grammar | None = None
    settings: ReaderSettings = field(default_factory=ReaderSettings)

    def parse(
        self,
        image: Picture,
        scales: Sequence[float] | None = None,
        *,
        threshold: float = 0,
        rotations: Rotations = (0.0,),
        mirror: bool = False,
        n_objects: int | None = None,
    ) -> Parse:
        """Find and read the plates in a crop or a scene.

        Each plate has its `text`, and in `probability` the chance that all of that is right. Its
        parts are its characters "1", "2" and so on, each with a `box` and its `alternatives`, and
        its "top" and "bottom" edges.

        Args:
            image: Rows and columns, and perhaps channels.
            scales: The heights of characters to look for, relative to `height`. By default all
                from 10 pixels up.
            threshold: The least score of a plate. Below 0 it finds more.
            rotations: The angles to read at, in degrees anticlockwise, or "any". Each covers a
                tilt of 7 degrees either way, and takes as long as the first.
            mirror: Whether to look for mirror writing too.
            n_objects: The number of plates, if it is known. It finds fewer only if it sees too few
                lines of text.

        Returns:
            The plates, best first, and the clutter.
        """
        if not np.isfinite(threshold):
            raise ValueError(f"threshold must be a finite number, not {threshold}")
        grey = as_unit_grey(check_picture(image, (1,) if scales is None else scales)[0])
        if n_objects is not None:
            threshold = _ANY_PLATE if whole_number("n_objects", n_objects, 0) else 0
        angles = ANY_ANGLE if isinstance(rotations, str) and rotations == "any" else rotations
        poses, found = searched_poses((1.0,), angles, mirror), Reading([], [])
        for pose in poses:
            level = turned_back(grey, pose)
            plates, clutter = (
                [turned_forward(node, pose, level.shape, grey.shape) for node in nodes]
                for nodes in self._read_upright(level, scales, threshold)
            )
            found.extend(Reading(plates, clutter))
        found = without_legends(found, self.settings.legend)
        return one_parse(found, self.grammar, grey.shape, threshold, n_objects, len(poses))

    def constrained(self, key: PRNGKeyArray, constraints: Sequence[Constraint]) -> Self:
        """Add constraints on what the reader's texts say, such as a check digit.

        The new reader weighs each reading by the constraints' factors, in its text, its
        probabilities and its score. If it is saved, pass the attributes again to `load`.

        Args:
            key: The source of randomness, for formats with too many texts to list.
            constraints: Each names one of `formats`. Its attribute reads `x["1"].choice`,
                `x["2"].choice` and so on: the index of that character among those of the alphabet
                that its place allows. For a D and the usual alphabet, that is the digit itself.

        Returns:
            The constrained reader.
        """
        grammar = self.spelling or spelling_grammar(self.alphabet, self.formats)
        constraints = as_constraints(constraints, grammar, check_key(key))
        for constraint in constraints:
            if constraint.brick not in self.formats:
                raise ValueError(f"a constraint must name one of the formats {self.formats}")
            if any(len(x) != 1 or y != "choice" for x, y in reads_of(grammar.kinds, constraint)):
                raise ValueError('a constraint on a text reads only x["1"].choice and the like')
        listed = all(len(x.brick) <= _LONGEST_LISTED for x in constraints)
        fit = perturb(grammar, constraints, key=key, draws=None if listed else _DRAWS)
        return replace(self, spelling=fit.model)

    def unperturbed(self) -> Self:
        """Drop the perturbations, to leave the Markov backbone P0.

        Returns:
            The same reader with no preference in spacing or spelling.
        """
        return replace(self, perturbed=False, spelling=None)

    @cached_property
    def grammar(self) -> Grammar:
        """The prior over the view of a line, in which characters are level and 20 pixels high."""
        shortest = min(map(len, self.formats))
        return self._grammar(plate_kinds(self._text_kinds, self.edge, shortest, self.settings))

    @cached_property
    def _text(self) -> Grammar:
        return self._grammar(self._text_kinds)

    @cached_property
    def _text_kinds(self) -> dict[str, Kind]:
        slots = {
            symbol: some_of(self.glyphs, self.alphabet, list(filter(SLOTS[symbol], self.alphabet)))
            for symbol in sorted(set("".join(self.formats)))
        }
        formats = dict(zip(self.formats, self.format_weights, strict=True))
        return text_kinds(slots, formats, self.spacing, READING, self.settings)

    @cached_property
    def _finder(self) -> Grammar:
        least = min(map(len, self.formats))
        formats = {"?" * length: 1.0 for length in {*_FINDING_LENGTHS, min(least, 3)}}
        slots = {"?": Terminal(self.blobs, p_on=0)}
        return self._grammar(text_kinds(slots, formats, _FINDING_SPACING, FINDING, self.settings))

    def _grammar(self, kinds: Mapping[str, Kind]) -> Grammar:
        grammar = Grammar(kinds, self.settings.conventions)
        return grammar if self.perturbed else grammar.unperturbed()

    def _passes(
        self, shape: tuple[int, ...], scales: Sequence[float] | None
    ) -> list[tuple[list[float], int]]:
        """The heights to search in each pass, with the most lines to read: a crop's come first."""
        if scales is not None:
            heights = [self.height * scale for scale in np.ravel(scales).tolist()]
            if min(heights) < LEAST_HEIGHT / 2:
                raise ValueError(
                    f"at scale {min(heights) / self.height:g} characters are under "
                    f"{LEAST_HEIGHT / 2:g} pixels high, too small to read"
                )
            return [(heights, _LINES_IN_A_SCENE)]
        heights = heights_between(LEAST_HEIGHT, CROP_HEIGHTS[1] * shape[0])
        tall = sum(height >= CROP_HEIGHTS[0] * shape[0] for height in heights)
        passes = [(heights[:tall], _LINES_IN_A_CROP), (heights[tall:], _LINES_IN_A_SCENE)]
        return [(heights, most) for heights, most in passes if heights]

    def _read_upright(
        self, picture: np.ndarray, scales: Sequence[float] | None, threshold: float
    ) -> Reading:
        found = Reading([], [])
        for heights, most in self._passes(picture.shape, scales):
            found.extend(self._read_heights(picture, heights, most, threshold))
            if any(np.prod(plate.box[2:]) > picture.size / 3 for plate in found.plates):
                break  # The picture is a crop, and what is smaller is that plate's legend.
        return found

    def _read_heights(
        self, picture: np.ndarray, heights: Sequence[float], most: int, threshold: float
    ) -> Reading:
        """Read the `most` likeliest lines. After a crowd of plates, cover those and look again."""
        found, covered, n_new = Reading([], []), np.zeros(picture.shape, bool), _CROWD
        while n_new >= _CROWD:
            rest = np.where(covered, picture.mean(), picture)
            for rough in find_lines(self._finder, rest, heights, self.aspects, most):
                found.extend(self._read_candidate(picture, rough, threshold))
            n_new = sum(_cover(covered, x.box) for x in found.plates if x.score > 0)
        return found

    def _read_candidate(self, picture: np.ndarray, rough: Candidate, threshold: float) -> Reading:
        """Refine a line of the finder's and parse it, unless it is clearly no text."""
        found, slack = Reading([], []), min(threshold, 0)
        first = best_string_either_slant(self._text, picture, rough.line)
        if first.score <= self.settings.least_first_score + slack:
            return found
        refined = refine_line(self._text, picture, first)
        lines = [refined.line]
        if refined.score > self.settings.least_refined_score + slack:
            # A thin character that falls between two cells of one view is on a cell of the other.
            lines.append(refined.line.shifted(READING, STRIDE / 2))
        model = LineModel(*(getattr(self, name) for name in LineModel._fields))
        for line in lines:
            found.extend(read_line(model, picture, line, threshold))
        return found

    def _check_stored(self) -> None:
        check_shapes(self, format_weights=(len(self.formats),), frame=(2,))
        for name, groups in (("glyphs", len(self.alphabet)), ("blobs", 2)):
            count = len(getattr(self, name).templates)
            if not groups or count % groups:
                raise ValueError(
                    f"the {count} templates of {name} do not make {groups} equal groups"
                )

    def __repr__(self) -> str:
        return f"Reader({len(self.alphabet)} characters; formats: {', '.join(self.formats)})"


def _cover(covered: np.ndarray, box: Sequence[float]) -> bool:
    """Mark a box, and say whether most of it was new."""
    top, left, bottom, right = np.rint([*box[:2], *np.add(box[:2], box[2:])]).clip(0).astype(int)
    region = covered[top:bottom, left:right]
    is_new = 2 * region.sum() < region.size
    region[:] = True
    return bool(is_new)


def as_unit_grey(picture: np.ndarray) -> Float[np.ndarray, "row column"]:
    """A checked picture, as float32 over 0..1."""
    grey = np.atleast_3d(picture).mean(axis=-1, dtype=np.float64)
    return ((grey - grey.min()) / (np.ptp(grey) or 1)).astype(np.float32)
