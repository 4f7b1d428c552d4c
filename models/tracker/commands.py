"""The tracker on the command line. `compjax track` fits one to a box."""

from compjax.commands.registry import draw
from compjax.models.tracker.model import Tracker

draw.register(Tracker, lambda model: draw(model.grammar))
