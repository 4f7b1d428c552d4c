"""EM's loop over all the images, for several fits in step. A round is a function of its state."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float

from compjax.inference.fit import Fit, Status
from compjax.inference.templates.corpus import Corpus
from compjax.inference.templates.resident import Models
from compjax.inference.templates.settings import EMSettings
from compjax.inference.templates.step import StepInfo
from compjax.io.schema import check_length, check_shape, check_shapes
from compjax.io.storage import storable
from compjax.templates.mixture import TemplateMixture
from compjax.templates.pose_search import pose_search

# A template is empty if it explains fewer images than this, in expectation.
EMPTY = 0.5

# A reseed costs a round of the search and a step, so it is tried only every few steps, or at
# convergence; and only a few times, since the images may hold no more kinds of thing.
_RESEED_EVERY = 3
_MAX_RESEEDS = 3


@storable("template_climb")
@dataclass(frozen=True, eq=False)
class EMState:
    """All that one fit needs to carry on. A model is kept only once it has been scored.

    Attributes:
        model: The last sound model.
        proposal: The model to score next.
        objective: That of each model so far. Before the first is scored there is none.
        history: Those models, if they are kept.
        ending: The `Status` with which the fit ended, or None while more steps could help.
        reseeds: How often it has tried to replace an empty template.
        sums: Under stepwise EM, the arrays of the running sums of the E-step.
    """

    model: TemplateMixture
    proposal: TemplateMixture
    objective: Float[np.ndarray, " step"]
    history: tuple[TemplateMixture, ...] = ()
    ending: int | None = None
    reseeds: int = 0
    sums: tuple[Any, ...] = ()

    @classmethod
    def at(cls, model: TemplateMixture) -> Self:
        """A fit that is about to score `model`."""
        return cls(model, model, np.zeros(0, model.templates.dtype))

    @property
    def steps(self) -> int:
        """The number of steps that led to `model`; -1 until the start has been scored."""
        return len(self.objective) - 1

    def goes_on(self, max_steps: int) -> bool:
        """Whether it has another step to take."""
        return self.ending is None and self.steps < max_steps

    def advanced(self, following: TemplateMixture, info: StepInfo, keep_history: bool) -> Self:
        """The fit with its proposal accepted, given the step from that proposal."""
        return replace(
            self,
            model=self.proposal,
            proposal=following,
            objective=np.append(self.objective, info.objective),
            history=self.history + (self.proposal,) * keep_history,
        )

    def ended(self, status: Status) -> Self:
        """The fit, stopped for good. Its proposal goes, since a checkpoint may hold no NaN."""
        return replace(self, proposal=self.model, ending=int(status))

    def result(self) -> Fit[TemplateMixture]:
        """The fit as it stands."""
        status = Status.MAX_STEPS if self.ending is None else Status(self.ending)
        objective = np.asarray(self.objective, float)
        return Fit(jax.device_put(self.model), objective, self.steps, status, self.history)

    def _check_stored(self) -> None:
        model, sums = self.model, self.sums
        for other in (self.proposal, *self.history):
            check_shape("another step's templates", other.templates, model.templates.shape)
        check_shapes(self, objective=(np.size(self.objective),))
        if sums:
            shapes = pose_search(model.poses).sum_shapes(model)
            check_length("sums", sums, len(shapes))
            for array, shape in zip(sums, shapes, strict=True):
                check_shape("a running sum", array, shape)


EMStates = dict[int, EMState]


def full_em(
    states: EMStates,
    corpus: Corpus,
    em: EMSettings,
    reseed: Callable[[Models, int], Models] | None,
) -> Iterator[EMStates]:
    """Step until no objective rises, and yield every fit's state after each round.

    `reseed(models, step)` proposes rivals to models that have an empty template. A rival takes
    the proposal's place only if it scores higher.
    """
    while going := {fit: x for fit, x in states.items() if x.goes_on(em.max_steps)}:
        steps = corpus.step({fit: x.proposal for fit, x in going.items()})
        to_reseed = {
            fit: state.proposal
            for fit, state in going.items()
            if _should_reseed(state, steps[fit][1], em.tolerance)
        }
        tolerances = dict.fromkeys(going, em.tolerance)
        if reseed and to_reseed:
            rivals = reseed(to_reseed, _next_step(going))
            for fit, (following, info) in corpus.step(rivals).items():
                going[fit] = replace(going[fit], reseeds=going[fit].reseeds + 1)
                _, own_info = steps[fit]
                if info.objective > own_info.objective + own_info.rounding:
                    going[fit] = replace(going[fit], proposal=rivals[fit])
                    steps[fit] = following, info
                    tolerances[fit] = -np.inf  # A fit that was just reseeded has not converged.
        states = states | {
            fit: _accept_or_end(state, *steps[fit], tolerances[fit], em.keep_history)
            for fit, state in going.items()
        }
        yield states


def _next_step(going: Mapping[int, EMState]) -> int:
    return max(state.steps for state in going.values()) + 1


def _has_converged(state: EMState, info: StepInfo, tolerance: float) -> bool:
    last = float(state.objective[-1])
    return float(info.objective) - last <= tolerance * abs(last)


def _should_reseed(state: EMState, info: StepInfo, tolerance: float) -> bool:
    """Whether the proposal has an empty template, and it is time to try another in its place."""
    if state.steps < 0 or state.reseeds >= _MAX_RESEEDS or not info.counts.min() < EMPTY:
        return False
    return _has_converged(state, info, tolerance) or (state.steps + 1) % _RESEED_EVERY == 0


def _accept_or_end(
    state: EMState, following: TemplateMixture, info: StepInfo, tolerance: float, keep_history: bool
) -> EMState:
    """Accept the proposal that `info` scores, or end the fit."""
    advanced = state.advanced(following, info, keep_history)
    if state.steps < 0:
        return advanced
    gain = float(info.objective) - float(state.objective[-1])
    if not np.isfinite(gain):
        return state.ended(Status.NOT_FINITE)
    if gain < 0:
        # Registration finds its poses afresh, so there a loss marks the top and not a fault.
        is_sound = -gain <= info.rounding or not pose_search(state.model.poses).is_monotone
        return state.ended(Status.CONVERGED if is_sound else Status.NOT_MONOTONE)
    return advanced.ended(Status.CONVERGED) if _has_converged(state, info, tolerance) else advanced
