"""Drawing scenes from the model that the engine scores."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from compjax.core.compiling import stage
from compjax.core.logs import possible
from compjax.core.poses import Pose
from compjax.core.randomness import host_generator
from compjax.io.validation import whole_number
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.subtrees import Tree
from compjax.scenes.drawing.canvas import Canvas
from compjax.scenes.drawing.painting import draw_from_prior, terminal_pattern, with_correlation
from compjax.scenes.likelihood import log_roots
from compjax.scenes.results.nodes import Parse
from compjax.scenes.results.translator import Translator
from compjax.scenes.writing.symbols import plain_symbols
from compjax.scenes.writing.tables import Tables

_MAX_TRIES = 2**14  # At an object whose bricks all lie on the lattice.


def sample_scene(
    key: PRNGKeyArray,
    tables: Tables,
    translator: Translator,
    size: tuple[int, int],
    objects: Mapping[str, int],
    poses: tuple[Pose, ...],
    overhang: bool,
) -> tuple[np.ndarray, Parse]:
    """See `Grammar.sample`."""
    rng, symbols = host_generator(key), translator.symbols
    canvas = replace(
        Canvas.of_noise(rng, tables, translator, size, poses, objects), overhang=overhang
    )
    lattice = canvas.lattice
    numbers = plain_symbols(symbols)
    roots = []
    for name, count in objects.items():
        for _ in range(whole_number(name, count, 0)):
            roots.append(canvas.add(numbers[name], count))
    for number, symbol in reversed(list(enumerate(symbols))):
        if symbol.is_root and symbol.name not in objects:
            chance = tables.symbols.p_on[number] / lattice.turns
            tries = range(rng.binomial(round(canvas.level_weights(number).sum()), float(chance)))
            roots += filter(None, (canvas.add_by_chance(number) for _ in tries))
    wholes = tuple(x for x in roots if symbols[numbers[x.kind]].is_object)
    clutter = tuple(x for x in roots if not symbols[numbers[x.kind]].is_object)
    return canvas.picture, Parse(wholes, clutter, canvas.taken.shape, turns=int(lattice.turns))


@stage("glue", static=("shape",))
def draw_picture(key: PRNGKeyArray, tables: Tables, lattice: Lattice, shape: tuple) -> Array:
    """White noise of (row, column, channel) with one object, as `Grammar.log_ratio` scores it.

    Unlike `sample_scene` it is pure. It is NaN if none fits.
    """
    noise_key, object_key, paint_key = jax.random.split(key, 3)
    roots = log_roots(tables, lattice, lattice.valid)
    running = jnp.cumsum(jnp.exp(roots).ravel())

    def attempt(tries: Array) -> tuple[Array, Array, Tree, Array]:
        root_key, seed_key = jax.random.split(jax.random.fold_in(object_key, tries))
        root = jnp.searchsorted(running, (1 - jax.random.uniform(root_key)) * running[-1])
        symbol, cell = jnp.divmod(root, roots[0].size)
        level, place = lattice.locate(cell)
        tree, state = draw_from_prior(jax.random.bits(seed_key), tables, symbol, level)
        tree = tree._replace(place=tree.place + place[None])
        fits = jnp.all(lattice.holds(level, tree.place) | (tree.symbol < 0))
        return tries + 1, fits & possible(roots.ravel()[root]), tree, state

    _, fits, tree, state = jax.lax.while_loop(
        lambda x: ~x[1] & (x[0] < _MAX_TRIES), lambda x: attempt(x[0]), attempt(jnp.array(0))
    )

    def paint(index: int, picture: Array, node: tuple[Array, ...]) -> tuple[Array, None]:
        seed, member, state, place = node
        where = (member, state, tree.level, place)
        pattern, footprint, first, s = terminal_pattern(seed, tables, lattice, index, *where)
        rows, columns = (first[x] + jnp.arange(footprint.shape[x]) for x in (0, 1))
        under = picture.at[rows[:, None], columns[None]]
        window = under.get(mode="fill", fill_value=jnp.nan, wrap_negative_indices=False)
        mask = (footprint[..., None] > 0) & ~jnp.isnan(window)
        mask &= (member >= 0) & (member < len(tables.groups[index].matrices))
        turned = with_correlation(jnp.nan_to_num(window), pattern, mask, s, jnp)
        return under.set(turned, mode="drop", wrap_negative_indices=False), None

    picture = jax.random.normal(noise_key, shape)
    seeds = jax.random.bits(paint_key, (tables.nodes,))
    for index, (first, _) in enumerate(tables.group_spans):
        nodes = (seeds, tree.symbol - first, state, tree.place)
        picture, _ = jax.lax.scan(partial(paint, index), picture, nodes)
    return jnp.where(fits, picture, jnp.nan)
