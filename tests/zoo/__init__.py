"""A small example of each model of the zoo, in a module of the model's name.

Each has `fit(key)`, `score(model, image)`, an `IMAGE` that gives the model something to say, and
`SLOW = True` if its fit is. `tests/models/conftest.py` makes each fit a fixture of that name.
"""

import pkgutil
from importlib import import_module


def examples():
    return {x.name: import_module(f"zoo.{x.name}") for x in pkgutil.iter_modules(__path__)}


def parsed(model, image):
    found = model.parse(image)
    return [(*node.box, node.score) for root in found.objects for _, node in root.walk()]
