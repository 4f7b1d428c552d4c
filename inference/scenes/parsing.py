"""The best parse: take the subtree that gains most, rescore the rest against it, and repeat."""

import heapq
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import ArrayLike

from compjax.inference.scenes.survival import survivors
from compjax.scenes import Grammar, Parse
from compjax.scenes.scene import Scene

_MARGIN = 6.0  # How far a coarse score may fall short of the true one.
_RIVALS = 48


def parse(
    grammar: Grammar, image: ArrayLike, scales: Sequence[float] = (1.0,), *, threshold: float = 0
) -> Parse:
    """Find the most probable interpretation of a picture: any number of objects, and clutter.

    Args:
        grammar: The prior.
        image: Rows and columns, and perhaps channels.
        scales: The sizes to look for, relative to the grammar's own.
        threshold: The least score of an object. Below 0 it finds more, as if they were commoner.
    """
    if not np.isfinite(threshold):
        raise ValueError(f"threshold must be a finite number, not {threshold}")
    scene = survivors(grammar, image, scales, threshold=min(threshold, 0) - _MARGIN)
    favoured = scene.terms._replace(log_root=scene.terms.log_root - threshold * scene.is_object)
    on = best_interpretation(replace(scene, terms=favoured))
    return scene.parse(on, root_scores(scene, on))


class _Explanation:
    """An interpretation that knows what a change would gain, from the bricks near it alone."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.on: dict[int, int] = {}
        self.namings: Counter[int] = Counter()

    def grow(self, state: int) -> dict[int, int]:
        """The bricks to turn on for a root in `state`, each new one in its likeliest state."""
        scene, new, waiting = self.scene, {}, [state]
        while waiting:
            state = waiting.pop()
            if (brick := int(scene.owner[state])) not in self.on and brick not in new:
                new[brick] = state
                waiting += scene.first_state[scene.parts_of(state)].tolist()
        return new

    def touching(self, new: Iterable[int]) -> list[int]:
        """The on terminals that reach into the box around some bricks."""
        edges, bricks = self.scene.terms.edges, np.fromiter(self.on, int, len(self.on))
        return bricks[_overlaps(edges[bricks], _bounds(edges[list(new)]))].tolist()

    def gain(self, new: dict[int, int]) -> float:
        """What turning `new` on would add to the log-posterior."""
        if not new:
            return 0.0
        claimed = {child for state in new.values() for child in self.scene.parts_of(state)}
        near = {brick: self.on[brick] for brick in (*self.touching(new), *claimed - new.keys())}
        named = {brick for brick in near if self.namings[brick]}
        before = self.scene.log_posterior(near, named)
        return self.scene.log_posterior(near | new, named | claimed) - before

    def add(self, new: dict[int, int]) -> None:
        self.on |= new
        for state in new.values():
            self.namings.update(self.scene.parts_of(state))

    def drop(self, roots: Iterable[int]) -> dict[int, int]:
        """Turn off roots and all that only they name, and return those."""
        gone, waiting = {}, list(roots)
        while waiting:
            if (brick := waiting.pop()) in self.on and not self.namings[brick]:
                gone[brick] = self.on.pop(brick)
                waiting += (parts := self.scene.parts_of(gone[brick]))
                self.namings.subtract(parts)
        return gone

    def fill(self, states: np.ndarray, hopes: np.ndarray) -> tuple[list[int], float]:
        """Add roots while any gains. A gain is worked out afresh only when it leads the rest."""
        queue = list(zip((-hopes).tolist(), states.tolist(), [-1] * len(states), strict=True))
        heapq.heapify(queue)
        roots: list[int] = []
        total = 0.0
        while queue:
            loss, state, judged_at = heapq.heappop(queue)
            new = self.grow(state)
            if judged_at == len(roots):
                self.add(new)
                roots.append(int(self.scene.owner[state]))
                total -= loss
            elif (gain := self.gain(new)) > 0:
                heapq.heappush(queue, (-gain, state, len(roots)))
        return roots, total


def best_interpretation(scene: Scene) -> dict[int, int]:
    """Greedy selection, and then for each composite root a trial of doing without it."""
    best = _Explanation(scene)
    hopes = scene.promise + scene.terms.log_root[scene.owner]
    is_composite = scene.children.max(axis=1) >= 0
    hopes += _MARGIN * is_composite
    states = np.flatnonzero(hopes > 0)
    roots, _ = best.fill(states, hopes[states])

    edges = scene.terms.edges
    reaches = np.array([_bounds(edges[list(_Explanation(scene).grow(s))]) for s in states.tolist()])
    for root in roots:
        if root not in best.on or best.namings[root] or not is_composite[best.on[root]]:
            continue
        state, own = best.on[root], list(scene.subtree(best.on, root))
        rivals = states[_overlaps(reaches, _bounds(edges[own])) & (states != state)]
        rivals = rivals[np.argsort(-hopes[rivals])[:_RIVALS]]
        before = dict(best.on), best.namings.copy()
        gone = best.drop([root, *best.touching(own)])
        loss = best.gain(gone)
        if best.fill(rivals, hopes[rivals])[1] <= loss + 1e-9:
            best.on, best.namings = before
    return best.on


def birth_gains(scene: Scene, on: dict[int, int]) -> np.ndarray:
    """What each brick would add to an interpretation as a new root; 0 for a root that it has."""
    so_far, gains = _Explanation(scene), np.full(len(scene.kind), -np.inf)
    so_far.add(on)
    for brick in np.flatnonzero(np.isfinite(scene.terms.log_root)).tolist():
        if not so_far.namings[brick]:
            gains[brick] = so_far.gain(so_far.grow(int(scene.first_state[brick])))
    return gains


def root_scores(scene: Scene, on: dict[int, int]) -> dict[int, float]:
    """What each root adds to those before it: objects first, and the better ones first."""
    named = {child for state in on.values() for child in scene.parts_of(state)}
    trees = {root: scene.subtree(on, root) for root in on if root not in named}
    order = sorted(trees, key=lambda x: (not scene.is_object[x], -scene.log_posterior(trees[x])))
    so_far, scores = _Explanation(scene), {}
    for root in order:
        new = {brick: state for brick, state in trees[root].items() if brick not in so_far.on}
        scores[root] = so_far.gain(new)
        so_far.add(new)
    return scores


def _bounds(edges: np.ndarray) -> np.ndarray:
    footprints = edges[edges[:, 2] > edges[:, 0]]
    first, last = (
        footprints[:, :2].min(0, initial=np.inf),
        footprints[:, 2:].max(0, initial=-np.inf),
    )
    return np.concatenate([first, last])


def _overlaps(edges: np.ndarray, box: np.ndarray) -> np.ndarray:
    return (np.minimum(edges[:, 2:], box[2:]) > np.maximum(edges[:, :2], box[:2])).all(axis=1)
