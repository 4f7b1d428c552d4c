"""What a grammar is written in. Lengths are pixels at scale 1, as (row, column)."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from compjax.core.pytrees import is_traced, register_unchecked
from compjax.evidence.interface import BaseEvidence, as_evidence
from compjax.io.schema import check_shapes
from compjax.io.storage import storable

Pair = float | tuple[float, float]

# Values that pass the checks, to stand in for traced ones while the structure is worked out.
_STAND_INS = {"presence": 0.5, "p_on": 1e-6} | dict.fromkeys(
    ("spread", "weights", "scale_weights", "rotation_weights", "scale_spread"), 1.0
)


def _as_floats(kind: Any, *names: str) -> None:
    """Floats can be differentiated, and tuples of them hashed and saved."""
    for name in names:
        if is_traced(value := getattr(kind, name)):
            object.__setattr__(kind, name, jnp.asarray(value, float))
        elif value is not None:
            floats = tuple(map(float, value)) if np.ndim(value) else float(value)
            object.__setattr__(kind, name, floats)


@storable("terminal")
@register_unchecked("texts", "size")
@dataclass(frozen=True, eq=False)
class Terminal:
    """A kind of brick that explains the pixels under it.

    Attributes:
        templates: Its appearance, as any evidence: a `TemplateMixture`, whose scores hold on
            photographs only after `inference.calibrate`; an `Evidence` of your own; `Margins`; or
            for pictures of bits, a `BernoulliMixture` or an `AndOrGraph`.
        p_on: The chance that one stands at a place with nothing naming it. By default 1e-6.
        texts: What each template reads as, if anything.
        size: The height and width of its box, if the templates also see some context around that.
            Only the box counts as overlapping other bricks.
    """

    templates: Any
    _: KW_ONLY
    p_on: float | None = None
    texts: Sequence[str] | None = None
    size: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        _as_floats(self, "p_on", "size")
        if self.texts is not None:
            object.__setattr__(self, "texts", tuple(self.texts))

    @property
    def evidence(self) -> BaseEvidence:
        """Its appearance, as the engine takes it."""
        return as_evidence(self.templates)

    def _check_stored(self) -> None:
        check_shapes(self, texts=(len(self.evidence.weights),), size=(2,))


@storable("part")
@register_unchecked("kind", "reach", "role", "scales", "rotations")
@dataclass(frozen=True, eq=False)
class Part:
    """One role in a `Composition`. Its place, size and angle are in the frame of the whole.

    Attributes:
        kind: The name of the kind that fills it.
        at: Where its centre usually lies, from the centre of the whole.
        spread: The standard deviation of that place. Infinity leaves it uniform within `reach`.
        reach: The farthest that it may lie from `at`; by default three standard deviations.
        presence: The chance that it is there, and not hidden or missing.
        role: Its name in a parse; by default that of its kind.
        scales: The sizes that it may have, relative to the whole's.
        rotations: The angles by which it may be turned against the whole, about its own centre.
        scale_weights: The odds of each of `scales`; even by default.
        rotation_weights: The odds of each of `rotations`; even by default.
    """

    kind: str
    at: tuple[float, float] = (0.0, 0.0)
    _: KW_ONLY
    spread: Pair = 1.0
    reach: Pair | None = None
    presence: float = 1.0
    role: str | None = None
    scales: Sequence[float] = (1.0,)
    rotations: Sequence[float] = (0.0,)
    scale_weights: Sequence[float] | None = None
    rotation_weights: Sequence[float] | None = None

    def __post_init__(self) -> None:
        _as_floats(self, "at", "spread", "reach", "presence", "scale_weights", "rotation_weights")
        for name in ("scales", "rotations"):
            object.__setattr__(self, name, tuple(map(float, np.ravel(getattr(self, name)))))


@storable("composition")
@register_unchecked("size")
@dataclass(frozen=True, eq=False)
class Composition:
    """A kind of brick that names one brick for each of its parts.

    Under the backbone each part is uniform within its reach. A constraint replaces that with a
    Gaussian law of all their places together.

    Attributes:
        parts: The roles.
        covariance: That law's covariance, over the row and column of each part in turn. It takes
            the place of the parts' `spread`.
        size: The height and width of its box; by default, the box is that of its parts.
        p_on: The chance that one stands at a place with nothing naming it. By default 1e-6, or 0
            for a kind that another names.
        scale_spread: The deviation of the logarithm of such a root's scale. Its `p_on` then holds
            at scale 1, and falls at others, though never below a fiftieth. By default it is even.
    """

    parts: Sequence[Part]
    _: KW_ONLY
    covariance: Float[ArrayLike, "coordinate coordinate"] | None = None
    size: tuple[float, float] | None = None
    p_on: float | None = None
    scale_spread: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", tuple(self.parts))
        _as_floats(self, "size", "p_on", "scale_spread")
        if self.covariance is not None and not isinstance(self.covariance, jax.Array):
            object.__setattr__(self, "covariance", np.asarray(self.covariance) * 1.0)

    def _check_stored(self) -> None:
        check_shapes(self, covariance=(2 * len(self.parts),) * 2, size=(2,))


@storable("choice")
@register_unchecked("kinds", "views")
@dataclass(frozen=True, eq=False)
class Choice:
    """A kind of brick that names one brick of one of several kinds, at its own place.

    Attributes:
        kinds: The alternatives.
        weights: Their odds; even by default.
        p_on: The chance that one stands at a place with nothing naming it, as for a `Composition`.
        scale_spread: The deviation of the logarithm of such a root's scale, as for a `Composition`.
        views: Whether they are views of one thing. A parse then has one node for both bricks,
            with this kind, the alternative's name as its `view`, and the alternative's parts.
    """

    kinds: Sequence[str]
    weights: Sequence[float] | None = None
    _: KW_ONLY
    p_on: float | None = None
    scale_spread: float | None = None
    views: bool = False

    def __post_init__(self) -> None:
        kinds = (self.kinds,) if isinstance(self.kinds, str) else tuple(self.kinds)
        object.__setattr__(self, "kinds", kinds)
        _as_floats(self, "weights", "p_on", "scale_spread")

    def _check_stored(self) -> None:
        check_shapes(self, weights=(len(self.kinds),))


Kind = Terminal | Composition | Choice


def terminals_of(kinds: Mapping[str, Any]) -> dict[str, BaseEvidence]:
    """The evidence of each terminal among some kinds."""
    return {name: kind.evidence for name, kind in kinds.items() if isinstance(kind, Terminal)}


def untraced(name: str, kind: Any) -> Any:
    """A kind with ordinary numbers in place of traced ones, from which its structure follows."""

    def with_stand_ins(own: Any) -> Any:
        traced = {x: getattr(own, x) for x in _STAND_INS if is_traced(getattr(own, x, None))}
        return replace(own, **{x: np.full(y.shape, _STAND_INS[x]) for x, y in traced.items()})

    if not isinstance(kind, Kind) or not is_traced(kind):
        return kind
    if not isinstance(kind, Composition):
        return with_stand_ins(kind)
    for part in kind.parts:
        if is_traced(part.at):
            raise ValueError(f"kind {name!r}: `at` fixes a part's window, and cannot be traced")
        if part.reach is None and is_traced(part.spread, kind.covariance):
            raise ValueError(f"kind {name!r}: a part with a traced spread needs a `reach`")
    covariance = np.eye(2 * len(kind.parts)) if is_traced(kind.covariance) else kind.covariance
    return with_stand_ins(
        replace(kind, parts=list(map(with_stand_ins, kind.parts)), covariance=covariance)
    )
