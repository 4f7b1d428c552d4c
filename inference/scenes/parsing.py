"""The best parse: front end, score maps, chart, proposed trees, and a choice among those."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from compjax.inference.fit import FitWarning
from compjax.inference.scenes.proposals import Proposals, find_peaks, search_peaks
from compjax.inference.scenes.selection import ANY_NUMBER, select
from compjax.io.validation import whole_number
from compjax.scenes import Grammar, Parse
from compjax.scenes.evidence import Evidence, score_terminals, view
from compjax.scenes.lattice import Lattice, Pose, Rotations, count_turns
from compjax.scenes.overlap import take
from compjax.scenes.pictures import as_batches, engine_input
from compjax.scenes.poses import PosedTree, likeliest_poses
from compjax.scenes.posterior import interpret
from compjax.scenes.tables import Tables
from compjax.templates.compiling import runs_at_once, side_by_side, stage
from compjax.templates.images import Images, Picture, check_picture

MAX_OBJECTS = 2048

_FIRST_ROOM = 32
_CLUTTER_PER_OBJECT = 4
_PEAKS_PER_OBJECT, _LEAST_PEAKS = 64, 2048
_TREES_PER_PEAK = 2


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Parses:
    """The best parse of each picture, as arrays. Objects come best first, and unused slots last.

    Attributes:
        n_objects: How many slots are in use.
        kind: Each object's kind, by its position in `kinds`; -1 in an unused slot.
        score: What it adds to the log-posterior of the objects before it.
        center: Its row and column.
        scale: Its size, relative to the grammar's own.
        rotation: Degrees anticlockwise.
        mirrored: Whether it is mirrored.
        log_posterior: That of the objects and the clutter, against a picture of background alone.
        complete: False if `max_objects` left too little room for the parse or for its search.
        kinds: The names of the grammar's kinds.
    """

    n_objects: Int[Array, " picture"]
    kind: Int[Array, "picture slot"]
    score: Float[Array, "picture slot"]
    center: Float[Array, "picture slot 2"]
    scale: Float[Array, "picture slot"]
    rotation: Float[Array, "picture slot"]
    mirrored: Bool[Array, "picture slot"]
    log_posterior: Float[Array, " picture"]
    complete: Bool[Array, " picture"]
    _roots: "Roots"
    kinds: tuple[str, ...] = field(metadata={"static": True})
    _poses: tuple[Pose, ...] = field(metadata={"static": True})
    _shape: tuple[int, ...] = field(metadata={"static": True})

    def unstack(self, grammar: Grammar) -> list[Parse]:
        """Turn the arrays into trees of nodes.

        Args:
            grammar: The one that `best_parses` was given.

        Returns:
            Each picture's parse, with parts and clutter, as `parse` gives it.
        """
        roots = jax.device_get(self._roots)
        return [
            as_parse(grammar, take(roots, i), self._poses, self._shape)
            for i in range(len(roots.on))
        ]

    def __repr__(self) -> str:
        return f"Parses(shape {np.shape(self.score)})"


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Roots:
    """The trees of one interpretation, each with what it adds to those before it."""

    posed: PosedTree
    on: Bool[Array, " root"]
    gain: Float[Array, " root"]


def best_parses(
    grammar: Grammar,
    pictures: Images,
    scales: Sequence[float] = (1.0,),
    *,
    rotations: Rotations = (0.0,),
    mirror: bool = False,
    max_objects: int = 8,
    threshold: ArrayLike = 0.0,
    n_objects: ArrayLike | None = None,
) -> Parses:
    """Find the best parse of each picture of a batch. It is pure, and works under jit and vmap.

    Args:
        grammar: The prior.
        pictures: All of one size, as (picture, row, column) and perhaps channels.
        scales: The sizes to look for, relative to the grammar's own. Static.
        rotations: The angles to look for, in degrees anticlockwise, or "any". Static.
        mirror: Whether to look for mirror images too. Static.
        max_objects: The room for objects. Clutter has four times as much. Static.
        threshold: The least score of an object. Below 0 it finds more, as if they were commoner.
        n_objects: The number of objects in each picture, if it is known.

    Returns:
        Arrays with a leading axis of pictures. `.unstack(grammar)` turns them into trees.
    """
    whole_number("max_objects", max_objects)
    (_, batch), *others = as_batches(pictures, grammar.viewer)
    if others:
        raise ValueError("the pictures differ in size; pass those of each size together")
    poses, shape = grammar.poses(scales, rotations, mirror), batch.shape[1:3]
    lattice, buffers = grammar.lattice(shape, poses), engine_input(grammar.front_end, batch)
    limits = search_limits(threshold, n_objects, len(batch))
    tables, inputs = grammar.tables, (buffers, *limits)
    # On one CPU a batch runs no faster than its pictures in turn, and needs a program of its own.
    if len(batch) == 1 or runs_at_once(tables, inputs):
        each = [(tables, lattice, *take(inputs, i), max_objects) for i in range(len(batch))]
        found = _stacked([side_by_side(_search_picture, *arguments) for arguments in each])
    else:
        found = _search_batch(tables, lattice, *inputs, max_objects=max_objects)
    names = tuple(grammar.kinds)
    kind_of = np.array([names.index(symbol.name) for symbol in grammar.symbols])
    summary = _summary(lattice, kind_of, *found, max_objects=max_objects)
    return Parses(**summary, _roots=found[0], kinds=names, _poses=poses, _shape=shape)


def parse(
    grammar: Grammar,
    image: Picture,
    scales: Sequence[float] = (1.0,),
    *,
    threshold: float = 0,
    rotations: Rotations = (0.0,),
    mirror: bool = False,
    n_objects: int | None = None,
) -> Parse:
    """Find the most probable interpretation of a picture: any number of objects, and clutter.

    Args:
        grammar: The prior.
        image: Rows and columns, and perhaps channels.
        scales: The sizes to look for, relative to the grammar's own.
        threshold: The least score of an object. Below 0 it finds more, as if they were commoner.
        rotations: The angles to look for, in degrees anticlockwise, or "any" for the whole circle.
        mirror: Whether to look for mirror images too.
        n_objects: The number of objects, if it is known. So many are found, whatever they score.

    Returns:
        The objects, best first, and the clutter.
    """
    picture, sizes = check_picture(image, scales, channels=grammar.viewer.image_channels)
    options: Any = {"rotations": rotations, "mirror": mirror, "n_objects": n_objects}
    return parse_batch(grammar, picture[None], sizes, threshold=threshold, **options)[0]


def parse_batch(
    grammar: Grammar, pictures: Images, scales: Sequence[float], **options: Any
) -> list[Parse]:
    """`parse` for several pictures. Those of one size go through `best_parses` together."""
    parses: dict[int, Parse] = {}
    for indices, batch in as_batches(pictures, grammar.viewer):
        check_picture(batch[0], scales, channels=batch.shape[-1])  # For the limits on size.
        # An accelerator compiles for each length of batch, so few lengths are used.
        length = len(batch) if runs_at_once(batch) else 1 << (len(batch) - 1).bit_length()
        filled = batch[np.arange(length) % len(batch)]
        found = with_enough_room(partial(best_parses, grammar, filled, scales), **options)
        parses.update(zip(indices.tolist(), found.unstack(grammar), strict=False))
    return [parses[index] for index in sorted(parses)]


def with_enough_room(
    search: Any, *, threshold: float = 0, n_objects: int | None = None, **options: Any
) -> Any:
    """Call a search with more and more room, until its result is complete."""
    if not np.isfinite(threshold):
        raise ValueError(f"threshold must be a finite number, not {threshold}")
    if n_objects is not None and whole_number("n_objects", n_objects, 0) > MAX_OBJECTS:
        raise ValueError(f"{n_objects:,} objects are over the limit of {MAX_OBJECTS:,}")
    room = _FIRST_ROOM
    while True:
        if room >= (n_objects or 0):
            found = search(max_objects=room, threshold=threshold, n_objects=n_objects, **options)
            if np.all(found.complete) or room >= MAX_OBJECTS:
                break
        room *= 4
    if not np.all(found.complete):
        message = f"the search ran out of room at {MAX_OBJECTS:,} objects, and kept the best"
        warnings.warn(
            f"{message}; crop the picture, or raise the threshold", FitWarning, stacklevel=4
        )
    if (fewest := int(np.min(found.n_objects))) < (n_objects or 0):
        raise ValueError(f"the picture has room for only {fewest} of the {n_objects} objects")
    return found


def as_parse(
    grammar: Grammar, roots: Any, poses: tuple[Pose, ...], shape: tuple[int, ...]
) -> Parse:
    """Roots on the host, as nodes."""
    found: dict[bool, list] = {True: [], False: []}
    for index in np.flatnonzero(roots.on).tolist():
        posed = take(roots.posed, index)
        node = grammar.translator.node(posed, poses[posed.tree.level])
        object.__setattr__(node, "score", float(roots.gain[index]))
        found[grammar.symbols[posed.tree.symbol[0]].is_object].append(node)
    objects, clutter = (
        tuple(sorted(found[x], key=lambda node: -node.score)) for x in (True, False)
    )
    total = sum(node.score for node in (*objects, *clutter))
    return Parse(objects, clutter, shape, float(total), count_turns(poses))


def search_evidence(
    tables: Tables,
    lattice: Lattice,
    evidence: Evidence,
    threshold: Any,
    n_objects: Any,
    max_objects: int,
) -> tuple[Roots, Array]:
    """The best roots for one picture's evidence, and whether all had room."""
    room = max(_PEAKS_PER_OBJECT * max_objects, _LEAST_PEAKS)
    chart, peaks = find_peaks(tables, lattice, evidence.log_ratio, threshold, n_objects, room=room)
    proposals = search_peaks(chart, peaks, keep=_TREES_PER_PEAK)
    is_object = tables.symbols.is_object
    trees, on, gains, complete = _choose(is_object, proposals, threshold, n_objects, max_objects)
    return Roots(likeliest_poses(chart, evidence.state, trees), on, gains), complete


