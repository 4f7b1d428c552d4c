"""The one log-posterior of a scene. The best parse runs it in NumPy, and the sampler in JAX."""

from typing import Any, NamedTuple

from jaxtyping import ArrayLike, Bool, Float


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
    return xp.where(on, prior + shares(terms.edges, on) * terms.log_ratio, 0).sum()


def shares(edges: Any, on: Any) -> Any:
    """The mean over each footprint of 1 / the number of on footprints that cover the point."""
    xp = edges.__array_namespace__()
    covers, lengths = [], []
    for axis in (0, 1):
        # The edges cut the axis into pieces that a footprint covers wholly or not at all.
        cuts = xp.sort(edges[:, axis::2].ravel())[None]
        inside = (edges[:, axis, None] <= cuts[:, :-1]) & (cuts[:, 1:] <= edges[:, axis + 2, None])
        covers.append((inside & on[:, None]).astype(edges.dtype))
        lengths.append(xp.diff(cuts[0]))
    rows, columns = covers
    portions = xp.outer(*lengths) / xp.maximum(rows.T @ columns, 1)
    areas = (edges[:, 2] - edges[:, 0]) * (edges[:, 3] - edges[:, 1])
    return (rows @ portions * columns).sum(axis=1) / xp.where(areas > 0, areas, 1)
