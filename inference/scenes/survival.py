"""The engine's proposals as a small explicit system of bricks, for `SubtreeMoves` to sample."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from compjax.core.images import Picture
from compjax.core.logs import possible
from compjax.core.pytrees import take
from compjax.inference.scenes.proposals import find_peaks, search_peaks, thinned
from compjax.inference.scenes.selection import select
from compjax.io.validation import whole_number
from compjax.scenes import Grammar
from compjax.scenes.posterior import interpretation as posterior
from compjax.scenes.posterior.overlap import Claims
from compjax.scenes.survey import survey

MAX_ROOTS = 4096


@dataclass(frozen=True, eq=False)
class Scene:
    """Surviving roots. In an interpretation x, x[root] is 0 for off, or names one of its trees.

    Attributes:
        names: Each root, as KIND@ROW,COLUMN by its cell, and xSCALE if that is not 1.
        claims: Its trees, best first. Those that it lacks have an impossible score.
        best: The best interpretation that the engine finds among them.
    """

    names: tuple[str, ...]
    claims: Claims
    best: Int[np.ndarray, " root"]

    def log_posterior(self, x: Int[ArrayLike, " root"]) -> Float[Array, ""]:
        """That of an interpretation."""
        x, claims = jnp.asarray(x), jax.tree.map(jnp.asarray, self.claims)
        return posterior.log_posterior(take(claims, (jnp.arange(len(x)), x - 1)), x > 0)

    def __repr__(self) -> str:
        return f"Scene({len(self.names):,} roots, {np.sum(possible(self.claims.score)):,} trees)"


def survivors(
    grammar: Grammar,
    image: Picture,
    scales: Sequence[float] = (1.0,),
    *,
    threshold: float = -6.0,
    slack: float = 0.0,
    beam: int = 3,
    max_roots: int = MAX_ROOTS,
) -> Scene:
    """Prune a picture's interpretations to the roots that could matter, each with its best trees.

    With a `threshold` of -inf, an infinite `slack` and a wide `beam`, nothing is left out.
    `sample_parses` needs no such pruning.

    Args:
        grammar: The prior.
        image: Rows and columns, and perhaps channels.
        scales: The sizes to look for, relative to the grammar's own.
        threshold: The least coarse log-odds with which a brick survives as a root.
        slack: How far a root may fall short of the best of its neighbours.
        beam: The most trees to keep for each root.
        max_roots: The most roots to keep of each kind at each scale.

    Returns:
        A target for `SubtreeMoves`.
    """
    poses, tables = grammar.poses(scales, (0.0,), False), grammar.tables
    _, lattice, _, evidence = survey(grammar, image, poses)
    cells = (lattice.levels.size[: len(poses)] // grammar.stride).prod(axis=1)
    most = len(tables.roots) * np.minimum(cells, whole_number("max_roots", max_roots)).sum()
    room = 1 << int(most).bit_length()
    chart, peaks = find_peaks(
        tables,
        lattice,
        evidence.log_ratio,
        threshold,
        n_objects=0,
        clutter_threshold=threshold,
        slack=slack,
        room=room,
    )
    peaks = thinned(lattice, peaks, max_roots, room)
    found = search_peaks(chart, peaks, keep=whole_number("beam", beam), beam=beam)
    trees, claims = jax.tree.map(
        lambda x: np.reshape(x, (-1, beam, *x.shape[1:])), jax.device_get(found[:2])
    )

    kept = np.flatnonzero(possible(claims.score[:, 0]))
    names = []
    for root in (take(trees, (index, 0)) for index in kept):
        (row, column), scale = root.place[0], poses[root.level].scale
        name = f"{grammar.symbols[root.symbol[0]].name}@{row},{column}"
        names.append(name if scale == 1 else f"{name}x{scale:g}")
    claims = take(claims, kept)
    flat = jax.tree.map(lambda x: x.reshape(len(kept) * beam, *x.shape[2:]), claims)
    on = select(flat, tables.symbols.is_object[flat.root[:, 0]], 0.0) if len(kept) else np.zeros(0)
    best = np.reshape(on, (-1, beam)).astype(int) @ np.arange(1, beam + 1)  # 0 is off.
    return Scene(tuple(names), claims, best)
