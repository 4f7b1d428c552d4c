import shapes

import zoo
from compjax import models

LABELS = ["red", "blue", "red"]
IMAGE = shapes.discs(50, LABELS)[0]


def fit(key):
    pictures, boxes = zip(*(shapes.discs(seed, LABELS) for seed in range(4)), strict=True)
    options = {"front_end": "color", "rotations": (0,), "mirror": False, "progress": False}
    return models.fit_detector(key, pictures, boxes=boxes, labels=[LABELS] * 4, **options)


def score(model, image):
    return zoo.parsed(model, image)
