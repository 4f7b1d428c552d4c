"""The exact maximum of a quadratic on the unit sphere."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from compjax.core.matching import einsum

_BISECTIONS = 60  # Enough to close the bracket to the rounding of float64.


def maximise_on_sphere(
    linear: Float[Array, " n"], quadratic: Float[Array, "n n"]
) -> Float[Array, " n"]:
    """The unit vector T that maximises V.T + T'AT, for V = `linear` and symmetric A = `quadratic`.

    This is the trust-region subproblem, solved by bisection on its secular equation.
    In A's eigenvectors T = v / (2 * (eta - a)), where eta is the one value above every eigenvalue
    that gives T length 1. If V is orthogonal to the top eigenvector there may be no such value;
    then eta is the top eigenvalue, and that eigenvector makes up the length.
    """
    eigenvalues, eigenvectors = jnp.linalg.eigh(quadratic)
    v = einsum("n,nk->k", linear, eigenvectors)
    gaps = eigenvalues[-1] - eigenvalues

    def solution(log_excess: Array) -> Array:
        return v / (2 * (jnp.exp(log_excess) + gaps))

    def bisect(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) / 2
        too_long = jnp.square(solution(middle)).sum() > 1
        return jnp.where(too_long, middle, low), jnp.where(too_long, high, middle)

    # The excess of eta over the top eigenvalue is at most |V| / 2, and may be of any order below.
    precision = jnp.finfo(v.dtype)
    high = jnp.log(jnp.maximum(jnp.linalg.norm(v), jnp.sqrt(precision.tiny)))
    _, high = jax.lax.fori_loop(0, _BISECTIONS, bisect, (high + 2 * jnp.log(precision.eps), high))
    rest = solution(high)[:-1]
    top = jnp.copysign(jnp.sqrt(jnp.maximum(1 - jnp.square(rest).sum(), 0)), v[-1])
    return einsum("nk,k->n", eigenvectors, jnp.append(rest, top))
