"""A noise-tolerant part: one of a few binary templates, seen through noise."""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from compjax.andor.bits import NOISE_FLOOR, add_noise, check_bits, check_noise, check_weights
from compjax.bricks.backbone import as_shape
from compjax.core.pytrees import register_unchecked
from compjax.io.schema import check_finite, check_laws, check_range, check_shapes
from compjax.io.storage import storable
from compjax.io.validation import check_key, refuse_masks, size_text


@storable("bernoulli_mixture")
@register_unchecked()
@dataclass(frozen=True, eq=False)
class BernoulliMixture:
    """A mixture of binary templates, seen through noise.

    An example picks template i with probability w_i, and each of its d bits flips with q:

        p(x) = (1 - q)^d * sum_i w_i * (q / (1 - q))^|x - T_i|

    `inference.two_round_em` learns one, and `from_templates` builds one by hand. Every method takes
    any batch axes before those of a template.

    Attributes:
        templates: The mean of each template's examples, in 0..1. T_i is its rounding.
        weights: w, the probability of each template.
        noise: q, the probability that a bit flips.
    """

    templates: Float[Array, "template *shape"]
    weights: Float[Array, " template"]
    noise: Float[Array, ""]

    def __post_init__(self) -> None:
        check_laws(self, "weights")
        check_range("noise", self.noise, 0, 1)

    @classmethod
    def from_templates(
        cls,
        templates: Float[ArrayLike, "template *shape"],
        noise: float,
        weights: Float[ArrayLike, " template"] | None = None,
    ) -> Self:
        """Build a mixture from given templates.

        Args:
            templates: A stack of templates, with values in 0..1. T_i is the rounding of each.
            noise: q, the probability that a bit flips, in 0..0.5.
            weights: w, the probability of each template; even by default.

        Returns:
            The mixture.
        """
        refuse_masks(templates)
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
        """The Hamming distance from each example to each of `patterns`.

        Args:
            bits: Examples x of 0s and 1s, with any batch axes before those of a template.

        Returns:
            |x - T_i|, the number of bits that differ, with the templates along the last axis.
        """
        return _flips(self, check_bits(bits, self.templates.shape[1:]))

    def log_prob(self, bits: ArrayLike) -> Float[Array, "*batch"]:
        """The log-probability of examples under the mixture.

        Args:
            bits: Examples x of 0s and 1s, with any batch axes before those of a template.

        Returns:
            log p(x) for each example.
        """
        return jax.nn.logsumexp(self._log_joints(self.distances(bits)), axis=-1)

    def score(self, bits: ArrayLike) -> Float[Array, "*batch"]:
        """The log-odds of the part against an empty background under the same noise.

        Args:
            bits: Examples x of 0s and 1s, with any batch axes before those of a template.

        Returns:
            log p(x) - log p(x | empty) for each example.
        """
        ones = check_bits(bits, self.templates.shape[1:]).sum(axis=-1, keepdims=True)
        extra_flips = self.distances(bits) - ones
        return jax.nn.logsumexp(log_joints(extra_flips, self.weights, self.noise, 0), axis=-1)

    def detect(self, bits: ArrayLike, threshold: int) -> Bool[Array, "*batch"]:
        """Detect the part by the Hamming distance to the nearest pattern.

        Args:
            bits: Examples x of 0s and 1s, with any batch axes before those of a template.
            threshold: The most bits that may differ. `threshold_for` chooses one.

        Returns:
            For each example, whether it is within `threshold` flips of a pattern.
        """
        return self.distances(bits).min(axis=-1) <= threshold

    def responsibilities(self, bits: ArrayLike) -> Float[Array, "*batch template"]:
        """The posterior probability of each template.

        Args:
            bits: Examples x of 0s and 1s, with any batch axes before those of a template.

        Returns:
            P(template | x), which sums to 1 along the last axis.
        """
        return jax.nn.softmax(self._log_joints(self.distances(bits)))

    def predict(self, bits: ArrayLike) -> Int[Array, "*batch"]:
        """Assign each example to its most probable template.

        Args:
            bits: Examples x of 0s and 1s, with any batch axes before those of a template.

        Returns:
            That template's index, for each example.
        """
        return self._log_joints(self.distances(bits)).argmax(axis=-1)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...] = ()) -> Bool[Array, "..."]:
        """Draw noisy examples.

        Args:
            key: A JAX random key.
            shape: The shape of the array of draws; by default, one draw.

        Returns:
            Bits with the axes of `shape`, and then those of a template.
        """
        choice_key, noise_key = jax.random.split(check_key(key))
        shape = as_shape(shape)
        labels = jax.random.choice(choice_key, len(self.weights), shape, p=self.weights)
        noisy = add_noise(noise_key, self.patterns[labels.ravel()], self.noise, self.noise)
        return noisy.reshape(*shape, *self.templates.shape[1:])

    def _log_joints(self, flips: Float[Array, "*batch template"]) -> Array:
        return log_joints(flips, self.weights, self.noise, self.templates.size // len(self.weights))

    def _check_stored(self) -> None:
        check_finite(self)
        if np.ndim(self.templates) < 2:
            raise ValueError(f"the shape of templates, {np.shape(self.templates)}, is no stack's")
        check_shapes(self, weights=(len(self.templates),), noise=())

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
