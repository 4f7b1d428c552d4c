"""Record what a release offers and answers. Its output is committed, and is never made again.

Run it from outside this CHECKOUT, with a copy of commit bbad33b at RELEASE:

    PYTHONPATH=RELEASE:CHECKOUT/tests python CHECKOUT/tests/release/make_fixtures.py
"""

import inspect
import json
import re
import shutil
import tempfile
from enum import Enum
from importlib import import_module
from pathlib import Path

import drawn_plates
import jax
import numpy as np
import staged
from release import interface, stored

import compjax as cj
from compjax import inference, models

RELEASE = Path(cj.__file__).parents[1]
KEY = jax.random.key(0)
QUICK = {"max_steps": 6, "progress": False}


def as_bytes(images):
    return np.rint(np.asarray(images) * 255).astype(np.uint8)


def some_digits(kinds, first, last):
    return as_bytes(np.concatenate([staged.DIGITS[x == staged.LABELS][first:last] for x in kinds]))


def make_inputs():
    rng = np.random.default_rng(0)
    plates = [drawn_plates.plate(text) for text in ("47K4", "K774")]
    places = zip(plates, (12, 30), (10, 25), (0, 5), strict=True)
    numbers = rng.normal(90, 30, (2, 44, 90))
    for picture, kinds, (top, left) in zip(numbers, ("707", "77"), ((5, 8), (11, 27)), strict=True):
        for place, digit in enumerate(some_digits(map(int, kinds), 30, 31)):
            picture[top : top + 28, left + 22 * place :][:, :28] += 0.3 * digit
    return {
        "digits": some_digits((0, 7), 0, 12),
        "unseen digits": some_digits((0, 7), 20, 24),
        "stages": as_bytes([staged.stage(seed)[0] for seed in (100, 102, 103)]),
        "numbers": numbers.clip(0, 255).astype(np.uint8),
        "plates": np.stack([drawn_plates.scene(staged.PHOTOS[3][:100, :170], x) for x in places]),
        "series": rng.normal(size=(6, 30, 2)).cumsum(axis=1).astype(np.float32),
        "volumes": rng.integers(256, size=(4, 7, 8, 9)).astype(np.uint8),
        "bits": rng.random((12, 4)) < 0.5,
    }


def mixtures(inputs):
    def fit(images, shape, **options):
        return inference.fit_templates(KEY, images, 2, shape, **QUICK, **options).model

    digits = inputs["digits"]
    disc = np.hypot(*(np.indices((10, 10)) - 4.5)) < 5
    front_end = inference.fit_front_end("gradients", stride=3, blur=0.5)
    turning = {"front_end": front_end, "rotations": (-40, 0, 25), "null": "natural"}
    yield "front_end", front_end
    yield "posed_mixture", fit(digits, (10, 10), scales=(1.8, 2.2), rotations=(0, 15), mask=disc)
    yield "masked_mixture", fit(digits, (20, 20), mask="learn", law="beta", null="sphere")
    yield "whitened_mixture", fit(digits, (18, 18), front_end="whiten", null="natural")
    yield "gradient_mixture", fit(digits, (6, 6), **turning)
    yield "series_mixture", fit(inputs["series"], (12,), subpixel=2)
    yield "volume_mixture", fit(inputs["volumes"], (4, 5, 5), start="random")


def hand_written_grammar():
    def terminal(digit):
        fit = inference.fit_templates(KEY, some_digits([digit], 0, 24), 2, (20, 20), **QUICK)
        return cj.Terminal(fit.model, texts=[str(digit)] * 2)

    parts = [
        cj.Part("digit", at=(0, -22), role="hundreds", presence=0.8),
        cj.Part("digit", at=(0, 0), role="tens", spread=(1, 1.5)),
        cj.Part("digit", at=(0, 22), role="units", reach=4),
    ]
    kinds = {
        "zero": terminal(0),
        "seven": terminal(7),
        "digit": cj.Choice(["zero", "seven"], [2, 1]),
    }
    return cj.Grammar(kinds | {"number": cj.Composition(parts)})


def zoo(inputs):
    digits, labels, quiet = inputs["digits"], ["zero"] * 12 + ["seven"] * 12, {"progress": False}
    sizes = {"n_templates": 3, "shape": (7, 7), "patch": (9, 9), "max_patches": 600}
    yield "background", models.fit_background(KEY, **sizes, **QUICK)
    yield "whole_classifier", models.fit_classifier(KEY, digits, labels, n_templates=2, **QUICK)
    yield "parts_classifier", models.fit_classifier(KEY, digits[11:13], [0, 7], **quiet)
    yield "grammar", hand_written_grammar()
    yield "landmarks", models.fit_landmarks(KEY, *staged.examples(16), kind="code", **quiet)
    yield "detector", models.fit_detector(KEY, staged.crops(16), n_parts=2, **quiet)
    yield "reader", models.fit_reader(KEY, alphabet="47K", format=["????", "DDDDD"], **quiet)


