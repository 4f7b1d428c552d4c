"""Running the sampler on one picture, with code that is compiled once for many."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpyro.infer import MCMC

from compjax.core.compiling import compile_ahead, stage
from compjax.core.images import Picture
from compjax.core.poses import Pose
from compjax.core.pytrees import take
from compjax.inference.scenes.moves import ParseMoves, ParseState, Target
from compjax.inference.scenes.regions import Regions, make_regions, visit_law
from compjax.inference.scenes.search import (
    FIRST_CAPACITY,
    search_evidence,
    search_limits,
    with_enough_capacity,
)
from compjax.io.progress import progress_bar
from compjax.scenes import Grammar
from compjax.scenes.chart.inside import Chart, inside_pass
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.pictures import Seen, on_lattice
from compjax.scenes.chart.subtrees import bare_root
from compjax.scenes.chart.terminals import score_terminals
from compjax.scenes.survey import laid_out, surveyed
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


class Run(NamedTuple):
    """What the chains of one picture ran on, and the best roots, from which they started."""

    shape: tuple[int, ...]
    lattice: Lattice
    seen: Seen
    chart: Chart
    best: Any


class _Best(NamedTuple):
    """The best roots, with the two fields of `Parses` that `with_enough_capacity` reads."""

    roots: Any
    complete: bool
    n_objects: int


def run_chains(
    key: PRNGKeyArray,
    mcmc: ParseMCMC,
    grammar: Grammar,
    image: Picture,
    poses: tuple[Pose, ...],
    threshold: float = 0.0,
    n_objects: int | None = None,
) -> Run:
    """Find a picture's best parse, and run `mcmc` from it. The rest is as in `sample_parses`."""
    lattice, tables, picture, shape = laid_out(grammar, image, poses)
    compile_ahead(_rehearse, tables, lattice, picture, jax.random.split(key, mcmc.num_chains))
    seen, evidence = surveyed(tables, lattice, picture)

    def search(max_objects: int, threshold: float, n_objects: int | None) -> _Best:
        least, count = take(search_limits(threshold, n_objects, 1), 0)
        found = search_evidence(tables, lattice, evidence, least, count, max_objects)
        roots, complete = jax.device_get(found)
        return _Best(roots, complete, roots.on[:max_objects].sum())

    best = with_enough_capacity(search, threshold=threshold, n_objects=n_objects).roots
    target = make_target(tables, lattice, evidence.log_ratio, counted=n_objects is not None)
    mcmc.run(key, target, init_params=(best.posed.tree, best.on, best.gain))
    return Run(shape, lattice, seen, target.chart._replace(tables=tables, lattice=lattice), best)


def _rehearse(tables: Tables, lattice: Lattice, picture: Seen, keys: PRNGKeyArray) -> None:
    """The stages of `run_chains` in their first sizes. The slowest to compile comes early."""
    seen = on_lattice(tables.front_end, picture, lattice)
    evidence = score_terminals(tables, seen, lattice)
    target = make_target(tables, lattice, evidence.log_ratio, counted=False)
    tree = jax.eval_shape(lambda: bare_root(tables, 0, 0, jnp.zeros(2, int)))
    trees = jax.tree.map(lambda x: np.zeros((_LEAST_SLOTS, *x.shape), x.dtype), tree)
    gains = np.zeros(_LEAST_SLOTS)
    state = ParseMoves().init(keys, 0, (trees, gains > 0, gains), (target,), {})
    _sample_block(target, state._replace(rng_key=keys[0]))  # A key's shape cannot stand for it.
    least, count = take(search_limits(0.0, None, 1), 0)
    search_evidence(tables, lattice, evidence, least, count, FIRST_CAPACITY)


def make_target(tables: Tables, lattice: Lattice, log_ratio: Array, counted: bool) -> Target:
    """The sampler's target for one picture's evidence. If `counted`, objects keep their number."""
    chart, regions, zeros = _prepare(
        tables.without_evidence(), lattice.without_evidence(), log_ratio
    )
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
