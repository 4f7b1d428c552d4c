"""The one log-posterior of a scene. The best parse runs it in NumPy, and the sampler in JAX."""

from typing import Any, NamedTuple

from jaxtyping import ArrayLike, Bool, Float

# Terminals divide a pixel in proportion to this power of their evidence a pixel, so it goes mostly
# to the one that explains it best. Under even division, weak parts would dilute a strong one that
# they overlap, and that part alone, as clutter, would beat its own object.
_CLAIM_POWER = 2


class Terms(NamedTuple):
    """What each brick adds to the log-posterior when it is on.

    Attributes:
        log_root: log(p_on / (1 - p_on)), if nothing names it.
        log_named: -log(1 - p_on), if something does.
        log_ratio: A terminal's log-likelihood ratio, and 0 for any other brick.
        edges: The top, left, bottom and right of a terminal's footprint; all 0 for any other.
    """

    log_root: Float[ArrayLike, " brick"]
    log_named: Float[ArrayLike, " brick"]
    log_ratio: Float[ArrayLike, " brick"]
    edges: Float[ArrayLike, "brick 4"]


def log_posterior(
    terms: Any,
    on: Bool[ArrayLike, " brick"],
    named: Bool[ArrayLike, " brick"],
    log_state: Float[ArrayLike, " brick"],
) -> Any:
    """Against the interpretation with every brick off. Bricks that are off may be left out.

    `log_state` is log P(state | on) under the backbone, plus the log-factor of the constraint.
    """
    xp = terms.log_ratio.__array_namespace__()
    prior = log_state + xp.where(named, terms.log_named, terms.log_root)
    density = xp.maximum(terms.log_ratio, 1) / _areas(terms.edges) * on
    density = density * (terms.edges[:, 2] > terms.edges[:, 0])
    claims = xp.maximum(density / xp.maximum(density.max(), 1e-30), 1e-6) ** _CLAIM_POWER * on
    return xp.where(on, prior + shares(terms.edges, claims) * terms.log_ratio, 0).sum()


def shares(edges: Any, claims: Any) -> Any:
    """The mean over each footprint of its claim, over all the claims that cover the point."""
    xp = edges.__array_namespace__()
    covers, lengths = [], []
    for axis in (0, 1):
        # The edges cut the axis into pieces that a footprint covers wholly or not at all.
        cuts = xp.sort(edges[:, axis::2].ravel())[None]
        inside = (edges[:, axis, None] <= cuts[:, :-1]) & (cuts[:, 1:] <= edges[:, axis + 2, None])
        covers.append(inside.astype(edges.dtype))
        lengths.append(xp.diff(cuts[0]))
    rows, columns = covers[0] * claims[:, None], covers[1]
    totals = rows.T @ columns
    portions = xp.outer(*lengths) / xp.where(totals > 0, totals, 1)
    return (rows @ portions * columns).sum(axis=1) / _areas(edges)


def _areas(edges: Any) -> Any:
    """Of each footprint, and 1 where there is none."""
    areas = (edges[:, 2] - edges[:, 0]) * (edges[:, 3] - edges[:, 1])
    return areas + (areas == 0)
