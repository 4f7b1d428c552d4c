"""The second look: a proposal is cut out with a fifth more on each side, and judged as a whole."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.core.boxes import centered, centers
from compjax.core.chunking import in_batches
from compjax.core.matching import einsum
from compjax.core.mipmap import Frames, grid
from compjax.inference.voting.cells import describe, detail, thumbnail
from compjax.inference.voting.ridge import responses, unit
from compjax.inference.voting.scene import Scene
from compjax.io.schema import check_finite, check_shapes
from compjax.io.storage import storable

SIDE, INNER = 7, 5  # Cells each way: in all, and within the box.
STEPS = grid(INNER) / INNER  # To the inner cells, in units of the box.
BATCH, CLOSE_BATCH = 64, 8

_PIXELS_PER_PATCH = 14
_LAYOUT_CHANNELS = 20
_SIZE_WAVE, _CONTRAST_WAVE = 1.2, 0.7  # Radians to a factor of e.


@storable("look")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Look:
    """Words for whole objects, and what they say of a proposal.

    Attributes:
        mean: Of the features.
        scales: Factors on them. They undo the whitening of the core, which would blur classes.
        words: Whole examples, and mistakes.
        gains: How much each feature counts towards the score, the box and the class.
        readouts: From responses to the score, the box's move, and each class. In training there is
            one for each fold, and the last has seen them all.
        close_mean: If the network looks at each proposal by itself, the mean of its tokens.
        close_axes: Their principal axes.
    """

    mean: Float[Array, " feature"]
    scales: Float[Array, " feature"]
    words: Float[Array, "word feature"]
    gains: Float[Array, "3 feature"]
    readouts: Float[Array, "fold word output"]
    close_mean: Float[Array, " token"] | None = None
    close_axes: Float[Array, "token channel"] | None = None

    def _check_stored(self) -> None:
        check_finite(self)
        n_words, n_features = np.shape(self.words)
        check_shapes(self, mean=(n_features,), scales=(n_features,), gains=(3, n_features))
        check_shapes(self, readouts=(1, n_words, np.shape(self.readouts)[-1]))


class Sight(NamedTuple):
    """What is seen in some frames. `close` holds the network's tokens for each frame by itself."""

    content: Float[Array, "frame 7 7 channel"]
    fine: Float[Array, "frame 7 7 9"]
    thumbnail: Float[Array, "frame feature"]
    log_size: Float[Array, "frame 2"]
    close: Float[Array, "frame 7 7 token"] | None = None


class Verdict(NamedTuple):
    """What a look says of some proposals: how right each is, and of what class, in about 0..1."""

    score: Float[np.ndarray, " proposal"]
    boxes: Float[np.ndarray, "proposal 4"]
    classes: Float[np.ndarray, "proposal class"]


def frames_of(boxes: Float[np.ndarray, "box 4"], turns: Any = None) -> Frames:
    """The frames of some boxes, which may be turned about their middles."""
    upright = boxes[:, None, 2:] / INNER * np.eye(2)
    return Frames(centers(boxes), upright if turns is None else turns @ upright)


def see(
    scene: Scene, frames: Frames, zoom: float, network: Any = None, covers: Any = None
) -> Sight:
    """The sight of some frames.

    Args:
        scene: The picture.
        frames: Where to look.
        zoom: The picture's pixels to one of a usual picture.
        network: One that is to look at each frame by itself.
        covers: In training, other frames, and which cells of each take the place of a frame's own.
    """

    def sampled(batch: Any, cut: Any) -> Any:
        own, cover = batch
        if cover is None:
            return cut(own)

        def mixed(front: Any, behind: Any) -> np.ndarray:
            density = front.shape[1] // SIDE
            hidden = cover[1].repeat(density, 1).repeat(density, 2)[..., None]
            return np.where(hidden, front, behind)

        return jax.tree.map(mixed, cut(cover[0]), cut(own))

    def plain(batch: Any) -> Any:
        return _described(*sampled(batch, lambda x: scene.cut(x, SIDE)))

    def close(batch: Any) -> Any:
        crops = sampled(batch, lambda x: scene.sample(scene.pixels, x, SIDE, _PIXELS_PER_PATCH))
        return network.close_up(crops)

    log_size = np.log(np.linalg.norm(frames.matrix, axis=1) / zoom).astype(np.float32)
    content, fine, small = in_batches(plain, (frames, covers), BATCH)
    sight = Sight(content, fine, small, log_size)
    return sight._replace(close=network and in_batches(close, (frames, covers), CLOSE_BATCH))


