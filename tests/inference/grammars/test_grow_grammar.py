import numpy as np
import pytest
from tiny_scenes import faces

from compjax import inference, plots
from compjax.inference.grammars.composing import Instance, PoissonModel
from compjax.inference.grammars.layouts import layouts_of, simplified

PATTERNS = np.random.default_rng(0).normal(size=(5, 7, 7))
OBJECTS = (
    {0: (-8, 0), 1: (5, -7), 2: (5, 7)},
    {2: (0, -9), 3: (-7, 4), 4: (7, 4)},
    {0: (8, 0), 1: (-5, 7), 3: (-5, -7)},
)


def placed(rng, index, presence=1.0):
    center = rng.integers(14, 22, 2)
    parts = OBJECTS[index % 3].items()
    return [(x, center + at + rng.integers(-1, 2, 2)) for x, at in parts if rng.random() < presence]


def painted(rng, index):
    picture = 0.5 * rng.normal(size=(36, 36))
    for part, (row, column) in placed(rng, index):
        picture[row - 3 : row + 4, column - 3 : column + 4] += PATTERNS[part]
    return picture


@pytest.mark.slow
def test_three_objects_that_share_five_parts(key):
    rng = np.random.default_rng(0)
    fit = inference.grow_grammar(key, [painted(rng, x) for x in range(150)], (7, 7))
    kinds, true = fit.model.kinds, PATTERNS.reshape(5, -1)
    likeness = {
        name: [np.corrcoef(x.templates.templates.ravel(), y)[0, 1] for y in true]
        for name, x in kinds.items()
        if name.startswith("part")
    }
    assert sorted(map(np.argmax, likeness.values())) == list(range(5))
    assert min(map(max, likeness.values())) > 0.95
    objects = [x for name, x in kinds.items() if name.startswith("object")]
    found = sorted(sorted(np.argmax(likeness[part.kind]) for part in x.parts) for x in objects)
    assert found == sorted(map(sorted, OBJECTS))
    assert fit.converged
    assert (np.diff(fit.objective) > 0).all()
    with pytest.raises(ValueError, match="no pattern of 7x7 recurs"):
        inference.grow_grammar(key, rng.normal(size=(150, 36, 36)), (7, 7))


def grown(instances):
    merges = PoissonModel(places=900, side=7, n_training=225).merges(instances, first_kind=5)
    stages = [instances, *(merged for merged, _ in merges)]
    return layouts_of(simplified(stages[-1], side=7))


def test_pieces_of_an_object_are_that_object_with_parts_missing():
    rng = np.random.default_rng(0)
    instances = [
        [Instance(x, at * 1.0) for x, at in placed(rng, 0, presence=0.8)] for _ in range(300)
    ]
    (layout,) = grown(instances).values()
    order = np.argsort(layout.kinds)
    at = layout.at[order] - layout.at.mean(axis=0)
    np.testing.assert_allclose(at, [(-8.67, 0), (4.33, -7), (4.33, 7)], atol=0.3)
    np.testing.assert_allclose(layout.presence, 0.86, atol=0.06)  # Given that two are there.


def test_independent_parts_make_no_composition():
    rng = np.random.default_rng(0)
    assert grown([[Instance(x, rng.uniform(0, 30, 2)) for x in range(3)] for _ in range(300)]) == {}


def test_few_or_large_pictures_are_refused(key):
    with pytest.raises(ValueError, match="at least 12 pictures"):
        inference.grow_grammar(key, np.zeros((3, 30, 30)), (7, 7))
    with pytest.raises(ValueError, match="over the limit"):
        inference.grow_grammar(key, np.zeros((12, 300, 300)), (7, 7))


def test_the_graph_has_every_kind_line_and_picture():
    ax = plots.grammar(faces())
    assert {text.get_text() for text in ax.texts} == {"eye", "mouth", "face", "0.80"}
    assert len(ax.lines) == 3
    face, eye, _ = (box.offsetbox.get_data() for box in ax.artists)
    assert face[..., 3].sum() == 3 * eye[..., 3].sum()
