"""Two ways of steering XLA's compiler for the CPU. Neither changes a result."""

from typing import Any

import jax
import jax.numpy as jnp


def computed_once(values: Any) -> Any:
    """The same arrays, which XLA must store, and may not work out again inside each consumer.

    Its CPU compiler would otherwise repeat them at every element of a gather or a broadcast, and
    give up vector instructions. It drops an optimisation barrier too early, but not a branch.
    """

    def behind_a_branch(values: Any) -> Any:
        unknown = jax.lax.optimization_barrier(True)
        return jax.lax.cond(unknown, lambda x: x, lambda x: jax.tree.map(jnp.zeros_like, x), values)

    return jax.lax.platform_dependent(values, cpu=behind_a_branch, default=lambda x: x)
