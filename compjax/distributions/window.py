"""A window under a mixture of templates."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample

from compjax.core.matching import einsum, unit
from compjax.io.validation import check_key, refuse_masks
from compjax.templates.laws import ExponentialLaw, Law
from compjax.templates.nulls import log_ratio_to_null, sphere_null
from compjax.templates.sampling import sample_window


class TemplateWindow(Distribution):
    """A window that follows one of some templates, with no shift, scale or rotation.

    The window picks template t with probability `weights[t]`, draws its correlation s from `law`,
    and is uniform given s. `log_prob` is a normalised density on centred windows of norm 1,
    against the uniform law on them: log sum_t weights[t] * p(s_t) / p0(s_t), with the sphere null.
    It centres and scales a window first, so raw crops can be observed as they are.

    Args:
        templates: A stack of templates, whose shape is the event's.
        law: p(s), as an `ExponentialLaw` or `BetaLaw`, or the rate (lambda) of an exponential one.
            The last axis of a parameter is the template, and any before it are the batch.
        weights: P(t), with its axes as for `law`; even by default.
        validate_args: Whether NumPyro checks arguments and values; by default, its global setting.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {"weights": constraints.simplex}
    pytree_data_fields = ("templates", "law", "weights")

    def __init__(
        self,
        templates: Float[ArrayLike, "template *shape"],
        law: Law | Float[ArrayLike, "*#batch #template"],
        weights: Float[ArrayLike, "*#batch template"] | None = None,
        *,
        validate_args: bool | None = None,
    ) -> None:
        templates = jnp.asarray(templates, float)
        count = len(templates)
        if math.prod(templates.shape[1:]) < 4:
            raise ValueError(
                f"shape {templates.shape} is no stack of templates of 4 or more pixels"
            )
        law = law if isinstance(law, Law) else ExponentialLaw(jnp.asarray(law, float))
        weights = jnp.full(count, 1 / count) if weights is None else jnp.asarray(weights, float)
        shape = jnp.broadcast_shapes((count,), weights.shape, *map(jnp.shape, jax.tree.leaves(law)))

        # Every leaf has the batch's axes, since NumPyro's `scan` adds to those of all alike.
        flat = unit(templates.reshape(count, -1))
        self.templates = jnp.expand_dims(flat, range(len(shape) - 1))
        self.law, self.weights = jax.tree.map(lambda x: jnp.broadcast_to(x, shape), (law, weights))
        super().__init__(shape[:-1], templates.shape[1:], validate_args=validate_args)

    @property
    def support(self) -> constraints.Constraint:
        """Any finite window, since `log_prob` normalises it."""
        return constraints.independent(constraints.real, len(self.event_shape))

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        """Draw centred windows of norm 1.

        Args:
            key: A JAX random key.
            sample_shape: The shape of the array of draws; by default, one draw.

        Returns:
            Windows of shape `(*sample_shape, *batch_shape, *event_shape)`.
        """
        choice_key, s_key, window_key = jax.random.split(check_key(key), 3)
        shape = (*sample_shape, *self.batch_shape)
        choice = jax.random.categorical(choice_key, jnp.log(self.weights), shape=shape)
        s = jnp.take_along_axis(self.law.sample(s_key, sample_shape), choice[..., None], axis=-1)
        stacks = jnp.expand_dims(self.templates, range(len(sample_shape)))
        chosen = jnp.take_along_axis(stacks, choice[..., None, None], axis=-2)[..., 0, :]
        windows = sample_window(window_key, chosen, s[..., 0])
        return windows.reshape(*shape, *self.event_shape)

    @validate_sample
    def log_prob(self, value: Float[ArrayLike, "..."]) -> Float[Array, "*batch"]:
        """The log-density of each window.

        Args:
            value: Windows, with any leading axes before the shape of a template.

        Returns:
            The log-densities, with the leading axes of `value` broadcast against `batch_shape`.
        """
        refuse_masks(value)
        value = jnp.asarray(value)
        if value.shape[value.ndim - self.event_dim :] != self.event_shape:
            raise ValueError(
                f"windows of shape {value.shape} do not end in the templates' {self.event_shape}"
            )
        n = self.templates.shape[-1]
        windows = unit(value.reshape(*value.shape[: value.ndim - len(self.event_shape)], n))
        s = jnp.clip(einsum("...n,...tn->...t", windows, self.templates), -1, 1)
        shape = jnp.broadcast_shapes(s.shape, self.weights.shape)
        s, law, weights = jax.tree.map(
            lambda x: jnp.broadcast_to(x, shape), (s, self.law, self.weights)
        )
        return jax.nn.logsumexp(
            log_ratio_to_null(law, sphere_null, s, n) + jnp.log(weights), axis=-1
        )
