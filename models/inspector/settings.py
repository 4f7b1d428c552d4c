"""The numbers that decide an inspector's answers. Its file holds them."""

from dataclasses import astuple, dataclass

import jax

from compjax.io.schema import check_range
from compjax.io.storage import storable


@storable("inspection_settings")
@jax.tree_util.register_static
@dataclass(frozen=True)
class Settings:
    """They were chosen on faults that were drawn into good pictures.

    Attributes:
        grain: The deviation of one pattern of noise that is added to every picture. It drowns
            differences too faint to see, which a front end would magnify where all else is flat.
        faint: In usual lengths. A shorter cell is mostly blank, so its direction counts little.
        one_layout: The weight of the nearest layout alone, beside a patchwork of them all. It is
            what makes parts go together.
        trust: A comparison in place counts less by this power of how much more it usually costs.
        excused: The power of a picture's mean surprise by which that of each cell is divided.
        least_level: That mean is taken to be at least this.
        blur: The deviation of the Gaussian under which cells are pooled, in cells.
        worst_cells: How many make the score.
        contrast: If good pictures' worst cells are under so many times their usual ones, scores are
            raised to the power that makes them so.
        clusterings: The number of words in each. Any one may split a part, or lump it with another.
        softness: Of a word's border, as a share of the variance of the words.
        amount_power: Good pictures' amounts vary more than their worst cells do. This evens that.
        amount_share: The score of a usual amount, since most faults show in the cells.
        may_be_cut: The share of the detail that may lie outside a picture, for a score of 1.
        cut_blur: In cells. It makes a part that lies beyond the picture's edge show within it.
        bare: A place with less than this share of the expected detail has lost a part.
        elsewhere: One distance is clearly less than another if it is under this share of it.
        known: A part is a good one if it is within so many times the usual distance of one.
    """

    grain: float = 0.012
    faint: float = 1.0
    one_layout: float = 0.5
    trust: float = 4.0
    excused: float = 0.5
    least_level: float = 0.25
    blur: float = 0.85
    worst_cells: int = 5
    contrast: float = 1.55
    clusterings: tuple[int, ...] = (4, 6, 8, 12, 16, 24)
    softness: float = 0.3
    amount_power: float = 0.6
    amount_share: float = 0.7
    may_be_cut: float = 0.3
    cut_blur: float = 3.0
    bare: float = 0.6
    elsewhere: float = 0.8
    known: float = 3.0

    def _check_stored(self) -> None:
        check_range("a setting", jax.tree.leaves(astuple(self)), 1e-3, 64)
