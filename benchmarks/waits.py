"""What users wait for: the command line, first calls, edits to a grammar, and large fits."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np
from common import in_new_process, race, report, timed
from numbers_grammar import PITCH, numbers, strips
from scaling import digits

import compjax as cj
from compjax import inference

EDITS = {
    "a spread": {"spread": 2.5},
    "an offset": {"pitch": PITCH + 1},
    "one more part": {"length": 4},
    "one more alternative": {"digits": (0, 7, 4)},
}
Figures = dict[str, float]


def bench_starting(data: Path, out: Path) -> None:
    lines = {
        "import jax": ["-c", "import jax"],
        "help": ["-m", "compjax", "--help"],
        "a mistyped flag": ["-m", "compjax", "fit", "a.npy", "--out", "m.cjx", "--template", "3"],
    }
    run = partial(subprocess.run, capture_output=True)
    seconds = race({name: partial(run, [sys.executable, *x]) for name, x in lines.items()})
    for name in list(lines)[1:]:
        ratios = seconds[name] / seconds["import jax"]
        report(f"{name}: over import jax", ratios, np.median, target="0.4")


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


def bench_large_fits(data: Path, out: Path) -> None:
    command = [sys.executable, "-m", "compjax", "fit", "digits.npy", "--out", "m.cjx", "--quiet"]
    command += ["--templates", "8", "--shape", "24x24"]
    for count in (20_000, 200_000):
        images = digits(data, count)
        with tempfile.TemporaryDirectory() as scratch:
            np.save(Path(scratch, "digits.npy"), images)
            options = {"cwd": scratch, "env": os.environ | {"XDG_CACHE_HOME": scratch}}
            printed, seconds = timed(subprocess.check_output, command, text=True, **options)
            model = cj.load(Path(scratch, "m.cjx"))
        report(f"{count} digits: s", seconds)
        report(f"{count} digits: converged", float("unconverged" not in printed), target="1")
        report(f"{count} digits: log-ratio", model.log_ratio(images[:: count // 20_000]).mean())
