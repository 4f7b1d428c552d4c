"""From dense maps to a small explicit system: the places that pass, and their likeliest states."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float, Int
from scipy import ndimage

from compjax.inference.scenes.coarse import Level, score_level, usual_shares
from compjax.scenes import Grammar
from compjax.scenes.compilation import CompiledKind
from compjax.scenes.layout import Belief, Layout
from compjax.scenes.posterior import Terms
from compjax.scenes.scene import Scene
from compjax.templates.images import check_picture
from compjax.templates.poses import whole_number

MAX_ROOTS = 4096

_LEAST_BEAM = 6
_BEAM_VALUES = 2**22


class _Bricks(NamedTuple):
    """The survivors of one kind at one scale. A child is a kind's number and a flat place."""

    places: Int[np.ndarray, " brick"]
    owner: Int[np.ndarray, " state"]
    rule: Int[np.ndarray, " state"]
    children: Int[np.ndarray, "state role 2"]
    log_state: Float[np.ndarray, " state"]
    promise: Float[np.ndarray, " state"]


def survivors(
    grammar: Grammar,
    image: ArrayLike,
    scales: Sequence[float] = (1.0,),
    *,
    threshold: float = -6.0,
    slack: float = 0.0,
    beam: int = 3,
    max_roots: int = MAX_ROOTS,
) -> Scene:
    """The bricks that could matter in a picture, from the roots down.

    With a `threshold` of -inf, an infinite `slack` and a wide `beam`, nothing is left out.

    Args:
        grammar: The prior.
        image: Rows and columns, and perhaps channels.
        scales: The sizes to look for, relative to the grammar's own.
        threshold: The least coarse log-odds with which a brick survives as a root.
        slack: How far a root may fall short of the best of its neighbours.
        beam: The most states to keep for each brick.
        max_roots: The most roots to keep of each kind at each scale.
    """
    checked, sizes = check_picture(image, scales, channels=grammar.viewer.image_channels)
    whole_number("beam", beam)
    whole_number("max_roots", max_roots)
    pieces: list[dict[str, Any]] = []
    for level in filter(None, (score_level(grammar, checked, scale) for scale in sizes)):
        found = _descend(grammar, level, threshold, slack, beam, max_roots)
        pieces += _numbered(grammar, level, found, sum(len(piece["kind"]) for piece in pieces))
    if not pieces:
        nothing = Level(1.0, *[[np.zeros((1, 1), int)] * len(grammar.compiled)] * 2)
        pieces = _numbered(grammar, nothing, _descend(grammar, nothing, np.inf, 0, 1, 1), 0)
    fields: Any = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    terms = Terms(*(fields.pop(name) for name in Terms._fields))
    return Scene(grammar, checked.shape[:2], terms=terms, **fields)


def _log_root(kind: CompiledKind, size: tuple[int, ...]) -> float:
    """An object is not looked for in a picture that is smaller than it."""
    if not kind.p_on or (kind.extent - 1 > size).any():
        return -np.inf
    return float(np.log(kind.p_on) - np.log1p(-kind.p_on))


def _descend(
    grammar: Grammar, level: Level, threshold: float, slack: float, beam: int, most: int
) -> list[_Bricks]:
    kinds = grammar.compiled
    n_roles = max((len(rule.kinds) for kind in kinds for rule in kind.rules), default=1)
    wanted: list[list[np.ndarray]] = [[] for _ in kinds]
    found = []
    for number, kind in reversed(list(enumerate(kinds))):
        inside = level.inside[number]
        odds = inside + _log_root(kind, inside.shape)
        passes = odds > threshold
        if passes.any() and slack < np.inf:
            passes &= odds >= ndimage.maximum_filter(odds, 3) - slack
        roots = np.flatnonzero(passes)
        roots = roots[np.argsort(-odds.ravel()[roots])[:most]]
        places = np.unique(np.concatenate([roots, *wanted[number]]))
        found.append(_states(grammar, level, number, places, beam, n_roles))
        children = found[-1].children.reshape(-1, 2)
        for child in np.unique(children[children[:, 0] >= 0, 0]):
            wanted[child].append(children[children[:, 0] == child, 1])
    return found[::-1]


