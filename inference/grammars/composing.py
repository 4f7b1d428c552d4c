"""Compositions of things that occur together more often than by chance, level by level.

Each picture is a set of *things*: at first the matches of its parts. Things of each kind are
scattered as a Poisson process, and a pair at a usual offset is cheaper to explain as one thing. So
the best pair of kinds is merged, as in byte-pair encoding, while the held-out likelihood rises.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import spatial

from compjax.scenes.symbols import LATTICE_VARIANCE

_CANDIDATES = 12  # Pairs of kinds whose gain is worked out in full, for each merge.
_MEAN_SHIFTS, _MOST_MODES = 5, 512
_LEAST_PAIRS = 3
_STANDARD_ERRORS = 2.0


class Thing(NamedTuple):
    """A part or a composition in one picture. `parts` are by role, and may leave some out."""

    kind: int
    center: Float[np.ndarray, " 2"]
    parts: tuple[tuple[int, "Thing"], ...] = ()


Things = list[list[Thing]]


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


def is_a_gain(gains: Float[np.ndarray, " picture"]) -> bool:
    """Whether held-out pictures gain by more than the luck of their draw explains."""
    return bool(gains.mean() > _STANDARD_ERRORS * gains.std() / np.sqrt(len(gains)))


@dataclass(frozen=True, eq=False)
class Scatter:
    """The law of the things in a picture.

    Attributes:
        places: The number of places in a picture.
        side: That of a part, in cells. Offsets that differ by a third of it are not one relation.
        n_training: The pictures before this position are learned from, and the rest are held out.
    """

    places: float
    side: float
    n_training: int

    def rates(self, things: Things) -> dict[int, float]:
        """How many things of each kind stand by themselves in a picture; never quite none."""
        counts = Counter(x.kind for own in things[: self.n_training] for x in own)
        rates = {kind: (count + 0.5) / self.n_training for kind, count in counts.items()}
        return defaultdict(lambda: 0.5 / self.n_training, rates)

    def log_probs(self, things: Things) -> Float[np.ndarray, " picture"]:
        """That of where the things of each picture lie, but not of what lies within them."""
        rates = self.rates(things)
        expected = sum(rates.values())
        each = [sum(np.log(rates[x.kind] / self.places) for x in own) for own in things]
        return np.array(each) - expected

    def merges(self, things: Things, first_kind: int) -> Iterator[tuple[Things, float]]:
        """The things after each merge, and what it gains in a held-out picture."""
        for kind in itertools.count(first_kind):
            before, trials = self.log_probs(things), []
            for pairing in self._candidates(things):
                merged, layouts = self._merged(things, pairing, kind)
                trials.append((merged, self.log_probs(merged) + layouts - before))
            trials.sort(key=lambda trial: -trial[1][: self.n_training].sum())
            held_out = ((x, gains[self.n_training :]) for x, gains in trials)
            if not (kept := next((x for x in held_out if is_a_gain(x[1])), None)):
                return
            things = kept[0]
            yield things, float(kept[1].mean())

    def _candidates(self, things: Things) -> list[Pairing]:
        """The densest offset for each pair of kinds, most surprising first."""
        offsets, rates, radius = defaultdict(list), self.rates(things), self.side / 3
        for own in things[: self.n_training]:
            for a, b in itertools.permutations(own, 2):
                if a.kind <= b.kind:
                    offsets[a.kind, b.kind].append(b.center - a.center)
        found = []
        for (first, second), listed in offsets.items():
            points = np.array(listed)
            tree, starts = spatial.KDTree(points), points[:_MOST_MODES]
            crowds = tree.query_ball_point(starts, radius, return_length=True)
            if crowds.max() < _LEAST_PAIRS:
                continue
            mean, variance = starts[crowds.argmax()], np.full(2, (radius / 2) ** 2)
            for _ in range(_MEAN_SHIFTS):
                near = points[((points - mean) ** 2 / variance).sum(axis=1) <= 3**2]
                mean, variance = near.mean(axis=0), near.var(axis=0) + LATTICE_VARIANCE
                variance = np.minimum(variance, radius**2)
            pairing = Pairing(first, second, mean, variance)
            by_chance = self.n_training * rates[first] * rates[second] / self.places
            surprise = np.sum(pairing.log_prob(near) + np.log(len(near) / by_chance) - 1)
            found.append((surprise, pairing))
        return [x for _, x in sorted(found, key=lambda x: -x[0])[:_CANDIDATES]]

    def _merged(self, things: Things, pairing: Pairing, kind: int) -> tuple[Things, np.ndarray]:
        """The things with each such pair as one, and the log-density of those pairs' offsets."""
        merged, layouts = [], np.zeros(len(things))
        least = pairing.log_prob(pairing.mean) - 4**2 / 2  # Four standard deviations out.
        for picture, own in enumerate(things):
            firsts, seconds = ([i for i, x in enumerate(own) if x.kind == y] for y in pairing[:2])
            pairs = [(i, j) for i in firsts for j in seconds if i != j]
            rated = [
                (float(pairing.log_prob(own[j].center - own[i].center)), i, j) for i, j in pairs
            ]
            free, wholes = dict(enumerate(own)), []
            for log_prob, i, j in sorted(rated, reverse=True):
                if log_prob > least and i in free and j in free:
                    parts = free.pop(i), free.pop(j)
                    center = (parts[0].center + parts[1].center) / 2
                    wholes.append(Thing(kind, center, tuple(enumerate(parts))))
                    layouts[picture] += log_prob
            merged.append([*free.values(), *wholes])
        return merged, layouts


