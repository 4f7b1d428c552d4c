from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from compjax.io import read_images

STACK = np.arange(60).reshape(3, 4, 5)


def test_a_folder_gives_its_pictures_in_natural_order(tmp_path):
    for name in ("10.png", "2.PNG", "1.Bmp"):
        Image.new("L", (4, 3)).save(tmp_path / name)
    for stray in ("notes.txt", "Thumbs.db", "._2.PNG"):
        (tmp_path / stray).write_text("not a picture")
    assert [Path(name).name for name in read_images(tmp_path).names] == ["1.Bmp", "2.PNG", "10.png"]


def test_stacks_and_archives(tmp_path):
    np.save(tmp_path / "stack.npy", STACK)
    np.savez(tmp_path / "each.npz", a10=STACK[2], a2=STACK[1], a1=STACK[0])
    np.savez(tmp_path / "set.npz", x=STACK, y=np.arange(3))
    np.savez(tmp_path / "mixed.npz", x=STACK, y=np.array([{}, []], object))
    for source in ("stack.npy", "each.npz", "set.npz:x", "mixed.npz:x"):
        np.testing.assert_array_equal(read_images(tmp_path / source).images, STACK)
    with pytest.raises(ValueError, match="holds x, y; name the stack"):
        read_images(tmp_path / "set.npz")


def test_an_empty_folder_is_named(tmp_path):
    with pytest.raises(ValueError, match=f"{tmp_path.name}: no pictures"):
        read_images(tmp_path)


@pytest.mark.parametrize(("name", "write"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_pickled_arrays_are_refused(tmp_path, name, write):
    write(tmp_path / name, np.array([{}, []], object))
    with pytest.raises(ValueError, match="not plain NumPy arrays"):
        read_images(tmp_path / name)
