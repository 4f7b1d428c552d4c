"""Padding and cutting work to a few fixed shapes, so that few programs are compiled."""

import jax
from jax.sharding import Mesh


def padded_length(length: int, least: int = 1) -> int:
    """The next power of two from `length` and `least`, so that few shapes are compiled."""
    return 1 << (int(max(length, least)) - 1).bit_length()


def on_cpu(mesh: Mesh | None) -> bool:
    """Whether the work on `mesh`, or on the default device if there is none, falls to a CPU."""
    return (jax.default_backend() if mesh is None else mesh.devices.flat[0].platform) == "cpu"
