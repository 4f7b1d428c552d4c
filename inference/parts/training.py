"""A zoo model's training set for its terminals, and their training through one front end."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from compjax.front_ends.base import AbstractFrontEnd
from compjax.inference.parts.learning import (
    FOLDS,
    ROUNDS,
    Examples,
    Negatives,
    SVMs,
    learn_templates,
)
from compjax.inference.parts.odds import Odds, fit_odds, peak_breadth
from compjax.inference.parts.tiles import Cells, Gallery, Tiles, cut_windows


class TerminalSpec(NamedTuple):
    """One terminal to learn.

    Attributes:
        shape: The rows and columns of its window, in cells.
        view: The tiles among a plan's `views` that show it.
        corner: Where its window begins in each of those.
        clear: For each window of the backdrop's tiles, whether no marked one is there.
        rarity: The number of places in a search for each that holds one.
        n_templates: How many templates it gets.
    """

    shape: tuple[int, int]
    view: Int[np.ndarray, " view"]
    corner: Int[np.ndarray, "view 2"]
    clear: Bool[np.ndarray, "tile place_row place_column"]
    rarity: float
    n_templates: int = 1


class Plan(NamedTuple):
    """Tiles of `side` cells, and the terminals to learn from them.

    Attributes:
        views: Jittered copies of the marked things.
        mark: The marked thing in each.
        backdrop: Tiles from anywhere.
        specs: The terminals to train, by name.
    """

    side: int
    views: Tiles
    mark: Int[np.ndarray, " view"]
    backdrop: Tiles
    specs: Mapping[str, TerminalSpec]


class TrainedTerminal(NamedTuple):
    """A trained terminal: its SVMs, and the calibration of their margins.

    Attributes:
        breadth: The number of places over which the odds of one of its peaks are spread.
    """

    svms: SVMs
    odds: Odds
    breadth: float


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """A plan's tiles as the cells of one front end, with their folds for cross-validation."""

    plan: Plan
    views: Cells
    backdrop: Cells
    view_folds: Int[np.ndarray, " view"]
    backdrop_folds: Int[np.ndarray, " tile"]

    @classmethod
    def of(cls, plan: Plan, gallery: Gallery, front: AbstractFrontEnd) -> "TrainingSet":
        """Folds are by picture; with few pictures, by marked thing; and with one, by view."""
        views, backdrop = (gallery.cells(front, x, plan.side) for x in (plan.views, plan.backdrop))
        marked = np.unique(plan.views.picture)
        if len(marked) >= FOLDS:
            folds = np.arange(len(gallery.pictures)) % FOLDS
            folds[marked] = np.arange(len(marked)) % FOLDS
            view_folds, backdrop_folds = folds[plan.views.picture], folds[plan.backdrop.picture]
        else:
            groups = plan.mark if len(np.unique(plan.mark)) > 1 else np.arange(len(views))
            view_folds, backdrop_folds = groups % FOLDS, np.arange(len(backdrop)) % FOLDS
        return cls(plan, views, backdrop, view_folds, backdrop_folds)

    def mixed(self, matrix: Float[np.ndarray, "channel new"]) -> "TrainingSet":
        """The same with other channels, each a weighted sum of these."""
        views, backdrop = (np.tensordot(x, matrix, 1) for x in (self.views, self.backdrop))
        return replace(self, views=views, backdrop=backdrop)

    def folds_of(self, spec: TerminalSpec) -> Int[np.ndarray, " view"]:
        """Those of a terminal's views. If all share one, it would have no example to learn from."""
        folds = self.view_folds[spec.view]
        return folds if len(np.unique(folds)) > 1 else np.arange(len(folds)) % FOLDS

    def train(
        self, rng: np.random.Generator, spec: TerminalSpec, rounds: int = ROUNDS
    ) -> TrainedTerminal:
        """Train one terminal's SVMs, and calibrate them on their held-out margins."""
        if not spec.clear.any():
            raise ValueError("the pictures show nothing but what is marked; give a `background`")
        windows = cut_windows(self.views, spec.view, spec.corner, spec.shape)
        marks, folds = self.plan.mark[spec.view], self.folds_of(spec)
        backdrop = Negatives(self.backdrop, self.backdrop_folds, spec.clear)
        examples = Examples(windows, marks, folds)
        svms = learn_templates(rng, examples, backdrop, spec.n_templates, rounds)
        margins = svms.of_tiles(self.backdrop, self.backdrop_folds)
        held_out = svms.of_windows(windows, folds)
        odds = fit_odds(held_out, margins[spec.clear], len(np.unique(marks)), spec.rarity)
        return TrainedTerminal(svms, odds, peak_breadth(odds.slope * margins, spec.clear))


def two_at_a_time(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`function` of each item, in two threads, since much of the work is compiling on one core."""
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(function, items))
