"""Figure 1.4 of Zhang's thesis: digits made of strokes, adrift or in place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from compjax.bricks import Backbone, Brick, Constraint, PerturbedPrior
from compjax.bricks.backbone import States, as_shape
from compjax.core.images import Picture, one_picture
from compjax.inference.perturbation.fitting import perturb
from compjax.inference.scenes.parsing import parse
from compjax.io.validation import whole_number
from compjax.scenes import Choice, Composition, Grammar, Parse, Part, Terminal
from compjax.templates import ExponentialLaw, TemplateMixture


def _arc(row: float, height: float, start: float, stop: float) -> list[tuple[float, float]]:
    """Part of an ellipse as wide as a digit, between two angles in degrees anticlockwise."""
    angles = np.radians(np.linspace(start, stop, 25))
    return list(zip(row - height / 2 * np.sin(angles), 9 + 9 * np.cos(angles), strict=True))


# Paths of (row, column) in a digit 32 pixels high and 18 wide.
_STROKES: dict[str, Sequence[tuple[float, float]]] = {
    "left arc": _arc(16, 32, 70, 270),
    "right arc": _arc(16, 32, -110, 90),
    "flag": [(7, 2), (0, 9)],
    "stem": [(0, 9), (32, 9)],
    "base": [(32, 0), (32, 18)],
    "diagonal": [(15, 10), (32, 0)],
    "upper hook": _arc(7.5, 15, -90, 160),
    "lower hook": _arc(23.5, 17, -160, 110),
    "slant": [(0, 13), (22, 0)],
    "crossbar": [(22, 0), (22, 18)],
    "post": [(0, 13), (32, 13)],
    "riser": [(0, 1), (16, 1), (15.5, 6)],
    "roof": [(0, 1), (0, 18)],
    "slash": [(0, 18), (32, 6)],
    "lower loop": _arc(23.5, 17, 0, 360),
    "upper loop": _arc(7.5, 15, 0, 360),
}
_DIGITS = {
    "0": ("left arc", "right arc"),
    "1": ("stem", "flag", "base"),
    "2": ("upper hook", "diagonal", "base"),
    "3": ("upper hook", "lower hook"),
    "4": ("post", "slant", "crossbar"),
    "5": ("lower hook", "riser", "roof"),
    "6": ("left arc", "lower loop"),
    "7": ("slash", "roof"),
    "8": ("upper loop", "lower loop"),
    "9": ("right arc", "upper loop"),
}

# A stroke's state is its offset on a grid of _SIDE by _SIDE places, _PITCH pixels apart.
_SIDE, _PITCH = 5, 2.5
_MARGIN, _PEN = 7, 1.8  # Pixels. The margin holds the farthest offset, 5, and the pen's radius.
_CELL = (32 + 2 * _MARGIN + 1, 18 + 2 * _MARGIN + 1)

_TRIM = _MARGIN - 2  # What a stroke's window leaves of a cell: the digit and its pen.
_RATE, _NULL_SIZE = 1e-3, 200.0  # With so flat a law, the null alone sets a stroke's log-ratio.

# The constraints' targets, in steps of the grid: the widest gap between a digit's strokes, and the
# offset of its main stroke along one axis.
_GAP_LAW = np.array([0.98, 0.02, 0, 0, 0])
_OFFSET_LAW = np.array([0, 0.03, 0.94, 0.03, 0])


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class DigitStrings:
    """Strings of digits, in which a position names a digit and a digit names its strokes.

    Positions share no brick, so the law of a string is the product of the law of one position, and
    an interpretation of a string has a row for each.

    Attributes:
        prior: The perturbed law of one position. Its `backbone` leaves every stroke adrift.
    """

    prior: PerturbedPrior

    def interpret(
        self,
        key: PRNGKeyArray,
        shape: tuple[int, ...] = (),
        *,
        length: int = 4,
        perturbed: bool = True,
    ) -> Int[Array, "*shape position brick"]:
        """Draw interpretations of strings, from the perturbed prior or from its backbone.

        Args:
            key: The source of randomness.
            shape: The leading axes of the result; by default there is one string.
            length: The number of digits in a string.
            perturbed: False draws from the backbone P0, which leaves every stroke adrift.

        Returns:
            The state of each brick at each position of each string, where 0 is off.
        """
        law = self.prior if perturbed else self.prior.backbone
        return law.sample(key, (*as_shape(shape), length))

    def sample(
        self,
        key: PRNGKeyArray,
        shape: tuple[int, ...] = (),
        *,
        length: int = 4,
        perturbed: bool = True,
    ) -> Float[Array, "*shape height width"]:
        """Draw images of strings: `render` of what `interpret` gives for the same arguments.

        Args:
            key: The source of randomness.
            shape: The leading axes of the result; by default there is one image.
            length: The number of digits in a string.
            perturbed: False draws from the backbone P0, which leaves every stroke adrift.

        Returns:
            The images, with ink 1 on paper 0.
        """
        return self.render(self.interpret(key, shape, length=length, perturbed=perturbed))

    def digits(self, x: States) -> Int[Array, "*batch position"]:
        """Read the digits off interpretations of strings.

        Args:
            x: Interpretations of (*batch, position, brick), as `interpret` gives them.

        Returns:
            The digit at each position, from 0 to 9.
        """
        return jnp.asarray(x)[..., self.prior.backbone.index("position")] - 1

    def render(self, x: States) -> Float[Array, "*batch height width"]:
        """Turn interpretations of strings into images.

        Args:
            x: Interpretations of (*batch, position, brick), as `interpret` gives them.

        Returns:
            The image of each string, with ink 1 on paper 0.
        """
        x = jnp.asarray(x)
        cells = jnp.zeros((*x.shape[:-1], *_CELL))
        for name, ink in _ink().items():
            cells = jnp.maximum(cells, jnp.asarray(ink)[x[..., self.prior.backbone.index(name)]])
        return jnp.concatenate(jnp.unstack(cells, axis=-3), axis=-1)

    def grammar(self, length: int = 4, *, perturbed: bool = True) -> Grammar:
        """The same strings as a scene's grammar, whose constraints on places are Gaussians.

        Args:
            length: The number of digits, which have the roles "1", "2" and so on.
            perturbed: False leaves every stroke adrift.

        Returns:
            A grammar whose one object is a "string".
        """
        return _grammar(whole_number("length", length), perturbed)

    def parse(self, image: Picture, *, length: int | None = None, perturbed: bool = True) -> Parse:
        """Read a string in a picture like those of `sample`, with or without noise.

        Args:
            image: Light ink on dark paper.
            length: The number of digits; by default, as many as the picture's width holds.
            perturbed: False parses under the plain backbone.

        Returns:
            A parse whose one object has the `text`, and below it each digit and its strokes.
        """
        picture = one_picture(image)
        length = max(picture.shape[1] // _CELL[1], 1) if length is None else length
        found = parse(self.grammar(length, perturbed=perturbed), picture, n_objects=1)
        (string,) = found.objects
        digits = {role: replace(x, text=x.view) for role, x in string.parts.items()}
        text = "".join(str(x.text) for x in digits.values())
        return replace(found, objects=(replace(string, parts=digits, text=text),))


def digit_strings() -> DigitStrings:
    """Build a model of digit strings, in which ten digits share sixteen strokes.

    Each digit constrains the widest gap between its strokes. The position above it constrains where
    its main stroke lies, which is an attribute of a grandchild.

    Returns:
        The model, perturbed until the strokes meet and stand in line.
    """
    offsets = np.full(_SIDE**2, _SIDE**-2)
    backbone = Backbone(
        {"position": Brick(p_on=1, children=[[digit] for digit in _DIGITS])}
        | {digit: Brick(p_on=0, children=[strokes]) for digit, strokes in _DIGITS.items()}
        | {stroke: Brick(p_on=0, given_on=offsets) for stroke in _STROKES}
    )
    centred = np.outer(_OFFSET_LAW, _OFFSET_LAW)
    constraints = []
    for state, (digit, strokes) in enumerate(_DIGITS.items(), start=1):
        constraints += [
            Constraint(digit, attribute=partial(_gap, strokes), target=_GAP_LAW),
            Constraint("position", state, attribute=partial(_offset, strokes[0]), target=centred),
        ]
    return DigitStrings(perturb(backbone, constraints).model)


@cache
def _grammar(length: int, perturbed: bool) -> Grammar:
    """Every stroke's window is the whole digit, so s^2 is the share of the ink that it explains."""
    spread = _PITCH * np.sqrt(_OFFSET_LAW @ (np.arange(_SIDE) - _SIDE // 2) ** 2)
    loose: Any = {"spread": spread if perturbed else np.inf, "reach": _PITCH * (_SIDE // 2)}
    kinds: dict[str, Any] = {}
    for name, ink in _ink().items():
        centred = ink[1 + _SIDE**2 // 2, _TRIM:-_TRIM, _TRIM:-_TRIM]
        model = TemplateMixture.from_templates(
            centred[None], law=ExponentialLaw(jnp.asarray(_RATE))
        )
        kinds[name] = Terminal(model, p_on=0)
    for digit, strokes in _DIGITS.items():
        kinds[digit] = Composition([Part(stroke, **loose) for stroke in strokes])
    places = (np.arange(length) - (length - 1) // 2) * _CELL[1]
    parts = [
        Part("digit", (0, x), role=str(i), reach=0) for i, x in enumerate(places.tolist(), start=1)
    ]
    kinds |= {"digit": Choice(list(_DIGITS), views=True), "string": Composition(parts)}
    # Strokes share a window but no ink, so the weights for overlap are undone.
    for name, weight in Grammar(kinds).weights.items():
        model = kinds[name].templates
        sizes = jnp.full((1, 1), _NULL_SIZE / weight)
        kinds[name] = replace(kinds[name], templates=replace(model, null_sizes=sizes))
    return Grammar(kinds)


def _offset(stroke: str, x: Mapping[str, Array]) -> Int[Array, " 2"]:
    return jnp.stack(divmod(x[stroke] - 1, _SIDE))


def _gap(strokes: Sequence[str], x: Mapping[str, Array]) -> Int[Array, ""]:
    return jnp.ptp(jnp.stack([_offset(stroke, x) for stroke in strokes]), axis=0).max()


@cache
def _ink() -> dict[str, Float[np.ndarray, "state height width"]]:
    """Each stroke in each of its states, of which the first is off."""
    offsets = (np.indices((_SIDE, _SIDE)).reshape(2, -1).T - _SIDE // 2) * _PITCH
    points = np.moveaxis(np.indices(_CELL), 0, -1) - _MARGIN - offsets[:, None, None]
    ink = {}
    for name, path in _STROKES.items():
        distance = np.min([_distance(points, *ends) for ends in pairwise(np.array(path))], axis=0)
        ink[name] = np.pad(np.clip(_PEN - distance, 0, 1), [(1, 0), (0, 0), (0, 0)])
    return ink


def _distance(points: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    along = np.clip((points - start) @ (end - start) / np.sum((end - start) ** 2), 0, 1)
    return np.linalg.norm(points - start - along[..., None] * (end - start), axis=-1)
