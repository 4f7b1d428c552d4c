"""The model file: safetensors for the arrays, with a JSON tree that says how they fit together.

The tree can name only types that were registered with `storable`, so a file cannot name code.
"""

import dataclasses
import hashlib
import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy

from compjax.io.atomic import PathLike, replacing
from compjax.io.migrations import migrated

FORMAT_VERSION = 3

_T = TypeVar("_T", bound=type)
_TYPES: dict[str, Any] = {}


class Supplied(NamedTuple):
    """The functions that a caller gave to `load`, since no file holds any."""

    attributes: Any = None
    front_end: Any = None
    evidence: Any = None


def storable(name: str) -> Callable[[_T], _T]:
    """Let a dataclass be saved under `name`. That name and its fields' names are the format.

    A type that holds more than its file does, or less, says so with a method `_to_fields()` and a
    class method `_from_fields(fields, supplied)`.
    A method `_check_stored()` raises a `ValueError` if the fields that a file gave it disagree.
    """

    def register(cls: _T) -> _T:
        _TYPES[name] = cls
        return cls

    return register


def save(path: PathLike, model: Any) -> None:
    """Write a model to one safetensors file, which `load` reads.

    An earlier file at `path` survives any failure.

    Args:
        path: The file to write.
        model: A compjax model. To save the result of a fit, pass its `.model`.

    Raises:
        TypeError: `model` is not of a type that can be saved.

    Examples:
        >>> cj.save("digits.cjx", cj.TemplateMixture.from_templates(cj.datasets.digits()[0][:3]))
        >>> cj.load("digits.cjx").templates.shape
        (3, 28, 28)
    """
    if type(model) not in _TYPES.values():
        hint = "; save its .model" if hasattr(model, "model") else ""
        raise TypeError(f"a {type(model).__name__} is not a model that can be saved{hint}")
    with replacing(path) as scratch:
        scratch.write_bytes(to_bytes(model))


def to_bytes(model: Any) -> bytes:
    """The contents of a model's file."""
    arrays: dict[str, np.ndarray] = {}
    tree = json.dumps(_encode(model, "model", arrays))
    header = {"compjax": str(FORMAT_VERSION), "tree": tree, "sha256": _digest(tree, arrays)}
    return safetensors.numpy.save(arrays, header)


def load(path: PathLike, *functions: object) -> Any:
    """Read a model whose types are registered already, given the fields of `Supplied`."""
    tree, arrays, version = _read(path)
    try:
        return _decode(json.loads(tree), "model", _Source(arrays, version, Supplied(*functions)))
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{path}: cannot rebuild the model: {error}") from error


def _read(path: PathLike) -> tuple[str, dict[str, np.ndarray], int]:
    Path(path).open("rb").close()  # Python's errors name the path; those of safetensors may not.
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            version = header.get("compjax", "")
            if not version.isdecimal():
                raise ValueError(f"{path}: not a compjax model file")
            if int(version) > FORMAT_VERSION:
                raise ValueError(
                    f"{path}: written in format {version} by a newer compjax; "
                    f"this one reads up to format {FORMAT_VERSION}, so upgrade it"
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path}: cut off, or not a compjax model file ({error})") from error
    tree = header.get("tree", "")
    if header.get("sha256") != _digest(tree, arrays):
        raise ValueError(f"{path}: damaged: its contents do not match its checksum")
    return tree, arrays, int(version)


def _digest(tree: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(tree.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _encode(value: Any, where: str, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, np.ndarray | jax.Array):
        arrays[where] = np.asarray(value, order="C")
        return {"array": where}
    if isinstance(value, tuple):
        return [_encode(item, f"{where}.{index}", arrays) for index, item in enumerate(value)]
    for name, cls in _TYPES.items():
        if type(value) is cls:
            fields = {
                field: _encode(item, f"{where}.{field}", arrays)
                for field, item in _fields(value).items()
            }
            return {"type": name, "fields": fields}
    raise TypeError(f"{where} is a {type(value).__name__}, which cannot be saved")


def _fields(model: Any) -> dict[str, Any]:
    if hasattr(model, "_to_fields"):
        return model._to_fields()
    return {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}


class _Source(NamedTuple):
    arrays: Mapping[str, np.ndarray]
    version: int
    supplied: Supplied


def _decode(node: Any, where: str, source: _Source) -> Any:
    arrays, version, supplied = source
    if isinstance(node, list):
        return tuple(_decode(x, f"{where}.{i}", source) for i, x in enumerate(node))
    if isinstance(node, float) and math.isnan(node):
        raise ValueError(f"{where} is NaN")
    if not isinstance(node, dict):
        return node
    if "bytes" in node:
        return bytes.fromhex(node["bytes"])
    if "array" in node:
        if np.isnan(arrays[node["array"]]).any():
            raise ValueError(f"{node['array']} holds NaN")
        return jnp.asarray(arrays[node["array"]])
    if node["type"] not in _TYPES:
        raise ValueError(f"it holds a {node['type']!r}, which needs a newer compjax")
    cls, encoded = _TYPES[node["type"]], migrated(node["type"], dict(node["fields"]), version)
    fields = {name: _decode(x, f"{where}.{name}", source) for name, x in encoded.items()}
    model = cls._from_fields(fields, supplied) if hasattr(cls, "_from_fields") else cls(**fields)
    if hasattr(model, "_check_stored"):
        try:
            model._check_stored()
        except ValueError as error:
            raise ValueError(f"in its {node['type']}, {error}") from None
    return model
