"""What users wait for: the first calls on a grammar, and edits to it."""

from functools import partial
from pathlib import Path

import jax
from common import in_new_process, report, timed
from numbers_grammar import PITCH, numbers, strips

import compjax as cj
from compjax import inference

EDITS = {
    "a spread": {"spread": 2.5},
    "an offset": {"pitch": PITCH + 1},
    "one more part": {"length": 4},
    "one more alternative": {"digits": (0, 7, 4)},
}
Figures = dict[str, float]


def edits() -> Figures:
    grammars = {"first parse": numbers()} | {name: numbers(**x) for name, x in EDITS.items()}
    (picture,) = strips(1, (90, 140))
    return {name: timed(inference.parse, x, picture)[1] for name, x in grammars.items()}


def targets() -> Figures:
    def same(x: dict) -> object:
        return x["place 0"].choice == x["place 1"].choice

    def perturbed(share: float) -> object:
        rule = cj.Constraint("number", attribute=same, target=[1 - share, share])
        return inference.perturb(grammar, [rule])

    grammar = numbers()
    return {"first perturb": timed(perturbed, 0.9)[1], "another target": timed(perturbed, 0.8)[1]}


def gradients() -> Figures:
    grammar, pictures = numbers(), strips(8)
    both = jax.value_and_grad(lambda x: x.log_ratio(pictures).sum())
    return {f"{when} gradient": timed(both, grammar)[1] for when in ("first", "later")}


def fits() -> Figures:
    arguments = jax.random.key(0), numbers(), strips(48)
    fit = partial(inference.fit_grammar, *arguments, max_steps=10, tolerance=0, progress=False)
    return {f"{when} fit_grammar": timed(fit)[1] for when in ("first", "later")}


def bench_grammars(data: Path, out: Path) -> None:
    for step in (edits, targets, gradients, fits):
        for figure, seconds in in_new_process(step).items():
            report(f"{figure}: s", seconds)
