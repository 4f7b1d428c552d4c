"""Questions for stored models. They use public calls only, since releases have answered them."""

import numpy as np

import compjax as cj
from compjax import inference


def left_state(x):
    return x["left"]


def named(prefix, answers):
    return {f"{prefix}: {what}": x for what, x in answers.items()}


def aligned(model, images):
    return {what: x for what, x in vars(model.align(images)).items() if x is not None}


def scanned(model, picture, scales=(1.0, 1.3)):
    maps = model.scan(picture, scales)
    fields = ("rows", "columns", "log_ratio")
    return {f"{name} at {x.scale}": getattr(x, name) for x in maps for name in fields}


def classified(model, images):
    answers = (model.log_ratio, model.predict_proba, model.predict)
    return {answer.__name__: answer(images) for answer in answers}


def listed(model, backbone):
    rows = backbone.interpretations()
    return {"rows": rows, "log_prob": model.log_prob(rows)}


def fitted(fit):
    model = fit.model
    return {"objective": fit.objective, "templates": model.templates, "weights": model.weights}


def parse(model, picture, **options):
    if isinstance(model, cj.Grammar):
        return inference.parse(model, picture, **options)
    return model.parse(picture, **options)


def nodes(roots):
    """All that some trees say: a line of words for each node, and its numbers by field."""
    walked = [x for index, root in enumerate(roots) for x in root.walk(str(index))]
    words = ("kind", "view", "text", "template", "present", "mirrored")
    table = {
        "nodes": [" ".join([path, *(str(getattr(x, w)) for w in words)]) for path, x in walked]
    }
    for name in ("center", "box", "scale", "score", "spread", "probability"):
        table[name] = [y for _, x in walked if (y := getattr(x, name)) is not None]
    # As a point on the circle, on which -180 and 180 degrees agree.
    angles = np.radians([x.rotation for _, x in walked])
    return table | {"rotation": np.column_stack([np.cos(angles), np.sin(angles)])}


def parsed(model, pictures, **options):
    answers = {}
    for index, picture in enumerate(pictures):
        found = parse(model, picture, **options)
        assert found.objects
        own = nodes(found.objects) | {"log_posterior": found.log_posterior}
        # The releases took this off the threshold, and left it out of an object's score.
        is_root = ["/" not in x.split()[0] for x in own["nodes"]]
        own["score"] = own["score"] - getattr(model, "log_layouts", 0) * np.array(is_root)
        answers |= named(f"picture {index}", own)
    return answers
