"""Learning a grammar's numbers from pictures, by inside-outside EM."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import ArrayLike, PRNGKeyArray

from compjax.core.chunking import on_cpu
from compjax.core.images import ImageError, Images
from compjax.core.logs import possible
from compjax.core.randomness import host_generator
from compjax.evidence import Evidence
from compjax.inference.checkpoints import CheckpointFile, fingerprints, pixel_digest
from compjax.inference.devices import Devices, device_mesh, spans_processes
from compjax.inference.fit import Fit, FitWarning, Status, stepwise_settled, stepwise_weight
from compjax.inference.grammars.checkpoints import GrammarCheckpoint, Kinds, with_front_end
from compjax.inference.grammars.examples import Examples
from compjax.inference.grammars.expectation import Counts, e_step
from compjax.inference.grammars.maximisation import LEARNABLE, has_m_step, log_prior, m_step
from compjax.inference.perturbation.fitting import perturb
from compjax.io.atomic import PathLike
from compjax.io.progress import progress_bar
from compjax.io.validation import whole_number
from compjax.scenes import Grammar
from compjax.scenes.chart.lattice import Rotations
from compjax.scenes.writing.kinds import terminals_of
from compjax.scenes.writing.tables import Tables

# Backtracking. Only the moves of places and templates can lower the objective, so 0 always passes.
_STEP_SIZES = (1.0, 0.25, 0.0)
_EXAMPLES_A_DEVICE = 16  # In one call: enough to outweigh its overhead, or to fill an accelerator.
_ROUNDINGS = 64  # A relative fall of so many epsilons is put down to rounding in the sums.


def fit_grammar(
    key: PRNGKeyArray,
    grammar: Grammar,
    pictures: Images,
    scales: Sequence[float] = (1.0,),
    *,
    rotations: Rotations = (0.0,),
    mirror: bool = False,
    boxes: Sequence[ArrayLike | None] | None = None,
    points: Mapping[str, Any] | None = None,
    texts: Sequence[str | Sequence[str | None] | None] | None = None,
    learn: Collection[str] | None = None,
    max_steps: int = 100,
    tolerance: float = 1e-5,
    keep_history: bool = False,
    progress: bool = True,
    batch_size: int | None = None,
    devices: Devices = None,
    checkpoint: PathLike | None = None,
) -> Fit[Grammar]:
    """Learn a grammar's numbers by EM, from pictures that each hold an object somewhere.

    It raises `grammar.log_ratio`. A picture with marked objects counts once for each, and then only
    the trees that agree with the marks are summed. Any of the marks may be None or NaN, and a
    picture with none is still taken to hold an object.

    Args:
        key: The source of randomness.
        grammar: The start. A part must begin within its reach of where it belongs.
        pictures: An array with a leading batch axis, or a list of arrays of different sizes.
        scales: The sizes that an object may have, relative to the grammar's own.
        rotations: Its angles in degrees anticlockwise, or "any".
        mirror: Whether it may be mirrored.
        boxes: For each picture, the top, left, height and width of each object.
        points: For each role, such as "nose" or "face/nose", its (row, column) in each picture; or
            for each picture an array of those, with a row for each object.
        texts: For each picture, what its object reads as; or a list with a text for each object.
        learn: Any of "offsets", "spreads", "presences", "weights" and "templates". By default it is
            all of them. The weights are those of choices and of parts' poses, a presence of 1 stays
            1, and only a `TemplateMixture` has templates to learn.
        max_steps: The most EM steps to take.
        tolerance: Stop when a step gains less than this share of the objective.
        keep_history: Keep the grammar of every step in the result's `history`.
        progress: Show a progress bar on standard error.
        batch_size: Use stepwise EM, in which a step looks at this many objects, drawn at random.
            The objective is then a running estimate, which may fall.
        devices: Share the pictures among "all" of JAX's devices, that many, or a list of them.
        checkpoint: A file that holds the fit's state after each step. If it exists, the fit carries
            on from it. Other pictures or settings are refused, but `max_steps` may grow.

    Returns:
        The fit. Its `objective` is the sum of the log-ratios and a weak log-prior, over the number
        of objects, and never falls. The model's `.kinds` hold what was learned. Constraints play no
        part in EM, and are imposed again on its result.

    Raises:
        ValueError: A setting, a picture or a mark is unusable. The message names it.

    Examples:
        >>> key, (digits, labels) = jax.random.key(0), cj.datasets.digits()
        >>> seven = cj.TemplateMixture.from_templates(digits[labels == 7][:1, 6:26, 4:24])
        >>> grammar = cj.Grammar({"seven": cj.Terminal(seven)})
        >>> fit = inference.fit_grammar(key, grammar, digits[labels == 7][:48], max_steps=3)
        >>> bool(fit.objective[-1] > fit.objective[0])
        True
    """
    seed, points = int(host_generator(key).integers(2**63)), points or {}
    learn = _checked_settings(grammar, learn, max_steps, tolerance, batch_size)
    start = Grammar(grammar.kinds, grammar.conventions)
    poses = grammar.poses(scales, rotations, mirror)
    examples = Examples.of(start, poses, pictures, boxes, points, texts)
    em = _EM(
        start=start,
        examples=examples,
        learn=learn,
        mesh=device_mesh(devices),
        tolerance=tolerance,
        keep_history=keep_history,
        batch_size=batch_size,
        seed=seed,
    )

    state, file = GrammarCheckpoint(()), None
    if checkpoint is not None:
        state = GrammarCheckpoint(em.fingerprints(list(points)))
        file = CheckpointFile(checkpoint, state, spans_processes(em.mesh))
        state = file.resume(max_steps)
    done = max(state.steps, 0)
    with progress_bar(desc="EM", total=max_steps, initial=done, show=progress) as bar:
        while state.ending is None and state.steps < max_steps:
            state = em.step(state)
            if file:
                file.write(state)
            bar.set_postfix(objective=f"{state.objective[-1]:.6g}", refresh=False)
            bar.update(state.steps - bar.n)

    status = Status.MAX_STEPS if state.ending is None else Status(state.ending)
    if status in (Status.NOT_FINITE, Status.NOT_MONOTONE):
        what = "fell" if status == Status.NOT_MONOTONE else "was not finite"
        message = (
            f"the objective {what} at step {state.steps + 1}, so the grammar before it was kept"
        )
        warnings.warn(message, FitWarning, stacklevel=2)
    *earlier, model = map(em.grammar_of, state.history)
    if grammar.constraints:
        model = perturb(model, grammar.constraints, key=key).model
    history = (*earlier, model) if keep_history else ()
    return Fit(model, np.asarray(state.objective, float), state.steps, status, history)


def _checked_settings(
    grammar: Grammar, learn: Any, max_steps: int, tolerance: float, batch_size: int | None
) -> tuple[str, ...]:
    if not isinstance(grammar, Grammar):
        hint = "; pass its .grammar" * hasattr(grammar, "grammar")
        raise TypeError(f"fit_grammar takes a Grammar, not a {type(grammar).__name__}{hint}")
    whole_number("max_steps", max_steps, least=0)
    whole_number("batch_size", 1 if batch_size is None else batch_size)
    if not tolerance >= 0:
        raise ValueError(f"tolerance must be 0 or more, not {tolerance}")
    names = {learn} if isinstance(learn, str) else set(LEARNABLE if learn is None else learn)
    if (
        learn is not None
        and "templates" in names
        and not any(map(has_m_step, grammar.kinds.values()))
    ):
        name = grammar.symbols[0].name
        held = grammar.kinds[name].templates  # type: ignore[union-attr]
        raise ValueError(f"kind {name!r} holds {held!r}, which has no templates that EM can learn")
    if unknown := names - set(LEARNABLE):
        raise ValueError(f"learn takes any of {', '.join(LEARNABLE)}, not {unknown.pop()!r}")
    return tuple(sorted(names))


@dataclass(frozen=True, eq=False)
class _EM:
    """One fit's settings, and the step from one state to the next."""

    start: Grammar
    examples: Examples
    learn: tuple[str, ...]
    mesh: Mesh | None
    tolerance: float
    keep_history: bool
    batch_size: int | None
    seed: int

    def grammar_of(self, kinds: Kinds) -> Grammar:
        """A state's kinds, with their front end and their fixed evidence again."""
        learned = dict(with_front_end(kinds, self.start.front_end))
        return Grammar({**self.start.kinds, **learned}, self.start.conventions)

    def fingerprints(self, point_names: list[str]) -> tuple[tuple[str, str], ...]:
        """Those of all that decides the result."""
        names = ("learn", "tolerance", "keep_history", "batch_size")
        decisive = {
            "pictures": pixel_digest([self.examples.pictures]),
            "marks": (point_names, self.examples.labels),
            "grammar": (list(self.start.kinds), self.start.tables, repr(self.start.front_end)),
            "queries": self.examples.queries,
            "poses": self.examples.poses,
            "key": str(self.seed),
        }
        terminals = terminals_of(self.start.kinds).values()
        if own := [x.probe() for x in terminals if isinstance(x, Evidence)]:
            decisive["evidence"] = [[f"{value:.3g}" for value in x.ravel()] for x in own]
        return fingerprints(decisive | {name: getattr(self, name) for name in names})

    def step(self, state: GrammarCheckpoint) -> GrammarCheckpoint:
        """An M-step with backtracking, and then an E-step. The first call has only the E-step."""
        if state.steps < 0:
            return self._evaluated(state, self.start)
        grammar, counts = self.grammar_of(state.history[-1]), Counts.from_leaves(state.counts)
        last = float(state.objective[-1])
        for step_size in _STEP_SIZES:
            kinds = m_step(
                self.start, grammar, self._tables(grammar), counts, self.learn, step_size
            )
            candidate = self._evaluated(state, Grammar(kinds, self.start.conventions))
            gain = candidate.objective[-1] - last
            if self.batch_size is not None and np.isfinite(gain):
                settled = stepwise_settled(np.asarray(candidate.objective), self.tolerance)
                return replace(candidate, ending=int(Status.CONVERGED) if settled else None)
            if gain >= 0:
                settled = gain <= self.tolerance * abs(last)
                return replace(candidate, ending=int(Status.CONVERGED) if settled else None)
        rounding = _ROUNDINGS * np.finfo(counts.log_ratio.dtype).eps * max(abs(last), 1)
        ending = Status.CONVERGED if -gain <= rounding else Status.NOT_MONOTONE
        return replace(state, ending=int(ending if np.isfinite(gain) else Status.NOT_FINITE))

    def _evaluated(self, state: GrammarCheckpoint, grammar: Grammar) -> GrammarCheckpoint:
        """The state with one more grammar, its counts and its objective."""
        total, step = len(self.examples), state.steps + 1
        if self.batch_size is None:
            counts = self._e_step(grammar, range(total), step)
        else:
            order = np.random.default_rng((self.seed, step)).permutation(total)
            drawn = self._e_step(grammar, order[: self.batch_size].tolist(), step)
            weight = stepwise_weight(step)
            running = Counts.from_leaves(state.counts) if step else drawn
            scale = weight * total / drawn.n_examples
            counts = jax.tree.map(lambda x, y: (1 - weight) * x + scale * y, running, drawn)
        leaves = [np.asarray(x, jax.numpy.result_type(float)) for x in jax.tree.leaves(counts)]
        objective = (counts.log_ratio + log_prior(grammar.kinds, self.learn)) / total
        sound = all(np.isfinite(x).all() for x in leaves)
        objective = leaves[0].dtype.type(objective if sound else np.nan)
        return state.advanced(grammar, objective, leaves, self.keep_history)

    def _e_step(self, grammar: Grammar, chosen: Sequence[int], step: int) -> Counts:
        """The counts of some examples, summed over their batches in float64."""
        mesh, tables, total = self.mesh, self._tables(grammar), None
        n_devices = 1 if mesh is None else mesh.size
        each = min(_EXAMPLES_A_DEVICE, -(-len(chosen) // n_devices))
        options: Any = {"learns_templates": "templates" in self.learn, "mesh": mesh}
        options["width"] = None if on_cpu(mesh) else each
        for batch in self.examples.batches(chosen, each * n_devices):
            pictures = batch.picture
            if mesh is not None:
                batch = _sharded(batch, NamedSharding(mesh, PartitionSpec(mesh.axis_names)))
            found = e_step(tables, self.start.tables.edges.middle, batch, **options)
            counts, log_ratios = jax.tree.map(lambda x: np.asarray(x, float), found)
            if (step == 0 or self.batch_size) and not possible(log_ratios).all():
                cause = "no object of the grammar fits in it, at these poses and with its marks"
                raise ImageError(int(pictures[possible(log_ratios).argmin()]), cause)
            total = counts if total is None else jax.tree.map(np.add, total, counts)
        assert total is not None
        return total

    def _tables(self, grammar: Grammar) -> Tables:
        """The Markov part alone, in shapes that seldom change.

        It keeps the start's weights for overlap, which would change the objective as parts move.
        """
        tables, capacity = grammar.tables, np.array(self.start.tables.reach) + 1
        while (capacity < tables.reach).any():
            capacity = capacity * 3 // 2 + 1
        symbols = tables.symbols._replace(weight=self.start.tables.symbols.weight)
        unused: Any = {"covariances": None, "choices": 0, "crowds": False}
        return replace(tables, symbols=symbols, reach=tuple(capacity.tolist()), **unused)


def _sharded(batch: Any, sharding: NamedSharding) -> Any:
    """Every process has the whole batch, and puts only its own share on its devices."""

    def placed(x: np.ndarray) -> jax.Array:
        return jax.make_array_from_callback(x.shape, sharding, x.__getitem__)

    return jax.tree.map(placed, batch)
