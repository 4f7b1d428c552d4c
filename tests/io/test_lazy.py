import threading

import numpy as np
import pytest
from PIL import Image

from compjax.io import read_images
from compjax.io.lazy import read_ahead


def test_lazy_sources_are_read_when_asked_for(tmp_path):
    Image.new("L", (4, 3), 255).save(tmp_path / "a.png")
    (tmp_path / "b.png").write_text("broken")
    np.save(tmp_path / "c.npy", np.arange(24).reshape(2, 3, 4))
    names, images = read_images([tmp_path, tmp_path / "c.npy"], lazy=True)
    assert [name.rpartition("/")[2] for name in names] == ["a.png", "b.png", "c.npy[0]", "c.npy[1]"]
    assert (images[0].min(), images[-1].max(), len(images[2:])) == (1, 23, 2)
    with pytest.raises(ValueError, match=r"b\.png: not a picture"):
        images[1]


def test_the_next_item_is_made_while_the_caller_holds_this_one():
    begun = [threading.Event() for _ in range(4)]
    items = read_ahead(event.set() for event in begun)
    next(items)
    assert begun[1].wait(60)
    assert not begun[2].is_set()
    assert list(items) == [None] * 3
