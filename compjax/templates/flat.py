"""The part of a background model that explains a window by its low variance alone."""

from dataclasses import dataclass, field, replace
from typing import Self

import jax
import jax.numpy as jnp
from jax.scipy import stats
from jax.scipy.special import digamma, polygamma
from jaxtyping import Array, ArrayLike, Float

from compjax.io.schema import check_finite, check_shapes
from compjax.io.storage import storable

# Rounding to 256 levels adds this much variance, which keeps a constant window's score finite.
QUANTISATION = 1 / 12 / 255**2

# The mean and standard deviation of a squared deviation, for pixels uniform on 256 levels.
_NOISE_MEAN = 5461.25 / 255**2
_NOISE_DEVIATION = 4884.58 / 255**2
_NEWTON_STEPS = 6  # The closed-form guess at the shape is already close.


@storable("flat_component")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Flat:
    """Windows whose variance u, for pixels in 0..1, follows a gamma law.

    Attributes:
        weight: The probability that an image holds such a window, and no template.
        shape: The gamma law's shape. 1 is the exponential law.
        rate: Its rate.
        learns_shape: Whether EM may change `shape`.
    """

    weight: Float[Array, ""]
    shape: Float[Array, ""]
    rate: Float[Array, ""]
    learns_shape: bool = field(default=True, metadata={"static": True})

    def log_prob(self, u: Float[ArrayLike, "*batch"]) -> Float[Array, "*batch"]:
        """The log-density of the variance."""
        return stats.gamma.logpdf(u, self.shape, scale=1 / self.rate)

    def log_ratio(self, u: Float[Array, "*batch"], n: float) -> Float[Array, "*batch"]:
        """Against uniform noise, in a window of `n` pixels."""
        return self.log_prob(u) - stats.norm.logpdf(u, _NOISE_MEAN, _NOISE_DEVIATION / n**0.5)

    @staticmethod
    def statistics(u: Float[Array, "*batch"]) -> Float[Array, "*batch 3"]:
        """What `fit` needs the sum of."""
        return jnp.stack([jnp.ones_like(u), u, jnp.log(u)], axis=-1)

    def fit(self, sums: Float[Array, " 3"], total: Float[Array, ""]) -> Self:
        """The maximum-likelihood component, from its share of `total` images.

        The shape k solves log k - digamma(k) = log mean(u) - mean(log u), by Newton's method.
        """
        count, mean, mean_log = sums[0], sums[1] / sums[0], sums[2] / sums[0]
        shape = self.shape
        if self.learns_shape:
            gap = jnp.log(mean) - mean_log
            shape = (3 - gap + jnp.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)

            def newton(_: int, k: Array) -> Array:
                return k - (jnp.log(k) - digamma(k) - gap) / (1 / k - polygamma(1, k))

            shape = jax.lax.fori_loop(0, _NEWTON_STEPS, newton, shape)
        return replace(self, weight=count / total, shape=shape, rate=shape / mean)

    def _check_stored(self) -> None:
        check_finite(self)
        check_shapes(self, weight=(), shape=(), rate=())
