"""Learning compositions by greedy pair merging, as in byte-pair encoding.

Each picture is a set of *instances*: at first the matches of its parts. Those of each kind are
scattered as a Poisson process, and a pair at a usual offset is cheaper to explain as one instance.
So the best pair of kinds is merged, for as long as the held-out likelihood rises.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import spatial

from compjax.scenes.writing.symbols import LATTICE_VARIANCE

LEAST_PAIRS = 3  # Any two offsets may agree by chance, and they give hardly any variance.

_CANDIDATES = 12  # Pairs of kinds whose gain is worked out in full, for each merge.
_MEAN_SHIFTS, _MOST_MODES = 5, 512  # Steps and starts in the search for a mode, to bound its cost.
_STANDARD_ERRORS = 2.0  # Under the normal approximation, a chance gain passes about 1 time in 40.


class Instance(NamedTuple):
    """A part or a composition in one picture. `parts` are by role, and may leave some out."""

    kind: int
    center: Float[np.ndarray, " 2"]
    parts: tuple[tuple[int, "Instance"], ...] = ()


Instances = list[list[Instance]]


class Pairing(NamedTuple):
    """Two kinds, and the Gaussian law of the second's offset from the first."""

    first: int
    second: int
    mean: Float[np.ndarray, " 2"]
    variance: Float[np.ndarray, " 2"]

    def log_prob(self, offsets: np.ndarray) -> np.ndarray:
        """The log-density of each offset."""
        squares = (offsets - self.mean) ** 2 / self.variance
        return -0.5 * (squares + np.log(2 * np.pi * self.variance)).sum(axis=-1)


def is_significant(gains: Float[np.ndarray, " picture"]) -> bool:
    """A one-sided z-test that the mean gain on held-out pictures is above 0."""
    return bool(gains.mean() > _STANDARD_ERRORS * gains.std() / np.sqrt(len(gains)))


@dataclass(frozen=True, eq=False)
class PoissonModel:
    """A homogeneous Poisson process for each kind, with its rate from the training pictures.

    Attributes:
        places: The number of places in a picture.
        side: That of a part, in cells. Offsets that differ by a third of it are not one relation.
        n_training: The pictures before this position are learned from, and the rest are held out.
    """

    places: float
    side: float
    n_training: int

    def rates(self, instances: Instances) -> dict[int, float]:
        """The mean number of roots of each kind in a picture, with a pseudocount of a half."""
        counts = Counter(x.kind for own in instances[: self.n_training] for x in own)
        rates = {kind: (count + 0.5) / self.n_training for kind, count in counts.items()}
        return defaultdict(lambda: 0.5 / self.n_training, rates)

    def log_probs(self, instances: Instances) -> Float[np.ndarray, " picture"]:
        """The log-likelihood of the places of each picture's roots, without their parts'."""
        rates = self.rates(instances)
        expected = sum(rates.values())
        each = [sum(np.log(rates[x.kind] / self.places) for x in own) for own in instances]
        return np.array(each) - expected

    def merges(self, instances: Instances, first_kind: int) -> Iterator[tuple[Instances, float]]:
        """The instances after each merge, and what it gains in a held-out picture."""
        for kind in itertools.count(first_kind):
            before, trials = self.log_probs(instances), []
            for pairing in self._candidates(instances):
                merged, layouts = self._merged(instances, pairing, kind)
                trials.append((merged, self.log_probs(merged) + layouts - before))
            trials.sort(key=lambda trial: -trial[1][: self.n_training].sum())
            for merged, gains in trials:
                if is_significant(held_out := gains[self.n_training :]):
                    instances = merged
                    yield instances, float(held_out.mean())
                    break
            else:
                return

    def _candidates(self, instances: Instances) -> list[Pairing]:
        """The mode of each pair of kinds' offsets, by mean shift; best first by a rough gain."""
        offsets, rates, radius = defaultdict(list), self.rates(instances), self.side / 3
        for own in instances[: self.n_training]:
            for a, b in itertools.permutations(own, 2):
                if a.kind <= b.kind:
                    offsets[a.kind, b.kind].append(b.center - a.center)
        found = []
        for (first, second), listed in offsets.items():
            points = np.array(listed)
            tree, starts = spatial.KDTree(points), points[:_MOST_MODES]
            n_neighbours = tree.query_ball_point(starts, radius, return_length=True)
            if n_neighbours.max() < LEAST_PAIRS:
                continue
            mean, variance = starts[n_neighbours.argmax()], np.full(2, (radius / 2) ** 2)
            for _ in range(_MEAN_SHIFTS):
                near = points[((points - mean) ** 2 / variance).sum(axis=1) <= 3**2]
                mean, variance = near.mean(axis=0), near.var(axis=0) + LATTICE_VARIANCE
                variance = np.minimum(variance, radius**2)
            pairing = Pairing(first, second, mean, variance)
            by_chance = self.n_training * rates[first] * rates[second] / self.places
            gain = np.sum(pairing.log_prob(near) + np.log(len(near) / by_chance) - 1)
            found.append((gain, pairing))
        return [x for _, x in sorted(found, key=lambda x: -x[0])[:_CANDIDATES]]

    def _merged(
        self, instances: Instances, pairing: Pairing, kind: int
    ) -> tuple[Instances, np.ndarray]:
        """Merge such pairs greedily, likeliest first. Also gives their offsets' log-density."""
        merged, layouts = [], np.zeros(len(instances))
        least = pairing.log_prob(pairing.mean) - 4**2 / 2  # Four standard deviations out.
        for picture, own in enumerate(instances):
            firsts = [i for i, x in enumerate(own) if x.kind == pairing.first]
            seconds = [i for i, x in enumerate(own) if x.kind == pairing.second]
            pairs = [(i, j) for i in firsts for j in seconds if i != j]
            rated = [
                (float(pairing.log_prob(own[j].center - own[i].center)), i, j) for i, j in pairs
            ]
            free, wholes = dict(enumerate(own)), []
            for log_prob, i, j in sorted(rated, reverse=True):
                if log_prob > least and i in free and j in free:
                    parts = free.pop(i), free.pop(j)
                    center = (parts[0].center + parts[1].center) / 2
                    wholes.append(Instance(kind, center, tuple(enumerate(parts))))
                    layouts[picture] += log_prob
            merged.append([*free.values(), *wholes])
        return merged, layouts
