import numpy as np
import pytest

from compjax.models.landmarks.points import Objects, checked_points, partners_of, with_a_size
from compjax.models.landmarks.surroundings import turned


def test_pictures_may_hold_no_object_or_several():
    points = {
        "a": [[], [(1, 2), (np.nan, 4)], (5, 6)],
        "b": [[], [(7, 8), (9, 9)], [(np.nan,) * 2]],
    }
    found = checked_points(points, np.full((3, 2), 10), "object")
    assert found.picture.tolist() == [1, 1, 2]
    assert found.known.tolist() == [[True, True], [False, True], [True, False]]
    with pytest.warns(UserWarning, match="skipped 2 of 3 objects .* image 1"):
        assert with_a_size(found, ["a", "b"]).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("swap", "mirror", "message"),
    [
        (["ab"], True, "pairs of names"),
        ([("a", "z")], True, "'z', which is none"),
        ([("a", "b"), ("b", "c")], True, "twice"),
        ([("a", "b")], False, "needs mirror"),
    ],
)
def test_bad_swaps_are_refused(swap, mirror, message):
    with pytest.raises(ValueError, match=message):
        partners_of(list("abc"), swap, mirror)


@pytest.mark.parametrize(
    ("names", "partners"),
    [
        ("snout leftear rightear tailbase", (0, 2, 1, 3)),
        ("Right_eye nose LEFT_eye", (2, 1, 0)),
        ("forelegL4 forelegR4 midlegL4", (1, 0, 2)),
        ("paw1LH paw4RH tail", (0, 1, 2)),
    ],
)
def test_left_and_right_are_partners_unless_the_user_speaks_of_mirrors(names, partners):
    assert partners_of(names.split(), (), None) == partners
    assert partners_of(names.split(), (), True) == tuple(sorted(partners))


def test_turned_pictures_keep_their_points_and_regions():
    picture = np.zeros((5, 8, 1))
    picture[1, 6], picture[2:5, 1:3] = 2, 1
    objects = Objects(np.arange(4), np.tile([1.0, 6], (4, 1, 1)))
    pictures, objects, regions = turned([picture] * 4, objects, [np.array([[2, 1, 3, 2]])] * 4)
    assert len({x.tobytes() for x in pictures}) == 4
    for own, (place,), ((top, left, height, width),) in zip(
        pictures, objects.places, regions, strict=True
    ):
        assert own[*place.astype(int)] == 2
        assert own[top : top + height, left : left + width].sum() == 6
