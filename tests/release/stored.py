"""The questions that are put to stored models, by the release that stored them and by today's code.

`make_fixtures.py` runs this file against the release, so it may use only what the release has.
"""

from pathlib import Path

import jax
import numpy as np

import compjax as cj
from compjax import inference

FOLDER = Path(__file__).parents[1] / "fixtures" / "release_0_1"


def left_state(x):
    return x["left"]


def load(name):
    return cj.load(FOLDER / f"{name}.cjx", attributes=[left_state] if name == "prior" else None)


def aligned(model, images):
    return vars(model.align(images))


def scanned(model, picture, scales=(1.0, 1.3)):
    maps = model.scan(picture, scales)
    fields = ("rows", "columns", "log_ratio")
    return {f"{name} at {x.scale}": getattr(x, name) for x in maps for name in fields}


def through_front_end(model, inputs):
    cells = {"cells": model.front_end(inputs["digits"][0])}
    return cells | aligned(model, inputs["digits"][:8]) | scanned(model, inputs["stages"][0, :56])


def classified(model, inputs):
    answers = (model.log_ratio, model.predict_proba, model.predict)
    return {answer.__name__: answer(inputs["unseen digits"]) for answer in answers}


def listed(model, backbone):
    rows = backbone.interpretations()
    return {"rows": rows, "log_prob": model.log_prob(rows)}


# Models whose numbers must not move.
NUMBERS = {
    "posed_mixture": lambda model, x: aligned(model, x["digits"][:8]),
    "masked_mixture": lambda model, x: aligned(model, x["digits"][:8]),
    "whitened_mixture": through_front_end,
    "gradient_mixture": through_front_end,
    "series_mixture": lambda model, x: aligned(model, x["series"]),
    "volume_mixture": lambda model, x: aligned(model, x["volumes"]),
    "front_end": lambda model, x: {"cells": model(x["stages"][0, :45, :50])},
    "background": lambda model, x: {"log_ratio": model.log_ratio(x["stages"][:, :9, :9])},
    "whole_classifier": classified,
    "parts_classifier": classified,
    "backbone": lambda model, x: listed(model, model),
    "prior": lambda model, x: listed(model, model.backbone),
    "and_or_graph": lambda model, x: {"log_prob": model.log_prob(x["bits"])},
    "bernoulli_mixture": lambda model, x: {"log_prob": model.log_prob(x["bits"])},
}

# Models that must find the same objects: the input that they parse, and how far a box may move.
# That is one of their cells, and for the reader one cell of its view of these plates.
OBJECTS = {
    "grammar": ("numbers", 1),
    "landmarks": ("stages", 3),
    "detector": ("stages", 3),
    "reader": ("plates", 3),
}


def objects(model, picture):
    """What a parse says of each object, but for its scores."""
    is_grammar = isinstance(model, cj.Grammar)
    found = inference.parse(model, picture) if is_grammar else model.parse(picture)
    return [
        {
            path: {
                "label": [node.kind, node.text, bool(node.present)],
                "place": np.round([*node.center, *node.box], 2).tolist(),
            }
            for path, node in root.walk()
        }
        for root in found.objects
    ]


def _fit(inputs, **options):
    return inference.fit_templates(jax.random.key(1), inputs["digits"], 2, **options)


# Fits that were stopped after `STOPPED_AT` steps. Each takes the inputs and further options.
FITS = {
    "full": lambda x, **more: _fit(x, shape=(22, 22), start="random", **more),
    "stepwise": lambda x, **more: _fit(x, shape=(22, 22), start="random", batch_size=8, **more),
    "gradients": lambda x, **more: _fit(
        x, shape=(6, 6), rotations=(-20, 0, 20), front_end=_front_end(x), start="random", **more
    ),
    "refined": lambda x, **more: inference.refine_templates(
        load("posed_mixture"), x["unseen digits"], **more
    ),
}
STOPPED_AT = 2


def _front_end(inputs):
    """Learned anew for each call, as it is under `front_end="gradients"`."""
    return inference.fit_front_end("gradients", inputs["stages"], stride=3)


def carry_on(name, inputs, checkpoint, max_steps=STOPPED_AT + 2):
    fit = FITS[name](
        inputs, checkpoint=checkpoint, max_steps=max_steps, tolerance=0, progress=False
    )
    return {
        "objective": fit.objective,
        "templates": fit.model.templates,
        "weights": fit.model.weights,
    }
