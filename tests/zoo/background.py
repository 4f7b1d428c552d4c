import staged

from compjax import models

IMAGE = staged.PHOTOS[1][:9, :9]


def fit(key):
    sizes = {"n_templates": 4, "shape": (7, 7), "patch": (9, 9), "max_patches": 1500}
    return models.fit_background(key, staged.PHOTOS[::2], **sizes, progress=False)


def score(model, image):
    return model.log_ratio([image])
