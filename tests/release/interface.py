"""Today's public calls, which the tests of docstrings and of inputs go through."""

import inspect
import re
from importlib import import_module

_SUBJECTS = (
    "evidence inference models models.roc models.animals plots templates bricks scenes andor"
)
_EDGES = "distributions io datasets testing widgets"
PACKAGES = ["compjax", *(f"compjax.{x}" for x in f"{_SUBJECTS} {_EDGES}".split())]
INTERNAL = (
    r"_|tree_|(fit|statistics|sign|lattice|poses|postprocess_fn|log_laws|perturbed|features|turn"
    r"|posed|reader|sized|fitted|probe|log_joints|log_ratios"
    r"|assembled|with_factors|stored|restored|binned|freed)$"
)


def public_calls():
    """Today's exported functions, and the methods of exported classes that the reference shows."""
    calls = {}
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            thing = getattr(package, name)
            if inspect.isclass(thing):
                own = [x for x in vars(thing) if not re.match(INTERNAL, x)]
                methods = {f"{name}.{x}": getattr(thing, x) for x in own}
                calls |= {x: y for x, y in methods.items() if inspect.isroutine(y) and callable(y)}
            elif callable(thing):
                calls[name] = thing
    return calls
