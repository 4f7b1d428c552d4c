"""Drawing scenes from a grammar."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from compjax.scenes.kinds import Terminal
from compjax.scenes.trees import Node, Parse, box_around, composed, missing
from compjax.templates.images import MAX_SCAN_PIXELS
from compjax.templates.poses import size_text, whole_number
from compjax.templates.projection import centred_bank
from compjax.templates.sampling import host_generator, sample_window
from compjax.templates.scanning import pose_centred

if TYPE_CHECKING:
    from compjax.scenes.grammar import Grammar


def sample_scene(
    key: PRNGKeyArray, grammar: Grammar, size: tuple[int, int], objects: Mapping[str, int]
) -> tuple[np.ndarray, Parse]:
    """See `Grammar.sample`."""
    if unknown := set(objects) - set(grammar.kinds):
        raise ValueError(f"the grammar has no kind {min(unknown)!r}")
    rows, columns = (whole_number("each side of size", side, grammar.stride) for side in size)
    if rows * columns > MAX_SCAN_PIXELS:
        raise ValueError(f"{size_text(size)} is over the limit of {MAX_SCAN_PIXELS:,} pixels")
    painter = _Painter(host_generator(key), grammar, np.array([rows, columns]) // grammar.stride)
    roots: dict[bool, list[Node]] = {True: [], False: []}
    for number, kind in reversed(list(enumerate(grammar.compiled))):
        if kind.name in objects:
            count, margin = whole_number(kind.name, objects[kind.name], 0), kind.extent // 2
        else:
            count, margin = painter.rng.binomial(painter.size.prod(), kind.p_on), np.zeros(2)
        room = (painter.size - 2 * margin).astype(int)
        if count and (room.min() < 1 or count > room.prod()):
            raise ValueError(f"{size_text(size)} has no room for {count} of {kind.name!r}")
        for index in painter.rng.choice(max(room.prod(), 1), count, replace=False):
            place = (np.divmod(index, room[1]) + margin).astype(int)
            if (number, *place) not in painter.drawn:
                roots[kind.is_object].append(painter.draw(number, place))
    picture = painter.cells.reshape(*painter.size, *grammar.viewer.templates.shape[3:])
    return picture, Parse(tuple(roots[True]), tuple(roots[False]), (rows, columns))


class _Painter:
    """Expands bricks from the top down, and paints each terminal over a sheet of noise."""

    def __init__(self, rng: np.random.Generator, grammar: Grammar, size: np.ndarray) -> None:
        self.rng, self.grammar, self.size = rng, grammar, size
        self.cells = rng.standard_normal((*size, grammar.viewer.channels), np.float32)
        self.drawn: dict[tuple[int, ...], Node] = {}

    def draw(self, number: int, place: np.ndarray) -> Node:
        """A brick that is named twice is drawn once."""
        if (number, *place) not in self.drawn:
            self.drawn[number, *place] = self._expand(number, place)
        return self.drawn[number, *place]

    def _expand(self, number: int, place: np.ndarray) -> Node:
        kinds, stride = self.grammar.compiled, self.grammar.stride
        kind = kinds[number]
        center = (place + kind.lean + 0.5) * stride - 0.5
        if isinstance(kind.source, Terminal):
            template = self._paint(kind.source, place)
            text = kind.source.texts[template] if kind.source.texts else None
            box = box_around(center, kind.extent * stride)
            return Node(kind.name, 0.0, box, tuple(center.tolist()), 1.0, {}, text, template)
        weights = np.exp([rule.log_weight for rule in kind.rules])
        rule = kind.rules[self.rng.choice(len(weights), p=weights)]
        parts = [
            self.draw(child, place + window[choice])
            if choice < len(window)
            else missing(kinds[child], stride)
            for child, window, choice in zip(
                rule.kinds, rule.windows, rule.sample(self.rng), strict=True
            )
        ]
        return composed(self.grammar, kind, rule, parts, center, 1.0, 0.0)

    def _paint(self, terminal: Terminal, place: np.ndarray) -> int:
        model, rng = terminal.templates, self.rng

        def pick(weights: jax.Array) -> int:
            probs = np.asarray(weights, np.float64)
            return int(rng.choice(len(probs), p=probs / probs.sum()))

        template, grid, bank = pick(model.weights), model.poses, centred_bank(model.poses)
        turn = pick(model.scale_weights[template]) * len(grid.rotations)
        turn += pick(model.rotation_weights[template])
        pose = turn * len(grid.offsets) + rng.integers(len(grid.offsets))
        s_key, key = jax.random.split(jax.random.key(rng.integers(2**31)))
        s = model.law.sample(s_key)[template]
        pattern = np.asarray(pose_centred(model).filters[pose, template])
        pixels = np.argwhere(bank.footprints[pose])
        window = np.asarray(sample_window(key, pattern[*pixels.T].ravel(), s))
        window = window.reshape(len(pixels), -1) * np.sqrt(window.size)
        pixels += place - bank.centers[0].astype(int)
        seen = ((pixels >= 0) & (pixels < self.size)).all(axis=1)
        self.cells[*pixels[seen].T] = window[seen]
        return template
