"""Laws of the correlation s between a window and the template that made it."""

from dataclasses import dataclass
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import digamma, gammaln, polygamma
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from compjax.io.schema import check_finite, check_shape
from compjax.io.storage import storable
from compjax.io.validation import check_key

_NEWTON_STEPS = 12  # A fixed count suits jit, and both fits start from a close guess.
_SMALL_RATE = 0.1  # Below this, coth(rate) and 1 / rate would cancel.


def log_one_plus(s: Float[ArrayLike, "*batch"]) -> Float[Array, "*batch"]:
    """log(1 + s), held finite where s is within rounding of -1."""
    s = jnp.asarray(s, float)
    return jnp.log1p(jnp.maximum(s, 16 * jnp.finfo(s.dtype).eps - 1))


@storable("exponential_law")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ExponentialLaw:
    """An exponential law p(s) of the correlation s between a window and its template.

    p(s) = rate * exp(-rate * (1 - s)) / (1 - exp(-2 * rate)) on [-1, 1].

    Attributes:
        rate: Lambda, above 0. The larger it is, the closer windows keep to their template.
    """

    rate: Float[Array, "*batch"]

    # The log-ratio to either null is convex in s, which makes EM's tangent step safe.
    convex: ClassVar[bool] = True

    def log_prob(self, s: Float[ArrayLike, "*#batch"]) -> Float[Array, "*batch"]:
        """The log-density of the correlation.

        Args:
            s: Correlations in [-1, 1].

        Returns:
            log p(s), in the shape to which `s` and `rate` broadcast.
        """
        rate = self.rate
        return jnp.log(rate / -jnp.expm1(-2 * rate)) - rate * (1 - jnp.asarray(s))

    @property
    def mean(self) -> Float[Array, "*batch"]:
        """The mean of s: coth(rate) - 1 / rate, by its series where the two terms would cancel."""
        large = jnp.maximum(self.rate, _SMALL_RATE)
        series = self.rate / 3 - self.rate**3 / 45 + 2 * self.rate**5 / 945
        return jnp.where(self.rate < _SMALL_RATE, series, 1 / jnp.tanh(large) - 1 / large)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        """Draw correlations.

        Args:
            key: The source of randomness.
            shape: The leading axes of the result.

        Returns:
            Values of s, in an array of `shape` followed by the law's own shape.
        """
        rate = jnp.broadcast_to(self.rate, (*shape, *jnp.shape(self.rate)))
        uniform = jax.random.uniform(check_key(key), rate.shape)
        return 1 + jnp.log1p(uniform * jnp.expm1(-2 * rate)) / rate  # The inverse of the tail.

    def sign(self, s: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
        """The expected sign with which the template was used, given `s`."""
        return jnp.ones_like(s)

    @staticmethod
    def statistics(s: Float[Array, "*batch"]) -> Float[Array, "*batch 1"]:
        """What `fit` needs the mean of."""
        return s[..., None]

    @classmethod
    def fit(cls, means: Float[Array, "*batch 1"]) -> Self:
        """The maximum-likelihood law, or a nearly uniform one if the mean of s is not positive.

        Newton's method solves coth(rate) - 1 / rate = the mean of s.
        """
        target = jnp.clip(means[..., 0], 1e-4, 1 - 16 * jnp.finfo(means.dtype).eps)

        def newton(_: int, rate: Array) -> Array:
            mean, slope = jax.jvp(lambda x: cls(x).mean, (rate,), (jnp.ones_like(rate),))
            return rate - (mean - target) / slope

        guess = target * (3 - target**2) / (1 - target**2)
        return cls(jax.lax.fori_loop(0, _NEWTON_STEPS, newton, guess))

    def _check_stored(self) -> None:
        check_finite(self)


@storable("either_sign_law")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class EitherSignLaw(ExponentialLaw):
    """The exponential law, for a template or its negative at even odds. `mean` is the former's."""

    def log_prob(self, s: Float[ArrayLike, "*#batch"]) -> Float[Array, "*batch"]:
        """The log-density at `s`."""
        size = jnp.abs(s)
        return super().log_prob(size) + jnp.log(0.5 + 0.5 * jnp.exp(-2 * self.rate * size))

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        """Draw an array of `shape` followed by the law's own shape."""
        size_key, sign_key = jax.random.split(check_key(key))
        s = super().sample(size_key, shape)
        return s * jax.random.rademacher(sign_key, s.shape)

    def sign(self, s: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
        """The expected sign with which the template was used, given `s`."""
        return jnp.tanh(self.rate * s)


@storable("beta_law")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class BetaLaw:
    """A Beta law p(s) of the correlation s between a window and its template.

    (1 + s) / 2 follows Beta(alpha, beta), so the peak of s can lie short of 1.

    Attributes:
        alpha: The first shape parameter, above 0. Raising it moves s toward 1.
        beta: The second shape parameter, above 0. Raising it moves s toward -1.
    """

    alpha: Float[Array, "*batch"]
    beta: Float[Array, "*batch"]

    convex: ClassVar[bool] = False

    def log_prob(self, s: Float[ArrayLike, "*#batch"]) -> Float[Array, "*batch"]:
        """The log-density of the correlation.

        Args:
            s: Correlations in [-1, 1].

        Returns:
            log p(s), in the shape to which `s`, `alpha` and `beta` broadcast.
        """
        alpha, beta, s = self.alpha, self.beta, jnp.asarray(s)
        log_beta = gammaln(alpha) + gammaln(beta) - gammaln(alpha + beta)
        normaliser = log_beta + (alpha + beta - 1) * jnp.log(2)
        return (alpha - 1) * log_one_plus(s) + (beta - 1) * log_one_plus(-s) - normaliser

    @property
    def mean(self) -> Float[Array, "*batch"]:
        """The mean of s."""
        return (self.alpha - self.beta) / (self.alpha + self.beta)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        """Draw correlations.

        Args:
            key: The source of randomness.
            shape: The leading axes of the result.

        Returns:
            Values of s, in an array of `shape` followed by the law's own shape.
        """
        shape = (*shape, *jnp.broadcast_shapes(jnp.shape(self.alpha), jnp.shape(self.beta)))
        alpha, beta = jnp.broadcast_to(self.alpha, shape), jnp.broadcast_to(self.beta, shape)
        return 2 * jax.random.beta(check_key(key), alpha, beta) - 1

    @staticmethod
    def statistics(s: Float[Array, "*batch"]) -> Float[Array, "*batch 2"]:
        """What `fit` needs the mean of."""
        return jnp.stack([log_one_plus(s), log_one_plus(-s)], axis=-1) - jnp.log(2)

    @classmethod
    def fit(cls, means: Float[Array, "*batch 2"]) -> Self:
        """The maximum-likelihood law, by Newton's method from the usual closed-form guess."""

        def newton(_: int, shapes: Array) -> Array:
            total = shapes.sum(axis=-1, keepdims=True)
            error = digamma(shapes) - digamma(total) - means
            # The Hessian is diagonal less a constant, so Sherman and Morrison invert it.
            inverse = 1 / polygamma(1, shapes)
            slack = 1 / polygamma(1, total) - inverse.sum(axis=-1, keepdims=True)
            step = inverse * (error + (inverse * error).sum(axis=-1, keepdims=True) / slack)
            return jnp.maximum(shapes - step, shapes / 4)

        geometric = jnp.exp(means)
        guess = 0.5 + 0.5 * geometric / (1 - geometric.sum(axis=-1, keepdims=True))
        shapes = jax.lax.fori_loop(0, _NEWTON_STEPS, newton, guess)
        return cls(shapes[..., 0], shapes[..., 1])

    def _check_stored(self) -> None:
        check_finite(self)
        if np.ndim(self.alpha):
            check_shape("beta", self.beta, np.shape(self.alpha), ())


Law = ExponentialLaw | BetaLaw
