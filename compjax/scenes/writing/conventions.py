"""The numbers of a grammar that its kinds leave unsaid."""

from dataclasses import dataclass

from compjax.io.schema import check_finite
from compjax.io.storage import storable


@storable("conventions")
@dataclass(frozen=True)
class Conventions:
    """What a grammar assumes besides its kinds. They are stored with it, so its answers stay.

    Attributes:
        p_on: That of an object or a terminal that states none.
        overlap_allowance: Parts that usually overlap may overlap up to this many times as much
            before they lose evidence.
        area_exponent: A box's share of a pixel goes as 1 / its area to this power. Under even
            shares an outline keeps most of the weight, and its parts cannot then make up for a
            piece of it that is hidden.
        least_scale_share: The least share of its `p_on` that a `scale_spread` leaves a root, since
            whoever asks for a size far from the usual has reason to expect it.
        weights_by_object: Whether each object weighs its own parts for their overlap. Otherwise a
            part that several objects share has one weight, which is the mean of theirs.
    """

    p_on: float = 1e-6
    overlap_allowance: float = 2.0
    area_exponent: float = 2.0
    least_scale_share: float = 0.02
    weights_by_object: bool = True

    def _check_stored(self) -> None:
        check_finite(self)
        if not (0 < self.p_on < 1 and 0 < self.least_scale_share <= 1):
            raise ValueError("p_on and least_scale_share must be probabilities above 0")


USUAL = Conventions()
