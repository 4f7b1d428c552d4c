import staged

import zoo
from compjax import models

IMAGE = staged.stage(100)[0]


def fit(key):
    options = {"kind": "code", "front_end": "gradients", "progress": False}
    return models.fit_landmarks(key, *staged.examples(16), **options)


def score(model, image):
    return zoo.parsed(model, image)
