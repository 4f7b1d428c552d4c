"""Drawing scenes from the model that the engine scores."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from compjax.io.validation import size_text, whole_number
from compjax.scenes.evidence import frame_of, repose, window_corners
from compjax.scenes.factors import log_factor
from compjax.scenes.lattice import Lattice, Pose, lay_out
from compjax.scenes.nodes import Translator
from compjax.scenes.overlap import take
from compjax.scenes.poses import posed
from compjax.scenes.subtrees import Tree, bare_root, draw_tree
from compjax.scenes.tables import Tables, log_scale_share
from compjax.scenes.trees import Node, Parse
from compjax.templates.compiling import stage
from compjax.templates.images import MAX_SCAN_PIXELS
from compjax.templates.matching import einsum
from compjax.templates.sampling import host_generator
from compjax.templates.scanning import log_state_prior, pose_centred

_LAYOUTS = 200  # Tries at a layout that fits in the picture.
_PLACES = 2**14  # Cells looked at for each, of which the first few that fit are tried for room.
_CROWDED_TRIES = 256
_REJECTIONS = 100_000


def sample_scene(
    key: PRNGKeyArray,
    tables: Tables,
    translator: Translator,
    size: tuple[int, int],
    objects: Mapping[str, int],
    poses: tuple[Pose, ...],
) -> tuple[np.ndarray, Parse]:
    """See `Grammar.sample`."""
    rng, symbols = host_generator(key), translator.symbols
    canvas = Canvas.of_noise(rng, tables, translator, size, poses, objects)
    lattice = canvas.lattice
    numbers = {x.name: i for i, x in enumerate(symbols) if x.is_plain}
    roots = []
    for name, count in objects.items():
        for _ in range(whole_number(name, count, 0)):
            roots.append(canvas.add(numbers[name], count))
    for number, symbol in reversed(list(enumerate(symbols))):
        if symbol.may_be_root and symbol.name not in objects:
            chance = tables.symbols.p_on[number] / lattice.turns
            tries = range(rng.binomial(round(canvas.odds(number).sum()), float(chance)))
            roots += filter(None, (canvas.add_by_chance(number) for _ in tries))
    wholes = tuple(x for x in roots if symbols[numbers[x.kind]].is_object)
    clutter = tuple(x for x in roots if not symbols[numbers[x.kind]].is_object)
    return canvas.picture, Parse(wholes, clutter, canvas.taken.shape, turns=int(lattice.turns))


@dataclass(frozen=True)
class Canvas:
    """White noise, in which each terminal's window is turned to follow its template."""

    rng: np.random.Generator
    tables: Tables
    translator: Translator
    lattice: Any
    poses: tuple[Pose, ...]
    values: np.ndarray
    taken: np.ndarray

    @classmethod
    def of_noise(
        cls,
        rng: np.random.Generator,
        tables: Tables,
        translator: Translator,
        size: tuple[int, int],
        poses: tuple[Pose, ...],
        wanted: Iterable[str],
    ) -> "Canvas":
        """An empty one, if its size is sound and the grammar has the `wanted` kinds."""
        if unknown := set(wanted) - set(translator.kinds):
            raise ValueError(f"the grammar has no kind {min(unknown)!r}")
        stride, channels = translator.stride, math.prod(tables.groups[0].models.templates.shape[4:])
        shape = tuple(whole_number("each side of size", side, stride) for side in size)
        if np.prod(shape) > MAX_SCAN_PIXELS:
            raise ValueError(f"{size_text(size)} is over the limit of {MAX_SCAN_PIXELS:,} pixels")
        noise = rng.standard_normal((*np.floor_divide(shape, stride), channels), np.float32)
        lattice = lay_out(shape, poses, stride, True)
        return cls(rng, tables, translator, lattice, poses, noise, np.zeros(shape, bool))

    @property
    def picture(self) -> np.ndarray:
        """The values, with a last axis of channels only if the templates have one."""
        channels = self.tables.groups[0].models.templates.shape[4:]
        return self.values.reshape(*self.values.shape[:2], *channels)

    @property
    def cells(self) -> np.ndarray:
        """The number at each level."""
        return (self.lattice.levels.size[: len(self.poses)] // self.lattice.stride).prod(axis=1)

    def odds(self, symbol: int) -> np.ndarray:
        """Those numbers, each times the share of its `p_on` that a root has at that level."""
        spread, scales = self.tables.symbols.scale_spread[symbol], np.array(self.poses)[:, 0]
        return self.cells * np.exp(log_scale_share(spread, scales) if spread else 0, dtype=float)

    def add(self, symbol: int, count: int) -> Node:
        """One of `count` roots that were asked for, clear of the others if there is room."""
        for _ in range(_LAYOUTS if self.cells.any() else 0):
            tree, places, boxes = self._propose(symbol, _PLACES)
            if len(places) and (len(places) >= count or self.cells.min() > _PLACES):
                clear = (i for i, box in enumerate(boxes[:_CROWDED_TRIES]) if self._is_clear(box))
                index = next(clear, 0)
                return self._paint(tree, places[index], boxes[index])
        name, size = self.translator.symbols[symbol].name, size_text(self.taken.shape)
        raise ValueError(f"{size} has no room for {count} of {name!r}")

    def add_by_chance(self, symbol: int) -> Node | None:
        """A root at a random cell, unless it would leave the picture or lie on another."""
        tree, places, boxes = self._propose(symbol, 1)
        return (
            self._paint(tree, places[0], boxes[0])
            if len(places) and self._is_clear(boxes[0])
            else None
        )

    def add_at(self, kind: str, level: int, center: np.ndarray) -> Node:
        """A root at the cell of a level that is nearest to `center`. It may overhang the edge."""
        levels, symbols = self.lattice.levels, self.translator.symbols
        symbol = next(i for i, x in enumerate(symbols) if x.is_plain and x.name == kind)
        steps = np.linalg.solve(levels.matrix[level], center + 0.5 - levels.origin[level])
        place = np.floor(steps / self.lattice.stride - symbols[symbol].center_offset).astype(int)
        drawn = jax.device_get(
            _draw(self.rng.integers(2**31), self.tables, symbol, np.int64(level))
        )
        return self._paint(drawn, place, np.zeros(4, int))

    def _propose(self, symbol: int, count: int) -> tuple[Any, np.ndarray, np.ndarray]:
        """A tree at the first cell of a level; some cells that keep it inside; its box at each."""
        level = self.rng.choice(len(self.poses), p=self.odds(symbol) / self.odds(symbol).sum())
        drawn = _draw(self.rng.integers(2**31), self.tables, symbol, level)
        node = self.translator.node(
            jax.device_get(_posed(self.tables, self.lattice, *drawn)), self.poses[level]
        )
        boxes = np.array([part.box for _, part in node.walk()])
        box = np.concatenate([boxes[:, :2].min(axis=0), (boxes[:, :2] + boxes[:, 2:]).max(axis=0)])
        cells = self.rng.choice(self.cells[level], min(count, self.cells[level]), replace=False)
        levels, stride = self.lattice.levels, self.lattice.stride
        places = np.column_stack(np.divmod(cells, levels.size[level, 1] // stride))
        moved = box + np.tile(places @ levels.matrix[level].T * stride, 2)
        inside = ((moved[:, :2] > -1e-3) & (moved[:, 2:] < np.add(self.taken.shape, 1e-3))).all(1)
        return jax.device_get(drawn), places[inside], np.rint(moved[inside]).astype(int)

    def _is_clear(self, box: np.ndarray) -> bool:
        return not self.taken[box[0] : box[2], box[1] : box[3]].any()

    def _paint(self, drawn: Any, place: np.ndarray, box: np.ndarray) -> Node:
        tree, state = drawn
        tree = tree._replace(place=(tree.place + place) * (tree.symbol >= 0)[:, None])
        self.taken[box[0] : box[2], box[1] : box[3]] = True
        firsts = np.cumsum([0, *(len(group.matrices) for group in self.tables.groups)])
        for node in np.flatnonzero((tree.symbol >= 0) & (tree.symbol < firsts[-1])):
            group = int(np.searchsorted(firsts, tree.symbol[node], "right")) - 1
            where = (tree.symbol[node] - firsts[group], state[node], tree.level, tree.place[node])
            seed = self.rng.integers(2**31)
            self._turn(*jax.device_get(_pattern(seed, self.tables, self.lattice, group, *where)))
        found = jax.device_get(_posed(self.tables, self.lattice, tree, state))
        return _unscored(self.translator.node(found, self.poses[tree.level]))

    def _turn(
        self, pattern: np.ndarray, footprint: np.ndarray, first: np.ndarray, s: float
    ) -> None:
        """The window keeps its mean and its norm, as the model changes only the law of s."""
        pixels = np.argwhere(footprint > 0)
        pixels = pixels[((pixels + first >= 0) & (pixels + first < self.values.shape[:2])).all(1)]
        window, template = self.values[*(pixels + first).T], pattern[*pixels.T]
        self.values[*(pixels + first).T] = _turned(window, template, np.ones_like(window), s, np)


def _turned(window: Any, template: Any, mask: Any, s: Any, xp: Any) -> Any:
    """A window that has the correlation s with a template under a mask, and is otherwise alike."""

    def centred(values: Any) -> Any:
        return mask * (values - (mask * values).sum() / xp.maximum(mask.sum(), 1))

    def unit(values: Any) -> Any:
        return values / xp.maximum(xp.linalg.norm(values), 1e-30)

    own, along = centred(window), unit(centred(template))
    across = unit(own - (own * along).sum() * along)
    return window - own + xp.linalg.norm(own) * (s * along + xp.sqrt(1 - s * s) * across)


@stage("glue", static=("shape",))
def draw_picture(key: PRNGKeyArray, tables: Tables, lattice: Lattice, shape: tuple) -> Array:
    """White noise of (row, column, channel) with one object, as `Grammar.log_ratio` scores it.

    Unlike `sample_scene` it is pure, and lets parts overhang the edge. It is NaN if none fits.
    """
    noise_key, object_key, paint_key = jax.random.split(key, 3)
    held = lattice.held(lattice.level, lattice.corner) & lattice.used[:, None, None]

    def attempt(tries: Array) -> tuple[Array, Array, Tree, Array]:
        kind_key, cell_key, seed_key = jax.random.split(jax.random.fold_in(object_key, tries), 3)
        symbol = jax.random.categorical(kind_key, jnp.log(tables.symbols.is_object * 1.0))
        level, place = lattice.locate(jax.random.categorical(cell_key, jnp.log(held.ravel() * 1.0)))
        tree, state = _draw(jax.random.bits(seed_key), tables, symbol, level)
        tree = tree._replace(place=tree.place + place[None])
        return tries + 1, jnp.all(lattice.holds(level, tree.place) | (tree.symbol < 0)), tree, state

    _, fits, tree, state = jax.lax.while_loop(
        lambda x: ~x[1] & (x[0] < _PLACES), lambda x: attempt(x[0]), attempt(jnp.array(0))
    )

    def paint(index: int, picture: Array, node: tuple[Array, ...]) -> tuple[Array, None]:
        seed, member, state, place = node
        where = (member, state, tree.level, place)
        pattern, footprint, first, s = _pattern(seed, tables, lattice, index, *where)
        rows, columns = (first[x] + jnp.arange(footprint.shape[x]) for x in (0, 1))
        under = picture.at[rows[:, None], columns[None]]
        window = under.get(mode="fill", fill_value=jnp.nan, wrap_negative_indices=False)
        mask = (footprint[..., None] > 0) & ~jnp.isnan(window)
        mask &= (member >= 0) & (member < len(tables.groups[index].matrices))
        turned = _turned(jnp.nan_to_num(window), pattern, mask, s, jnp)
        return under.set(turned, mode="drop", wrap_negative_indices=False), None

    picture, first = jax.random.normal(noise_key, shape), 0
    seeds = jax.random.bits(paint_key, (tables.nodes,))
    for index, group in enumerate(tables.groups):
        nodes = (seeds, tree.symbol - first, state, tree.place)
        picture, _ = jax.lax.scan(partial(paint, index), picture, nodes)
        first += len(group.matrices)
    return jnp.where(fits, picture, jnp.nan)


def _unscored(node: Node) -> Node:
    return replace(node, score=0.0, parts={role: _unscored(x) for role, x in node.parts.items()})


_posed = stage("glue")(posed)


@stage("glue")
def _draw(seed: Array, tables: Tables, symbol: Array, level: Array) -> tuple[Tree, Array]:
    """A tree from the prior, and a state for each of its terminals."""
    tree_key, state_key = jax.random.split(jax.random.key(seed))
    tree = _draw_obeying(tree_key, tables, bare_root(tables, symbol, level, jnp.zeros(2, int)))
    state, first = jnp.zeros_like(tree.symbol), 0
    for group in tables.groups:
        log_priors = jax.vmap(log_state_prior)(group.models).reshape(len(group.matrices), -1)
        drawn = jax.random.categorical(
            state_key, log_priors.take(tree.symbol - first, 0, mode="clip")
        )
        state = jnp.where(tree.symbol >= first, drawn, state)
        first += len(group.matrices)
    return tree, state


def _draw_obeying(key: PRNGKeyArray, tables: Tables, root: Tree) -> Tree:
    """By rejection. If every try is refused, one of them is kept in proportion to its factor."""
    if tables.factors is None:
        return draw_tree(key, tables, None, root)[0]
    log_bound = tables.symbols.log_bound[root.symbol[0]]

    def attempt(state: Any) -> Any:
        tries, _, log_total, kept = state
        tree_key, coin_key = jax.random.split(jax.random.fold_in(key, tries))
        tree, _ = draw_tree(tree_key, tables, None, root)
        own, (accept, keep) = log_factor(tables, tree), jnp.log(jax.random.uniform(coin_key, (2,)))
        accepted, log_total = accept < own - log_bound, jnp.logaddexp(log_total, own)
        taken = accepted | (keep < own - log_total)
        kept = jax.tree.map(lambda x, y: jnp.where(taken, x, y), tree, kept)
        return tries + 1, accepted, log_total, kept

    start = (0, jnp.array(False), jnp.array(-jnp.inf, float), root)
    return jax.lax.while_loop(lambda x: ~x[1] & (x[0] < _REJECTIONS), attempt, start)[-1]


@stage("glue", static=("index",))
def _pattern(
    seed: Array,
    tables: Tables,
    lattice: Lattice,
    index: int,
    member: Array,
    state: Array,
    level: Array,
    place: Array,
) -> tuple[Array, ...]:
    """A terminal's posed template, its footprint, their first pixel, and a draw of s."""
    group, front = tables.groups[index], tables.front_end
    model, frame = take(group.models, member), frame_of(group, lattice.zooms[-1], lattice.turned)
    phase, first = window_corners(group, lattice, level, place[None], frame)
    matrix = einsum("ij,jk->ik", lattice.levels.matrix[level], group.matrices[member])
    own = repose(
        model, pose_centred(model), matrix, phase, frame, front.orientations if front else 0
    )
    pose, template = jnp.divmod(state, len(model.weights))
    footprint = own.footprints[pose, jnp.minimum(template, own.footprints.shape[1] - 1)]
    s = take(model.law, template).sample(jax.random.key(seed))
    return own.filters[pose, template], footprint, first[0], s
