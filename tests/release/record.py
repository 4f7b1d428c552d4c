"""What a release stored, and the answers that it gave. Later code must give them too."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

import compjax as cj

FIXTURES = Path(__file__).parents[1] / "fixtures"
STOPPED_AT = 2  # The steps that each stored checkpoint has taken.


class Question(NamedTuple):
    """What is asked of one stored model.

    Attributes:
        ask: From the model and the record's inputs to arrays by name.
        slow: Whether it compiles for long.
        rounding: How far a number may move, as a share of the largest of its array.
        file: The model's file, if that is not named after the question.
    """

    ask: Callable
    slow: bool = False
    rounding: float = 5e-4
    file: Path | None = None


@dataclass
class Record:
    """A folder of models, checkpoints, `inputs.npz` and `numbers.npz`.

    Attributes:
        name: The folder's name.
        version: The format of its files.
        questions: By the name of each model.
        fits: By the name of each checkpoint, the call that began it, as a question whose `ask`
            takes the inputs and further options.
        functions: What `cj.load` must be given again, for each model that needs it.
    """

    name: str
    version: int
    questions: Mapping[str, Question]
    fits: Mapping[str, Question]
    functions: Mapping[str, dict] = field(default_factory=dict)

    @property
    def folder(self):
        return FIXTURES / self.name

    @cached_property
    def inputs(self):
        return dict(np.load(self.folder / "inputs.npz"))

    def load(self, name):
        path = name in self.questions and self.questions[name].file
        return cj.load(path or self.folder / f"{name}.cjx", **self.functions.get(name, {}))

    def ask(self, name):
        return self.questions[name].ask(self.load(name), self.inputs)

    def checkpoint(self, name):
        return self.folder / f"{name}_checkpoint.cjx"

    def carry_on(self, name, checkpoint, max_steps=STOPPED_AT + 2):
        options = {"max_steps": max_steps, "tolerance": 0, "progress": False}
        return self.fits[name].ask(self.inputs, checkpoint=checkpoint, **options)

    def released(self, name):
        """The release's answers to a question, or the end of its fit."""
        with np.load(self.folder / "numbers.npz") as numbers:
            return {x.partition("/")[2]: numbers[x] for x in numbers if x.startswith(f"{name}/")}
