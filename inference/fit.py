"""The record that every iterative fit returns."""

import enum
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from jaxtyping import Float

Model = TypeVar("Model")

_DECAY = 0.6  # Stepwise EM converges for any power in (0.5, 1]; a low one forgets its start sooner.
_WINDOW = 20  # Steps over which the noise of mini-batches is averaged.


class Status(enum.IntEnum):
    """Why a fit stopped. The values are integers so that a compiled loop can carry them.

    Attributes:
        CONVERGED: It met its stopping rule.
        MAX_STEPS: It ran out of steps.
        NOT_FINITE: A step or the objective was not finite.
        NOT_MONOTONE: The objective moved the wrong way by more than rounding.
        STALLED: A perturbation's residual stopped falling. The constraints conflict, or the
            tolerance is below rounding.
        VANISHED: A perturbation's constraints conflict unless a constrained event never happens.
    """

    CONVERGED = 0
    MAX_STEPS = 1
    NOT_FINITE = 2
    NOT_MONOTONE = 3
    STALLED = 4
    VANISHED = 5

    def __str__(self) -> str:
        return self.name


class FitWarning(UserWarning):
    """A fit returned a usable model, but not the one that was hoped for."""


@dataclass(frozen=True, eq=False)
class Fit(Generic[Model]):
    """A fitted model, with the trace of its objective and the reason that the fit stopped.

    Attributes:
        model: The last sound model.
        objective: The algorithm's own objective at the start and after each step.
        steps: The number of steps that led to `model`.
        status: Why the fit stopped.
        history: The model at the start and after each step, if that was asked for.
    """

    model: Model
    objective: Float[np.ndarray, " step"]
    steps: int
    status: Status
    history: tuple[Model, ...] = ()

    @property
    def converged(self) -> bool:
        """Whether the fit met its stopping rule."""
        return self.status == Status.CONVERGED

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.status.name.lower()} after {steps_text(self.steps)}, "
            f"objective {self.objective[-1]:.6g}, {self.model!r})"
        )


def steps_text(count: int) -> str:
    """Such as "1 step" or "7 steps"."""
    return "1 step" if count == 1 else f"{count} steps"


def stepwise_weight(step: int) -> float:
    """A mini-batch's weight in the running average of stepwise EM. The first replaces it."""
    return (step + 1) ** -_DECAY


def stepwise_settled(trace: Float[np.ndarray, " step"], tolerance: float) -> bool:
    """Whether stepwise EM has converged. A step is noisy, so two windows' means are compared."""
    if tolerance == 0 or len(trace) < 2 * _WINDOW:
        return False
    before, after = trace[-2 * _WINDOW :].reshape(2, -1).mean(axis=1)
    return bool(after - before <= _WINDOW * tolerance * abs(before))
