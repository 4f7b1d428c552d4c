"""What perturbations add to a grammar of US plates whose layout and spelling are learned by EM."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from common import report, timed
from PIL import Image
from plates import plain, split, us_reader

import compjax as cj
from compjax import inference
from compjax.models.reader.strings import some_of

KEY, LENGTHS = jax.random.key(0), (6, 7)
SIZE, SCALES, PITCH = (48, 136), (0.87, 1.0, 1.15), 16
MARKOV = ("offsets", "spreads", "weights")
MODELS = {"Markov": (), "perturbed": ("targets", "correlations")}


def crops(data: Path, name: str) -> tuple[np.ndarray, list[str]]:
    """Those with six or seven characters, at about the size of the reader's templates."""
    rows, pictures = split(data / "plates_us", name)
    kept = [
        (x, plain(y["text"]))
        for x, y in zip(pictures, rows, strict=True)
        if len(y["text"]) in LENGTHS
    ]
    resized = [Image.fromarray(x).resize(SIZE[::-1], Image.Resampling.LANCZOS) for x, _ in kept]
    return np.stack(resized), [text for _, text in kept]


def pattern(length: int, x: Any) -> tuple:
    return tuple(x[str(place)].choice for place in range(length))


def start(reader: Any, spelled: bool) -> cj.Grammar:
    """Evenly spaced characters, each as likely a letter as a digit."""
    kinds: dict = {}
    for name, test in (("letter", str.isalpha), ("digit", str.isdigit)):
        own = some_of(reader.glyphs, reader.alphabet, list(filter(test, reader.alphabet)))
        kinds[name] = replace(own, size=(20, 8))  # Neighbours do not overlap, so each weighs 1.
    kinds["character"] = cj.Choice(["letter", "digit"], views=True)
    for length in LENGTHS:
        columns = enumerate(PITCH * (np.arange(length) - (length - 1) / 2))
        parts = [
            cj.Part("character", (0, x), spread=(1, 4), reach=(2, 12), role=str(i))
            for i, x in columns
        ]
        kinds[f"{length} long"] = cj.Composition(parts)
    grammar = cj.Grammar(kinds | {"plate": cj.Choice([f"{x} long" for x in LENGTHS], views=True)})
    rules = [
        cj.Constraint(f"{x} long", attribute=partial(pattern, x), target=np.full((2,) * x, 2.0**-x))
        for x in LENGTHS
    ]
    return inference.perturb(grammar, rules).model if spelled else grammar


def bench_perturbations(data: Path, out: Path) -> None:
    reader, (pictures, texts), (unseen, truths) = (
        us_reader(data),
        crops(data, "train"),
        crops(data, "test"),
    )
    fit = partial(inference.fit_grammar, KEY, scales=SCALES, progress=False)
    report("training crops", len(texts))
    report("test crops", len(truths))
    for name, more in MODELS.items():
        options = {"texts": texts, "learn": MARKOV + more, "max_steps": 8}
        fitted, seconds = timed(fit, start(reader, "targets" in more), pictures, **options)
        report(f"{name}: s", seconds)
        held_out = fit(fitted.model, unseen, texts=truths, learn=(), max_steps=0).objective[0]
        report(f"{name}: held-out log-ratio", held_out)
        read = [
            inference.parse(fitted.model, x, SCALES, n_objects=1).objects[0].text for x in unseen
        ]
        report(name, np.equal(read, truths))
