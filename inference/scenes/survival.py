"""The engine's proposals as a small explicit system of bricks, for `SubtreeMoves` to sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from compjax.inference.scenes.proposals import propose
from compjax.inference.scenes.selection import select
from compjax.scenes import Grammar, posterior
from compjax.scenes.evidence import score_terminals, view
from compjax.scenes.overlap import Claims, take
from compjax.scenes.pictures import as_batches, padded
from compjax.templates.poses import whole_number
from compjax.templates.scanning import check_picture
from compjax.templates.scoring import IMPOSSIBLE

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
        return f"Scene({len(self.names):,} roots, {np.sum(self.claims.score > IMPOSSIBLE / 1e6):,} trees)"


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
    """The roots that could matter in a picture, each with its best trees.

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
    picture, sizes = check_picture(image, scales)
    ((_, batch),) = as_batches(picture[None], grammar.viewer)
    poses, tables = grammar.poses(sizes, (0.0,), False), grammar.tables
    lattice = grammar.lattice(picture.shape[:2], poses)
    evidence = score_terminals(tables, view(tables, padded(batch)[0], lattice), lattice)
    cells = (lattice.levels.size[: len(poses)] // grammar.stride).prod(axis=1)
    most = len(tables.roots) * np.minimum(cells, whole_number("max_roots", max_roots)).sum()
    room: Any = {"peaks": 1 << int(most).bit_length(), "keep": whole_number("beam", beam), "beam": beam}
    least = max(threshold, IMPOSSIBLE / 1e9)
    _, found = propose(tables, lattice, evidence.log_ratio, least, least, 0, slack, **room)
    trees, claims = jax.tree.map(lambda x: np.reshape(x, (-1, beam, *x.shape[1:])), jax.device_get(found[:2]))

    symbol, level, place = trees.symbol[:, 0, 0], trees.level[:, 0], trees.place[:, 0, 0]
    real, group = claims.score[:, 0] > IMPOSSIBLE / 1e6, symbol * len(poses) + level
    first = [np.flatnonzero(real & (group == x))[:max_roots] for x in np.unique(group)]
    kept = np.sort(np.concatenate(first))
    names = tuple(
        "{}@{},{}".format(grammar.symbols[symbol[i]].name, *place[i]) + f"x{sizes[level[i]]:g}" * (sizes[level[i]] != 1)
        for i in kept
    )
    claims = take(claims, kept)
    flat = jax.tree.map(lambda x: x.reshape(len(kept) * beam, *x.shape[2:]), claims)
    on = select(flat, tables.symbols.is_object[flat.root[:, 0]], 0.0) if len(kept) else np.zeros(0)
    return Scene(names, claims, np.reshape(on, (-1, beam)) @ np.arange(1, beam + 1))
