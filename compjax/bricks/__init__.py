"""The composition machine: bricks, their Markov backbone, and the constraints that perturb it."""

from compjax.bricks.backbone import Backbone
from compjax.bricks.brick import Brick
from compjax.bricks.constraint import Constraint
from compjax.bricks.forms import limit_form, one_pass, one_step, product_form
from compjax.bricks.prior import PerturbedPrior
from compjax.bricks.tabulation import Tabulation, tabulate

__all__ = [
    "Backbone",
    "Brick",
    "Constraint",
    "PerturbedPrior",
    "Tabulation",
    "limit_form",
    "one_pass",
    "one_step",
    "product_form",
    "tabulate",
]
