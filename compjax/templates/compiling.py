"""Two ways of steering XLA's compiler for the CPU. Neither changes a result."""

import functools
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp

_F = TypeVar("_F", bound=Callable[..., Any])

# Up to JAX 0.10 there is an older code generator, which takes half as long.
_OLDER = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
_OPTIONS: dict[str, dict[str, Any]] = {
    "arrays": {"xla_backend_optimization_level": 1},
    "loops": {"xla_backend_optimization_level": 1, **_OLDER},
    "glue": {"xla_backend_optimization_level": 0, **_OLDER},
}


def stage(
    work: Literal["arrays", "loops", "glue"], static: tuple[str, ...] = ()
) -> Callable[[_F], _F]:
    """`jax.jit`, with no more of the CPU compiler's effort than the function repays.

    At full effort the scene engine takes twice as long to compile, and runs no faster.

    Args:
        work: Where its time goes: on large arrays, on many small steps, or hardly anywhere.
        static: The names of its static arguments.
    """

    def decorate(function: Any) -> Any:
        nested = jax.jit(function, static_argnames=static)
        alone = jax.jit(function, static_argnames=static, compiler_options=_OPTIONS[work])

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            # Only an outermost jit may have options. Under any other, even a constant is traced.
            inputs = jax.tree.leaves((args, kwargs, jax.lax.iota(int, 1)))
            traced = any(isinstance(x, jax.core.Tracer) for x in inputs)
            return (nested if traced or jax.default_backend() != "cpu" else alone)(*args, **kwargs)

        return call

    return decorate


def computed_once(values: Any) -> Any:
    """The same arrays, which XLA must store, and may not work out again inside each consumer.

    Its CPU compiler would otherwise repeat them at every element of a gather or a broadcast, and
    give up vector instructions. It drops an optimisation barrier too early, but not a branch.
    """

    def behind_a_branch(values: Any) -> Any:
        unknown = jax.lax.optimization_barrier(True)
        return jax.lax.cond(unknown, lambda x: x, lambda x: jax.tree.map(jnp.zeros_like, x), values)

    return jax.lax.platform_dependent(values, cpu=behind_a_branch, default=lambda x: x)
