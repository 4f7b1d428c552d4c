"""An interpretation under a backbone or a perturbed prior."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample

from compjax.bricks import Backbone, PerturbedPrior


class Interpretation(Distribution):
    """The states of all the bricks, as one vector of integers in the order of `prior.names`.

    The prior may be built inside a model from sampled probabilities or targets. A vector that
    leaves a named brick off has probability 0.

    Args:
        prior: A `Backbone` or a `PerturbedPrior`.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    pytree_data_fields = ("prior",)

    def __init__(
        self, prior: Backbone | PerturbedPrior, *, validate_args: bool | None = None
    ) -> None:
        if not isinstance(prior, Backbone | PerturbedPrior):
            hint = "; pass its .model" if hasattr(prior, "model") else ""
            raise TypeError(f"a {type(prior).__name__} is no Backbone or PerturbedPrior{hint}")
        self.prior = prior
        super().__init__((), (len(prior.names),), validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        """Each brick's states, from 0 to its last."""
        backbone = self.prior if isinstance(self.prior, Backbone) else self.prior.backbone
        return constraints.independent(constraints.integer_interval(0, backbone.graph.n_states), 1)

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Int[Array, "..."]:
        """Draw interpretations."""
        return self.prior.sample(key, sample_shape)

    @validate_sample
    def log_prob(self, value: Int[ArrayLike, "*batch brick"]) -> Float[Array, "*batch"]:
        """The log-probability of each interpretation."""
        return self.prior.log_prob(jnp.asarray(value))
