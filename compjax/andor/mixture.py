"""A noise-tolerant part: one of a few binary templates, seen through noise."""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from compjax.andor.bits import NOISE_FLOOR, add_noise, check_bits, check_noise, check_weights
from compjax.bricks.backbone import as_shape
from compjax.io.keys import check_key
from compjax.io.storage import storable
from compjax.templates.poses import size_text


@storable("bernoulli_mixture")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class BernoulliMixture:
    """An example picks template i with probability w_i, and each of its d bits flips with q.

        p(x) = (1 - q)^d * sum_i w_i * (q / (1 - q))^|x - T_i|

    `inference.two_round_em` learns one, and `from_templates` builds one by hand. Every method takes
    any batch axes before those of a template.

    Attributes:
        templates: The mean of each template's examples, in 0..1. T_i is its rounding.
        weights: w.
        noise: q.
    """

    templates: Float[Array, "template *shape"]
    weights: Float[Array, " template"]
    noise: Float[Array, ""]

    @classmethod
    def from_templates(
        cls,
        templates: Float[ArrayLike, "template *shape"],
        noise: float,
        weights: Float[ArrayLike, " template"] | None = None,
    ) -> Self:
        """A mixture of these templates, by default with even weights."""
        means = np.asarray(templates, np.float64)
        if means.ndim < 2 or not means.size or not ((means >= 0) & (means <= 1)).all():
            raise ValueError("templates must be a stack of one or more arrays, with values in 0..1")
        law = check_weights("weights", weights, len(means))
        return cls(*(jnp.asarray(x, float) for x in (means, law, check_noise("noise", noise))))

    @property
    def patterns(self) -> Bool[Array, "template *shape"]:
        """The templates, rounded to bits."""
        return self.templates > 0.5

    def distances(self, bits: ArrayLike) -> Float[Array, "*batch template"]:
        """The number of bits in which an example differs from each pattern."""
        return _flips(self, check_bits(bits, self.templates.shape[1:]))

    def log_prob(self, bits: ArrayLike) -> Float[Array, "*batch"]:
        """log p(x)."""
        return jax.nn.logsumexp(self._log_joints(self.distances(bits)), axis=-1)

    def score(self, bits: ArrayLike) -> Float[Array, "*batch"]:
        """The log-odds of the part against an empty background under the same noise."""
        ones = check_bits(bits, self.templates.shape[1:]).sum(axis=-1, keepdims=True)
        extra_flips = self.distances(bits) - ones
        return jax.nn.logsumexp(log_joints(extra_flips, self.weights, self.noise, 0), axis=-1)

    def detect(self, bits: ArrayLike, threshold: int) -> Bool[Array, "*batch"]:
        """Whether an example is within `threshold` flips of a pattern; see `threshold_for`."""
        return self.distances(bits).min(axis=-1) <= threshold

    def responsibilities(self, bits: ArrayLike) -> Float[Array, "*batch template"]:
        """P(template | x)."""
        return jax.nn.softmax(self._log_joints(self.distances(bits)))

    def predict(self, bits: ArrayLike) -> Int[Array, "*batch"]:
        """The most probable template."""
        return self._log_joints(self.distances(bits)).argmax(axis=-1)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Bool[Array, "..."]:
        """Draw an array of `shape` noisy examples."""
        choice_key, noise_key = jax.random.split(check_key(key))
        shape = as_shape(shape)
        labels = jax.random.choice(choice_key, len(self.weights), shape, p=self.weights)
        noisy = add_noise(noise_key, self.patterns[labels.ravel()], self.noise, self.noise)
        return noisy.reshape(*shape, *self.templates.shape[1:])

    def _log_joints(self, flips: Float[Array, "*batch template"]) -> Array:
        return log_joints(flips, self.weights, self.noise, self.templates.size // len(self.weights))

    def __repr__(self) -> str:
        noise: object = self.noise
        if not isinstance(noise, jax.core.Tracer):
            noise = np.array2string(np.asarray(noise), precision=4)
        return f"BernoulliMixture({size_text(np.shape(self.templates))}, noise {noise})"


def l1_distances(
    bits: Float[Array, "*batch bit"], templates: Float[Array, "template bit"]
) -> Float[Array, "*batch template"]:
    """|x - T|, which for binary x is linear in T, and so one matrix product."""
    gains = jnp.matmul(bits, (1 - 2 * templates).T, precision="highest")
    return gains + jnp.broadcast_to(templates.sum(axis=1), gains.shape)


def log_joints(
    flips: Float[Array, "*batch template"],
    weights: Float[Array, " template"],
    noise: Float[Array, ""],
    size: ArrayLike,
) -> Float[Array, "*batch template"]:
    """log P(template, x), for examples of `size` bits at these distances from the templates."""
    noise = jnp.maximum(noise, NOISE_FLOOR)
    log_weights = jnp.broadcast_to(jnp.log(weights), flips.shape)
    return log_weights + flips * jnp.log(noise) + (size - flips) * jnp.log1p(-noise)


@jax.jit
def _flips(model: BernoulliMixture, bits: Bool[Array, "*batch bit"]) -> Array:
    dtype = model.templates.dtype
    patterns = model.patterns.reshape(len(model.templates), -1)
    return l1_distances(bits.astype(dtype), patterns.astype(dtype))
