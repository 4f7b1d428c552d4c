"""The record of commit bbad33b, which wrote format 1."""

import jax
import numpy as np
from release.questions import aligned, classified, fitted, left_state, listed, parse, scanned
from release.record import Question, Record

from compjax import inference


def through_front_end(model, inputs):
    cells = {"cells": model.front_end(inputs["digits"][0])}
    return cells | aligned(model, inputs["digits"][:8]) | scanned(model, inputs["stages"][0, :56])


_ASKED = {
    "posed_mixture": lambda model, x: aligned(model, x["digits"][:8]),
    "masked_mixture": lambda model, x: aligned(model, x["digits"][:8]),
    "whitened_mixture": through_front_end,
    "gradient_mixture": through_front_end,
    "series_mixture": lambda model, x: aligned(model, x["series"]),
    "volume_mixture": lambda model, x: aligned(model, x["volumes"]),
    "front_end": lambda model, x: {"cells": model(x["stages"][0, :45, :50])},
    "background": lambda model, x: {"log_ratio": model.log_ratio(x["stages"][:, :9, :9])},
    "whole_classifier": lambda model, x: classified(model, x["unseen digits"]),
    "parts_classifier": lambda model, x: classified(model, x["unseen digits"]),
    "backbone": lambda model, x: listed(model, model),
    "prior": lambda model, x: listed(model, model.backbone),
    "and_or_graph": lambda model, x: {"log_prob": model.log_prob(x["bits"])},
    "bernoulli_mixture": lambda model, x: {"log_prob": model.log_prob(x["bits"])},
}

# Models of which `objects.json` holds the objects but no scores: the input that they parse, and
# how far a box may move. That is one of their cells, and for the reader one cell of its view.
OBJECTS = {
    "grammar": ("numbers", 1),
    "landmarks": ("stages", 3),
    "detector": ("stages", 3),
    "reader": ("plates", 3),
}


def objects(model, picture):
    """What a parse says of each object, but for its scores."""
    return [
        {
            path: {
                "label": [node.kind, node.text, bool(node.present)],
                "place": np.round([*node.center, *node.box], 2).tolist(),
            }
            for path, node in root.walk()
        }
        for root in parse(model, picture).objects
    ]


def _fit(inputs, **options):
    key = jax.random.key(1)
    return fitted(inference.fit_templates(key, inputs["digits"], 2, start="random", **options))


def _front_end(inputs):
    """Learned anew for each call, as it is under `front_end="gradients"`."""
    return inference.fit_front_end("gradients", inputs["stages"], stride=3)


_FITS = {
    "full": lambda x, **more: _fit(x, shape=(22, 22), **more),
    "stepwise": lambda x, **more: _fit(x, shape=(22, 22), batch_size=8, **more),
    "gradients": lambda x, **more: _fit(
        x, shape=(6, 6), rotations=(-20, 0, 20), front_end=_front_end(x), **more
    ),
    "refined": lambda x, **more: fitted(
        inference.refine_templates(RECORD.load("posed_mixture"), x["unseen digits"], **more)
    ),
}

RECORD = Record(
    "release_0_1",
    version=1,
    questions={name: Question(ask) for name, ask in _ASKED.items()},
    fits={name: Question(fit) for name, fit in _FITS.items()},
    functions={"prior": {"attributes": [left_state]}},
)
