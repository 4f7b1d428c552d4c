"""The record that every iterative fit returns."""

import enum
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from jaxtyping import Float

Model = TypeVar("Model")


class Status(enum.IntEnum):
    """Why a fit stopped. The values are integers so that a compiled loop can carry them."""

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
    """A fitted model, and the evidence of how it was reached.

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
