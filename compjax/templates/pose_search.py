"""How the poses of an image are found: by a sum over the grid, or by registration.

Aligning, sampling, packing and EM are written once, and ask a `PoseSearch` for all that differs.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jaxtyping import Array

from compjax.templates import sampling, scoring
from compjax.templates.alignment import Alignment
from compjax.templates.batches import Batch
from compjax.templates.grid_sum import aligning as grid_aligning
from compjax.templates.grid_sum import expectation as grid_expectation
from compjax.templates.grid_sum import maximisation as grid_maximisation
from compjax.templates.parameters import Estimates, MixtureParameters
from compjax.templates.poses import PoseGrid
from compjax.templates.registration import aligning as registration
from compjax.templates.registration import maximisation as registered_maximisation


class PoseSearch(NamedTuple):
    """One way to find poses. Its *sums* are a pytree with `n_images` and `log_ratio`, which adds.

    Attributes:
        align_batch: The alignment of each slot of a batch.
        expect: The E-step's sums over some batches; if asked, with what an exact M-step needs.
        maximise: The M-step's new templates, from those sums.
        has_exact_step: Whether a model's M-step can be solved outright.
        objective_error: How much of EM's objective may be error, given the sums that it came from.
        sum_shapes: The shapes of the sums' arrays, against which a checkpoint's are checked.
        roughness_cost: What the prior charges for a template that is a pure checkerboard, in nats.
        laying: How a sample's template is put into its image.
        workspace: The numbers held for an image of some size and channels, by so many templates.
        is_monotone: Whether EM's objective can fall only where the law is not convex. If not, poses
            are found afresh at each step, and a small loss marks the top.
        pads_tightly: Whether the cost follows the number of places, so that padding is dear.
        skips_large_poses: Whether a pose is tried only where all of the template fits.
        can_bend: Whether it finds a field of displacement too.
    """

    align_batch: Callable[[MixtureParameters, Batch], Alignment]
    expect: Callable[[MixtureParameters, Sequence[Batch], bool], Any]
    maximise: Callable[[MixtureParameters, Any], Estimates]
    has_exact_step: Callable[[MixtureParameters], bool]
    objective_error: Callable[[MixtureParameters, Any, Array], Array]
    sum_shapes: Callable[[MixtureParameters], list[tuple[int, ...]]]
    roughness_cost: Callable[[MixtureParameters], float]
    laying: sampling.Laying
    workspace: Callable[[tuple[int, ...], int, PoseGrid, int], int]
    is_monotone: bool
    pads_tightly: bool
    skips_large_poses: bool
    can_bend: bool


GRID_SUM = PoseSearch(
    align_batch=grid_aligning.align,
    expect=grid_expectation.expect,
    maximise=grid_maximisation.maximise,
    has_exact_step=grid_maximisation.has_exact_step,
    objective_error=grid_expectation.objective_error,
    sum_shapes=grid_expectation.sum_shapes,
    roughness_cost=grid_maximisation.roughness_cost,
    laying=sampling.laid_on_grid,
    workspace=scoring.workspace,
    is_monotone=True,
    pads_tightly=True,
    skips_large_poses=True,
    can_bend=False,
)
REGISTRATION = PoseSearch(
    align_batch=registration.align,
    expect=registration.expect,
    maximise=registered_maximisation.maximise,
    has_exact_step=lambda model: False,
    objective_error=registration.objective_error,
    sum_shapes=registration.sum_shapes,
    roughness_cost=lambda model: 0.0,
    laying=sampling.laid_freely,
    workspace=registration.workspace,
    is_monotone=False,
    pads_tightly=False,
    skips_large_poses=False,
    can_bend=True,
)


def pose_search(grid: PoseGrid) -> PoseSearch:
    """The search that a grid asks for."""
    return REGISTRATION if grid.registers else GRID_SUM
