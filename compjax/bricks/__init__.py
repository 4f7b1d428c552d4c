"""The composition machine: bricks, their Markov backbone, and the constraints that perturb it."""

from compjax.bricks.backbone import Backbone
from compjax.bricks.brick import Brick
from compjax.bricks.constraint import Constraint

__all__ = [
    "Backbone",
    "Brick",
    "Constraint",
]
