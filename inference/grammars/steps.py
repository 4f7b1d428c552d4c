"""EM for a grammar, from one state to the next."""

import functools
import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from compjax.core.hardware import on_cpu
from compjax.core.images import ImageError
from compjax.core.logs import possible
from compjax.evidence import Evidence
from compjax.inference.checkpoints import fingerprints, pixel_digest
from compjax.inference.fit import Status, stepwise_settled, stepwise_weight
from compjax.inference.grammars.checkpoints import GrammarCheckpoint, with_front_end
from compjax.inference.grammars.correlations import joint_kinds
from compjax.inference.grammars.counts import Counts
from compjax.inference.grammars.examples import Example, Examples
from compjax.inference.grammars.expectation import blank_counts, e_step
from compjax.inference.grammars.maximisation import log_prior, m_step
from compjax.inference.perturbation.fitting import checked_run
from compjax.inference.perturbation.loop import default_tolerance, perturbation_loop
from compjax.io.lazy import in_threads
from compjax.scenes import Grammar
from compjax.scenes.chart.lattice import Unbounded
from compjax.scenes.chart.layouts import Summation
from compjax.scenes.constraints.limits import Blocks, weighed_subtrees, with_tables
from compjax.scenes.constraints.updating import redrafted
from compjax.scenes.likelihood import NO_DRAW_OBEYS
from compjax.scenes.writing.kinds import terminals_of
from compjax.scenes.writing.room import usual_reach
from compjax.scenes.writing.tables import Tables

# Backtracking: the share of their step that places and templates take, and that of probabilities.
_STEP_SIZES = ((1.0, 1.0), (0.25, 0.25), (0.0, 1.0), (0.0625, 0.0625), (0.0, 0.0625))
_EXAMPLES_A_DEVICE = 16  # In one call: enough to outweigh its overhead, or to fill an accelerator.
_ROUNDINGS = 64  # A relative fall of so many epsilons is put down to rounding in the sums.
_MOST_RESIDUAL = 1e-3  # A grammar that misses a target by more is no candidate.


