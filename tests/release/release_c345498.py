"""The record of commit c345498, which wrote format 2."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from release import release_0_1
from release.questions import (
    aligned,
    classified,
    fitted,
    left_state,
    listed,
    named,
    nodes,
    parsed,
    scanned,
)
from release.record import Question, Record

from compjax import inference

POSES = {"rotations": (0, 90), "mirror": True}


def slopes(picture):
    return jnp.stack([picture**2, *jnp.gradient(picture)], axis=-1)[::2, ::2]


def same(x):
    return x["tens"].choice == x["units"].choice


def is_wide(x):
    return x["units"].offset[1] - x["tens"].offset[1] > 22.75


def ends_alike(x):
    return x["1"].choice == x["4"].choice


@contextmanager
def stand_in_weights():
    """One layer of noise in place of DINOv2's weights, whose file is the same on every machine."""
    rng, width, hidden = np.random.RandomState(0), 384, 24  # NumPy never changes this stream.
    maps = {f"attention.attention.{x}": (width, width) for x in ("query", "key", "value")}
    maps |= {"attention.output.dense": (width, width), "norm1": (width,), "norm2": (width,)}
    maps |= {"mlp.fc1": (hidden, width), "mlp.fc2": (width, hidden)}
    maps = {f"encoder.layer.0.{name}": x for name, x in maps.items()}
    maps |= {"layernorm": (width,), "embeddings.patch_embeddings.projection": (width, 3, 14, 14)}
    shapes = {f"{name}.weight": x for name, x in maps.items()}
    shapes |= {f"{name}.bias": x[:1] for name, x in maps.items()}
    shapes |= {f"encoder.layer.0.layer_scale{x}.lambda1": (width,) for x in (1, 2)}
    shapes |= {"embeddings.cls_token": (1, 1, width)}
    shapes |= {"embeddings.position_embeddings": (1, 26, width)}
    arrays = {
        name: rng.randint(-8, 9, x).astype(np.float32) / (8 if len(x) == 1 else 128)
        for name, x in shapes.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        safetensors.numpy.save_file(arrays, Path(folder) / "model.safetensors")
        with mock.patch.dict(os.environ, COMPJAX_DINOV2=folder):
            yield


def summed(model, inputs):
    images = inputs["turned digits"]
    poses = np.asarray(model.pose_posterior(images[:2]).probs)
    answers = {"poses": poses.reshape(2, -1, *poses.shape[-2:]).sum(axis=(2, 3))}
    return answers | aligned(model, images) | scanned(model, inputs["numbers"][0])


def registered(model, images):
    crops = model.crops(images, model.align(images))
    return aligned(model, images) | {"crops": crops[:2]}


def bent(model, inputs):
    images = inputs["unseen digits"]
    pose = model.align(images)
    pasted = model.paste(model.templates[pose.template], pose, images.shape[1:])
    return registered(model, images) | {"fields": model.fields(pose)[:2], "pasted": pasted[:2]}


def through_network(model, inputs):
    with stand_in_weights():
        return aligned(model, inputs["discs"]) | {"cells": model.front_end(inputs["discs"][0])[0]}


def cells(model, inputs):
    picture = inputs["discs"][0, :24, :30]
    return {"cells": model(picture if model.color else picture[..., 0])}


def segmented(model, image):
    return {"labels": model.segment(image), "probabilities": model.predict_proba(image)}


def weighed(model, inputs):
    bits = inputs["bits"]
    found = model.parse(bits)
    answers = {name: getattr(found, name) for name in ("states", "probability", "score")}
    return answers | named("marginal", found.marginals) | {"log_prob": model.log_prob(bits)}


def explained(model, inputs):
    answers = (model.log_prob, model.score, model.responsibilities)
    return {answer.__name__: answer(inputs["bits"]) for answer in answers}


def posed(model, inputs):
    upright = inputs["numbers"][0]
    pictures = [upright, np.rot90(upright[:, ::-1])]
    return parsed(model, pictures, **POSES) | {"log_ratio": model.log_ratio(inputs["numbers"])}


def constrained(model, inputs):
    picture = inputs["numbers"][0]
    found = inference.parse(model, picture)
    scored = {"rescored": inference.log_posterior(model, picture, found)}
    return parsed(model, inputs["numbers"]) | scored


def turned(model, inputs):
    """One letter of each picture. Another CPU and JAX moved its scores by 0.02, of 15."""
    halves = [inputs[name][0, :, 64:] for name in ("letters", "upright letters")]
    answers = parsed(model, halves, n_objects=1)
    # That is the object's score again, and too near 0 for an error to be a share of it.
    return {what: x for what, x in answers.items() if not what.endswith("log_posterior")}


def followed(model, inputs):
    (track,) = model.track(inputs["film"], progress=False)
    answers = {"boxes": track.boxes, "probability": track.probability}
    return answers | named("last frame", nodes([track.nodes[len(inputs["film"]) - 1]]))


def on(images, ask, slow=False):
    return Question(lambda model, inputs: ask(model, inputs[images]), slow)


def of_release_0_1(name):
    """This release's scores for a file of format 1, of which the older record has none."""
    old, pictures = release_0_1.RECORD, release_0_1.OBJECTS[name][0]
    ask = lambda model, _: parsed(model, old.inputs[pictures])  # noqa: E731
    return Question(ask, slow=True, file=old.folder / f"{name}.cjx")


_QUESTIONS = {
    "backbone": Question(lambda model, x: listed(model, model)),
    "prior": Question(lambda model, x: listed(model, model.backbone)),
    "and_or_graph": Question(weighed),
    "bernoulli_mixture": Question(explained),
    "bandpass_front_end": Question(cells),
    "color_front_end": Question(cells),
    "color_gradients_front_end": Question(cells),
    "summing_mixture": Question(summed),
    "registering_mixture": on("turned digits", registered, slow=True),
    "turning_mixture": on("turned digits", aligned, slow=True),
    "bending_mixture": Question(bent, slow=True),
    "function_mixture": on("unseen digits", aligned),
    "network_mixture": Question(through_network),
    "background": Question(
        lambda model, x: {"log_ratio": model.log_ratio(x["numbers"][:, :9, :9])}
    ),
    "whole_classifier": on("unseen digits", classified),
    "framing_classifier": on("unseen digits", classified, slow=True),
    "turning_classifier": on("turned digits", classified, slow=True),
    "color_classifier": on("patches", classified, slow=True),
    "picture_atlas": on("blobs", segmented, slow=True),
    "volume_atlas": on("volume", segmented, slow=True),
    "posed_grammar": Question(posed, slow=True),
    "constrained_grammar": Question(constrained, slow=True),
    "class_detector": on("discs", parsed, slow=True),
    "turning_detector": Question(turned, slow=True, rounding=5e-3),
    "crop_detector": on("stages", parsed, slow=True),
    "landmarks": on("upright letters", parsed, slow=True),
    "turning_landmarks": on("letters", parsed, slow=True),
    "reader": on("plates", parsed, slow=True),
    "tracker": Question(followed, slow=True),
    **{f"{name} of 0.1": of_release_0_1(name) for name in release_0_1.OBJECTS},
}


def _templates(shape, **options):
    def fit(inputs, **more):
        key, images = jax.random.key(1), inputs["digits"]
        return fitted(inference.fit_templates(key, images, 2, shape, **options, **more))

    return fit


def _grammar(**options):
    def fit(inputs, **more):
        # From a file, since a checkpoint holds a checksum of the exact numbers of its start.
        start, key = RECORD.load("rough_grammar"), jax.random.key(1)
        fit = inference.fit_grammar(key, start, inputs["pairs"], **options, **more)
        kinds = fit.model.kinds
        parts = kinds["pair"].parts
        answers = {x: [getattr(y, x) for y in parts] for x in ("at", "spread", "presence")}
        answers |= {x: kinds[x].templates.templates for x in ("zero", "seven")}
        return answers | {"objective": fit.objective}

    return fit


_TURNS = {"rotations": (-15, 0, 15), "start": "random"}
_FITS = {
    "summing": Question(
        _templates((22, 22), **_TURNS, mirror=True, overhang=2, register=False), slow=True
    ),
    # Registration from noise magnifies rounding: another CPU and JAX moved a template by 2e-4.
    "bending": Question(
        _templates((22, 22), **_TURNS, deform=True, stiffness=1.0), slow=True, rounding=2e-3
    ),
    "grammar": Question(_grammar(), slow=True),
    "stepwise_grammar": Question(_grammar(batch_size=4), slow=True),
}

RECORD = Record(
    "release_c345498",
    version=2,
    questions=_QUESTIONS,
    fits=_FITS,
    functions={
        "prior": {"attributes": [left_state]},
        "function_mixture": {"front_end": slopes},
        "constrained_grammar": {"attributes": [same, is_wide]},
        "reader": {"attributes": [ends_alike]},
    },
)
