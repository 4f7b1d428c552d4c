import staged

import zoo
from compjax import models

IMAGE = staged.stage(100)[0]


def fit(key):
    return models.fit_detector(key, staged.crops(16), n_parts=2, progress=False)


def score(model, image):
    return zoo.parsed(model, image)
