"""An interpretation under a backbone or a perturbed prior."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpyro
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray
from numpyro.distributions import Categorical, Distribution, constraints
from numpyro.distributions.batch_util import promote_batch_shape
from numpyro.distributions.util import validate_sample

from compjax.bricks import Backbone, PerturbedPrior


class Interpretation(Distribution):
    """A distribution over interpretations, under a backbone or a perturbed prior.

    A value is the states of all the bricks, as one vector of integers in the order of
    `prior.names`. The prior may be built inside a model from sampled probabilities or targets. A
    vector that leaves a named brick off has probability 0.

    Args:
        prior: A `Backbone` or a `PerturbedPrior`. Its `batch_shape` is the distribution's.
        validate_args: Whether NumPyro checks arguments and values; by default, its global setting.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    pytree_data_fields = ("prior",)
    has_rsample = False  # NumPyro would infer the opposite from the empty `arg_constraints`.

    def __init__(
        self, prior: Backbone | PerturbedPrior, *, validate_args: bool | None = None
    ) -> None:
        if not isinstance(prior, Backbone | PerturbedPrior):
            hint = "; pass its .model" if hasattr(prior, "model") else ""
            raise TypeError(f"a {type(prior).__name__} is no Backbone or PerturbedPrior{hint}")
        self.prior = prior
        super().__init__(prior.batch_shape, (len(prior.names),), validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        """Each brick's states, from 0 to its last."""
        n_states = self._backbone.graph.n_states
        return constraints.independent(constraints.integer_interval(0, n_states), 1)

    @property
    def _backbone(self) -> Backbone:
        return self.prior if isinstance(self.prior, Backbone) else self.prior.backbone

    def enumerate_support(self, expand: bool = True) -> Int[Array, "interpretation *batch brick"]:
        """List every interpretation of the backbone. NumPyro enumerates only through `enumerated`.

        Args:
            expand: Whether to broadcast to `batch_shape`. If not, the batch axes have length 1.

        Returns:
            The states, with the interpretations along the first axis and the bricks along the last.
        """
        rows = jnp.asarray(self._backbone.interpretations())
        rows = jnp.expand_dims(rows, range(1, 1 + len(self.batch_shape)))
        return jnp.broadcast_to(rows, (len(rows), *self.shape())) if expand else rows

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Int[Array, "..."]:
        """Draw interpretations.

        Args:
            key: A JAX random key.
            sample_shape: The shape of the array of draws; by default, one draw.

        Returns:
            States of shape `(*sample_shape, *batch_shape, bricks)`.
        """
        return self.prior.sample(key, sample_shape)

    @validate_sample
    def log_prob(self, value: Int[ArrayLike, "*batch brick"]) -> Float[Array, "*batch"]:
        """The log-probability of each interpretation.

        Args:
            value: Interpretations x, with the bricks along the last axis.

        Returns:
            log P(x), with the leading axes of `value` broadcast against `batch_shape`.
        """
        return self.prior.log_prob(jnp.asarray(value))


@promote_batch_shape.register
def _after_scan(law: Interpretation) -> Interpretation:
    """NumPyro's `scan` stacks the prior of each step, and asks for the batch shape again."""
    return Interpretation(law.prior, validate_args=law._validate_args)


def enumerated(name: str, prior: Backbone | PerturbedPrior) -> Int[Array, "*batch brick"]:
    """Add a latent interpretation to a NumPyro model, which NUTS and `TraceEnum_ELBO` sum out.

    NumPyro enumerates only scalar sites, so the site holds an index. Summing it out takes the
    package funsor, and `DiscreteHMCGibbs` samples it without.

    Args:
        name: The name of the site, whose values index `backbone.interpretations()`.
        prior: A `Backbone` or a `PerturbedPrior` with few interpretations.

    Returns:
        The states of the bricks along the last axis. Index it as `x[..., column]`, since
        enumeration puts axes of its own in front.
    """
    law = Interpretation(prior)
    rows = law.enumerate_support(expand=False)
    choice = Categorical(logits=jnp.moveaxis(law.log_prob(rows), 0, -1))
    index = numpyro.sample(name, choice, infer={"enumerate": "parallel"})
    return rows.reshape(len(rows), -1)[index]
