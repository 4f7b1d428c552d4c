"""What a terminal holds: anything that gives a log-ratio for each window of a picture."""

from compjax.evidence import bernoulli, mixture  # noqa: F401  They register their kinds.
from compjax.evidence.function import Evidence
from compjax.evidence.margins import Margins

__all__ = ["Evidence", "Margins"]
