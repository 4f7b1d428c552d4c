"""One small fit of each model of the zoo, shared by its own tests and by the contract's."""

import bent
import jax
import pytest
import staged

from compjax import models


@pytest.fixture(scope="session")
def atlas():
    return models.fit_atlas(jax.random.key(0), *bent.blobs(8), progress=False)


@pytest.fixture(scope="session")
def background():
    sizes = {"n_templates": 4, "shape": (7, 7), "patch": (9, 9), "max_patches": 1500}
    return models.fit_background(jax.random.key(0), staged.PHOTOS[::2], **sizes, progress=False)


@pytest.fixture(scope="session")
def classifier():
    images, labels = staged.DIGITS[:10], staged.LABELS[:10]
    options = {"front_end": "gradients", "progress": False}
    return models.fit_classifier(jax.random.key(0), images, labels, **options)


@pytest.fixture(scope="session")
def landmarks():
    pictures, points = staged.examples(16)
    options = {"kind": "code", "front_end": "gradients", "progress": False}
    return models.fit_landmarks(jax.random.key(0), pictures, points, **options)


@pytest.fixture(scope="session")
def detector():
    return models.fit_detector(jax.random.key(0), staged.crops(16), n_parts=2, progress=False)


@pytest.fixture(scope="session")
def reader():
    return models.fit_reader(jax.random.key(0), progress=False)
