"""ROC curves in a compositional world: chapter 2 of Wei Zhang's thesis, as exact sums."""

from compjax.models.roc.building import flat_world, hierarchical_world
from compjax.models.roc.curves import Curve
from compjax.models.roc.decisions import null_test, optimal_test, parts_test
from compjax.models.roc.worlds import World

__all__ = [
    "Curve",
    "World",
    "flat_world",
    "hierarchical_world",
    "null_test",
    "optimal_test",
    "parts_test",
]
