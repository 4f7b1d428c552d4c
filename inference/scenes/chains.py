"""Running the sampler on one picture, with code that is compiled once for many."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpyro.infer import MCMC

from compjax.core.compiling import stage
from compjax.core.pytrees import take
from compjax.inference.scenes.moves import ParseMoves, ParseState, Target
from compjax.inference.scenes.regions import Regions, make_regions, visit_law
from compjax.io.progress import progress_bar
from compjax.scenes.chart.inside import Chart, inside_pass
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.writing.tables import Tables

MAX_SLOTS = 8192

# A slot holds one root. Each number of slots is compiled anew, so they grow fourfold from here.
_LEAST_SLOTS = 32
_BLOCK = 25  # Samples in one compiled call. During warm-up, visits adapt between calls.
_ROOTS_PER_ROUND = 2  # A crowd gets more moves between samples, so that each root has its share.


class ParseMCMC(MCMC):
    """NumPyro's runner for `ParseMoves`. Its own loop would be compiled afresh for every run."""

    def __init__(self, chains: int, draws: int, progress: bool) -> None:
        lengths = {"num_warmup": draws, "num_samples": draws, "num_chains": chains}
        super().__init__(ParseMoves(), **lengths, chain_method="vectorized", progress_bar=progress)
        # ArviZ reads these two. The target is too large to keep in them.
        self._args: tuple = ()
        self._kwargs: dict = {}

    def run(self, rng_key: PRNGKeyArray, target: Target, *, init_params: Any) -> None:
        """Sample. Whenever the chains run out of slots, they start again with more."""
        on = np.asarray(init_params[1])
        wanted = min(1.25 * on.sum() + _LEAST_SLOTS // 2, MAX_SLOTS)  # With room for births.
        slots = _LEAST_SLOTS
        while True:
            if slots >= wanted:
                order = np.resize(np.argsort(~on, kind="stable"), slots)
                trees, _, gains = take(jax.device_get(init_params), order)
                start = trees, np.arange(slots) < on.sum(), gains
                if self._run_in_slots(rng_key, target, start):
                    return
            if (slots := slots * 4) > MAX_SLOTS:
                raise ValueError(f"a draw can hold at most {MAX_SLOTS:,} roots; crop the picture")

    def record(self, samples: dict[str, Any]) -> None:
        """Make these the run's samples, each with axes of chain and draw."""
        self._states = {"z": samples}
        self._states_flat = jax.tree.map(
            lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), self._states
        )
        self._last_state = ParseState(take(samples, np.s_[:, -1]), *[None] * 4)  # type: ignore[arg-type]

    def _run_in_slots(self, key: PRNGKeyArray, target: Target, start: Any) -> bool:
        """Warm up and sample, for `count` blocks each. False if a chain ran out of slots."""
        keys = jax.random.split(key, self.num_chains)
        state = self.sampler.init(keys, self.num_warmup, start, (target,), {})
        count, kept = -(-self.num_samples // _BLOCK), []
        with progress_bar(desc="draws", show=self.progress_bar, total=2 * count * _BLOCK) as bar:
            for block in range(2 * count):
                if block <= count:
                    roots = np.asarray(state.z["on"]).sum(axis=1).mean()
                    rounds: Any = np.asarray(1 + round(roots) // _ROOTS_PER_ROUND)
                    visits = visit_law(target.regions, state.tries, state.successes)
                    target = target._replace(visits=visits, rounds=rounds)
                state, draws = _sample_block(target, state)
                if np.asarray(state.chains.overflowed).any():
                    return False
                if block >= count:
                    kept.append(jax.device_get(draws))
                bar.update(_BLOCK)
        joined = jax.tree.map(
            lambda *x: np.concatenate(x)[: self.num_samples].swapaxes(0, 1), *kept
        )
        self.record(joined)
        return True


def make_target(tables: Tables, lattice: Lattice, log_ratio: Array, counted: bool) -> Target:
    """The sampler's target for one picture's evidence. If `counted`, objects keep their number."""
    chart, regions, zeros = _prepare(tables, lattice, log_ratio)
    settings: Any = {"rounds": np.asarray(1), "counted": np.asarray(counted)}
    return Target(chart, regions, visit_law(regions, zeros, zeros), **settings)


@stage("loops")
def _prepare(tables: Tables, lattice: Lattice, log_ratio: Array) -> tuple[Chart, Regions, Array]:
    chart = inside_pass(tables, lattice, log_ratio, best=False)
    regions = make_regions(chart)
    return chart, regions, jnp.zeros_like(regions.priority)


@stage("loops")
def _sample_block(target: Target, state: ParseState) -> tuple[ParseState, Any]:
    sample = partial(ParseMoves().sample, model_args=(target,), model_kwargs={})

    def step(state: ParseState, _: None) -> tuple[ParseState, Any]:
        state = sample(state)
        return state, state.z

    return jax.lax.scan(step, state, length=_BLOCK)
