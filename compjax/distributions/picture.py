"""A picture that holds one object of a grammar."""

import copy
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.batch_util import promote_batch_shape
from numpyro.distributions.util import validate_sample

from compjax.bricks.batches import sample_each, score_each
from compjax.io.validation import check_key, refuse_masks, whole_number
from compjax.scenes import Grammar
from compjax.scenes.chart.lattice import Rotations
from compjax.scenes.drawing.painting import check_can_be_sampled
from compjax.scenes.drawing.sampling import draw_picture
from compjax.scenes.writing.kinds import terminals_of


class ObjectPicture(Distribution):
    """A picture with one object somewhere in it, whose kind, pose and parts are summed out.

    `log_prob` is `grammar.log_ratio`: a density against the law of the background. So grammars with
    the same front end and null can be compared on the same pictures, as by `arviz.loo`.

    Args:
        grammar: A `Grammar`. It may be built inside a model, from sampled presences, weights,
            spreads, covariances and targets.
        shape: The picture's rows and columns, and perhaps channels.
        scales: The sizes that the object may have, relative to the grammar's own.
        rotations: Its angles in degrees anticlockwise, or "any".
        mirror: Whether it may be mirrored.
        draws: As in `Grammar.log_ratio`. By default the density is exact wherever it can be.
        validate_args: Whether NumPyro checks arguments and values; by default, its global setting.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    pytree_data_fields = ("grammar",)
    pytree_aux_fields = ("scales", "rotations", "mirror", "draws")
    has_rsample = False  # NumPyro would infer the opposite from the empty `arg_constraints`.

    def __init__(
        self,
        grammar: Grammar,
        shape: Sequence[int],
        scales: Sequence[float] = (1.0,),
        *,
        rotations: Rotations = (0.0,),
        mirror: bool = False,
        draws: int | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(grammar, Grammar):
            hint = "; pass its .grammar" if hasattr(grammar, "grammar") else ""
            raise TypeError(f"a {type(grammar).__name__} is no Grammar{hint}")
        if len(shape) not in (2, 3):
            raise ValueError(f"shape must be rows, columns and perhaps channels, not {shape}")
        grammar.poses(scales, rotations, mirror)  # Refuses bad ones now.
        self.grammar, self.scales, self.mirror = grammar, tuple(map(float, scales)), bool(mirror)
        self.rotations = rotations if isinstance(rotations, str) else tuple(map(float, rotations))
        self.draws = draws
        event = tuple(whole_number("each side of shape", side) for side in shape)
        super().__init__(_batch_shape(grammar), event, validate_args=validate_args)

    @property
    def support(self) -> constraints.Constraint:
        """Any finite picture."""
        return constraints.independent(constraints.real, self.event_dim)

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        """Draw objects in white noise. A grammar with a front end can score, but not draw.

        Args:
            key: A JAX random key.
            sample_shape: The shape of the array of draws; by default, one draw.

        Returns:
            Pictures of shape `(*sample_shape, *batch_shape, *event_shape)`.
        """
        check_key(key)
        check_can_be_sampled(self.grammar.kinds)
        if self.grammar.front_end is not None:
            raise ValueError("a grammar with a front end draws cells, and no pictures")
        if self.batch_shape:
            return sample_each(self._sample, key, self.grammar, self.batch_shape, sample_shape)
        return self._sample(self.grammar, key, sample_shape)

    @validate_sample
    def log_prob(self, value: Float[ArrayLike, "..."]) -> Float[Array, "*batch"]:
        """The log-ratio of each picture against the background.

        Args:
            value: Pictures, with any leading axes before `event_shape`.

        Returns:
            The log-ratios, with the leading axes of `value` broadcast against `batch_shape`.
        """
        refuse_masks(value)
        pictures = jnp.asarray(value)
        if pictures.shape[pictures.ndim - self.event_dim :] != self.event_shape:
            raise ValueError(f"pictures of shape {pictures.shape} do not end in {self.event_shape}")
        if self.batch_shape:
            return score_each(self._score, self.grammar, self.batch_shape, pictures, self.event_dim)
        return self._score(self.grammar, pictures)

    def _score(self, grammar: Grammar, pictures: Array) -> Array:
        poses: Any = {"rotations": self.rotations, "mirror": self.mirror, "draws": self.draws}
        found = grammar.log_ratio(pictures.reshape(-1, *self.event_shape), self.scales, **poses)
        return found.reshape(pictures.shape[: -self.event_dim])

    def _sample(self, grammar: Grammar, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        size, channels = self.event_shape[:2], math.prod(self.event_shape[2:])
        if channels != grammar.viewer.channels:
            raise ValueError(
                f"the grammar draws {grammar.viewer.channels} channels, not {channels}"
            )
        poses = grammar.poses(self.scales, self.rotations, self.mirror)
        tables, lattice = grammar.tables, grammar.lattice(size, poses, exact=True)
        draw = jax.vmap(lambda key: draw_picture(key, tables, lattice, shape=(*size, channels)))
        return draw(jax.random.split(key, math.prod(shape))).reshape(*shape, *self.event_shape)


def _batch_shape(grammar: Grammar) -> tuple[int, ...]:
    """The leading axes that `jax.vmap` or a scan gave to every leaf."""
    shapes = [evidence.batch_shape for evidence in terminals_of(grammar.kinds).values()]
    for kind in grammar.kinds.values():  # A user's function may have no leaves.
        shapes += [jnp.shape(part.presence) for part in getattr(kind, "parts", ())]
        shapes.append(() if kind.p_on is None else jnp.shape(kind.p_on))
    return max(shapes, key=len)


@promote_batch_shape.register
def _after_scan(law: ObjectPicture) -> ObjectPicture:
    stacked = copy.copy(law)
    stacked._batch_shape = _batch_shape(law.grammar)
    return stacked
