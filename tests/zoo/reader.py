import numpy as np
from drawn_plates import plate

import zoo
from compjax import models

IMAGE = np.asarray(plate("KXT4729"), float)
SLOW = True


def fit(key):
    return models.fit_reader(key, progress=False)


def score(model, image):
    return zoo.parsed(model, image)
