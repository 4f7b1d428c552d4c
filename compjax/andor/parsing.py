"""The exact posterior over a graph's interpretations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from compjax.bricks import Backbone
from compjax.core.chunking import map_in_chunks


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class GraphParse:
    """The posterior of an `AndOrGraph` on noisy examples.

    State 0 is off, and state j is branch j - 1.

    Attributes:
        states: The most probable interpretation, with a column for each brick of the backbone.
        clean: The bits that it turns on.
        probability: Its posterior probability.
        marginals: For each node by name, the posterior probability of each state.
        score: The log-odds of the graph against an empty background under the same noise.
    """

    states: Int[Array, "*batch brick"]
    clean: Bool[Array, "..."]
    probability: Float[Array, "*batch"]
    marginals: dict[str, Float[Array, "*batch state"]]
    score: Float[Array, "*batch"]

    def __repr__(self) -> str:
        return f"GraphParse({np.size(self.score)} examples, {len(self.marginals)} nodes)"


def parse(
    backbone: Backbone,
    n_branches: Mapping[str, int],
    render: Callable[[Array], Array],
    table: Float[Array, "*batch brick state"],
) -> GraphParse:
    """Weigh every interpretation of a graph's backbone by a table of log-likelihoods."""
    nodes = len(n_branches)
    try:
        listed = backbone.interpretations()
    except ValueError as error:
        raise ValueError(
            "this graph has too many interpretations to parse exactly; "
            "sample with inference.SubtreeMoves(graph.backbone(), graph.log_likelihoods(bits))"
        ) from error
    sizes = [count + 1 for count in n_branches.values()]
    choices = np.hstack([listed[:, [node]] == np.arange(size) for node, size in enumerate(sizes)])
    evidence = table[..., nodes:, 1]  # Only the terminals see the data.
    best, probability, marginals, score = _posterior(
        backbone.log_prob(listed), listed[:, nodes:] > 0, choices, evidence
    )
    states = jnp.asarray(listed)[best]
    by_node = dict(zip(n_branches, jnp.split(marginals, np.cumsum(sizes)[:-1], -1), strict=True))
    return GraphParse(states, render(states), probability, by_node, score)


def _posterior(
    log_priors: Float[Array, " interpretation"],
    on: Bool[np.ndarray, "interpretation terminal"],
    choices: Bool[np.ndarray, "interpretation choice"],
    evidence: Float[Array, "*batch terminal"],
) -> tuple[Array, ...]:
    """Each example's best interpretation, its probability, the marginals and the log-evidence."""
    product = partial(jnp.matmul, precision="highest")
    # The barrier keeps XLA from folding these large constants, which it does slowly.
    tables = jax.lax.optimization_barrier((jnp.asarray(on), jnp.asarray(choices)))
    turned_on, chosen = (table.astype(evidence.dtype) for table in tables)

    def of_one(evidence: Array) -> tuple[Array, ...]:
        log_joints = log_priors + product(turned_on, evidence)
        posterior = jax.nn.softmax(log_joints)
        total = jax.nn.logsumexp(log_joints)
        return posterior.argmax(), posterior.max(), product(posterior, chosen), total

    batch = evidence.shape[:-1]
    rows = evidence.reshape(np.prod(batch, dtype=int), evidence.shape[-1])
    # However long the list is, several examples must share each pass over the tables.
    results = map_in_chunks(jax.vmap(of_one), rows, min(len(on), 2**16))
    return tuple(x.reshape((*batch, *x.shape[1:])) for x in results)