def _search_picture(
    tables: Tables,
    lattice: Lattice,
    picture: Array,
    threshold: Any,
    n_objects: Any,
    max_objects: int,
) -> tuple[Roots, Array]:
    """Each stage is compiled by itself, so that a change of one shape redoes the fewest."""
    evidence = score_terminals(tables, view(tables.front_end, picture, lattice), lattice)
    return search_evidence(tables, lattice, evidence, threshold, n_objects, max_objects)


@stage("loops", static=("max_objects",))
def _search_batch(tables: Tables, lattice: Lattice, *batched: Array, max_objects: int) -> Any:
    return jax.vmap(partial(_search_picture, tables, lattice, max_objects=max_objects))(*batched)


@stage("glue", static=("max_objects",))
def _choose(
    objects: Bool[Array, " symbol"],
    proposals: Proposals,
    threshold: Array,
    n_objects: Array,
    max_objects: int,
) -> tuple[Any, ...]:
    """The best objects and then the best clutter, which are on, their gains, and if all fit."""
    trees, claims, complete = proposals
    is_object = objects[trees.symbol[:, 0]]
    on = select(claims, is_object, threshold, n_objects, trees.level)
    ranked = [
        jax.lax.top_k(jnp.where(on & wanted, claims.score, -jnp.inf), room)
        for wanted, room in (
            (is_object, max_objects),
            (~is_object, _CLUTTER_PER_OBJECT * max_objects),
        )
    ]
    scores, order = map(jnp.concatenate, zip(*ranked, strict=True))
    kept = scores > -jnp.inf
    _, gains = interpret(take(claims, order), kept)

    return take(trees, order), kept, gains, complete & (kept.sum() == on.sum())


