import numpy as np
import pytest

from compjax import inference
from compjax.models import animals
from compjax.models.animals.drawings import panels

OTHERS = ("cat", "rabbit", "bear", "pig")


def parts(graph):
    return {branch for branches in graph.branches[1:] for branch in branches}


def test_the_dog_has_13_parts_and_shares_them_all():
    dog, others = animals.face("dog"), [animals.face(name) for name in OTHERS]
    assert dog.shape == (15, 15, 18)
    assert len(parts(dog)) == 13
    assert parts(dog) < set().union(*map(parts, others))
    assert all(parts(other) - parts(dog) for other in others)
    assert len({bit % 18 for graph in (dog, *others) for bit in graph.terminals}) == 18


def test_every_mark_of_a_drawing_is_a_sketch_in_some_slot():
    for name, cells in panels()[3:]:
        assert len(animals.face(name).terminals) == (cells != " ").sum()


@pytest.mark.slow
def test_the_dog_is_learned_from_noisy_pictures(key):
    dog = animals.face("dog", noise=0.1)
    learned = inference.fit_graph(key, dog.sample(key, (64,)), animals.structure("dog")).model
    assert parts(learned) == parts(dog)


@pytest.mark.slow
def test_shared_parts_need_fewer_examples(key):
    curves = animals.part_sharing(key, 0.1, sizes=(10, 64), trials=2, progress=False)
    np.testing.assert_array_equal(curves.errors["shared parts"], 0)
    assert (curves.errors["raw images"][:, 0] > 0.4).all()
    np.testing.assert_array_equal(curves.errors["raw images"][:, 1], 0)


def test_bad_input_is_refused(key):
    with pytest.raises(ValueError, match="one of dog, cat"):
        animals.face("layout")
    with pytest.raises(ValueError, match="each size"):
        animals.part_sharing(key, sizes=[1])
