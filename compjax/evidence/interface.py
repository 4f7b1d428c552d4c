"""The interface between what a terminal holds and the scene engine.

A kind of evidence is a pytree that subclasses one of the two families. `CorrelationEvidence` sees a
window only through its correlations with some templates, which the engine works out for all places
at once. `WindowEvidence` sees the window's own values. A terminal's *state* is one of its templates
at one of its fine poses.
"""

from abc import ABC, abstractmethod
from functools import singledispatch
from typing import Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from compjax.core.free import Free
from compjax.templates import PoseGrid, TemplateMixture
from compjax.templates.scoring import Posed

# What a pixel's value means: nothing but beside its neighbours', itself, or a bit.
Values = Literal["relative", "absolute", "bits"]


class BaseEvidence(ABC):
    """What all kinds have. The engine stacks the leaves of those that have one structure.

    Attributes:
        weights: The probability of each template.
        poses: The window's shape, and any fine poses that are summed at each cell.
        front_end: What turns a picture into its cells, or None for plain pixels.
        channels: The number of values in a cell, or None if any will do.
    """

    values: ClassVar[Values]
    weights: Any
    poses: Any
    front_end: Any
    channels: Any

    @property
    def log_prior(self) -> Float[Array, "pose template"]:
        """The log-probability of each state."""
        return jnp.log(self.weights)[None]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes that `jax.vmap` or a scan gave to every leaf."""
        return jnp.shape(self.weights)[:-1]

    @property
    def mixture(self) -> TemplateMixture | None:
        """The generative model by which it is sampled and has an M-step, if it has one."""
        return None

    def freed(self) -> Free | None:
        """What a terminal holds, as free parameters; or None if an optimiser must leave it."""
        return None

    def replaced(self, **fields: Any) -> Self:
        """A copy with another `front_end`, or other `weights` for its several templates."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self) | fields)
        return copy


class CorrelationEvidence(BaseEvidence):
    """Evidence that is a function of normalised correlations, so that gain and offset drop out."""

    values = "relative"
    poses: PoseGrid

    @property
    def has_measured_sizes(self) -> bool:
        """Whether `Posed.sizes` hold at any scale, and do not follow the number of pixels."""
        return True

    @abstractmethod
    def posed(self) -> Posed:
        """The templates in all their fine poses, in one frame and about one centre."""

    @abstractmethod
    def log_joints(
        self, s: Float[Array, "... pose template window"], sizes: Array, visible: Any = 1.0
    ) -> Float[Array, "... pose template window"]:
        """The log-ratio of each state plus its log-prior, for a stack of evidence or for one.

        Args:
            s: The correlations.
            sizes: The null's number of values in a whole window. It repeats along the last axis.
            visible: The share of each window that `s` was taken over.
        """


class WindowEvidence(BaseEvidence):
    """Evidence that reads a window's values as they are."""

    values: ClassVar[Values] = "absolute"

    @abstractmethod
    def log_ratios(
        self, window: Float[Array, "row column channel"], visible: Bool[Array, "row column"]
    ) -> Float[Array, " template"]:
        """The log-ratio of one window under each template, from its visible cells alone."""


@singledispatch
def as_evidence(held: Any) -> BaseEvidence:
    """What a `Terminal` holds, as the engine takes it. A model of a lower layer registers here."""
    if not isinstance(held, BaseEvidence):
        hint = "; wrap a function in cj.Evidence" if callable(held) else ", such as fit.model"
        raise ValueError(
            f"a Terminal takes a TemplateMixture of 2-D templates or other evidence{hint}"
        )
    return held


def by_template(parameters: Any, s: Float[Array, "... pose template window"]) -> Any:
    """Arrays with a last axis of templates, and perhaps a stack's before it, laid against `s`."""

    def laid(x: Array) -> Array:
        return jnp.expand_dims(x[..., None, :, None], range(s.ndim - x.ndim - 2))

    return jax.tree.map(laid, parameters)
