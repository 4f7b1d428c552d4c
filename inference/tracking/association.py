"""Data association: which object, if any, each site of a frame shows.

A *site* is a group of rival detections of one thing. Each object is at one site at most, and each
site shows one object at most.
"""

import jax
import jax.numpy as jnp
from jax.nn import logsumexp
from jaxtyping import Array, Float, Int

from compjax.core.logs import IMPOSSIBLE, safe_log

_ITERATIONS = 8  # Of belief propagation. More would sharpen a close contest, at a cost in time.


def sum_by_site(
    log_values: Float[Array, " detection"], site: Int[Array, " detection"]
) -> Float[Array, " site"]:
    """The log-sum-exp over the detections of each site."""
    top = jnp.maximum(jax.ops.segment_max(log_values, site, len(site)), IMPOSSIBLE)
    return top + safe_log(jax.ops.segment_sum(jnp.exp(log_values - top[site]), site, len(site)))


def associate(
    log_odds: Float[Array, "slot site"], log_births: Float[Array, " site"]
) -> tuple[Float[Array, "slot site"], Float[Array, " site"]]:
    """Loopy belief propagation for the marginal associations (Williams and Lau, 2014).

    Args:
        log_odds: Those of each object being at each site, against its being at none.
        log_births: Those of a new object at each site.

    Returns:
        The log-message from each site to each object, which is the probability that no rival takes
        the site; and the log-probability that no existing object does, for a birth there.
    """
    log_birth_or_clutter = jax.nn.softplus(log_births)[None]

    def exchange(_: int, messages: tuple[Array, Array]) -> tuple[Array, Array]:
        to_objects = messages[0]
        to_sites = log_odds - jax.nn.softplus(_log_sum_of_others(log_odds + to_objects, 1))
        return -jnp.logaddexp(log_birth_or_clutter, _log_sum_of_others(to_sites, 0)), to_sites

    start = jnp.broadcast_to(-log_birth_or_clutter, log_odds.shape), log_odds
    to_objects, to_sites = jax.lax.fori_loop(0, _ITERATIONS, exchange, start)
    return to_objects, -jax.nn.softplus(logsumexp(to_sites, axis=0))


def _log_sum_of_others(values: Array, axis: int) -> Array:
    """Leave-one-out log-sum-exp."""
    # The largest term may be hundreds of nats above the rest, so it is masked and not subtracted.
    is_top = jax.nn.one_hot(values.argmax(axis), values.shape[axis], axis=axis) > 0
    total = logsumexp(values, axis, keepdims=True)
    rest = logsumexp(jnp.where(is_top, IMPOSSIBLE, values), axis, keepdims=True)
    share = jnp.minimum(jnp.exp(values - total), 0.5)
    return jnp.where(is_top, rest, total + jnp.log1p(-share))
