"""One terminal's templates: linear SVMs, trained with hard-negative mining and cross-validated.

Each template is trained several times at once: without each fold of the examples, and on them all.
The last is kept, and the others say how it will score on pictures that it has not seen.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from compjax.core.chunking import in_chunks
from compjax.core.clustering import spherical_k_means, unit_rows
from compjax.core.peaks import is_peak
from compjax.evidence.margins import NEAR_ONE
from compjax.inference.parts.margins import biases, fit_svms, window_correlations
from compjax.inference.parts.tiles import Cells, cut_windows

FOLDS = 3  # Each fold is one more SVM to train for each template.
ROUNDS = 3  # Of training: on random negatives, and then twice more with the hard ones added.

# How many windows the first round takes, and each later one adds. The solver's time follows these.
_RANDOM_NEGATIVES, _HARD_NEGATIVES = 768, 768
_TILE_VALUES = 2**15  # About what scoring a tile holds. One figure for all gives few programs.
_ROWS = 512  # Tables of windows are a multiple of this long, so that few programs are compiled.
# The SVM's C for each marked thing, and for each negative, of which there are far more.
_EXAMPLE_COST, _NEGATIVE_COST = 1.0, 0.02
_OTHER_VIEWS = 0.1  # What an example weighs for the templates of the other clusters.
_CLUSTERING_STEPS = 8


class Examples(NamedTuple):
    """Windows that show the thing.

    Attributes:
        windows: Their cells.
        source: The marked thing that each is a view of.
        fold: The fold in which it is held out.
    """

    windows: Float[np.ndarray, "view row column channel"]
    source: Int[np.ndarray, " view"]
    fold: Int[np.ndarray, " view"]


class Negatives(NamedTuple):
    """The tiles in which negatives are mined.

    Attributes:
        cells: Their cells.
        fold: The fold in which each is held out.
        clear: For the first corner of each window that fits, whether it does not show the thing.
    """

    cells: Cells
    fold: Int[np.ndarray, " tile"]
    clear: Bool[np.ndarray, "tile place_row place_column"]


@dataclass(frozen=True, eq=False)
class SVMs:
    """Linear SVMs as unit templates: those trained without each fold, and last those of all data.

    A window's margin is `gains` * atanh(s) + `biases`, for its correlation s with a template.
    """

    templates: Float[np.ndarray, "fit template row column channel"]
    gains: Float[np.ndarray, "fit template"]
    biases: Float[np.ndarray, "fit template"]

    def of_windows(self, windows: np.ndarray, fold: np.ndarray) -> Float[np.ndarray, " view"]:
        """The best margin of each window, under the templates that were fitted without its fold."""
        flat = self.templates.reshape(*self.gains.shape, -1)
        s = np.einsum("wv,ftv->wft", unit_rows(windows), flat, optimize=True)
        return self._best(s[..., None, None], fold)[:, 0, 0]

    def of_tiles(self, cells: Cells, fold: np.ndarray) -> Float[np.ndarray, "tile row column"]:
        """The same for every window of some tiles."""
        templates = self.templates.reshape(-1, *self.templates.shape[2:])

        def of_chunk(chunk: tuple[Cells, np.ndarray]) -> np.ndarray:
            s = np.asarray(window_correlations(templates, chunk[0]))
            return self._best(s.reshape(len(s), *self.gains.shape, *s.shape[2:]), chunk[1])

        return in_chunks(of_chunk, (cells, fold), _TILE_VALUES)

    def _best(self, s: Float[np.ndarray, "item fit template row column"], fold: np.ndarray) -> Any:
        z = np.arctanh(np.clip(s[np.arange(len(s)), fold], -NEAR_ONE, NEAR_ONE))
        gains, offsets = (x[fold][..., None, None] for x in (self.gains, self.biases))
        return (gains * z + offsets).max(axis=1)


def learn_templates(
    rng: np.random.Generator,
    examples: Examples,
    backdrop: Negatives,
    n_templates: int = 1,
    rounds: int = ROUNDS,
) -> SVMs:
    """Hard-negative mining: train against random windows, and then against the highest peaks.

    Args:
        rng: The source of randomness.
        examples: Windows that show the thing.
        backdrop: Where it is not.
        n_templates: The number of clusters of examples, each of which gets a template.
        rounds: How many times to train. Each later round adds the mistakes of the one before.

    Returns:
        The templates.
    """
    shape, count = examples.windows.shape[1:], len(examples.windows)
    capacity = count + _RANDOM_NEGATIVES + _HARD_NEGATIVES * (rounds - 1)
    rows = np.zeros((-(-capacity // _ROWS) * _ROWS, np.prod(shape)), np.float32)
    rows[:count] = unit_rows(examples.windows)
    signs = np.where(np.arange(len(rows)) < count, 1.0, -1.0)
    example_costs = _example_costs(rng, rows[:count], examples, n_templates)

    weights = np.zeros(((FOLDS + 1) * n_templates, rows.shape[1] + 1), np.float32)
    clear, mined = backdrop.clear, np.zeros(0, int)
    priority, wanted = np.where(clear, rng.random(clear.shape), -np.inf), _RANDOM_NEGATIVES
    for rounds_left in reversed(range(rounds)):
        priority.flat[mined] = -np.inf
        new = _highest(priority.ravel(), wanted)
        first, mined = count + len(mined), np.concatenate([mined, new])
        tile, *corner = np.unravel_index(new, clear.shape)
        cut = cut_windows(backdrop.cells, tile, np.column_stack(corner), shape[:2])
        rows[first : first + len(new)] = unit_rows(cut)

        costs = np.zeros((FOLDS + 1, n_templates, len(rows)), np.float32)
        kept = _trained_on(backdrop.fold[mined // clear[0].size])
        costs[..., :count] = example_costs
        costs[..., count : count + len(mined)] = _NEGATIVE_COST * kept[:, None]
        weights = np.asarray(fit_svms(rows, signs, costs.reshape(-1, len(rows)), weights))
        svms = _as_svms(weights.reshape(FOLDS + 1, n_templates, -1), shape)
        if rounds_left:
            margins = svms.of_tiles(backdrop.cells, np.full(len(clear), FOLDS))
            priority, wanted = peaks(margins, clear), _HARD_NEGATIVES
    return svms


def peaks(margins: np.ndarray, clear: np.ndarray) -> Float[np.ndarray, "tile row column"]:
    """Non-maximum suppression: the margins of clear windows that no clear neighbour beats.

    The rest are -inf.
    """
    own = np.where(clear, margins, -np.inf)
    return np.where(is_peak(own), own, -np.inf)


def _example_costs(
    rng: np.random.Generator, rows: np.ndarray, examples: Examples, n_templates: int
) -> Float[np.ndarray, "fit template view"]:
    """What each SVM pays for each example.

    The marked things are clustered by spherical k-means, a cluster for each template, and the views
    of one thing share its cost.
    """
    _, source, n_views = np.unique(examples.source, return_inverse=True, return_counts=True)
    means = np.zeros((len(n_views), rows.shape[1]), np.float32)
    np.add.at(means, source, rows)
    start = rng.permutation(len(means)) % n_templates
    _, cluster = spherical_k_means(unit_rows(means), start, n_templates, _CLUSTERING_STEPS)
    members = np.eye(n_templates, dtype=np.float32)[cluster]
    shares = np.maximum(members, _OTHER_VIEWS)[source].T / n_views[source]
    return _EXAMPLE_COST * _trained_on(examples.fold)[:, None] * shares[None]


def _trained_on(fold: np.ndarray) -> Bool[np.ndarray, "fit item"]:
    return np.arange(FOLDS + 1)[:, None] != fold[None]


def _highest(values: np.ndarray, count: int) -> np.ndarray:
    best = np.argpartition(-values, min(count, len(values) - 1))[:count]
    return best[np.isfinite(values[best])]


def _as_svms(weights: np.ndarray, shape: tuple[int, ...]) -> SVMs:
    gains = np.maximum(np.linalg.norm(weights[..., :-1], axis=-1), 1e-6)
    templates = (weights[..., :-1] / gains[..., None]).reshape(*gains.shape, *shape)
    return SVMs(templates, gains, biases(weights))
