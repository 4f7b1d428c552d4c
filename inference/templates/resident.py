"""Sets of images that lie on the devices, and one compiled call for all the fits that use them."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Int

from compjax.core.hardware import on_cpu
from compjax.core.images import CheckedImages
from compjax.core.pytrees import take
from compjax.inference.templates.step import StepInfo, e_step, em_step, m_step
from compjax.templates.alignment import Alignment
from compjax.templates.batches import Batch, in_order, or_zeros
from compjax.templates.mixture import TemplateMixture
from compjax.templates.packing import chunk_length, pack
from compjax.templates.pose_search import pose_search

# Fits are numbered, and one that has no need of a call is left out of its mapping.
Models = dict[int, TemplateMixture]
Steps = dict[int, tuple[TemplateMixture, StepInfo]]

_gradient_step = partial(em_step, exact=False)


@dataclass(frozen=True, eq=False)
class Resident:
    """Packed images for a fixed number of fits.

    Attributes:
        like: A model of the shape that all the fits have.
        sets: The images, as templates see them.
        owners: For each fit, the set that it learns from. Restarts share one.
        batches: The packed sets. Only if there are several is there an axis for them.
    """

    like: TemplateMixture
    sets: Sequence[CheckedImages]
    owners: Sequence[int]
    batches: tuple[Batch, ...]

    @classmethod
    def of(
        cls,
        like: TemplateMixture,
        sets: Sequence[CheckedImages],
        owners: Sequence[int],
        mesh: Mesh | None,
    ) -> Self:
        """Pack `sets`, and share them out over `mesh`."""
        counts = [len(images) for images in sets] if len(sets) > 1 else None
        joined: Any = list(itertools.chain(*sets)) if counts else sets[0]
        return cls(like, sets, owners, pack(joined, like.poses, len(like.templates), mesh, counts))

    def images_of(self, fit: int) -> CheckedImages:
        """The images that one fit learns from."""
        return self.sets[self.owners[fit]]

    def step(self, models: Models, *, exact: bool = True) -> Steps:
        """`em_step` for each model. Registration does not backtrack: the next step sees a loss."""
        search = pose_search(self.like.poses)
        if not search.is_monotone:
            return jax.device_get(self.apply(_unchecked_step, models))
        # Without an exact M-step, this shares the search's compiled program.
        solves = exact and search.has_exact_step(self.like)
        return jax.device_get(self.apply(em_step if solves else _gradient_step, models))

    def align(self, models: Models) -> dict[int, Alignment]:
        """The alignment of each model's own images."""
        results = jax.device_get(self.apply(_align, models))
        return {
            fit: in_order(indices, parts, len(self.images_of(fit)))
            for fit, (indices, parts) in results.items()
        }

    def total(
        self, function: Callable[..., Any], models: Models, so_far: dict[int, Any] | None = None
    ) -> dict[int, Any]:
        """`apply`, for a function whose results add up, added to those `so_far`.

        It goes a batch at a time, since the sizes that meet differ from one block to the next.
        """
        for batch in self.batches:
            terms = replace(self, batches=(batch,)).apply(function, models)
            so_far = {fit: _add(so_far[fit], terms[fit]) for fit in models} if so_far else terms
        return so_far or {}

    def apply(self, function: Callable[..., Any], models: Models) -> dict[int, Any]:
        """`function(model, batches)` for each model and its own images, in one compiled call."""
        if len(self.owners) == 1 or not models:
            return {fit: function(model, self.batches) for fit, model in models.items()}
        # Every call has a lane for every fit, so that the fits which finish compile nothing.
        width = self._width()
        lanes = range(-(-len(self.owners) // width) * width)
        owners = np.array([self.owners[fit] if fit in models else -1 for fit in lanes], np.int32)
        filler = next(iter(models.values()))
        stacked = jax.tree.map(lambda *x: np.stack(x), *[models.get(fit, filler) for fit in lanes])
        results = jax.device_get(map_fits(function, stacked, owners, self.batches, width))
        return {fit: take(results, fit) for fit in models}

    def _width(self) -> int:
        """How many fits go side by side: on an accelerator, enough to fill a chunk."""
        batch, like = self.batches[0], self.like
        if on_cpu(batch.mesh):
            return 1
        *size, channels = batch.pixels.shape[batch.indices.ndim :]
        most = chunk_length(tuple(size), channels, like.poses, len(like.templates), batch.mesh)
        share = batch.indices.shape[-1] // (1 if batch.mesh is None else batch.mesh.size)
        return int(np.clip(most // share, 1, len(self.owners)))


@partial(jax.jit, static_argnames=("function", "width"))
def map_fits(
    function: Callable[..., Any],
    models: TemplateMixture,
    owners: Int[Array, " fit"],
    batches: Sequence[Batch],
    width: int,
) -> Any:
    """`function` of each of a stack of models and its set, `width` at a time.

    A model whose owner is -1 is skipped, and gives zeros.
    """

    @jax.jit
    def work(model: TemplateMixture, owner: Array) -> Any:
        several = batches[0].indices.ndim > 2
        return function(model, take(batches, owner) if several else batches)

    return jax.lax.map(
        lambda lane: or_zeros(lane[1] >= 0, work, *lane),
        (models, owners),
        batch_size=width if width > 1 else None,
    )


def _unchecked_step(
    model: TemplateMixture, batches: Sequence[Batch]
) -> tuple[TemplateMixture, StepInfo]:
    return m_step(model, e_step(model, batches))


def _align(model: TemplateMixture, batches: Sequence[Batch]) -> tuple[list[Array], list[Alignment]]:
    align = pose_search(model.poses).align_batch
    return [batch.indices for batch in batches], [align(model, batch) for batch in batches]


@jax.jit
def _add(total: Any, term: Any) -> Any:
    return jax.tree.map(jnp.add, total, term)
