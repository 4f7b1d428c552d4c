"""Laws of the correlation s between a template and a window that has nothing to do with it."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from compjax.templates.laws import Law, log_one_plus

_LEAST_UNEXPLAINED = 1 - 0.999**2  # Of 1 - s^2. `bounded_sphere_null` says why.
# Of log Gamma(x + 1/2) - log Gamma(x) - log(x) / 2, in odd powers of 1 / x.
_STIRLING, _RAISED = (-1 / 8, 1 / 192, -1 / 640, 17 / 14336, -31 / 18432), 8


def gaussian_null(
    s: Float[ArrayLike, "*#batch"], n: Float[ArrayLike, "*#batch"]
) -> Float[Array, "*batch"]:
    """The Gaussian null N(0, 1 / n): the limit for white noise in windows of many values.

    Args:
        s: Normalised correlations.
        n: The number of values in a window.

    Returns:
        The log-density log p0(s), in the shape to which `s` and `n` broadcast.
    """
    n = jnp.asarray(n, float)
    return 0.5 * jnp.log(n / (2 * jnp.pi)) + _gaussian_kernel(s, n)


def sphere_null(
    s: Float[ArrayLike, "*#batch"], n: Float[ArrayLike, "*#batch"]
) -> Float[Array, "*batch"]:
    """The sphere null: the exact law of the correlation for a window of white Gaussian noise.

    Args:
        s: Normalised correlations, in [-1, 1].
        n: The number of values in a window, above 2.

    Returns:
        The log-density log p0(s), in the shape to which `s` and `n` broadcast.
    """
    s, n = jnp.asarray(s), jnp.asarray(n, float)
    return (n - 4) / 2 * (log_one_plus(s) + log_one_plus(-s)) - _log_half_beta((n - 2) / 2)


def bounded_sphere_null(
    s: Float[ArrayLike, "*#batch"], n: Float[ArrayLike, "*#batch"]
) -> Float[Array, "*batch"]:
    """`sphere_null` up to |s| = 0.999, and its tangent in s^2 from there.

    A perfect match then scores a finite amount that rounding cannot swing, and l(s) stays convex.
    """
    n = jnp.asarray(n, float)
    return _bounded_sphere_kernel(s, n) - _log_half_beta((n - 2) / 2)


def log_ratio_to_null(law: Law, null: Callable[..., Array], s: Array, n: ArrayLike) -> Array:
    """l(s) = log p(s) - log p0(s), for windows of `n` values. All the arrays broadcast."""
    return law.log_prob(s) - null(s, n)


def _log_half_beta(b: Array) -> Array:
    """log B(1/2, b), to 1e-12. JAX's `betaln` is slow to compile and to run.

    The recurrence of the gamma function raises b until Stirling's series serves.
    """
    x, steps = b + _RAISED, math.prod(1 + 0.5 / (b + k) for k in range(_RAISED))
    series = sum(term * (1 / x) ** (2 * k + 1) for k, term in enumerate(_STIRLING))
    return jnp.log(steps * jnp.sqrt(math.pi / x)) - series


def _gaussian_kernel(s: ArrayLike, n: Array) -> Array:
    return -0.5 * n * jnp.square(s)


def _bounded_sphere_kernel(s: ArrayLike, n: Array) -> Array:
    unexplained = 1 - jnp.square(s)
    held = jnp.maximum(unexplained, _LEAST_UNEXPLAINED)
    return (n - 4) / 2 * (jnp.log(held) + (unexplained - held) / _LEAST_UNEXPLAINED)


NULLS = {"gaussian": gaussian_null, "sphere": bounded_sphere_null, "natural": bounded_sphere_null}
# Each log-density less its value at s = 0, which is the costly part.
KERNELS = dict.fromkeys(NULLS, _bounded_sphere_kernel) | {"gaussian": _gaussian_kernel}
