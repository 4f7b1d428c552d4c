"""Figure 1.4 of Zhang's thesis: digits made of strokes, adrift or in place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from compjax.bricks import Backbone, Brick, Constraint, PerturbedPrior
from compjax.bricks.backbone import States, as_shape
from compjax.inference.perturbation.fitting import perturb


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
_MARGIN, _PEN = 7, 1.8
_CELL = (32 + 2 * _MARGIN + 1, 18 + 2 * _MARGIN + 1)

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
        """Draw interpretations of strings, from the perturbed prior or from its backbone."""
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
        """Draw images of strings: `render` of what `interpret` gives for the same arguments."""
        return self.render(self.interpret(key, shape, length=length, perturbed=perturbed))

    def digits(self, x: States) -> Int[Array, "*batch position"]:
        """The digit at each position."""
        return jnp.asarray(x)[..., self.prior.backbone.index("position")] - 1

    def render(self, x: States) -> Float[Array, "*batch height width"]:
        """The image of each interpretation of a string, with ink 1 on paper 0."""
        x = jnp.asarray(x)
        cells = jnp.zeros((*x.shape[:-1], *_CELL))
        for name, ink in _ink().items():
            cells = jnp.maximum(cells, jnp.asarray(ink)[x[..., self.prior.backbone.index(name)]])
        return jnp.concatenate(jnp.unstack(cells, axis=-3), axis=-1)


def digit_strings() -> DigitStrings:
    """Ten digits that share sixteen strokes, perturbed until the strokes meet and stand in line.

    Each digit constrains the widest gap between its strokes. The position above it constrains where
    its main stroke lies, which is an attribute of a grandchild.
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