def _states(
    grammar: Grammar, level: Level, number: int, places: np.ndarray, beam: int, n_roles: int
) -> _Bricks:
    kind, count = grammar.compiled[number], len(places)
    if not kind.rules or not count:
        zeros, promise = np.zeros(count, int), level.inside[number].ravel()[places]
        children = np.full((count, n_roles, 2), -1)
        return _Bricks(places, np.arange(count), zeros, children, zeros * 0.0, promise)
    columns = []
    for index, rule in enumerate(kind.rules):
        width = max(beam, _LEAST_BEAM)
        each = width * (max(map(len, rule.windows)) + rule.prior.covariance.size)
        groups = np.array_split(places, min(-(-count * each // _BEAM_VALUES), count))
        searches = [_search(grammar, level, rule, group, width) for group in groups]
        cells, log_state, promise = map(np.concatenate, zip(*searches, strict=True))
        children = np.full((*promise.shape, n_roles, 2), -1)
        pairs = np.stack([np.where(cells >= 0, rule.kinds, -1), cells], axis=-1)
        children[:, :, : len(rule.kinds)] = pairs
        columns.append((np.full(promise.shape, index), children, log_state, promise))
    fields = [np.concatenate(field, axis=1) for field in zip(*columns, strict=True)]
    order = np.argsort(-fields[-1], axis=1, kind="stable")[:, :beam]
    owner, rank = np.nonzero(np.isfinite(np.take_along_axis(fields[-1], order, axis=1)))
    return _Bricks(places, owner, *(field[owner, order[owner, rank]] for field in fields))


def _search(
    grammar: Grammar, level: Level, rule: Layout, places: np.ndarray, width: int
) -> tuple[Int[np.ndarray, "brick state part"], np.ndarray, np.ndarray]:
    """Place the parts in turn under their joint law, keeping the `width` best for each brick."""
    size, brick = level.inside[0].shape, np.arange(len(places))[:, None]
    origins = np.column_stack(np.unravel_index(places, size))[:, None]
    belief = Belief(*(np.broadcast_to(x, (len(places), 1, *x.shape)) for x in rule.prior))
    log_state = promise = np.full((len(places), 1), rule.log_weight)
    chosen = np.zeros((len(places), 1, 0), int)
    for part, share in enumerate(usual_shares(grammar.compiled, rule)):
        there = origins + rule.windows[part]
        flat = np.ravel_multi_index((there[..., 0], there[..., 1]), size, mode="clip")
        seen = ((there >= 0) & (there < size)).all(axis=-1)
        evidence = np.where(seen, share * level.inside[rule.kinds[part]].ravel()[flat], -np.inf)
        evidence = np.hstack([evidence, np.zeros_like(evidence[:, :1])])
        flat = np.hstack([flat, np.full_like(brick, -1)])

        log_choices = rule.log_choices(part, belief)
        totals = (promise[..., None] + log_choices + evidence[:, None]).reshape(len(places), -1)
        kept = min(width, totals.shape[1])
        best = np.argpartition(-totals, kept - 1, axis=1)[:, :kept]
        parent, choice = np.divmod(best, flat.shape[1])
        promise = totals[brick, best]
        log_state = log_state[brick, parent] + log_choices[brick, parent, choice]
        chosen = np.concatenate([chosen[brick, parent], flat[brick, choice][..., None]], axis=-1)
        belief = rule.after(part, Belief(*(x[brick, parent] for x in belief)), choice)
    return chosen, log_state, promise


def _numbered(
    grammar: Grammar, level: Level, found: list[_Bricks], first: int
) -> list[dict[str, np.ndarray]]:
    """The fields of a `Scene` for one level, kind by kind, with bricks counted from `first`."""
    size, cell = level.inside[0].shape, grammar.stride * level.scale
    area = size[0] * size[1]
    keys = np.concatenate([number * area + bricks.places for number, bricks in enumerate(found)])
    pieces, start = [], first
    for number, (kind, bricks) in enumerate(zip(grammar.compiled, found, strict=True)):
        count, terminal = len(bricks.places), not kind.rules
        place = np.column_stack(np.unravel_index(bricks.places, size))
        middle, half = (place + kind.lean + 0.5) * cell, kind.extent * cell / 2
        finer = _peak_offsets(level.inside[number], place) if terminal and cell > 1 else 0
        children = first + np.searchsorted(keys, bricks.children @ [area, 1])
        pieces.append(
            {
                "kind": np.full(count, number),
                "scale": np.full(count, level.scale),
                "place": place,
                "center": middle + finer * cell - 0.5,
                "template": level.template[number][*place.T],
                "log_root": np.full(count, _log_root(kind, size)),
                "log_named": np.full(count, -np.log1p(-kind.p_on)),
                "log_ratio": level.inside[number][*place.T].astype(float) * terminal,
                "edges": np.hstack([middle - half, middle + half]) * terminal,
                "owner": start + bricks.owner,
                "rule": bricks.rule,
                "children": np.where(bricks.children[..., 0] >= 0, children, -1),
                "log_state": bricks.log_state,
                "promise": bricks.promise,
            }
        )
        start += count
    return pieces


def _peak_offsets(values: np.ndarray, places: np.ndarray) -> Float[np.ndarray, "place 2"]:
    """Where within its cell each place's peak lies, by a parabola along each axis."""
    offsets = []
    for step in np.eye(2, dtype=int):
        before, here, after = (
            values[*np.clip(places + move * step, 0, np.subtract(values.shape, 1)).T]
            for move in (-1, 0, 1)
        )
        bend = 2 * here - before - after
        offsets.append((after - before) / np.where(bend > 0, 2 * bend, np.inf))
    return np.clip(np.column_stack(offsets), -0.5, 0.5)