class Layout(NamedTuple):
    """A composition as its things show it. Each array has a row for each role."""

    kinds: tuple[int, ...]
    at: Float[np.ndarray, "role 2"]
    spread: Float[np.ndarray, "role 2"]
    presence: Float[np.ndarray, " role"]


def tidied(things: Things, side: float) -> Things:
    """Pairs as wholes of many parts, of which some may be missing.

    A kind that is only ever a step toward one other is dissolved into it. A thing that is a piece
    of a commoner kind is taken for one of those with parts missing, and a leftover falls apart.
    """
    for _ in range(2):  # Pieces that have been absorbed may no longer share a kind with the whole.
        things = _absorbed(_dissolved(things), side)
    counts = Counter(x.kind for x in _walk(itertools.chain(*things)))

    def unless_rare(thing: Thing) -> list[Thing]:
        is_rare = thing.parts and counts[thing.kind] < _LEAST_PAIRS
        return [x for _, part in thing.parts for x in unless_rare(part)] if is_rare else [thing]

    return [[x for thing in own for x in unless_rare(thing)] for own in things]


def layouts_of(things: Things) -> dict[int, Layout]:
    """The law of each composition, from all its things."""
    examples = defaultdict(list)
    for thing in _walk(itertools.chain(*things)):
        if thing.parts:
            examples[thing.kind].append(thing)
    return {kind: _layout(own) for kind, own in sorted(examples.items())}


def _layout(things: Sequence[Thing]) -> Layout:
    kinds = dict(sorted({(role, part.kind) for x in things for role, part in x.parts}))
    places = np.full((len(things), len(kinds), 2), np.nan)
    for row, thing in zip(places, things, strict=True):
        for role, part in thing.parts:
            row[role] = part.center - thing.center
    at, seen = np.nanmean(places, axis=0), np.isfinite(places[..., 0])
    # A whole's centre follows its parts, which therefore stray further than they seem to.
    errors = places - at
    errors -= np.nanmean(errors, axis=1, keepdims=True)
    variance = np.nanmean(errors**2, axis=0) * len(kinds) / (len(kinds) - 1)
    spread = np.sqrt(np.maximum(variance - LATTICE_VARIANCE, LATTICE_VARIANCE))
    return Layout(tuple(kinds.values()), at, spread, (seen.sum(axis=0) + 0.5) / (len(things) + 1))


def _walk(things: Iterator[Thing] | Sequence[Thing]) -> Iterator[Thing]:
    for thing in things:
        yield thing
        yield from _walk([part for _, part in thing.parts])


def _dissolved(things: Things) -> Things:
    layouts = layouts_of(things)
    n_roles = Counter(kind for layout in layouts.values() for kind in layout.kinds)

    def width(kind: int) -> int:
        is_step = kind in layouts and n_roles[kind] == 1
        return sum(map(width, layouts[kind].kinds)) if is_step else 1

    def flat(thing: Thing) -> Thing:
        parts: list[tuple[int, Thing]] = []
        for role, part in thing.parts:
            first, own = sum(map(width, layouts[thing.kind].kinds[:role])), flat(part)
            inner = own.parts if width(part.kind) > 1 else [(0, own)]
            parts += [(first + rank, x) for rank, x in inner]
        return thing._replace(parts=tuple(parts))

    return [list(map(flat, own)) for own in things]


def _absorbed(things: Things, side: float) -> Things:
    layouts, counts = layouts_of(things), Counter(x.kind for own in things for x in own)
    hosts: dict[int, tuple[int, list[int], np.ndarray]] = {}
    for piece in filter(layouts.get, counts):
        for whole, count in counts.most_common():
            may_host = whole in layouts and count > counts[piece]
            if may_host and (found := _as_piece(layouts[piece], layouts[whole], side / 3)):
                hosts[piece] = (whole, *found)
                break

    def moved(thing: Thing) -> Thing:
        if thing.kind not in hosts:
            return thing
        whole, roles, shift = hosts[thing.kind]
        parts = tuple((roles[role], part) for role, part in thing.parts)
        return moved(Thing(whole, thing.center - shift, parts))

    return [list(map(moved, own)) for own in things]


def _as_piece(piece: Layout, whole: Layout, slack: float) -> tuple[list[int], np.ndarray] | None:
    """The whole's role for each of the piece's, and the piece's place in it; or None."""
    same = np.equal.outer(piece.kinds, whole.kinds)
    for shift in whole.at[same[0]] - piece.at[0]:
        fits = same & (np.linalg.norm((piece.at + shift)[:, None] - whole.at, axis=-1) <= slack)
        roles = fits.argmax(axis=1).tolist()
        if fits.any(axis=1).all() and len(set(roles)) == len(roles):
            return roles, shift
    return None
