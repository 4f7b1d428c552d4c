"""The numbers that decide where registration ends, which a model's file therefore holds."""

from dataclasses import dataclass, fields

import numpy as np

from compjax.io.schema import check_shape
from compjax.io.storage import storable


@storable("registration_settings")
@dataclass(frozen=True)
class RegistrationSettings:
    """How a pose is found at a low resolution, and then refined.

    Attributes:
        coarse_side: The coarse search shrinks a template to about this many pixels a side.
        least_coarse_side: It shrinks no side to under this many.
        start_separation: The least angle between a template's two starts, unless one is mirrored.
        refined: How many of an image's starts are refined, for a rigid template and one that bends.
            A rigid start says less of how a bent one will end.
        steps: How often each is measured, its start included, for the same two kinds.
        step_sizes: The least and the greatest share of Newton's step after one that gained.
        skipping_side: Templates of at least this side are read at every second pixel.
        image_blurs: The deviation of the image's Gaussian, if every pixel is read and if not.
        template_blurs: The same for a template, which is a mean of windows and so blurred already.
        least_correlation: The Hessian is that of a match no weaker than this.
        damping: Steps take the stiffness to be at least this for each value of a window. Beside a
            large template's curvature a loose prior damps nothing, and blank parts would fold.
        least_area: No piece of a template may shrink below this share of its area.
    """

    coarse_side: int = 12
    least_coarse_side: int = 4
    start_separation: float = 45.0
    refined: tuple[int, int] = (3, 10)
    steps: tuple[int, int] = (4, 10)
    step_sizes: tuple[float, float] = (0.7, 2.0)
    skipping_side: int = 18
    image_blurs: tuple[float, float] = (0.6, 0.9)
    template_blurs: tuple[float, float] = (0.5, 0.7)
    least_correlation: float = 0.1
    damping: float = 5e-5
    least_area: float = 0.2

    def _check_stored(self) -> None:
        for field in fields(self):
            value, usual = np.asarray(getattr(self, field.name)), np.asarray(field.default)
            check_shape(field.name, value, usual.shape)
            if not np.can_cast(value.dtype, usual.dtype) or not np.all(
                (value > 0) & (value < np.inf)
            ):
                raise ValueError(f"{field.name} must be above 0, like {field.default}, not {value}")
