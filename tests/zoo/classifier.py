import staged

from compjax import models

IMAGE = staged.DIGITS[50]


def fit(key):
    images, labels = staged.DIGITS[:10], staged.LABELS[:10]
    return models.fit_classifier(key, images, labels, front_end="gradients", progress=False)


def score(model, image):
    return model.predict_proba([image])
