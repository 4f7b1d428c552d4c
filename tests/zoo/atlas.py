import bent

from compjax import models

IMAGE = bent.blobs(1)[0][0]


def fit(key):
    return models.fit_atlas(key, *bent.blobs(8), progress=False)


def score(model, image):
    return model.predict_proba(image)