@stage("glue", static=("max_objects",))
def _summary(
    lattice: Lattice, kind_of: Array, roots: Roots, complete: Array, max_objects: int
) -> Any:
    """The public arrays of `Parses`."""

    def one(roots: Roots) -> dict[str, Array]:
        gain = jnp.where(roots.on, roots.gain, -jnp.inf)[:max_objects]
        objects = take(roots, jax.lax.top_k(gain, max_objects)[1])
        on, level, posed = objects.on, take(lattice.levels, objects.posed.tree.level), objects.posed
        fine_turn = jnp.where(level.mirrored, -1, 1) * posed.fine_rotation[:, 0]
        return {
            "n_objects": on.sum(),
            "kind": jnp.where(on, kind_of[posed.tree.symbol[:, 0]], -1),
            "score": objects.gain,
            "center": jnp.where(on[:, None], posed.center[:, 0], 0),
            "scale": jnp.where(on, level.scale * posed.fine_scale[:, 0], 0),
            "rotation": jnp.where(on, level.rotation + fine_turn, 0),
            "mirrored": on & level.mirrored,
            "log_posterior": roots.gain.sum(),
        }

    return jax.vmap(one)(roots) | {"complete": complete}


@stage("glue")
def _stacked(found: list[Any]) -> Any:
    return jax.tree.map(lambda *x: jnp.stack(x), *found)


def search_limits(threshold: Any, n_objects: Any, count: int) -> tuple[Any, Any]:
    """The threshold and the number of objects for each of `count` pictures."""

    def each(value: Any, dtype: type) -> Any:
        xp: Any = jnp if isinstance(value, jax.Array) else np
        return xp.broadcast_to(xp.asarray(value, jnp.result_type(dtype)), (count,))

    return each(threshold, float), each(ANY_NUMBER if n_objects is None else n_objects, int)
