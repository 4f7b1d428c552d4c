import numpy as np
import pytest
from scipy import ndimage

from compjax import models, plots


@pytest.mark.slow
def test_perturbation_joins_the_strokes_and_lines_up_the_digits(key):
    model, joined, in_place = models.digit_strings(), [], []
    for perturbed in False, True:
        x = model.interpret(key, (100,), perturbed=perturbed)
        images, digits = np.asarray(model.render(x)), np.asarray(model.digits(x)).T.ravel()
        cells = np.concatenate(np.split(images > 0.3, 4, axis=2))
        joined.append(np.mean([ndimage.label(cell, np.ones((3, 3)))[1] == 1 for cell in cells]))
        typical = np.array([cells[digits == digit].mean(axis=0) > 0.5 for digit in range(10)])
        in_place.append((cells == typical[digits]).all(axis=(1, 2)).mean())
        assert np.bincount(digits).min() > 20
    assert joined[0] < 0.8 < 0.98 < joined[1]
    assert in_place[0] < 0.05 < 0.8 < in_place[1]

    ax = plots.digit_strings(key, model, rows=2)
    assert len(ax.images) == 4
    assert {len(text.get_text()) for text in ax.texts} == {4}


@pytest.mark.slow
def test_noisy_strings_parse_back(key):
    model = models.digit_strings()
    x = model.interpret(key, (10,))
    images = model.render(x) + 0.2 * np.random.default_rng(0).normal(size=(10, 47, 132))
    found = [model.parse(image).objects[0] for image in images]
    assert [node.text for node in found] == ["".join(map(str, row)) for row in model.digits(x)]
    assert all(len(digit.parts) >= 2 for digit in found[0].parts.values())
