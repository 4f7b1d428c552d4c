"""Reading at other angles: the picture is turned back, and what is read there is turned forward."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from compjax.core.poses import Pose
from compjax.scenes import Node
from compjax.scenes.results.nodes import box_around
from compjax.templates.frames import crop

# The line finder follows a tilt of half this step.
ANY_ANGLE = tuple(range(0, 360, 15))


def turned_back(picture: Float[np.ndarray, "row column"], pose: Pose) -> np.ndarray:
    """The whole picture, in the frame in which text at `pose` is upright."""
    if pose == Pose():
        return picture
    shape = np.ceil(np.abs(pose.turn).T @ picture.shape - 1e-6).astype(int)
    middle = (np.array(picture.shape) - 1) / 2
    level = crop(picture[..., None], tuple(shape), middle, 1, pose.rotation)[..., 0]
    return level[:, :: -1 if pose.mirrored else 1].astype(np.float32)


def turned_forward(node: Node, pose: Pose, level: tuple[int, ...], shape: tuple[int, ...]) -> Node:
    """A node in the result of `turned_back`, of size `level`, as it lies in the picture."""
    if pose == Pose():
        return node
    center = pose.turn @ (node.center - (np.array(level) - 1) / 2) + (np.array(shape) - 1) / 2
    rotation = pose.rotation + (-node.rotation if pose.mirrored else node.rotation)
    return replace(
        node,
        box=box_around(center, node.size or node.box[2:], rotation),
        center=tuple(center.tolist()),
        rotation=rotation,
        mirrored=pose.mirrored,
        parts={role: turned_forward(x, pose, level, shape) for role, x in node.parts.items()},
    )
