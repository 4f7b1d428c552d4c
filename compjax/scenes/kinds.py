"""What a grammar is written in. Lengths are pixels at scale 1, as (row, column)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from jaxtyping import ArrayLike, Float

from compjax.io.storage import storable
from compjax.templates import TemplateMixture

Pair = float | tuple[float, float]


@storable("terminal")
@dataclass(frozen=True, eq=False)
class Terminal:
    """A kind of brick that explains the pixels under it.

    Attributes:
        templates: Its appearance. Scores hold on photographs only after `inference.calibrate`.
        p_on: The chance that one stands at a place with nothing naming it. By default 1e-6.
        texts: What each template reads as, if anything.
    """

    templates: TemplateMixture
    _: KW_ONLY
    p_on: float | None = None
    texts: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.texts is not None:
            object.__setattr__(self, "texts", tuple(self.texts))


@storable("part")
@dataclass(frozen=True, eq=False)
class Part:
    """One role in a `Composition`.

    Attributes:
        kind: The name of the kind that fills it.
        at: Where its centre usually lies, from the centre of the whole.
        spread: The standard deviation of that place. Infinity leaves it uniform within `reach`.
        reach: The farthest that it may lie from `at`; by default three standard deviations.
        presence: The chance that it is there, and not hidden or missing.
        role: Its name in a parse; by default that of its kind.
    """

    kind: str
    at: tuple[float, float] = (0.0, 0.0)
    _: KW_ONLY
    spread: Pair = 1.0
    reach: Pair | None = None
    presence: float = 1.0
    role: str | None = None

    def __post_init__(self) -> None:
        for name in ("at", "spread", "reach"):
            if hasattr(value := getattr(self, name), "__len__"):
                object.__setattr__(self, name, tuple(map(float, value)))


@storable("composition")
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
    """

    parts: Sequence[Part]
    _: KW_ONLY
    covariance: Float[ArrayLike, "coordinate coordinate"] | None = None
    size: tuple[float, float] | None = None
    p_on: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", tuple(self.parts))
        if self.size is not None:
            object.__setattr__(self, "size", tuple(map(float, self.size)))


@storable("choice")
@dataclass(frozen=True, eq=False)
class Choice:
    """A kind of brick that names one brick of one of several kinds, at its own place.

    Attributes:
        kinds: The alternatives.
        weights: Their odds; even by default.
        p_on: As for a `Composition`.
    """

    kinds: Sequence[str]
    weights: Sequence[float] | None = None
    _: KW_ONLY
    p_on: float | None = None

    def __post_init__(self) -> None:
        kinds = (self.kinds,) if isinstance(self.kinds, str) else tuple(self.kinds)
        object.__setattr__(self, "kinds", kinds)
        if self.weights is not None:
            object.__setattr__(self, "weights", tuple(map(float, self.weights)))


Kind = Terminal | Composition | Choice
