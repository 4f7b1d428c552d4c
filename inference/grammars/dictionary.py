"""A dictionary of small parts from unlabelled pictures, grown one part at a time.

A picture is explained by matching pursuit: the best match of any part is taken, its neighbours lose
the evidence that they share with it, and so on. A new part is the window that would add most to
that, refined by averaging its matches.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from compjax.core.chunking import in_chunks
from compjax.core.clustering import unit_rows
from compjax.core.compiling import stage
from compjax.inference.grammars.windows import cut_windows, window_correlations
from compjax.templates import ExponentialLaw, gaussian_null
from compjax.templates.nulls import log_ratio_to_null

_MOST_MATCHES = 64  # In one picture. The pursuit is a scan of this length at most.
# The effort spent on a new part: more finds rarer parts, and takes longer. So many windows are
# tried on so many pictures, and the best few are refined so many times.
_SEEDS, _TRIAL_PICTURES = 1024, 32
_FINALISTS, _REFINEMENTS = 4, 4
_REFITS = 2  # Steps of hard EM on the whole dictionary, after each new part.
_FIRST_RATE = 4.0  # A lone window is a noisy template, so little is expected of its matches.
_LEAST_RATE = 1.0  # It keeps a part's law favouring high s, and its rate apart from an unused 0.
# A window needs this share of the contrast of its picture's strong windows; or less, if noise alone
# could put it so many standard deviations below them.
_LEAST_CONTRAST, _CHANCE_DEVIATIONS = 0.75, 4.0


class Matches(NamedTuple):
    """The parts that were found in some pictures, a row each.

    Attributes:
        corner: The first cell of its window.
        correlation: That of the window with the part.
        evidence: Its log-ratio, less what it shares with better matches.
    """

    picture: Int[np.ndarray, " match"]
    part: Int[np.ndarray, " match"]
    corner: Int[np.ndarray, "match 2"]
    correlation: Float[np.ndarray, " match"]
    evidence: Float[np.ndarray, " match"]


@dataclass(frozen=True, eq=False)
class Dictionary:
    """Unit templates, and the rate of each one's `ExponentialLaw`. Unused rows have rate 0."""

    templates: Float[np.ndarray, "part row column channel"]
    rates: Float[np.ndarray, " part"]

    def __len__(self) -> int:
        return int(np.sum(self.rates > 0))

    def extended(self, template: np.ndarray) -> "Dictionary":
        """The dictionary with one more part, in its first unused row."""
        templates, rates, row = self.templates.copy(), self.rates.copy(), self.rates.argmin()
        templates[row], rates[row] = template, _FIRST_RATE
        return Dictionary(templates, rates)


