"""The inspector: what is wrong with a picture, beside good ones."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Array, Float

from compjax.core.images import Picture, check_picture
from compjax.core.mipmap import Frames
from compjax.io.schema import check_finite, check_range, check_shapes
from compjax.io.storage import storable
from compjax.models.inspector.findings import Inspection, report
from compjax.models.inspector.layouts import Layouts
from compjax.models.inspector.levels import Levels
from compjax.models.inspector.parts import Basis, described
from compjax.models.inspector.posing import Frame, View
from compjax.models.inspector.threshold import checked_rate, promised_rate, threshold_for


@storable("inspector")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Inspector:
    """The parts of good pictures, where they belong and how much of each there is.

    `fit_inspector` makes one.

    Attributes:
        front_end: What describes a cell.
        color: Whether it sees colour.
        levels: The brightness and contrast that a picture is brought to.
        frame: The window in which they look alike.
        basis: The axes on which their cells are kept.
        layouts: Their parts in their places.
        good_scores: The score of each, from a model that had not seen it.
        false_alarms: The share of good pictures that the threshold aims to call faulty.
        threshold: The score above which a picture is faulty.
    """

    front_end: Any
    color: bool = field(metadata={"static": True})
    levels: Levels
    frame: Frame
    basis: Basis
    layouts: Layouts
    good_scores: Float[Array, " picture"]
    false_alarms: float = field(metadata={"static": True})
    threshold: float = field(metadata={"static": True})

    @property
    def promised_false_alarms(self) -> float:
        """The most that it expects, whatever the law of the scores. n pictures allow 1 in n + 1."""
        return promised_rate(len(self.good_scores), self.false_alarms)

    def with_false_alarms(self, rate: float) -> Self:
        """Move the threshold, without learning again.

        Args:
            rate: The share of good pictures that may be called faulty.

        Returns:
            The model with that threshold. See its `promised_false_alarms`.
        """
        rate = checked_rate(rate)
        return replace(self, false_alarms=rate, threshold=threshold_for(self.good_scores, rate))

    def inspect(self, picture: Picture) -> Inspection:
        """Say whether a picture is faulty, and where.

        Args:
            picture: Rows and columns, and perhaps channels, of any size.

        Returns:
            Its `score`, the verdict `faulty`, a `map` of its size, and the `findings`.

        Raises:
            ValueError: The picture is unusable.
        """
        pixels, _ = check_picture(picture, (1.0,), channels="color")
        view = View.of(pixels, self.color)
        at = self.frame.find(view)
        (framed, seen), settings = self.frame.pixels(view, at), self.layouts.settings
        parts = described(self.front_end, self.levels.applied(framed), seen, settings)
        score, clues = self.layouts.judge(self.basis.shortened(parts))
        by_cell = Frames(at.center, at.matrix * np.divide(self.frame.shape, parts.seen.shape))
        return report(clues, score, self.threshold, by_cell, pixels.shape[:2], settings)

    def _check_stored(self) -> None:
        check_finite(self)
        checked_rate(self.false_alarms)
        check_shapes(self, good_scores=(max(np.size(self.good_scores), 1),))
        check_range("good_scores", self.good_scores, 0, np.inf)
        check_shapes(self.basis, axes=(len(self.basis.mean), len(self.layouts.metric)))

    def __str__(self) -> str:
        aim = f"{self!r}: a threshold of {self.threshold:.2f} aims at {100 * self.false_alarms:g}%"
        if len(self.good_scores) == 1:
            return f"{aim} of false alarms, but one picture can promise nothing"
        promised = self.promised_false_alarms
        link = "but can promise only" if promised > self.false_alarms else "and promises at most"
        return f"{aim} of false alarms, {link} {100 * promised:.2g}%"

    def __repr__(self) -> str:
        count, turned = len(self.good_scores), ", at any angle" * self.frame.any_angle
        pictures = f"{count} good picture{'s' * (count > 1)}"
        return f"Inspector({pictures}{turned}, front end {self.front_end.name})"
