"""The numbers of a reader that are chosen and not learned."""

from dataclasses import dataclass

from compjax.io.schema import check_finite
from compjax.io.storage import storable
from compjax.scenes.writing.conventions import USUAL, Conventions


@storable("reader_settings")
@dataclass(frozen=True)
class ReaderSettings:
    """They are stored with a reader, so its answers stay. A higher `p_on` finds fainter things.

    Attributes:
        p_plate: The `p_on` of a plate.
        p_partial: That of a string that is too short for one.
        p_stray: That of a stray character.
        p_edge: That of a piece of a frame.
        step_reach: How far a character may lie from one pitch past the last, in pitches.
        widest_gap: The widest gap between groups of characters, in pitches.
        even_score: The score at which a character is as likely to be one as to be some other mark.
        least_first_score: A line that first scores less is not refined.
        least_refined_score: One that then scores less gets no second reading.
        legend: Text in a plate's box, and smaller than this share of it, is that plate's legend.
        conventions: Those of its grammars.
    """

    p_plate: float = 1e-7
    p_partial: float = 1e-7
    p_stray: float = 1e-4
    p_edge: float = 3e-3
    step_reach: float = 0.4
    widest_gap: float = 2.8
    even_score: float = 2.0
    least_first_score: float = -5.0
    least_refined_score: float = 10.0
    legend: float = 0.75
    conventions: Conventions = USUAL

    def _check_stored(self) -> None:
        check_finite(self)