@dataclass(eq=False)
class EM:
    """One fit's settings. `latest` is the last grammar built, whose automata may serve the next."""

    start: Grammar
    examples: Examples
    learn: tuple[str, ...]
    mesh: Mesh | None
    tolerance: float
    keep_history: bool
    batch_size: int | None
    seed: int
    latest: Grammar | None = None

    def grammar_of(self, state: GrammarCheckpoint, index: int = -1, final: bool = False) -> Grammar:
        """A state's model. Unless `final`, it has the start's weights for overlap."""
        learned = dict(with_front_end(state.history[index], self.start.front_end))
        is_kept = len(state.targets) == len(state.history)
        targets = state.targets[index] if is_kept else None
        return self._built({**self.start.kinds, **learned}, targets, final)

    def fingerprints(self, point_names: list[str]) -> tuple[tuple[str, str], ...]:
        """Those of all that decides the result."""
        names = ("learn", "tolerance", "keep_history", "batch_size")
        plain = Grammar(self.start.kinds, self.start.conventions)
        decisive = {
            "pictures": pixel_digest([self.examples.pictures]),
            "marks": (point_names, self.examples.labels),
            "grammar": (list(self.start.kinds), plain.tables, repr(self.start.front_end)),
            "queries": self.examples.queries,
            "poses": self.examples.poses,
            "key": str(self.seed),
        }
        terminals = terminals_of(self.start.kinds).values()
        if own := [x.probe() for x in terminals if isinstance(x, Evidence)]:
            decisive["evidence"] = [[f"{value:.3g}" for value in x.ravel()] for x in own]
        if (factors := self.start.factors) is not None:
            decisive["constraints"] = repr(factors.uses), [x.target for x in factors.constraints]
        return fingerprints(decisive | {name: getattr(self, name) for name in names})

    def step(self, state: GrammarCheckpoint) -> GrammarCheckpoint:
        """An M-step with backtracking, and then an E-step. The first call has only the E-step."""
        if state.steps < 0:
            return self._evaluated(state, self._built(self.start.kinds, None))
        grammar, last = self.grammar_of(state), float(state.objective[-1])
        is_perturbed = bool(grammar.constraints or joint_kinds(grammar))
        if is_perturbed and not state.perturbation_counts:  # Its release left them out of EM.
            earlier = replace(state, history=state.history[:-1], objective=state.objective[:-1])
            return self._evaluated(replace(earlier, counts=()), grammar)
        counts = Counts.from_leaves(state.counts, state.perturbation_counts)
        stepped = m_step(self.start, grammar, self._tables(grammar), counts, self.learn)
        rounding = _ROUNDINGS * np.finfo(counts.log_ratio.dtype).eps * max(abs(last), 1)
        gain, unmet = -np.inf, 0
        # With no probability to learn, a step that leaves the places would pass for convergence.
        learns_laws = bool({"presences", "weights", "targets"} & set(self.learn))
        tried = [sizes for sizes in _STEP_SIZES if sizes[0] or learns_laws]
        for sizes in tried:
            try:
                candidate = self._evaluated(state, self._built(*stepped(*sizes)))
            except Unmet:  # A window has moved off a value that a target needs.
                unmet += 1
                continue
            gain = candidate.objective[-1] - last
            if self.batch_size is not None and np.isfinite(gain):
                settled = stepwise_settled(np.asarray(candidate.objective), self.tolerance)
                return replace(candidate, ending=int(Status.CONVERGED) if settled else None)
            if gain >= 0:
                settled = gain <= self.tolerance * abs(last) * sizes[1]
                return replace(candidate, ending=int(Status.CONVERGED) if settled else None)
            if -gain <= rounding:
                break
        if unmet == len(tried):
            return replace(state, ending=int(Status.STALLED))
        is_top = self._is_rough(grammar) or -gain <= max(rounding, self.tolerance * abs(last))
        ending = Status.CONVERGED if is_top else Status.NOT_MONOTONE
        return replace(state, ending=int(ending if np.isfinite(gain) else Status.NOT_FINITE))

    def _is_rough(self, grammar: Grammar) -> bool:
        """Whether every step may lose a little near the top.

        So it is for an estimate from draws, and for a joint law, whose M-step ignores its windows.
        """
        is_drawn = Summation.of(grammar.symbols, grammar.tables).draws or self.examples.queries
        return bool(joint_kinds(grammar) or (grammar.constraints and is_drawn))

    def _built(self, kinds: Any, targets: Any, final: bool = False) -> Grammar:
        """The grammar with these numbers, whose factors come from Theorem 4's checked loop.

        The weights for overlap are held, since they would change the objective as parts move.
        """
        targets = targets or [constraint.target for constraint in self.start.constraints]
        draft = redrafted(
            self.latest or self.start, kinds, targets, None if final else self.start.kinds
        )
        if (factors := draft.factors) is None:
            return draft
        self.latest, tables = draft, self._tables(draft)
        blocks = Blocks.of(list(kinds), draft.symbols, tables)
        table = weighed_subtrees(tables, tables, blocks=blocks)
        constraints = [factors.constraints[use.constraint] for use in factors.uses]
        run = partial(perturbation_loop, tolerance=default_tolerance())
        result, _ = checked_run(run, table, constraints, "limit", np.zeros(len(table.states)))
        if not (residual := result.residuals.max()) <= _MOST_RESIDUAL:
            event = constraints[int(result.residuals.argmax())].event
            among = "" if table.exact else f" on {len(table.states):,} draws"
            raise Unmet(f"the constraint on {event} misses its target by {residual:.2g}{among}")
        fitted = jax.device_get(with_tables(factors, table, result.log_factors))
        return draft.with_factors(replace(fitted, constraints=factors.constraints))

    def _evaluated(self, state: GrammarCheckpoint, grammar: Grammar) -> GrammarCheckpoint:
        """The state with one more grammar, its counts and its objective."""
        total, step = len(self.examples), state.steps + 1
        if self.batch_size is None:
            counts = self._e_step(grammar, range(total), step)
        else:
            order = np.random.default_rng((self.seed, step)).permutation(total)
            running = drawn = self._e_step(grammar, order[: self.batch_size].tolist(), step)
            weight = stepwise_weight(step) if state.counts else 1
            if state.counts:
                running = Counts.from_leaves(state.counts, state.perturbation_counts)
            scale = weight * total / drawn.n_examples
            counts = jax.tree.map(lambda x, y: (1 - weight) * x + scale * y, running, drawn)
        targets = [np.asarray(constraint.target) for constraint in grammar.constraints]
        objective = (counts.log_ratio + log_prior(grammar.kinds, self.learn, targets)) / total
        dtype = jax.numpy.result_type(float)
        counts = jax.tree.map(lambda x: np.asarray(x, dtype), counts)
        sound = all(np.isfinite(x).all() for x in jax.tree.leaves(counts))
        return state.advanced(
            grammar, dtype.type(objective if sound else np.nan), counts, self.keep_history
        )

    def _e_step(self, grammar: Grammar, chosen: Sequence[int], step: int) -> Counts:
        """The counts of some examples, summed over their batches in float64."""
        mesh, tables = self.mesh, self._tables(grammar)
        n_devices = 1 if mesh is None else mesh.size
        each = min(_EXAMPLES_A_DEVICE, -(-len(chosen) // n_devices))
        origins, summation = self.start.tables.edges.middle, Summation.of(grammar.symbols, tables)
        options: Any = {"learns_templates": "templates" in self.learn, "mesh": mesh}
        options |= {"width": None if on_cpu(mesh) else each, "summation": summation}

        def of_batch(batch: Example) -> Counts:
            pictures = batch.picture
            if mesh is not None:
                batch = _sharded(batch, NamedSharding(mesh, PartitionSpec(mesh.axis_names)))
            found = e_step(tables, origins, batch, **options)
            counts, log_ratios = jax.tree.map(lambda x: np.asarray(x, float), found)
            if (step == 0 or self.batch_size) and not possible(log_ratios).all():
                cause = "no object of the grammar fits in it, at these poses and with its marks"
                cause += f"; or {NO_DRAW_OBEYS}" * bool(grammar.constraints and summation.draws)
                raise ImageError(int(pictures[possible(log_ratios).argmin()]), cause)
            return counts

        # On a CPU each core takes a job, so the first step also compiles two programs at once.
        batches = self.examples.batches(chosen, each * n_devices)
        jobs = itertools.chain(
            [partial(self._cut_off, tables, summation, chosen)],
            (partial(of_batch, batch) for batch in batches),
        )
        mapped: Any = in_threads if mesh is None and on_cpu() else map
        done = mapped(operator.call, jobs)
        corrections = next(done)
        total = functools.reduce(partial(jax.tree.map, np.add), done)
        for counts, times in corrections:
            total = total.plus(counts, times)
        return total

    def _cut_off(
        self, tables: Tables, summation: Summation, chosen: Sequence[int]
    ) -> list[tuple[Counts, int]]:
        """Counts to add, and how many times, for the objects that the pictures' edges cut off.

        They are what a blank picture's counts lack of the whole prior's: EM for truncated data.
        """
        blank = partial(blank_counts, tables, self.start.tables.edges.middle, summation=summation)
        sizes = self.examples.blanks(chosen) if tables.depth else ()
        terms = [(blank(lattice), -count) for lattice, count in sizes]
        if terms:
            whole = jax.device_get(blank(Unbounded.blank()))
            limited = -sum(count for _, count in terms)
            terms.append((whole._replace(log_ratio=0 * whole.log_ratio), limited))
        return terms

    def _tables(self, grammar: Grammar) -> Tables:
        """A grammar's tables, with room for its windows to grow, so that shapes seldom change."""
        tables = grammar.tables
        capacity = np.maximum(np.array(self.start.tables.reach) + 1, usual_reach(tables))
        while (capacity < tables.reach).any():
            capacity = capacity * 3 // 2 + 1
        choices = 1 + max(int(np.prod(2 * capacity + 1)), tables.choices - 1)
        tables = replace(tables, reach=tuple(capacity.tolist()), choices=choices, crowds=False)
        return tables if joint_kinds(grammar) else replace(tables, covariances=None)


class Unmet(ValueError):
    """No factors meet a grammar's targets."""


def _sharded(batch: Any, sharding: NamedSharding) -> Any:
    """Every process has the whole batch, and puts only its own share on its devices."""

    def placed(x: np.ndarray) -> jax.Array:
        return jax.make_array_from_callback(x.shape, sharding, x.__getitem__)

    return jax.tree.map(placed, batch)
