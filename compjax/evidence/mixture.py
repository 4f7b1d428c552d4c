"""The thesis's template mixture as evidence: a law of the correlation, against a null."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from compjax.core.compiling import computed_once
from compjax.core.free import Free, fields, law, positive
from compjax.evidence.interface import CorrelationEvidence, as_evidence, by_template
from compjax.templates import TemplateMixture
from compjax.templates.nulls import KERNELS, NULLS, log_ratio_to_null
from compjax.templates.parameters import normalise_templates
from compjax.templates.scanning import log_state_prior, pose_centred
from compjax.templates.scoring import Posed

_LEAST_SIZE = 5.0  # The sphere null needs more than four values.


@as_evidence.register(TemplateMixture)
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class MixtureEvidence(CorrelationEvidence):
    """A `TemplateMixture` in a scene, where the lattice takes the place of its shifts."""

    model: TemplateMixture

    weights = property(lambda self: self.model.weights)
    poses = property(lambda self: self.model.poses)
    front_end = property(lambda self: self.model.front_end)
    channels = property(lambda self: self.model.channels)
    mixture = property(lambda self: self.model)
    has_measured_sizes = property(lambda self: self.model.null_sizes is not None)

    @property
    def log_prior(self) -> Float[Array, "*member pose template"]:
        """See `BaseEvidence`."""
        found = (jax.vmap(log_state_prior) if self.batch_shape else log_state_prior)(self.model)
        return jax.nn.log_softmax(found, axis=(-2, -1))  # A gradient step cannot add to their sum.

    def replaced(self, **changes: Any) -> Self:
        """See `BaseEvidence`."""
        return type(self)(replace(self.model, **changes))

    def freed(self) -> Free:
        """See `BaseEvidence`."""
        model = self.model
        odds = ("weights", "scale_weights", "rotation_weights")
        return fields(
            model,
            templates=Free(model.templates, partial(normalise_templates, poses=model.poses)),
            law=fields(model.law, **{name: positive(x) for name, x in vars(model.law).items()}),
            **{name: law(getattr(model, name), axis=-1) for name in odds},
        )

    def posed(self) -> Posed:
        """See `CorrelationEvidence`."""
        return pose_centred(self.model)

    def log_joints(self, s: Array, sizes: Array, visible: Any = 1.0) -> Array:
        """l(s) = log p(s) - log p0(s), where the null counts the visible values alone."""
        null, n = self.model.null, jnp.maximum(sizes * visible, _LEAST_SIZE)
        log_prior = self.log_prior[..., None]
        log_prior = jnp.expand_dims(log_prior, range(s.ndim - log_prior.ndim))
        # The null's constant is its costly part, and is worked out before it is repeated.
        n, constant = computed_once((n, log_prior - NULLS[null](0.0, n)))
        repeated = (jnp.tile(x, s.shape[-1] // x.shape[-1]) for x in (n, constant))
        s, n, constant = computed_once((s, *repeated))
        return log_ratio_to_null(by_template(self.model.law, s), KERNELS[null], s, n) + constant
