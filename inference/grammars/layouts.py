"""From the binary trees that pair merging leaves, to compositions of many optional parts."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from compjax.inference.grammars.composing import LEAST_PAIRS, Instance, Instances
from compjax.scenes.writing.symbols import LATTICE_VARIANCE


class Layout(NamedTuple):
    """A composition's numbers, estimated from its instances. Each array has a row for each role."""

    kinds: tuple[int, ...]
    at: Float[np.ndarray, "role 2"]
    spread: Float[np.ndarray, "role 2"]
    presence: Float[np.ndarray, " role"]


def simplified(instances: Instances, side: float) -> Instances:
    """Turn nested pairs into wholes of many parts, of which some may be missing.

    A kind that fills only one role is inlined there. A kind whose layout is a piece of a commoner
    kind's is taken for that kind with parts missing. A rare composition falls back into its parts.
    """
    for _ in range(2):  # Pieces that have been absorbed may no longer share a kind with the whole.
        instances = _absorbed(_inlined(instances), side)
    counts = Counter(x.kind for x in _walk(itertools.chain(*instances)))

    def unless_rare(instance: Instance) -> list[Instance]:
        is_rare = instance.parts and counts[instance.kind] < LEAST_PAIRS
        return (
            [x for _, part in instance.parts for x in unless_rare(part)] if is_rare else [instance]
        )

    return [[x for instance in own for x in unless_rare(instance)] for own in instances]


def layouts_of(instances: Instances) -> dict[int, Layout]:
    """The law of each composition, from all its instances."""
    examples = defaultdict(list)
    for instance in _walk(itertools.chain(*instances)):
        if instance.parts:
            examples[instance.kind].append(instance)
    return {kind: _layout(own) for kind, own in sorted(examples.items())}


def _layout(instances: Sequence[Instance]) -> Layout:
    kinds = dict(sorted({(role, part.kind) for x in instances for role, part in x.parts}))
    places = np.full((len(instances), len(kinds), 2), np.nan)
    for row, instance in zip(places, instances, strict=True):
        for role, part in instance.parts:
            row[role] = part.center - instance.center
    at, seen = np.nanmean(places, axis=0), np.isfinite(places[..., 0])
    # A whole's centre follows its parts, which therefore stray further than they seem to.
    errors = places - at
    errors -= np.nanmean(errors, axis=1, keepdims=True)
    variance = np.nanmean(errors**2, axis=0) * len(kinds) / (len(kinds) - 1)
    spread = np.sqrt(np.maximum(variance - LATTICE_VARIANCE, LATTICE_VARIANCE))
    presence = (seen.sum(axis=0) + 0.5) / (len(instances) + 1)
    return Layout(tuple(kinds.values()), at, spread, presence)


def _walk(instances: Iterator[Instance] | Sequence[Instance]) -> Iterator[Instance]:
    for instance in instances:
        yield instance
        yield from _walk([part for _, part in instance.parts])


def _inlined(instances: Instances) -> Instances:
    """Replace each composition that fills only one role by its parts."""
    layouts = layouts_of(instances)
    n_roles = Counter(kind for layout in layouts.values() for kind in layout.kinds)

    def width(kind: int) -> int:
        is_inlined = kind in layouts and n_roles[kind] == 1
        return sum(map(width, layouts[kind].kinds)) if is_inlined else 1

    def flat(instance: Instance) -> Instance:
        parts: list[tuple[int, Instance]] = []
        for role, part in instance.parts:
            first, own = sum(map(width, layouts[instance.kind].kinds[:role])), flat(part)
            inner = own.parts if width(part.kind) > 1 else [(0, own)]
            parts += [(first + rank, x) for rank, x in inner]
        return instance._replace(parts=tuple(parts))

    return [list(map(flat, own)) for own in instances]


def _absorbed(instances: Instances, side: float) -> Instances:
    """Relabel each composition that is a piece of a commoner one as that one."""
    layouts, counts = layouts_of(instances), Counter(x.kind for own in instances for x in own)
    hosts: dict[int, tuple[int, list[int], np.ndarray]] = {}
    for piece in filter(layouts.get, counts):
        for whole, count in counts.most_common():
            may_host = whole in layouts and count > counts[piece]
            if may_host and (found := _as_piece(layouts[piece], layouts[whole], side / 3)):
                hosts[piece] = (whole, *found)
                break

    def moved(instance: Instance) -> Instance:
        if instance.kind not in hosts:
            return instance
        whole, roles, shift = hosts[instance.kind]
        parts = tuple((roles[role], part) for role, part in instance.parts)
        return moved(Instance(whole, instance.center - shift, parts))

    return [list(map(moved, own)) for own in instances]


def _as_piece(piece: Layout, whole: Layout, slack: float) -> tuple[list[int], np.ndarray] | None:
    """The whole's role for each of the piece's, and the piece's place in it; or None."""
    same = np.equal.outer(piece.kinds, whole.kinds)
    for shift in whole.at[same[0]] - piece.at[0]:
        fits = same & (np.linalg.norm((piece.at + shift)[:, None] - whole.at, axis=-1) <= slack)
        roles = fits.argmax(axis=1).tolist()
        if fits.any(axis=1).all() and len(set(roles)) == len(roles):
            return roles, shift
    return None
