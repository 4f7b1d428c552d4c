"""Evidence from a discriminative learner: margins that are calibrated as log-ratios."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from compjax.core.pytrees import register_unchecked
from compjax.evidence.interface import CorrelationEvidence, by_template
from compjax.io.schema import check_finite, check_laws, check_shapes
from compjax.io.storage import storable
from compjax.io.validation import size_text
from compjax.templates import PoseGrid
from compjax.templates.scoring import Posed

NEAR_ONE = 0.999  # Correlations are clipped here, where atanh is still finite.


@storable("margins")
@register_unchecked("curvature")
@dataclass(frozen=True, eq=False)
class Margins(CorrelationEvidence):
    """Templates that were trained to tell a thing from its background, with calibrated scores.

    A window whose correlation with a template is s has the log-ratio

        bias + gain * atanh(s) - curvature * log(1 - s^2)

    times the share of it that is visible. There is no law of the window behind that, so it cannot
    be sampled, and `fit_grammar` leaves it as it is.

    Attributes:
        templates: Each centred and of norm 1.
        weights: The probability of each.
        gains: Each one's gain.
        biases: Each one's bias.
        front_end: What pictures pass through first, or None.
        curvature: Above 0, it widens the gaps among good matches, and puts a floor under poor ones.
    """

    templates: Float[Array, "template row column channel"]
    weights: Float[Array, " template"]
    gains: Float[Array, " template"]
    biases: Float[Array, " template"]
    front_end: Any = None
    curvature: float = 0.0

    poses = property(lambda self: PoseGrid(self.templates.shape[-3:-1]))
    channels = property(lambda self: self.templates.shape[-1])

    def __post_init__(self) -> None:
        check_laws(self, "weights")

    def posed(self) -> Posed:
        """See `CorrelationEvidence`."""
        footprint = jnp.ones((1, 1, *self.poses.shape))
        return Posed(jnp.asarray(self.templates)[None], footprint, jnp.ones((1, 1)))

    def log_joints(self, s: Array, sizes: Array, visible: Any = 1.0) -> Array:
        """See `CorrelationEvidence`. There is no null, so `sizes` play no part."""
        weights, gains, biases = by_template((self.weights, self.gains, self.biases), s)
        s = jnp.clip(s, -NEAR_ONE, NEAR_ONE)
        up, down = jnp.log1p(s), jnp.log1p(-s)
        log_ratio = biases + gains * (up - down) / 2 - self.curvature * (up + down)
        return jnp.log(weights) + visible * log_ratio

    def _check_stored(self) -> None:
        check_finite(self)
        if self.templates.ndim != 4:
            raise ValueError(f"the shape of templates, {self.templates.shape}, is no stack's")
        each = (len(self.templates),)
        check_shapes(self, weights=each, gains=each, biases=each)
        if self.front_end is not None:
            check_shapes(self, templates=(*self.templates.shape[:3], self.front_end.channels))

    def __repr__(self) -> str:
        return f"Margins({size_text(self.templates.shape)})"
