"""Which piece follows which: by motion, appearance and outline, given the whole film.

The filter decides from the past alone, and from motion alone. Here its links are traded while that
makes the film likelier. The odds of the trades that remain are those of a swap.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from compjax.core.pytrees import take
from compjax.inference.tracking.pieces import End, Pieces, cut
from compjax.inference.tracking.smoothing import Path
from compjax.inference.tracking.state import HIDDEN, Detections, Grid
from compjax.scenes.writing.motion import Motion, is_lasting

_LONGEST_GAP = 60  # In frames.
_TURNOVER = 4.0  # The nats against one object's leaving, and another's entering.
_OWN_LINK = 1.0  # The nats in favour of the filter's links, since it has seen the frames between.
_RIVALS = 12  # The links that are kept for each piece.
_SIZES = 0.3  # The deviation of log-size among objects.
_MEMORY = 60.0  # The clear views after which an appearance is half forgotten.
_MOST_LOG_RATIO, _LEAST_SPREAD = 7.0, 0.5  # Of appearance; and of the log of a squared distance.
_FEW_VIEWS = 3.0
_ROUNDS = 30


class _Links(NamedTuple):
    """Pairs of pieces of which the second may follow the first, in order; and their log-odds."""

    before: Int[np.ndarray, " link"]
    after: Int[np.ndarray, " link"]
    weight: Float[np.ndarray, " link"]


def relinked(
    film: Sequence[Detections],
    likenesses: Sequence[np.ndarray],
    elapsed: Float[np.ndarray, " frame"],
    paths: Sequence[Path],
    motion: Motion,
    grid: Grid,
) -> list[Path]:
    """The paths with their pieces linked anew, and the chance of a swap where each piece begins."""
    if not paths:
        return []
    times = np.cumsum(elapsed)
    pieces = cut(film, likenesses, times, paths, grid)
    count = len(pieces.path)
    following = np.append(np.where(np.diff(pieces.path) == 0, np.arange(1, count), -1), -1)
    links, judge = _by_motion(pieces, following, times, motion, grid), _Judge.of(pieces)
    for _ in range(_ROUNDS):
        chains = list(_chains(following))
        weighed = links._replace(weight=links.weight + judge.log_ratios(pieces, chains, links))
        gains, others = _trades(weighed, following, is_lasting(motion))
        if not _trade(following, chains, links, gains, others):
            break
    # A link is in doubt if either of its ends could have had another, or none.
    odds, is_link = np.zeros(count), following[links.before] == links.after
    np.add.at(odds, links.after, np.exp(gains.clip(max=20)))
    loose = (following[links.before] >= 0) & ~others
    np.add.at(odds, following[links.before[loose]], np.exp(gains[loose].clip(max=20)))
    if not is_lasting(motion):
        odds[links.after[is_link]] += np.exp(-weighed.weight[is_link].clip(-20))
    return [_joined(pieces, paths, chain, odds / (1 + odds)) for chain in _chains(following)]


def _by_motion(
    pieces: Pieces, following: np.ndarray, times: np.ndarray, motion: Motion, grid: Grid
) -> _Links:
    """The links that motion allows, with their log-odds against a new object."""
    order = np.argsort(pieces.first.frame)
    ranges = np.searchsorted(
        pieces.first.frame[order], np.add.outer([1, _LONGEST_GAP + 2], pieces.last.frame)
    )
    found = []
    for index, (start, end) in enumerate(ranges.T):
        after = np.union1d(order[start:end], following[index : index + 1])
        after = after[(after >= 0) & (pieces.kind[after] == pieces.kind[index])]
        is_own = after == following[index]
        weight = _log_odds(
            take(pieces.last, [index]), take(pieces.first, after), times, motion, grid
        )
        kept = is_own | (np.argsort(np.argsort(-weight, kind="stable")) < _RIVALS)
        found.append((np.full(kept.sum(), index), after[kept], (weight + _OWN_LINK * is_own)[kept]))
    return _Links(*map(np.concatenate, zip(*found, strict=True)))


def _log_odds(last: End, first: End, times: np.ndarray, motion: Motion, grid: Grid) -> np.ndarray:
    gap, steps = times[first.frame] - times[last.frame], np.asarray(grid.steps)
    noise = motion.jitter**2 + (steps[0] * np.exp(first.pose[:, 2])) ** 2 / 12
    changes = motion.acceleration**2 * (gap + 2) + motion.drift**2 / 2
    unsure = sum(np.minimum(noise * x.variance, motion.speed**2) for x in (last, first))
    change = first.pose - last.pose
    missed = change[:, :2] - gap[:, None] * (last.velocity + first.velocity) / 2
    of_place = 2 * noise + motion.drift**2 * gap + gap**2 * (unsure + changes / 3) / 4
    log_odds = _log_student(missed, of_place) + np.log(np.prod(grid.shape))
    of_velocity = unsure + changes + 1e-6
    log_odds += _log_student(first.velocity - last.velocity, of_velocity)
    log_odds -= _log_student(first.velocity, of_velocity + motion.speed**2)
    if steps[2]:
        of_size = motion.growth**2 * gap + steps[2] ** 2 / 6
        log_odds += _log_student(change[:, 2:3], of_size) - _log_student(
            change[:, 2:3], of_size + 2 * _SIZES**2
        )
    if steps[3]:
        turn = (change[:, 3:] + 180) % 360 - 180
        log_odds += np.log(360) + _log_student(
            turn, np.minimum((motion.turn * gap) ** 2 + steps[3] ** 2 / 6, 120**2)
        )
    return np.logaddexp(log_odds, np.log(motion.p_jump + 1e-9)) + _TURNOVER - motion.p_leave * gap


def _log_student(gaps: Float[np.ndarray, "link axis"], variance: np.ndarray) -> np.ndarray:
    squares, count = np.square(gaps).sum(axis=1) / variance, gaps.shape[1]
    return -(4 + count) / 2 * np.log1p(squares / 4) - count / 2 * np.log(2 * np.pi * variance)


class _Judge(NamedTuple):
    """What this film shows of appearance: how one object's varies, and how far apart two are.

    Attributes:
        scales: The deviation of each feature between the halves of a piece.
        even: The log of the squared distance at which one object is as likely as two.
        slope: The nats for each unit under that.
    """

    scales: Float[np.ndarray, " feature"]
    even: float = 0.0
    slope: float = 0.0

    @classmethod
    def of(cls, pieces: Pieces) -> "_Judge":
        own = take(pieces, pieces.weight > 2 * _FEW_VIEWS)
        own = take(own, np.argsort(own.first.frame))
        # Pieces that are there at once are two objects.
        pairs = [
            (i, j)
            for i in range(len(own.path))
            for j in range(i + 1, min(i + 9, len(own.path)))
            if own.first.frame[j] <= own.last.frame[i]
        ]
        if not pairs:
            return cls(np.ones(pieces.total.shape[1]))
        within, (one, other) = own.halves[:, 0] - own.halves[:, 1], np.transpose(pairs)
        between = own.halves[one, 0] - own.halves[other, 1]
        variances = np.mean(within**2, axis=0) + 0.05 * np.mean(between**2, axis=0)
        scales = np.sqrt(variances + 0.01 * variances.mean() + 1e-12)
        same, different = (_log_square(x / scales) for x in (within, between))
        variance = max((same.var() + different.var()) / 2, _LEAST_SPREAD**2)
        return cls(
            scales,
            (same.mean() + different.mean()) / 2,
            max(different.mean() - same.mean(), 0) / variance,
        )

    def log_ratios(self, pieces: Pieces, chains: Sequence[list[int]], links: _Links) -> np.ndarray:
        """For each link, how alike the chain until its first piece is to that from its second."""
        sums = []
        for step in (1, -1):
            own = np.column_stack([pieces.weight, pieces.total / self.scales])
            for chain in chains:
                for earlier, later in zip(chain[::step], chain[::step][1:], strict=False):
                    own[later] += own[earlier] * 0.5 ** (pieces.weight[later] / _MEMORY)
            sums.append(own)
        before, after = sums[0][links.before], sums[1][links.after]
        views = np.minimum(before[:, 0], after[:, 0])
        gaps = before[:, 1:] / before[:, :1] - after[:, 1:] / after[:, :1]
        log_ratio = np.clip(
            self.slope * (self.even - _log_square(gaps)), -_MOST_LOG_RATIO, _MOST_LOG_RATIO
        )
        return log_ratio * views / (views + _FEW_VIEWS)


def _log_square(gaps: np.ndarray) -> np.ndarray:
    return np.log(np.mean(gaps**2, axis=1) + 1e-3)


def _chains(following: np.ndarray) -> Iterator[list[int]]:
    for piece in np.setdiff1d(np.arange(len(following)), following).tolist():
        chain = [piece]
        while following[chain[-1]] >= 0:
            chain.append(int(following[chain[-1]]))
        yield chain


def _preceding(following: np.ndarray) -> np.ndarray:
    preceding = np.full(len(following) + 1, -1)
    preceding[following] = np.arange(len(following))
    return preceding[:-1]


def _trades(links: _Links, following: np.ndarray, lasting: bool) -> tuple[np.ndarray, np.ndarray]:
    """The gain from making each link, and whether the two ends that it frees are then linked."""
    count = len(following)
    keys = links.before * count + links.after

    def weight_of(before: np.ndarray, after: np.ndarray, otherwise: float) -> np.ndarray:
        index = np.searchsorted(keys, before * count + after).clip(max=len(keys) - 1)
        is_link = (keys[index] == before * count + after) & (before >= 0) & (after >= 0)
        return np.where(is_link, links.weight[index], otherwise)

    left, dropped = _preceding(following)[links.after], following[links.before]
    other = weight_of(left, dropped, -np.inf)
    # Objects of a known number neither leave nor enter, so they can only trade.
    alone = np.where((left < 0) != (dropped < 0), 0, -np.inf) if lasting else 0
    lost = weight_of(links.before, dropped, 0) + weight_of(left, links.after, 0)
    gains = links.weight + np.maximum(other, alone) - lost
    return np.where(dropped == links.after, -np.inf, gains), other > alone


def _trade(
    following: np.ndarray,
    chains: Sequence[list[int]],
    links: _Links,
    gains: np.ndarray,
    others: np.ndarray,
) -> bool:
    """Make the best trades that share no chain, in place; and say whether there were any."""
    chain_of = {piece: index for index, chain in enumerate(chains) for piece in chain}
    preceding, changed = _preceding(following), set[int]()
    for link in np.argsort(-gains)[: np.sum(gains > 1e-6)]:
        before, after = links.before[link], links.after[link]
        if not changed & (own := {chain_of[before], chain_of[after]}):
            if preceding[after] >= 0:
                following[preceding[after]] = following[before] if others[link] else -1
            following[before] = after
            changed |= own
    return bool(changed)


def _joined(pieces: Pieces, paths: Sequence[Path], chain: list[int], p_swap: np.ndarray) -> Path:
    """A chain as a path. Between pieces that the filter had not linked, the object is hidden."""

    def continues(piece: int, other: int) -> bool:
        return 0 <= other < len(pieces.path) and pieces.path[other] == pieces.path[piece]

    head, tail = (paths[pieces.path[x]] for x in (chain[0], chain[-1]))
    first = pieces.first.frame[chain[0]] if continues(chain[0], chain[0] - 1) else head.first
    end = (
        pieces.last.frame[chain[-1]] + 1
        if continues(chain[-1], chain[-1] + 1)
        else tail.first + len(tail.exists)
    )
    count = end - first
    joined = Path(
        int(first),
        np.zeros(count),
        np.ones(count),
        np.full(count, HIDDEN),
        np.zeros((count, 2)),
        np.zeros(count),
    )
    for index, piece in enumerate(chain):
        start, stop = pieces.first.frame[piece] if index else first, pieces.last.frame[piece] + 1
        if piece == chain[-1]:
            stop = end
        elif chain[index + 1] == piece + 1 and continues(piece, piece + 1):
            stop = pieces.first.frame[piece + 1]
        source = paths[pieces.path[piece]]
        for target, values in zip(joined[1:], source[1:], strict=True):
            target[start - first : stop - first] = values[
                start - source.first : stop - source.first
            ]
        joined.swap[start - first] = p_swap[piece] * (index > 0)
    return joined