def judge(
    look: Look, sight: Sight, boxes: np.ndarray, edges: bool, folds: Int[np.ndarray, " box"] | int
) -> Verdict:
    """What a look says of some boxes, each by the readout of its fold."""
    said = in_batches(lambda x: _said(look, x, float(edges)), sight, BATCH)
    own = said[np.arange(len(boxes)), folds]
    size = boxes[:, 2:] * np.exp(own[:, 3:5].clip(-1, 1))
    return Verdict(
        own[:, 0], centered(centers(boxes) + own[:, 1:3] * boxes[:, 2:], size), own[:, 5:]
    )


@jax.jit
def blocks_of(sight: Sight, edges: float, close_mean: Any, close_axes: Any) -> list[Array]:
    """The features of some frames, in blocks.

    They are the core, the mean, the layout and the likeness to the core; the size, the detail, the
    thumbnail and its contrast; and for a close look, its own mean, layout and likeness.
    """
    count = len(sight.content)

    def summaries(content: Array) -> list[Array]:
        core, mean = content[:, 2:5, 2:5].mean(axis=(1, 2)), content[:, 1:6, 1:6].mean(axis=(1, 2))
        layout = unit(content[..., :_LAYOUT_CHANNELS]).reshape(count, -1)
        return [core, mean, layout, einsum("nijc,nc->nij", content, unit(core)).reshape(count, -1)]

    size = _waves(_SIZE_WAVE * sight.log_size)
    blocks = [
        *summaries(sight.content),
        size,
        detail(sight.fine.reshape(count, SIDE**2, -1), edges),
    ]
    log_contrast = jnp.log(jnp.mean(sight.thumbnail**2, axis=1, keepdims=True) + 1e-6) / 2
    blocks += [unit(sight.thumbnail), _waves(_CONTRAST_WAVE * log_contrast)]
    if sight.close is None:
        return blocks
    close = einsum("nijt,tc->nijc", sight.close - close_mean[None, None, None], close_axes)
    return blocks + summaries(unit(close))[1:]


@jax.jit
def standardised(blocks: list[Array], mean: Array, scales: Array) -> Float[Array, "frame feature"]:
    """Blocks side by side, each less its mean, scaled, and of length one."""
    centred = (jnp.hstack(blocks) - mean[None]) * scales[None]
    ends = np.cumsum([x.shape[1] for x in blocks])
    return jnp.hstack([unit(x) for x in jnp.split(centred, ends[:-1], axis=1)])


def _waves(phases: Array) -> Array:
    """Numbers as features whose correlation falls with their difference."""
    return jnp.hstack([jnp.cos(phases), jnp.sin(phases)])


@jax.jit
def _described(pixels: Array, tokens: Array | None) -> tuple[Array, ...]:
    return *describe(pixels, tokens), thumbnail(pixels)


@jax.jit
def _said(look: Look, sight: Sight, edges: float) -> Float[Array, "frame fold output"]:
    features = standardised(
        blocks_of(sight, edges, look.close_mean, look.close_axes), look.mean, look.scales
    )
    heads = zip(look.gains, jnp.split(look.readouts, [1, 5], axis=-1), strict=True)
    said = [einsum("nw,fwo->nfo", responses(features, look.words, x), own) for x, own in heads]
    return jnp.concatenate(said, axis=-1)
