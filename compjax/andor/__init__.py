"""AND-OR graphs over bits, after Barbu, Zhu and Pavlovskaia."""

from compjax.andor.bounds import capacity, dnf_capacity, sample_size
from compjax.andor.gabor import gabor_sketches
from compjax.andor.graph import AndOrGraph
from compjax.andor.mixture import BernoulliMixture
from compjax.andor.parsing import GraphParse
from compjax.andor.rates import false_alarm_rate, miss_rate, threshold_for

__all__ = [
    "AndOrGraph",
    "BernoulliMixture",
    "GraphParse",
    "capacity",
    "dnf_capacity",
    "false_alarm_rate",
    "gabor_sketches",
    "miss_rate",
    "sample_size",
    "threshold_for",
]