@dataclass(frozen=True, eq=False)
class PictureStack:
    """Pictures of cells in one array, and the windows of `shape` that may hold a part."""

    cells: Float[np.ndarray, "picture row column channel"]
    fits: Bool[np.ndarray, "picture place_row place_column"]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, pictures: Sequence[np.ndarray], shape: tuple[int, ...]) -> "PictureStack":
        """Smaller pictures are padded to the size of the largest."""
        sizes = np.array([x.shape[:2] for x in pictures])
        largest, cells = sizes.max(axis=0), []
        for picture in pictures:
            centred = picture - picture.mean(dtype=float)
            extra = [*((0, n) for n in largest - picture.shape[:2]), (0, 0)]
            cells.append(np.pad(centred / (np.abs(centred).max() or 1), extra).astype(np.float32))
        corners = np.moveaxis(np.indices(largest - shape + 1), 0, -1)
        fits: Any = (corners + shape <= sizes[:, None, None]).all(axis=-1)
        usable = [_has_contrast(*own, shape) for own in zip(cells, fits, strict=True)]
        return cls(np.stack(cells), np.stack(usable), shape)

    @property
    def places(self) -> float:
        """The mean number of windows in a picture."""
        return float(self.fits.sum() / len(self.fits))

    def subset(self, pictures: np.ndarray) -> "PictureStack":
        """Some of the pictures."""
        return replace(self, cells=self.cells[pictures], fits=self.fits[pictures])

    def match(self, dictionary: Dictionary) -> tuple[Matches, np.ndarray]:
        """Explain each picture by matching pursuit.

        Returns:
            The matches, and each window's *penalty*: the log-ratio that a further match there must
            exceed. That is the log-odds against its place, and the evidence it would count twice.
        """
        slots = min(2 * self.cells[0, ..., 0].size // int(np.prod(self.shape)), _MOST_MATCHES)
        pursue = partial(_matching_pursuit, dictionary.templates, dictionary.rates, slots=slots)
        rows = self.cells, np.where(self.fits, np.log(self.places), np.inf)
        on, *fields, penalties = in_chunks(lambda x: pursue(*x), rows, 64 * self.cells[0].size)
        return Matches(np.nonzero(on)[0], *(x[on] for x in fields)), penalties

    def refit(self, dictionary: Dictionary) -> Dictionary:
        """Hard EM: each part becomes the mean of its matches. One with none is dropped."""
        for _ in range(_REFITS):
            matches, _ = self.match(dictionary)
            members = np.eye(len(dictionary.rates), dtype=np.float32)[matches.part].T
            windows = unit_rows(
                cut_windows(self.cells, matches.picture, matches.corner, self.shape)
            )
            totals, counts = members @ windows, members.sum(axis=1)
            # A sum's length is the total s of its windows. The prior is one match with s = 0.5.
            means = (np.linalg.norm(totals, axis=1) + 0.5) / (counts + 1)
            rates = np.maximum(_fitted_law(means[:, None]).rate, _LEAST_RATE) * (counts > 1)
            dictionary = Dictionary(unit_rows(totals).reshape(dictionary.templates.shape), rates)
        return dictionary

    def propose(self, rng: np.random.Generator, dictionary: Dictionary) -> np.ndarray:
        """A new template: of many random windows, the one that gains most once it is refined."""
        order = rng.permutation(len(self.cells))
        trial_set = self.subset(order[:_TRIAL_PICTURES])
        penalties = trial_set.match(dictionary)[1]
        sources = self.subset(order[-_TRIAL_PICTURES:])
        # A window that is well explained already is a poor seed.
        odds = sources.fits / (1 + sources.match(dictionary)[1] / np.log(self.places + 1))
        picked = rng.choice(odds.size, _SEEDS, p=(odds / odds.sum(dtype=float)).ravel())
        picture, *corner = np.unravel_index(picked, odds.shape)
        seeds = self._unit(cut_windows(sources.cells, picture, np.column_stack(corner), self.shape))
        gains, _ = trial_set._best_matches(seeds, penalties)
        # Each seed's best match may be itself.
        finalists = seeds[np.argsort(gains.max(axis=0) - gains.sum(axis=0))[:_FINALISTS]]
        for _ in range(_REFINEMENTS):
            gains, corners = trial_set._best_matches(finalists, penalties)
            each = zip(finalists, gains.T, corners.swapaxes(0, 1), strict=True)
            finalists = np.stack([trial_set._refined(*own) for own in each])
        return finalists[trial_set._best_matches(finalists, penalties)[0].sum(axis=0).argmax()]

    def _best_matches(self, templates: np.ndarray, penalties: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each picture and template: the most that one match would gain, and its corner."""
        found = [_best_match(templates, *own) for own in zip(self.cells, penalties, strict=True)]
        return tuple(map(np.stack, zip(*found, strict=True)))

    def _refined(self, template: np.ndarray, gains: np.ndarray, corners: np.ndarray) -> np.ndarray:
        """The mean of a template's matches, moved to where that mean is strongest."""
        margin, pictures = np.floor_divide(self.shape, 3), np.flatnonzero(gains > 0)
        if not len(pictures):
            return template
        padded = np.pad(self.cells[pictures], [(0, 0), *((x, x) for x in margin), (0, 0)], "edge")
        wide = cut_windows(
            padded, np.arange(len(pictures)), corners[pictures], 2 * margin + self.shape
        )
        mean = np.average(self._unit(wide), axis=0, weights=np.sqrt(gains[pictures]))
        shifted = sliding_window_view(mean, template.shape).reshape(-1, *template.shape)
        return self._unit(shifted)[shifted.var(axis=(1, 2, 3)).argmax()]

    @staticmethod
    def _unit(windows: np.ndarray) -> np.ndarray:
        return unit_rows(windows).reshape(windows.shape).astype(np.float32)


def _has_contrast(cells: np.ndarray, fits: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The windows whose middles stand out from the picture's median about as far as any do.

    Correlation ignores contrast, so the faint fringes of marks would otherwise become parts.
    """
    margins = np.floor_divide(shape, 4)
    middle, squares = shape - 2 * margins, np.square(cells - np.median(cells, axis=(0, 1)))
    for axis, (side, margin) in enumerate(zip(shape, margins, strict=True)):
        windows = sliding_window_view(squares, side, axis)
        squares = windows[..., margin : side - margin].mean(axis=-1)
    contrast = np.sqrt(squares.mean(axis=-1))
    # Windows of one noise differ by chance, and the smaller they are the more.
    least_share = min(_LEAST_CONTRAST, 1 - _CHANCE_DEVIATIONS / np.sqrt(2 * middle.prod()))
    return fits & (contrast >= least_share * np.quantile(contrast[fits], 0.9))


_fitted_law = stage("glue")(lambda means: ExponentialLaw.fit(means))


def _log_ratios(s: Array, rates: Array, n: int) -> Array:
    """l(s) under the thesis's model. The null does not see sign, so a negative is ruled out."""
    law = ExponentialLaw(jnp.maximum(rates, _LEAST_RATE))
    return jnp.where((s > 0) & (rates > 0), log_ratio_to_null(law, gaussian_null, s, n), -jnp.inf)


@stage("arrays")
def _best_match(templates: Array, cells: Array, penalties: Array) -> tuple[Array, Array]:
    """For each template, the gain of its best match in one picture, and that match's corner."""
    s = window_correlations(templates, cells[None])[0]
    gains = _log_ratios(s, jnp.array(_FIRST_RATE), templates[0].size) - penalties[None]
    gains = gains.reshape(len(templates), -1)
    corners = jnp.stack(jnp.divmod(gains.argmax(axis=1), penalties.shape[1]), axis=1)
    return jnp.maximum(gains.max(axis=1), 0), corners


@stage("loops", static=("slots",))
def _matching_pursuit(
    templates: Array, rates: Array, cells: Array, costs: Array, slots: int
) -> tuple:
    """Take the best match `slots` times, starting from the penalties `costs`.

    Returns:
        For each picture and slot, whether it is used and the fields of `Matches` after `picture`;
        and then the final penalties.
    """
    s, shape = window_correlations(templates, cells), np.array(templates.shape[1:3])
    log_ratios = _log_ratios(s, rates[None, :, None, None], templates[0].size)

    def in_picture(s: Array, log_ratios: Array, costs: Array) -> tuple:
        best, parts = log_ratios.max(axis=0), log_ratios.argmax(axis=0)

        def take_best(penalties: Array, _: None) -> tuple[Array, tuple]:
            row, column = jnp.unravel_index(jnp.argmax(best - penalties), best.shape)
            gain, part = (best - penalties)[row, column], parts[row, column]
            rows = jnp.maximum(1 - abs(jnp.arange(best.shape[0]) - row) / shape[0], 0)
            columns = jnp.maximum(1 - abs(jnp.arange(best.shape[1]) - column) / shape[1], 0)
            shared = rows[:, None] * columns[None]
            lost = shared / jnp.maximum(1 - shared, shared)  # As between two roots of a parse.
            penalties += lost * jnp.where(gain > 0, best[row, column], 0)
            match = part, jnp.stack([row, column]), s[part, row, column], gain + costs[row, column]
            return penalties, (gain > 0, *match)

        penalties, matches = jax.lax.scan(take_best, costs, length=slots)
        return *matches, penalties

    return jax.vmap(in_picture)(s, log_ratios, costs)
