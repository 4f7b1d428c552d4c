"""The good pictures' layouts, learned by holding each out, and what they say of another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from compjax.core.pytrees import take
from compjax.core.warp import smooth
from compjax.io.schema import check_finite, check_range, check_shapes
from compjax.io.storage import storable
from compjax.models.inspector import scoring
from compjax.models.inspector.amounts import learn_words, memberships, surpluses
from compjax.models.inspector.distances import EXPECTED, IN_PLACE, distances, learn_metric, matches
from compjax.models.inspector.findings import Clues
from compjax.models.inspector.parts import Parts
from compjax.models.inspector.scoring import Comparison, Departure, Surprise, Usual
from compjax.models.inspector.settings import Settings

_LEAST_UNITS = (1.2, 2.2)  # Pictures that are all alike have no surprise to measure others by.
# A new picture is more surprising than a lone good one is to itself. And nothing says how much
# amounts may vary, so they get the leeway that still tells another object.
_LONE_UNITS = (1.7, 7.5)


@storable("inspection_layouts")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Layouts:
    """The parts of each good picture in their places, and the words that they share.

    Attributes:
        cells: As in `Parts`, and so are `seen` and `detail`.
        metric: What cells are multiplied by before they are compared.
        words: Clusters of cells, whose amounts are counted.
        usual: How far a good picture departs from the others.
        units: The surprise of a usual good picture: at its worst cells, and in its worst word.
        settings: The numbers by which it judges.
    """

    cells: Float[Array, "layout row column channel"]
    seen: Float[Array, "layout row column"]
    detail: Float[Array, "layout row column"]
    metric: Float[Array, "channel channel"]
    words: Float[Array, "word short"]
    usual: Usual
    units: Float[Array, " 2"]
    settings: Settings

    def judge(self, parts: Parts) -> tuple[float, Clues]:
        """A picture's score, and what is known of each of its cells."""
        score, clues = jax.device_get(_judged(self, parts))
        return float(score), clues

    def _check_stored(self) -> None:
        check_finite(self)
        *grids, channels = np.shape(self.cells)
        check_shapes(self, seen=tuple(grids), detail=tuple(grids), metric=(channels, channels))
        n_words = sum(self.settings.clusterings)
        check_shapes(self, words=(n_words, min(np.shape(self.words)[-1], channels)), units=(2,))
        check_shapes(self.usual, costs=(3, *grids[1:]), surplus=(n_words,))
        check_range("units", self.units, 1.1, 1e9)


def fit_layouts(
    rng: np.random.Generator, pictures: Sequence[Parts], settings: Settings
) -> tuple[Layouts, Float[np.ndarray, " picture"]]:
    """The layouts of some good pictures, and the score that each gets from the others alone.

    A lone picture has no others, so each of its cells is compared with the rest of its own.
    """
    good, count = jax.device_put(_stacked(pictures)), len(pictures)
    words, matched = learn_words(rng, good, settings), matches(good.cells, settings)
    own, every = np.eye(count, dtype=bool), np.ones(count, bool)
    others = ~own | (count == 1)

    def metric(used: np.ndarray) -> Array:
        return learn_metric(good.cells, matched, used, settings)

    compared = [
        _compared(parts, good, metric(rest), words, is_own, settings)
        for parts, rest, is_own in zip(pictures, others, own, strict=True)
    ]

    def departures(used: np.ndarray) -> Departure:
        each = zip(compared, used, strict=True)
        return _stacked([scoring.departure(x, good, y, settings) for x, y in each])

    def sizes_held_out(index: int) -> tuple[Any, ...]:
        """What is usual comes from the others, and from how they differ among themselves."""
        rest = others[index]
        usual = scoring.usual(departures(others & rest) if count > 2 else held_out, rest, count > 2)
        return _sizes(scoring.surprise(take(held_out, index), usual, settings))

    held_out = departures(others)
    sizes = np.array(list(map(sizes_held_out, range(count))))
    units = np.maximum([np.median(sizes[:, 0]), np.sqrt(np.mean(sizes[:, 1] ** 2))], _LEAST_UNITS)
    units = (units * (_LONE_UNITS if count == 1 else 1)).astype(np.float32)
    usual = scoring.usual(held_out, every, count > 1)
    layouts = Layouts(
        good.cells,
        good.seen,
        good.detail,
        metric(every),
        words,
        usual,
        jnp.asarray(units),
        settings,
    )
    return jax.device_put(layouts), np.max(_levels(sizes.T, units, settings), axis=0)


def _stacked(items: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *x: np.stack(x), *items)


def _compared(
    parts: Parts, good: Parts, metric: Array, words: Array, is_own: Any, settings: Settings
) -> Comparison:
    apart = distances(parts.cells, good.cells, metric, is_own, settings)
    return Comparison(apart, surpluses(parts, good, words, settings), parts.seen)


def _sizes(found: Surprise) -> tuple[Any, ...]:
    return found.worst, abs(found.words).max(), found.unseen


def _levels(sizes: Any, units: Any, settings: Settings) -> tuple[Any, ...]:
    """The scores for the places of parts, their amounts, and being cut off. The greatest counts."""
    of_amounts = settings.amount_share * (sizes[1] / units[1]) ** settings.amount_power
    return _of_cells(sizes[0], units, settings), of_amounts, (sizes[2] / settings.may_be_cut) ** 2


def _of_cells(surprise: Any, units: Any, settings: Settings) -> Any:
    """On a rough surface every cell costs much, so the worst stand out little, and faults too."""
    power = jnp.maximum(math.log(settings.contrast) / jnp.log(units[0]), 1)
    return (surprise / units[0]) ** power


@jax.jit
def _judged(layouts: Layouts, parts: Parts) -> tuple[Array, Clues]:
    good, settings = Parts(layouts.cells, layouts.seen, layouts.detail), layouts.settings
    every = np.ones(len(good.cells), bool)
    compared = _compared(parts, good, layouts.metric, layouts.words, ~every, settings)
    found = scoring.departure(compared, good, every, settings)
    surprise = scoring.surprise(found, layouts.usual, settings)
    of_places, of_amounts, of_cut = _levels(_sizes(surprise), layouts.units, settings)

    # Too much of a word is blamed on its cells that are most out of place; too little, on the
    # nearest layout's cells of it that the picture lacks most.
    word = abs(surprise.words).argmax()
    is_excess = surprise.words[word] > 0
    cells = jnp.where(is_excess, parts.cells, good.cells[found.nearest])
    costs = compared.distances[found.nearest, jnp.where(is_excess, IN_PLACE, EXPECTED)]
    blame = memberships(cells, layouts.words, settings)[..., word] * costs * found.weights
    blame = smooth(blame, settings.blur, (0, 1)) + 1e-12
    counted = jnp.where(is_excess, 1, -1) * of_amounts * (blame / blame.max())
    cut = smooth(found.unseen, settings.cut_blur, (0, 1)) + 1e-12
    counted = jnp.where(of_cut > of_amounts, -of_cut * (cut / cut.max()), counted)
    clues = Clues(
        placed=_of_cells(surprise.cells, layouts.units, settings),
        counted=counted,
        costs=found.costs,
        usual=layouts.usual.costs,
        detail=parts.detail,
        expected_detail=good.detail[found.nearest],
    )
    return jnp.max(jnp.array([of_places, of_amounts, of_cut])), clues
