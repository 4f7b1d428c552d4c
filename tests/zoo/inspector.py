import trays

from compjax import models

IMAGE = trays.tray(10)


def fit(key):
    return models.fit_inspector(key, [trays.tray(seed) for seed in range(4)], progress=False)


def score(model, image):
    report = model.inspect(image)
    return [report.score, *report.map[::32, ::32].ravel()]
