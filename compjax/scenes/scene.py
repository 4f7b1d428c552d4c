"""The bricks of one picture that are worth a second look, as an explicit system."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from compjax.bricks.graph import Graph
from compjax.scenes.grammar import Grammar
from compjax.scenes.kinds import Terminal
from compjax.scenes.posterior import Terms, log_posterior
from compjax.scenes.trees import Node, Parse, box_around, composed, missing
from compjax.scenes.unrolling import brick_name

# The on bricks, each with its state, by the state's number among all those of the scene.
Interpretation = Mapping[int, int]


@dataclass(frozen=True, eq=False)
class Scene:
    """The survivors of a coarse search, with their likeliest states. See `inference.survivors`.

    A terminal has one on-state, whose log-ratio sums over its templates and their poses.

    Attributes:
        grammar: The prior.
        shape: The picture's rows and columns.
        kind: Each brick's kind, by its number in `grammar.compiled`.
        scale: Its scale.
        place: Its cell.
        center: Its centre, in the picture's pixels.
        template: A terminal's most probable template.
        terms: What it adds to the log-posterior.
        owner: The brick of each state. A brick's states are together, and the likeliest first.
        rule: The state's rule, by its number within the kind.
        children: The brick in each role, and -1 for a missing part or past the last role.
        log_state: log P(state | on) under the backbone, plus the log-factor of its constraint.
        promise: About how much the state and the best subtrees below it add.
    """

    grammar: Grammar
    shape: tuple[int, ...]
    kind: Int[np.ndarray, " brick"]
    scale: Float[np.ndarray, " brick"]
    place: Int[np.ndarray, "brick 2"]
    center: Float[np.ndarray, "brick 2"]
    template: Int[np.ndarray, " brick"]
    terms: Any
    owner: Int[np.ndarray, " state"]
    rule: Int[np.ndarray, " state"]
    children: Int[np.ndarray, "state role"]
    log_state: Float[np.ndarray, " state"]
    promise: Float[np.ndarray, " state"]

    @cached_property
    def first_state(self) -> Int[np.ndarray, " brick"]:
        """The likeliest state of each brick."""
        return np.searchsorted(self.owner, np.arange(len(self.kind)))

    @cached_property
    def is_object(self) -> np.ndarray:
        """Whether each brick is of a kind that stands by itself."""
        return np.array([kind.is_object for kind in self.grammar.compiled])[self.kind]

    @cached_property
    def graph(self) -> Graph:
        """The structure, as the composition machine holds it."""
        names = tuple(
            brick_name(self.grammar.compiled[kind].name, place) + f"x{scale:g}" * (scale != 1)
            for kind, place, scale in zip(self.kind, self.place, self.scale.tolist(), strict=True)
        )
        state, role = np.nonzero(self.children >= 0)
        owner = self.owner[state]
        edges = np.column_stack(
            [owner, state - self.first_state[owner] + 1, self.children[state, role]]
        )
        return Graph(
            names,
            np.bincount(self.owner).astype(np.int32),
            np.unique(edges, axis=0).astype(np.int32),
            np.ones(len(names), bool),
            np.isfinite(self.terms.log_root),
            np.ones(len(self.owner), bool),
        )

    def parts_of(self, state: int) -> list[int]:
        """The bricks that a state names."""
        return [child for child in self.children[state].tolist() if child >= 0]

    def log_posterior(self, on: Interpretation, named: Any = None) -> float:
        """The log-posterior of an interpretation. For a piece of one, say which are `named`."""
        if not on:
            return 0.0
        if named is None:
            named = {child for state in on.values() for child in self.parts_of(state)}
        bricks, states = np.array(list(on.items())).T
        terms = Terms(*(x[bricks] for x in self.terms))
        is_named = np.array([brick in named for brick in on])
        return float(log_posterior(terms, np.ones(len(on), bool), is_named, self.log_state[states]))

    def subtree(self, on: Interpretation, root: int) -> dict[int, int]:
        """The part of an interpretation from `root` down."""
        found, waiting = {}, [root]
        while waiting:
            if (brick := waiting.pop()) not in found:
                found[brick] = on[brick]
                waiting += self.parts_of(on[brick])
        return found

    def node(self, on: Interpretation, brick: int, probabilities: Any = None) -> Node:
        """The tree below an on brick. `probabilities` holds that of each brick, if it is known."""
        kinds, state, scale = self.grammar.compiled, on[brick], float(self.scale[brick])
        kind, center, cell = (
            kinds[self.kind[brick]],
            self.center[brick],
            self.grammar.stride * scale,
        )
        if isinstance(kind.source, Terminal):
            template, score = int(self.template[brick]), float(self.terms.log_ratio[brick])
            text = kind.source.texts[template] if kind.source.texts else None
            box = box_around(center, kind.extent * cell)
            node = Node(kind.name, score, box, tuple(center.tolist()), scale, {}, text, template)
        else:
            rule = kind.rules[self.rule[state]]
            parts = [
                self.node(on, child, probabilities) if child >= 0 else missing(kinds[number], cell)
                for number, child in zip(rule.kinds, self.children[state].tolist(), strict=False)
            ]
            below = self.subtree(on, brick)
            score = self.log_posterior(below, named=below)
            node = composed(self.grammar, kind, rule, parts, center, scale, score)
        return replace(node, probability=probabilities[brick]) if probabilities else node

    def parse(
        self, on: Interpretation, scores: Mapping[int, float], probabilities: Any = None
    ) -> Parse:
        """An interpretation as trees. `scores` holds what each root adds to the log-posterior."""
        roots = sorted(scores, key=lambda root: -scores[root])
        nodes = {
            root: replace(self.node(on, root, probabilities), score=scores[root]) for root in roots
        }
        objects = tuple(nodes[root] for root in roots if self.is_object[root])
        clutter = tuple(nodes[root] for root in roots if not self.is_object[root])
        return Parse(objects, clutter, self.shape, float(sum(scores.values())))

    def __repr__(self) -> str:
        return f"Scene({len(self.kind):,} bricks, {len(self.owner):,} states)"