def discrete():
    bricks = {
        "pair": cj.Brick([0.5, 0.3, 0.2], [["left", "right"], ["left"]]),
        "left": cj.Brick([0.8, 0.15, 0.05]),
        "right": cj.Brick(p_on=0.0),
    }
    leaning = cj.Constraint("pair", 1, attribute=stored.left_state, target=[0, 0.3, 0.7])
    rules = {"root": [["half", 2], [3]], "half": [[0], [0, 1]]}
    noises = {"foreground_noise": 0.1, "background_noise": 0.2}
    patterns = [[1, 1, 0, 0], [0, 0.9, 1, 0.2]]
    yield "backbone", cj.Backbone(bricks)
    yield "prior", inference.perturb(cj.Backbone(bricks), [leaning]).model
    yield "and_or_graph", cj.andor.AndOrGraph.from_rules(rules, 4, {"half": [0.3, 0.7]}, **noises)
    yield "bernoulli_mixture", cj.andor.BernoulliMixture.from_templates(patterns, 0.1, [0.4, 0.6])


def record_models():
    inputs = make_inputs()
    np.savez_compressed(stored.FOLDER / "inputs.npz", **inputs)
    for name, model in (*discrete(), *mixtures(inputs), *zoo(inputs)):
        cj.save(stored.FOLDER / f"{name}.cjx", model)
    answers = {name: ask(stored.load(name), inputs) for name, ask in stored.NUMBERS.items()}
    for name in stored.FITS:
        checkpoint = stored.FOLDER / f"{name}_checkpoint.cjx"
        checkpoint.unlink(missing_ok=True)
        stored.carry_on(name, inputs, checkpoint, stored.STOPPED_AT)
        with tempfile.TemporaryDirectory() as scratch:
            answers[name] = stored.carry_on(name, inputs, shutil.copy(checkpoint, scratch))
    flat = {f"{name}/{what}": x for name, own in answers.items() for what, x in own.items()}
    np.savez_compressed(stored.FOLDER / "numbers.npz", **flat)
    found = {
        name: [stored.objects(stored.load(name), picture) for picture in inputs[pictures]]
        for name, (pictures, _) in stored.OBJECTS.items()
    }
    write_json("objects.json", found)


def record_interface():
    reference = (RELEASE / "docs" / "api.md").read_text()
    names = interface.documented(reference)
    things = {path: interface.look_up(path) for path in names}
    modules = re.findall(r"^## (.*)", reference, re.MULTILINE)
    record = {f"exports {name}": import_module(name).__all__ for name in modules}
    record |= {f"call {x}": interface.parameters(things[x]) for x in names if names[x]}
    for path, cls in things.items():
        if inspect.isclass(cls):
            members = {x.rpartition(".")[2] for x in names if x.startswith(f"{path}.")}
            mentioned = set(re.findall(r"\w+(?=[:`])", cls.__doc__))
            members |= mentioned & interface.attributes(cls)
            members |= set(
                cls.__members__ if issubclass(cls, Enum) else getattr(cls, "_fields", ())
            )
            record[f"members {path}"] = sorted(members)
    record |= {f"command {name}": command for name, command in interface.commands().items()}
    write_json("interface.json", record)


def record_examples():
    (stored.FOLDER / "pages").mkdir(exist_ok=True)
    for page in (RELEASE / "README.md", *(RELEASE / "docs").glob("*.md")):
        code = re.findall(
            r"^```(?:python|sh)\n.*?^```\n", page.read_text(), re.DOTALL | re.MULTILINE
        )
        if any(re.search(r"^(```python|compjax )", block, re.MULTILINE) for block in code):
            (stored.FOLDER / "pages" / page.name).write_text("\n".join(code))


def write_json(name, record):
    """With a line for each entry."""
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in record.items()]
    (stored.FOLDER / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if stored.FOLDER.is_relative_to(RELEASE):
        raise SystemExit("compjax was imported from this checkout; put the release on PYTHONPATH")
    stored.FOLDER.mkdir(exist_ok=True)
    record_interface()
    record_examples()
    record_models()
