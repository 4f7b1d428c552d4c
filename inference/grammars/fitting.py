"""Learning a grammar's numbers from pictures, by inside-outside EM."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from compjax.core.images import Images
from compjax.core.randomness import host_generator
from compjax.inference.checkpoints import CheckpointFile
from compjax.inference.devices import Devices, device_mesh, spans_processes
from compjax.inference.fit import Fit, FitWarning, Status
from compjax.inference.grammars.checkpoints import GrammarCheckpoint
from compjax.inference.grammars.correlations import moving_axes
from compjax.inference.grammars.examples import Examples
from compjax.inference.grammars.maximisation import (
    LEARNABLE,
    USUALLY_LEARNED,
    has_m_step,
)
from compjax.inference.grammars.rates import fit_rates
from compjax.inference.grammars.steps import EM
from compjax.io.atomic import PathLike
from compjax.io.progress import progress_bar
from compjax.io.validation import whole_number
from compjax.scenes import Composition, Grammar
from compjax.scenes.chart.lattice import Rotations
from compjax.scenes.constraints.updating import redrafted
from compjax.scenes.writing.symbols import covariance_of

_STEPS_A_DRAW = 3  # Of EM for the other numbers, before the objects of the scenes are drawn again.
_FAILURES = {
    Status.NOT_FINITE: "the objective was not finite",
    Status.NOT_MONOTONE: "the objective fell",
    Status.STALLED: "no factors met the targets",
}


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

    It raises `grammar.log_ratio`, with its constraints and correlations. A picture with marked
    objects counts once for each, and then only the trees that agree with the marks are summed. Any
    of the marks may be None or NaN, and a picture with none is still taken to hold an object.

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
        learn: By default "offsets", "spreads", "presences", "weights" and "templates"; or any of
            those, "correlations", "targets" and "p_on". The weights are those of choices and of
            parts' poses, and only a `TemplateMixture` has templates to learn. A presence of 1 stays
            so, as does a target or a `p_on` of 0. With "p_on", pictures are unmarked scenes with
            any number of objects and clutter.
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
        of objects, and never falls. The model's `.kinds` hold what was learned. It obeys its
        constraints. With "p_on", the objective is an estimate of the gain so far, for each scene.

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
    start = _with_covariances(grammar) if "correlations" in learn else grammar
    poses, mesh = grammar.poses(scales, rotations, mirror), device_mesh(devices)
    examples = Examples.of(start, poses, pictures, boxes, points, texts)
    if "p_on" not in learn:
        em = EM(start, examples, learn, mesh, tolerance, keep_history, batch_size, seed)
        return _run(em, max_steps, progress, checkpoint, list(points))

    given: dict[str, Any] = {"boxes": boxes, "points": points or None, "texts": texts}
    given |= {"batch_size": batch_size, "checkpoint": checkpoint}
    if unusable := [name for name, value in given.items() if value is not None]:
        raise ValueError(
            f'"p_on" is learned from whole scenes in one run, and takes no {unusable[0]}'
        )
    others = tuple(x for x in learn if x != "p_on")

    def refit(current: Grammar, scenes: list[Any], found: list[np.ndarray]) -> Fit[Grammar]:
        own = replace(Examples.of(current, poses, scenes, found, {}, None), are_drawn=True)
        return _run(EM(current, own, others, mesh, tolerance, False, None, seed), _STEPS_A_DRAW)

    fit = fit_rates(
        key, start, examples.pictures, poses, refit if others else None, max_steps, progress
    )
    return fit if keep_history else replace(fit, history=())


def _run(
    em: EM,
    max_steps: int,
    progress: bool = False,
    checkpoint: PathLike | None = None,
    point_names: Sequence[str] = (),
) -> Fit[Grammar]:
    state, file = GrammarCheckpoint(()), None
    if checkpoint is not None:
        state = GrammarCheckpoint(em.fingerprints(list(point_names)))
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
    if status in _FAILURES:
        message = (
            f"{_FAILURES[status]} at step {state.steps + 1}, so the grammar before it was kept"
        )
        warnings.warn(message, FitWarning, stacklevel=3)
    models = tuple(em.grammar_of(state, index, final=True) for index in range(len(state.history)))
    history = models if em.keep_history else ()
    return Fit(models[-1], np.asarray(state.objective, float), state.steps, status, history)


def _with_covariances(grammar: Grammar) -> Grammar:
    """The same law, with a covariance wherever there is a correlation to learn."""
    wholes = {name: x for name, x in grammar.kinds.items() if isinstance(x, Composition)}
    loose = {name: x for name, x in wholes.items() if moving_axes(x).sum() > 1}
    kinds = {name: replace(x, covariance=covariance_of(x)) for name, x in loose.items()}
    return redrafted(grammar, {**grammar.kinds, **kinds})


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
    names = {learn} if isinstance(learn, str) else set(USUALLY_LEARNED if learn is None else learn)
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
    if "targets" in names and not grammar.constraints:
        raise ValueError(
            '"targets" are those of constraints, and this grammar has none; perturb it'
        )
    return tuple(sorted(names))
