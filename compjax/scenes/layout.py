"""The law of where a rule's parts lie on the lattice.

Each part in turn follows a Gaussian given the present parts before it, cut to its window and
normalised there. The product is an exact law on the windows, whichever parts are missing.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int


class Belief(NamedTuple):
    """A Gaussian over the rows and columns of the parts that are still to be placed."""

    mean: Float[np.ndarray, "*batch coordinate"]
    covariance: Float[np.ndarray, "*batch coordinate coordinate"]


@dataclass(frozen=True, eq=False)
class Layout:
    """One way to make a brick out of others. Lengths are in cells.

    A part's *choice* is an index into its window, and the index after the last means missing.

    Attributes:
        kinds: The kind of each part, by number.
        roles: Their names.
        log_weight: log P(this rule | its brick is on).
        presence: The chance that each part is there.
        reach: Each window's half-size.
        prior: The law of the parts' offsets from their parent.
    """

    kinds: tuple[int, ...]
    roles: tuple[str, ...]
    log_weight: float
    presence: Float[np.ndarray, " part"]
    reach: Int[np.ndarray, "part 2"]
    prior: Belief

    @cached_property
    def middles(self) -> Int[np.ndarray, "part 2"]:
        """The middle of each window."""
        return np.floor(self.prior.mean.reshape(-1, 2) + 0.5).astype(int)

    @cached_property
    def windows(self) -> list[Int[np.ndarray, "choice 2"]]:
        """The offsets that each part may take."""
        return [
            np.indices(2 * reach + 1).reshape(2, -1).T - reach + middle
            for reach, middle in zip(self.reach, self.middles, strict=True)
        ]

    @cached_property
    def log_presence(self) -> Float[np.ndarray, "part 2"]:
        """The log-chance that each part is there, and that it is missing."""
        with np.errstate(divide="ignore"):
            return np.log(np.column_stack([self.presence, 1 - self.presence]))

    def log_choices(self, part: int, belief: Belief) -> Float[np.ndarray, "*batch choice"]:
        """The log-probability of each choice for `part`, the first that `belief` still holds."""
        gaps = self.windows[part] - belief.mean[..., None, :2]
        log_density = -0.5 * (gaps @ np.linalg.inv(belief.covariance[..., :2, :2]) * gaps).sum(-1)
        present, missing = self.log_presence[part]
        log_probs = present + _normalised(log_density)
        return np.concatenate([log_probs, np.full_like(log_probs[..., :1], missing)], axis=-1)

    def after(self, part: int, belief: Belief, choice: Int[np.ndarray, "*batch"]) -> Belief:
        """The belief about the later parts, once `part` has made its choice."""
        (mean, covariance), window = belief, self.windows[part]
        gain = covariance[..., 2:, :2] @ np.linalg.inv(covariance[..., :2, :2])
        gain = gain * (choice < len(window))[..., None, None]
        surprise = window.take(choice, axis=0, mode="clip") - mean[..., :2]
        return Belief(
            mean[..., 2:] + (gain @ surprise[..., None])[..., 0],
            covariance[..., 2:, 2:] - gain @ covariance[..., :2, 2:],
        )

    def log_prob(self, choices: Int[np.ndarray, "batch part"]) -> Float[np.ndarray, " batch"]:
        """The log-probability of all the parts' choices together."""
        belief, total, rows = self.prior, np.zeros(len(choices)), np.arange(len(choices))
        for part, choice in enumerate(choices.T):
            table = np.atleast_2d(self.log_choices(part, belief))
            total += table[rows % len(table), choice]
            belief = self.after(part, belief, choice)
        return total

    def sample(self, rng: np.random.Generator) -> Int[np.ndarray, " part"]:
        """Draw a choice for each part."""
        belief, choices = self.prior, []
        for part in range(len(self.kinds)):
            probs = np.exp(self.log_choices(part, belief))
            choices.append(rng.choice(len(probs), p=probs))
            belief = self.after(part, belief, np.array(choices[-1]))
        return np.array(choices)

    @cached_property
    def log_marginals(self) -> list[list[list[float]]]:
        """By part and axis, the log-law of a coordinate across its window, whatever the rest."""
        parts = range(len(self.kinds))
        return [[self._log_marginal(part, axis).tolist() for axis in (0, 1)] for part in parts]

    def _log_marginal(self, part: int, axis: int) -> Float[np.ndarray, " step"]:
        index, reach = 2 * part + axis, self.reach[part, axis]
        gaps = np.arange(-reach, reach + 1) + self.middles[part, axis] - self.prior.mean[index]
        return _normalised(-0.5 * gaps**2 / self.prior.covariance[index, index])


def _normalised(log_weights: np.ndarray) -> np.ndarray:
    shifted = log_weights - log_weights.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
