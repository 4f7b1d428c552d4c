"""Sound files are spoiled one entry at a time, with a checksum to match, and must be refused."""

import json
import re

import numpy as np
import pytest
import safetensors.numpy
from release.release_0_1 import RECORD

import compjax as cj
from compjax.io import storage

FILES = sorted(RECORD.folder.glob("*.cjx"))
every_file = pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)


def load_changed(tree, arrays, folder):
    header = {"compjax": "1", "tree": tree, "sha256": storage._digest(tree, arrays)}
    (folder / "spoiled.cjx").write_bytes(safetensors.numpy.save(arrays, header))
    return cj.load(folder / "spoiled.cjx", attributes=False)


def one_of_each(arrays):
    """Of arrays whose names differ only in their numbers, the first; but each running sum."""
    names = reversed(list(arrays))
    return {name if "sums" in name else re.sub(r"\d+", "", name): name for name in names}.values()


@every_file
def test_nan_in_any_array_is_refused(path, tmp_path):
    tree, arrays, _ = storage._read(path)
    load_changed(tree, arrays, tmp_path)
    for name in one_of_each(arrays):
        if arrays[name].dtype.kind == "f":
            spoiled = arrays[name].copy()
            spoiled.flat[-1] = np.nan
            with pytest.raises(ValueError, match=rf"spoiled\.cjx: .*{name} holds NaN"):
                load_changed(tree, arrays | {name: spoiled}, tmp_path)


@every_file
def test_any_array_of_another_shape_is_refused(path, tmp_path):
    tree, arrays, _ = storage._read(path)
    for name in one_of_each(arrays):
        array = arrays[name]
        shapes = [(2, 3, *array.shape)]
        # A trace has as many entries as there were steps, and a graph may have any edges.
        if array.ndim and not name.endswith(("objective", "edges")):
            shapes.append((len(array) + 1, *array.shape[1:]))
        if array.ndim > 1 and not (path.stem == "bernoulli_mixture" and "templates" in name):
            shapes.append((*array.shape[:-1], array.shape[-1] + 1))
        for shape in shapes:
            if (path.stem, name, shape[1:]) == ("series_mixture", "model.templates", (12, 3)):
                continue  # With no front end, nothing else says how many channels there are.
            if (path.stem, name, shape[:2]) == ("bernoulli_mixture", "model.templates", (2, 3)):
                continue  # Nor does anything else say what shape these two templates have.
            with pytest.raises(ValueError, match=r"spoiled\.cjx: cannot rebuild"):
                load_changed(tree, arrays | {name: np.resize(array, shape)}, tmp_path)


@pytest.mark.parametrize(
    ("name", "field", "value", "message"),
    [
        ("whole_classifier", "temperature", np.nan, "model.temperature is NaN"),
        ("landmarks", "scales", [1, np.nan], "model.scales.1 is NaN"),
        ("whole_classifier", "classes", ["a", "b", "c"], "length of classes is 3, not 2"),
        ("parts_classifier", "classes", [0], "length of classes is 1, not 2"),
        ("reader", "alphabet", "47", "9 templates of glyphs do not make 2 equal groups"),
        ("reader", "format_weights", [1.0], r"format_weights is \(1,\), not \(2,\)"),
        ("front_end", "orientations", 8, r"whitening is \(12, 3, 3, 12\), not \(8, 3, 3, 8\)"),
        ("and_or_graph", "shape", [3], "terminal outside"),
    ],
)
def test_settings_must_agree_with_the_arrays(name, field, value, message, tmp_path):
    text, arrays, _ = storage._read(RECORD.folder / f"{name}.cjx")
    tree = json.loads(text)
    tree["fields"][field] = value
    with pytest.raises(ValueError, match=message):
        load_changed(json.dumps(tree), arrays, tmp_path)


def test_an_infinite_template_is_refused(tmp_path):
    tree, arrays, _ = storage._read(RECORD.folder / "posed_mixture.cjx")
    arrays["model.templates"] = arrays["model.templates"] + np.inf
    with pytest.raises(ValueError, match="templates is infinite"):
        load_changed(tree, arrays, tmp_path)
