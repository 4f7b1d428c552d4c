"""Ways of steering XLA's compiler for the CPU. Each says about what it costs to take it out."""

import functools
import gc
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, TypeVar

import jax

from compjax.core.hardware import on_cpu
from compjax.io.lazy import n_cores

_R = TypeVar("_R")

# Up to JAX 0.10 there is an older code generator, without which a first parse takes half as long
# again. Its maximum may drop a NaN.
_OLDER = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
_SPLIT = {"xla_cpu_parallel_codegen_split_count": n_cores()}  # More pieces only add overhead.
_OPTIONS: dict[str, dict[str, Any]] = {
    "arrays": {"xla_backend_optimization_level": 1, **_SPLIT},
    "loops": {"xla_backend_optimization_level": 1, **_SPLIT, **_OLDER},
    "glue": {"xla_backend_optimization_level": 0, **_SPLIT, **_OLDER},
}
# A program takes about 200 of the 65,530 memory maps that Linux allows, and XLA crashes past those.
# JAX's own cache frees none, so without this limit some 300 shapes would end the process.
_MOST_PROGRAMS = 128
# While `side_by_side` compiles ahead of time, the function that hands a job to its threads.
_SUBMIT: ContextVar[Any] = ContextVar("submit", default=None)
_PRECOMPILED: set[Any] = set()


def stage(
    work: Literal["arrays", "loops", "glue"], static: tuple[str, ...] = ()
) -> Callable[[Callable[..., _R]], Callable[..., _R]]:
    """`jax.jit`, with no more of the CPU compiler's effort than the function repays.

    At full effort a first parse takes nearly twice as long, and a later one a fifth less.

    Args:
        work: Where its time goes: on large arrays, on many small steps, or hardly anywhere.
        static: The names of its static arguments.
    """

    def decorate(function: Any) -> Any:
        nested = jax.jit(function, static_argnames=static)
        tracing = threading.RLock()  # Or threads that meet a new shape would each compile it.

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            submit = _SUBMIT.get()
            if submit is None and not is_eager(args, kwargs):
                return nested(*args, **kwargs)
            effort = work if on_cpu() else None
            with tracing:
                alone = _program(function, effort, static, _shapes((args, kwargs)))
                if submit is None:
                    return alone(*args, **kwargs)
            with _precompiling(None):  # Stages within this one are part of its program.
                lowered = alone.lower(*args, **kwargs)
            submit(lowered.compile)
            return lowered.out_info

        return call

    return decorate


def side_by_side(pipeline: Callable[..., _R], *args: Any) -> _R:
    """Call a function that only passes arrays from stage to stage, after `compile_ahead`."""
    compile_ahead(pipeline, *args)
    return pipeline(*args)


def compile_ahead(pipeline: Callable[..., Any], *args: Any) -> None:
    """Compile the stages that a function would call, unless it has met these shapes before.

    Each is lowered and returns only shapes, so that it compiles in a thread while the next is
    traced. Without that, a first parse takes half as long again.
    """
    shapes = (pipeline, on_cpu(), _shapes(args), *(x for x in args if isinstance(x, int)))
    if shapes not in _PRECOMPILED and is_eager(args):
        with ThreadPoolExecutor() as pool, _precompiling(pool.submit), _without_collection():
            pipeline(*args)
        _PRECOMPILED.add(shapes)


def runs_at_once(*inputs: Any) -> bool:
    """Whether a call on these would run now, on one CPU."""
    return on_cpu() and is_eager(*inputs)


def is_eager(*inputs: Any) -> bool:
    """Whether a call on these would run now, on one device. Only then may a jit have options."""
    # Under a jit, even a constant is traced.
    arrays = [
        x for x in jax.tree.leaves((inputs, jax.lax.iota(int, 1))) if isinstance(x, jax.Array)
    ]
    return not any(isinstance(x, jax.core.Tracer) or len(x.devices()) > 1 for x in arrays)


@functools.lru_cache(maxsize=_MOST_PROGRAMS)
def _program(function: Any, work: str | None, static: tuple[str, ...], shapes: Any) -> Any:
    """A jit of its own for each of `shapes`, whose code is freed when it falls out of use."""
    own = functools.wraps(function)(functools.partial(function))  # JAX caches by identity.
    return jax.jit(own, static_argnames=static, compiler_options=_OPTIONS.get(work or ""))


def _shapes(inputs: Any) -> Any:
    leaves, structure = jax.tree.flatten(inputs)
    return structure, *(getattr(x, "shape", ()) for x in leaves)


@contextmanager
def _precompiling(submit: Any) -> Iterator[None]:
    token = _SUBMIT.set(submit)
    try:
        yield
    finally:
        _SUBMIT.reset(token)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Tracing makes so many objects that Python's search for garbage takes a tenth of its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def computed_once(values: Any) -> Any:
    """The same arrays, which XLA must store, and may not work out again inside each consumer.

    Its CPU compiler would otherwise repeat them at every element of a gather or a broadcast, and
    give up vector instructions. It drops an optimisation barrier too early, but not a branch.
    Without this, a later parse takes twice as long.
    """
    return _behind_a_branch(values) if on_cpu() else values


@jax.custom_jvp
def _behind_a_branch(values: Any) -> Any:
    def zeros(values: Any) -> Any:
        return jax.tree.map(lambda x: jax.lax.full_like(x, 0), values)

    return jax.lax.cond(jax.lax.optimization_barrier(True), lambda x: x, zeros, values)


# Slopes go straight through, since a branch of their own would triple the program.
_behind_a_branch.defjvp(lambda values, slopes: (_behind_a_branch(*values), *slopes))
