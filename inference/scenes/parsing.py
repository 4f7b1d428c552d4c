"""The best parse of a picture or of a batch: the calls that users make, around `search.py`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from compjax.core.chunking import padded_length
from compjax.core.compiling import is_eager, runs_at_once, side_by_side, stage
from compjax.core.images import Images, Picture, check_maskable_picture
from compjax.core.poses import Pose
from compjax.core.pytrees import take
from compjax.inference.scenes.coarse import CoarseToFine
from compjax.inference.scenes.search import (
    FIRST_CAPACITY,
    Roots,
    as_parse,
    search_evidence,
    search_limits,
    with_enough_capacity,
)
from compjax.io.validation import whole_number
from compjax.scenes import Grammar, Parse
from compjax.scenes.chart.lattice import Lattice, Rotations
from compjax.scenes.chart.pictures import Seen, as_batches, on_lattice, prepared
from compjax.scenes.chart.terminals import score_terminals
from compjax.scenes.chart.tiling import tiles_at_once
from compjax.scenes.writing.tables import Tables

_ROOMY_TILES = 256  # On more, the spare maps of a small grammar cost more than compiling does.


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
    _roots: Roots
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
        threshold: What an object must gain over the background, and over its own parts as clutter.
            Below 0 it finds more, as if they were commoner.
        n_objects: The number of objects in each picture, if it is known.

    Returns:
        Arrays with a leading axis of pictures. `.unstack(grammar)` turns them into trees.

    Examples:
        >>> digits, labels = cj.datasets.digits()
        >>> seven = cj.TemplateMixture.from_templates(digits[labels == 7][:1, 6:26, 4:24])
        >>> grammar = cj.Grammar({"seven": cj.Terminal(seven)})
        >>> picture = np.pad(digits[labels == 7][0], [(4, 8), (30, 32)])
        >>> found = jax.jit(inference.best_parses)(grammar, np.stack([picture, 0 * picture]))
        >>> found.n_objects.tolist()
        [1, 0]
    """
    whole_number("max_objects", max_objects)
    (_, batch), *others = as_batches(pictures, grammar.viewer)
    if others:
        raise ValueError("the pictures differ in size; pass those of each size together")
    poses, shape = grammar.poses(scales, rotations, mirror), batch.shape[1:3]
    lattice, buffers = grammar.lattice(shape, poses), prepared(grammar.viewer, batch)
    limits = search_limits(threshold, n_objects, len(batch))
    tables = grammar.roomy_tables if len(lattice.level) <= _ROOMY_TILES else grammar.tables
    inputs = buffers, *limits
    # A batch needs a program of its own, and gains only where one picture leaves the device idle.
    at_once = max(tiles_at_once() // len(lattice.level), 1)
    if len(batch) == 1 or (at_once == 1 and is_eager(tables, inputs)):
        has_few = n_objects is None and max_objects <= FIRST_CAPACITY
        may_skip = has_few and runs_at_once(tables, inputs)
        coarse = CoarseToFine.of(grammar, poses, lattice) if may_skip else None

        def search(picture: Seen, least: Any, count: Any) -> tuple[Roots, Array]:
            whole = partial(side_by_side, _search_picture, tables, lattice, picture, least, count)
            return (coarse and coarse.search(picture, least, max_objects)) or whole(max_objects)

        found = _stacked([search(*take(inputs, i)) for i in range(len(batch))])
    else:
        width = at_once if is_eager(tables, inputs) else len(batch)  # Or sharding would be lost.
        found = _search_batch(tables, lattice, inputs, max_objects=max_objects, width=width)
    names = tuple(grammar.kinds)
    kind_of = np.array([names.index(symbol.name) for symbol in grammar.symbols])
    kind_of = np.resize(kind_of, len(tables.symbols.kind))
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
        image: Rows and columns, and perhaps channels. Masked pixels of a NumPy masked array give no
            evidence.
        scales: The sizes to look for, relative to the grammar's own.
        threshold: What an object must gain over the background, and over its own parts as clutter.
            Below 0 it finds more, as if they were commoner.
        rotations: The angles to look for, in degrees anticlockwise, or "any" for the whole circle.
        mirror: Whether to look for mirror images too. The angles and mirror images share each
            `p_on`, so a wider search asks for more evidence.
        n_objects: The number of objects, if it is known. So many are found, whatever they score.

    Returns:
        The objects, best first, and the clutter.

    Examples:
        >>> digits, labels = cj.datasets.digits()
        >>> seven = cj.TemplateMixture.from_templates(digits[labels == 7][:1, 6:26, 4:24])
        >>> grammar = cj.Grammar({"seven": cj.Terminal(seven)})
        >>> picture = np.pad(digits[labels == 7][0], [(4, 8), (30, 32)])
        >>> (found,) = inference.parse(grammar, picture).objects
        >>> found.kind, found.center
        ('seven', (19.5, 43.5))
    """
    grammar.viewer.refuse_files(image)
    picture = check_maskable_picture(image, scales, grammar.viewer.image_channels)
    options: Any = {"rotations": rotations, "mirror": mirror, "n_objects": n_objects}
    return parse_batch(grammar, picture[None], scales, threshold=threshold, **options)[0]


def parse_batch(
    grammar: Grammar, pictures: Images, scales: Sequence[float], **options: Any
) -> list[Parse]:
    """`parse` for several pictures. Those of one size go through `best_parses` together."""
    parses: dict[int, Parse] = {}
    for indices, batch in as_batches(pictures, grammar.viewer):
        check_maskable_picture(batch[0], scales, batch.shape[-1])  # For the limits on size.
        # A whole batch compiles for each length, so few lengths are used.
        length = len(batch) if runs_at_once(batch) else padded_length(len(batch))
        filled = batch[np.arange(length) % len(batch)]
        found = with_enough_capacity(partial(best_parses, grammar, filled, scales), **options)
        parses.update(zip(indices.tolist(), found.unstack(grammar), strict=False))
    return [parses[index] for index in sorted(parses)]


def _search_picture(
    tables: Tables,
    lattice: Lattice,
    picture: Seen,
    threshold: Any,
    n_objects: Any,
    max_objects: int,
) -> tuple[Roots, Array]:
    """Each stage is compiled by itself, so that a change of one shape redoes the fewest."""
    evidence = score_terminals(tables, on_lattice(tables.front_end, picture, lattice), lattice)
    return search_evidence(tables, lattice, evidence, threshold, n_objects, max_objects)


@stage("loops", static=("max_objects", "width"))
def _search_batch(
    tables: Tables, lattice: Lattice, batch: Any, max_objects: int, width: int
) -> Any:
    """`width` pictures at a time."""

    def search(own: Any) -> Any:
        picture, least, count = own
        return _search_picture(tables, lattice, picture, least, count, max_objects)

    is_whole = width >= len(batch[-1])
    return jax.vmap(search)(batch) if is_whole else jax.lax.map(search, batch, batch_size=width)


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
