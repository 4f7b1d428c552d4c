"""The good pictures' layouts, learned by holding each out, and what they say of another."""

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
from compjax.models.inspector.amounts import N_WORDS, learn_words, memberships, surpluses
from compjax.models.inspector.distances import EXPECTED, IN_PLACE, distances, learn_metric, matches
from compjax.models.inspector.findings import Clues
from compjax.models.inspector.parts import Parts
from compjax.models.inspector.scoring import Comparison, Departure, Surprise, Usual

# Good pictures' amounts vary far more than their worst cells do. This power evens the two out.
_AMOUNT_POWER = 0.4
_LEAST_UNITS = (0.5, 1.5)  # Pictures that are all alike have no surprise to measure others by.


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
    """

    cells: Float[Array, "layout row column channel"]
    seen: Float[Array, "layout row column"]
    detail: Float[Array, "layout row column"]
    metric: Float[Array, "channel channel"]
    words: Float[Array, "word short"]
    usual: Usual
    units: Float[Array, " 2"]

    def judge(self, parts: Parts) -> tuple[float, Clues]:
        """A picture's score, and what is known of each of its cells."""
        score, clues = jax.device_get(_judged(self, parts))
        return float(score), clues

    def _check_stored(self) -> None:
        check_finite(self)
        *grids, channels = np.shape(self.cells)
        check_shapes(self, seen=tuple(grids), detail=tuple(grids), metric=(channels, channels))
        check_shapes(self, words=(N_WORDS, min(np.shape(self.words)[-1], channels)), units=(2,))
        check_shapes(self.usual, costs=(3, *grids[1:]))
        check_range("units", self.units, 1e-6, 1e6)


def fit_layouts(
    rng: np.random.Generator, pictures: Sequence[Parts]
) -> tuple[Layouts, Float[np.ndarray, " picture"]]:
    """The layouts of some good pictures, and the score that each gets from the others alone.

    A lone picture has no others, so each of its cells is compared with the rest of its own.
    """
    good, count = _stacked(pictures), len(pictures)
    words, matched = learn_words(rng, good), matches(good.cells)
    own = np.eye(count, dtype=bool)
    others = ~own | (count == 1)
    compared = [
        _compared(parts, good, learn_metric(good.cells, matched, rest), words, is_own)
        for parts, rest, is_own in zip(pictures, others, own, strict=True)
    ]

    def departures(used: np.ndarray) -> Departure:
        return _stacked([scoring.departure(x, good.seen, y) for x, y in zip(compared, used)])

    held_out, surprises = departures(others), []
    for index, rest in enumerate(others):
        without = departures(others & rest) if count > 2 else held_out
        usual = scoring.usual(without, rest, count > 2)
        surprises.append(scoring.surprise(take(held_out, index), usual))
    sizes = np.array([_sizes(x) for x in surprises])
    units = np.maximum([np.median(sizes[:, 0]), np.sqrt(np.mean(sizes[:, 1] ** 2))], _LEAST_UNITS)
    if count == 1:
        units[1] = np.finfo(np.float16).max  # Nothing says how much amounts may vary.
    every = np.ones(count, bool)
    metric, usual = learn_metric(good.cells, matched, every), scoring.usual(held_out, every, count > 1)
    layouts = Layouts(*jax.device_put(good), metric, words, usual, jnp.asarray(units, "float32"))
    return layouts, np.array([max(_levels(x, units)) for x in sizes])


def _stacked(items: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *x: np.stack(x), *items)


def _compared(parts: Parts, good: Parts, metric: Array, words: Array, is_own: Any) -> Comparison:
    apart = distances(parts.cells, good.cells, metric, is_own)
    return Comparison(apart, surpluses(parts, good, words), parts.seen)


def _sizes(found: Surprise) -> tuple[Any, Any]:
    return found.worst, abs(found.words).max()


def _levels(sizes: Any, units: Any) -> tuple[Any, Any]:
    """The scores for the places of parts and for their amounts. A picture has the greater."""
    return sizes[0] / units[0], (sizes[1] / units[1]) ** _AMOUNT_POWER


@jax.jit
def _judged(layouts: Layouts, parts: Parts) -> tuple[Array, Clues]:
    good, every = Parts(layouts.cells, layouts.seen, layouts.detail), np.ones(len(layouts.cells), bool)
    compared = _compared(parts, good, layouts.metric, layouts.words, ~every)
    found = scoring.departure(compared, good.seen, every)
    surprise = scoring.surprise(found, layouts.usual)
    of_places, of_amounts = _levels(_sizes(surprise), layouts.units)

    # Too much of a word is blamed on its cells that are most out of place; too little, on the
    # nearest layout's cells of it that the picture lacks most.
    word = abs(surprise.words).argmax()
    is_excess = surprise.words[word] > 0
    cells = jnp.where(is_excess, parts.cells, good.cells[found.nearest])
    costs = compared.distances[found.nearest, jnp.where(is_excess, IN_PLACE, EXPECTED)]
    blame = memberships(cells, layouts.words)[..., word] * costs * found.weights
    blame = smooth(blame, 1.0, (0, 1)) + 1e-12
    counted = jnp.where(is_excess, 1, -1) * of_amounts * blame / blame.max()
    placed, expected_detail = surprise.cells / layouts.units[0], good.detail[found.nearest]
    clues = Clues(placed, counted, found.costs, parts.detail, expected_detail)
    return jnp.maximum(of_places, of_amounts), clues
