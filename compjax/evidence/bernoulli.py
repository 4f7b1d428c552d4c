"""The slides' parts and graphs as evidence, in pictures of bits such as Gabor sketches.

Each is scored against an empty window under the same noise, as its own `score` is. Bits are
independent given the pattern, so a missing one is summed out exactly by leaving it out.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from compjax.andor import AndOrGraph, BernoulliMixture
from compjax.andor.bits import NOISE_FLOOR
from compjax.core.matching import einsum
from compjax.evidence.interface import WindowEvidence, as_evidence
from compjax.templates import PoseGrid


class _BitEvidence(WindowEvidence):
    """What the two share. `shape` is the rows and columns of an example, and perhaps channels."""

    values = "bits"
    front_end = None
    shape: Any
    poses = property(lambda self: PoseGrid(self.shape[:2]))
    channels = property(lambda self: math.prod(self.shape[2:]))


def _bit_log_ratios(window: Array, visible: Array, p: Array, q: Array) -> Float[Array, " bit"]:
    """What each bit adds if a pattern turns it on, where noise turns 1 off with p, 0 on with q."""
    p, q = jnp.maximum(p, NOISE_FLOOR), jnp.maximum(q, NOISE_FLOOR)
    ratios = jnp.where(window > 0.5, jnp.log1p(-p) - jnp.log(q), jnp.log(p) - jnp.log1p(-q))
    return (ratios * visible[..., None]).ravel()


@as_evidence.register(BernoulliMixture)
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class PartEvidence(_BitEvidence):
    """A `BernoulliMixture` in a scene. Its templates are the terminal's."""

    model: BernoulliMixture

    weights = property(lambda self: self.model.weights)
    shape = property(lambda self: self.model.templates.shape[self.model.weights.ndim :])

    def replaced(self, front_end: None = None, **fields: Any) -> Self:
        """See `BaseEvidence`."""
        return type(self)(BernoulliMixture(**vars(self.model) | fields))

    def log_ratios(self, window: Array, visible: Array) -> Float[Array, " template"]:
        """See `WindowEvidence`."""
        ratios = _bit_log_ratios(window, visible, self.model.noise, self.model.noise)
        patterns = self.model.patterns.reshape(len(self.weights), -1)
        return einsum("tb,b->t", patterns.astype(ratios.dtype), ratios)


@as_evidence.register(AndOrGraph)
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class GraphEvidence(_BitEvidence):
    """An `AndOrGraph` in a scene, as one template whose interpretations are listed and summed."""

    model: AndOrGraph

    weights = property(lambda self: jnp.ones((*jnp.shape(self.model.background_noise), 1)))
    shape = property(lambda self: self.model.shape)

    def replaced(self, **fields: Any) -> Self:
        """It has neither a front end nor several templates."""
        return self

    def log_ratios(self, window: Array, visible: Array) -> Float[Array, " 1"]:
        """See `WindowEvidence`."""
        graph, backbone = self.model, self.model.backbone()
        ratios = _bit_log_ratios(window, visible, graph.foreground_noise, graph.background_noise)
        listed = backbone.interpretations()
        turned_on = (listed[:, len(graph.names) :] > 0).astype(ratios.dtype)
        log_joints = backbone.log_prob(listed) + einsum(
            "ib,b->i", turned_on, ratios[graph.terminals]
        )
        return jax.nn.logsumexp(log_joints, keepdims=True)
