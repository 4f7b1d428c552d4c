"""An object's outline: from its usual shape, what its tokens say, and its own colours."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import ndimage

from compjax.core.boxes import centers
from compjax.core.chunking import in_batches, spans
from compjax.core.matching import einsum
from compjax.core.mipmap import Frames, grid
from compjax.inference.scenes.ownership import Claim
from compjax.inference.voting.finding import Candidates
from compjax.inference.voting.looks import INNER, SIDE, frames_of
from compjax.inference.voting.ridge import unit
from compjax.inference.voting.scene import Scene
from compjax.io.schema import check_finite, check_range, check_shapes
from compjax.io.storage import storable

DENSITY = 4  # Samples along a cell of the second look, for tokens and for a small object's pixels.
POINTS = SIDE * DENSITY
STEPS = grid(POINTS) / (INNER * DENSITY)  # From the middle, in units of the box.

_FINE_DENSITY, _LARGE = 16, 48  # An object with a longer side than this has more samples.
_BATCHES = {DENSITY: 32, _FINE_DENSITY: 2}
_ROUNDS = 3
_BANDWIDTH = 0.03  # Colours that differ by this share of a frame's variance fall in different bins.
# The gains of the shape, of what tokens say, of their contrast and of colour; and the cost of each
# box's length beyond the box. They are for an object that
# spans at most the first of `_SPANS` in tokens, and for one that spans at least the second.
_GAINS = np.array([(1.0, 1.5, 1.5, 2.3, 40), (0.1, 6.0, 2.0, 1.8, 10)], np.float32)
_SPANS = 2.0, 12.0
_AT_ONCE = 1024
_PLAUSIBLE = 0.15
_SPECK = 0.1  # An island or a hole with less than this share of its outline's area.


@storable("outlines")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Outlines:
    """What is known of outlines before a picture is seen.

    Attributes:
        shapes: For each class, the log-odds of being inside, over a box and a fifth more each side.
        inside: From a token and a constant to about 1 inside an object, and -1 around it. It is
            None without tokens.
        pull: From 0 to 1, how far a box moves to the one around its outline.
    """

    shapes: Float[Array, "class 28 28"]
    inside: Float[Array, " channel+1"] | None
    pull: float = 0.0

    def _check_stored(self) -> None:
        check_finite(self)
        check_shapes(self, shapes=(len(self.shapes), POINTS, POINTS))
        check_range("pull", self.pull, 0, 1)


def ellipse() -> Float[np.ndarray, "28 28"]:
    """The shape of a thing of which only the box is known: a little fuller than an ellipse."""
    return np.clip(4 * (1 - np.linalg.norm(2 * STEPS, axis=1)) + 0.6, -4, 2).reshape(POINTS, POINTS)


def beliefs(
    outlines: Outlines,
    scene: Scene,
    frames: Frames,
    classes: Int[np.ndarray, " frame"],
    density: int = DENSITY,
) -> Float[np.ndarray, "frame row column"]:
    """The log-odds that each sample of some frames lies inside its object."""

    def batch(rows: Any) -> Array:
        own, shapes, gains = rows
        tokens = scene.tokens and scene.sample(scene.tokens, own, SIDE, DENSITY)
        return _beliefs(
            scene.sample(scene.pixels, own, SIDE, density), tokens, shapes, gains, outlines.inside
        )

    zoom = np.asarray(scene.tokens.zoom).prod() if scene.tokens else 0
    span = INNER * np.sqrt(np.abs(np.linalg.det(frames.matrix)) * zoom)
    gains = np.column_stack([np.interp(span, _SPANS, x) for x in _GAINS.T]).astype(np.float32)
    return in_batches(
        batch, (frames, np.asarray(outlines.shapes)[classes], gains), _BATCHES[density]
    )


def outline_by_color(pixels: Float[np.ndarray, "28 28 channel"]) -> Float[np.ndarray, "28 28"]:
    """`beliefs` for one frame's pixels, when nothing is known of its object but the box."""
    colors = np.broadcast_to(pixels, (1, POINTS, POINTS, 3)).astype(np.float32)
    return np.asarray(_beliefs(colors, None, ellipse()[None].astype(np.float32), _GAINS[:1], None))[
        0
    ]


def tightened(outlines: Outlines, scene: Scene, candidates: Candidates) -> Candidates:
    """Candidates, of which the plausible ones have had their boxes pulled to their outlines."""
    boxes, plausible = candidates.boxes.copy(), candidates.rank > _PLAUSIBLE
    if not (outlines.pull and plausible.any()):
        return candidates
    own, classes = boxes[plausible], candidates.classes[plausible].argmax(axis=1)
    for _ in range(2):  # An outline reaches only a fifth beyond its box.
        inside = beliefs(outlines, scene, frames_of(own), classes) > 0
        edges = np.stack([_extent(inside.sum(axis=x)) for x in (2, 1)], axis=-1)
        first, last = centers(own) + edges * own[:, 2:]
        own = np.where(inside.sum(axis=(1, 2))[:, None] > 0, np.hstack([first, last - first]), own)
    boxes[plausible] += outlines.pull * (own - boxes[plausible])
    return candidates._replace(boxes=boxes)


def _extent(counts: Int[np.ndarray, "frame 28"]) -> Float[np.ndarray, "2 frame"]:
    """The steps to both ends of the run of rows that holds the most of an outline."""
    runs, rows = np.cumsum(counts == 0, axis=1), np.arange(len(counts))
    sums = np.zeros((len(counts), POINTS + 1))
    np.add.at(sums, (rows[:, None], runs), counts)
    within = (runs == sums.argmax(axis=1)[:, None]) & (counts > 0)
    ends = np.array([within.argmax(axis=1), POINTS - within[:, ::-1].argmax(axis=1)])
    return (ends - POINTS / 2) / (INNER * DENSITY)


def claims(
    outlines: Outlines,
    scene: Scene,
    boxes: Float[np.ndarray, "box 4"],
    classes: Int[np.ndarray, " box"],
) -> Iterator[Claim]:
    """Each object's claim on the pixels, in order. Every box must reach into the picture."""
    for span in spans(len(boxes), _AT_ONCE):
        own = boxes[span]
        found: dict[int, np.ndarray] = {}
        large = own[:, 2:].max(axis=1) > _LARGE
        for density, chosen in ((DENSITY, ~large), (_FINE_DENSITY, large)):
            if chosen.any():
                maps = beliefs(
                    outlines, scene, frames_of(own[chosen]), classes[span][chosen], density
                )
                found |= dict(
                    zip(np.flatnonzero(chosen).tolist(), without_specks(maps), strict=True)
                )
        yield from (_on_pixels(found[index], box, scene.size) for index, box in enumerate(own))


def without_specks(log_odds: Float[np.ndarray, "frame row column"]) -> np.ndarray:
    """Beliefs in which small islands are outside, and small holes, such as highlights, inside."""
    in_plane = np.pad(ndimage.generate_binary_structure(2, 1)[None], [(1, 1), (0, 0), (0, 0)])
    for sign in (1, -1):
        pieces = ndimage.label(sign * log_odds > 0, in_plane)[0]
        areas = np.bincount(pieces.ravel())[pieces] * (pieces > 0)
        if sign > 0:
            least = _SPECK * areas.max(axis=(1, 2), keepdims=True)
        else:  # What reaches the frame's edge is no hole.
            areas[np.isin(pieces, [pieces[:, [0, -1]], pieces[:, :, [0, -1]].swapaxes(1, 2)])] = 0
        log_odds = np.where((areas > 0) & (areas < least), -log_odds, log_odds)
    return log_odds


def _on_pixels(log_odds: np.ndarray, box: np.ndarray, size: np.ndarray) -> Claim:
    """Interpolate a frame's samples at the pixels of its box and a little more."""
    first = np.clip(box[:2] - 0.18 * box[2:], 0, size - 1).astype(int)
    last = np.clip(np.ceil(box[:2] + 1.18 * box[2:]), first + 1, size).astype(int)
    count = len(log_odds)
    for axis in (0, 1):
        steps = (np.arange(first[axis], last[axis]) + 0.5 - box[axis]) / box[2 + axis] - 0.5
        at = ((steps * INNER / SIDE + 0.5) * count - 0.5).clip(0, count - 1.001)
        below = at.astype(int)
        share = (at - below).astype(np.float32)[:, None]
        log_odds = (log_odds[below] * (1 - share) + log_odds[below + 1] * share).T
    return Claim(first, log_odds)


@jax.jit
@partial(jax.vmap, in_axes=(0, 0, 0, 0, None))
def _beliefs(
    pixels: Array, tokens: Array | None, shape: Array, gains: Array, inside: Array | None
) -> Array:
    shape_gain, token_gain, contrast_gain, color_gain, beyond_cost = gains
    count = len(pixels)
    beyond = (np.abs(grid(count)).max(axis=1) / count * SIDE / INNER - 0.5).clip(0)
    outside_cost = beyond_cost * beyond.reshape(count, count).astype(np.float32)
    prior = shape * shape_gain
    if tokens is not None and inside is not None:
        prior += token_gain * (einsum("ijc,c->ij", tokens, inside[:-1]) + inside[-1])
        prior += contrast_gain * _contrast(unit(tokens), jax.nn.sigmoid(prior + shape.clip(max=0)))
    prior = jax.image.resize(prior, (count, count), "linear") - outside_cost
    # Each pixel is a soft choice among some of the frame's own colours.
    colors = pixels.reshape(-1, 3)
    colors /= jnp.sqrt(_BANDWIDTH * colors.var(axis=0).sum() + 1e-5)
    colors -= colors.mean(axis=0)[None]
    palette = colors[np.random.default_rng(0).choice(len(colors), count + 16, replace=False)]
    bins = jax.nn.softmax(
        2 * einsum("pc,bc->pb", colors, palette) - jnp.sum(palette**2, axis=1)[None]
    )
    smoothing = np.exp(
        -0.5 * (np.subtract.outer(*[np.arange(count)] * 2) / (0.5 + count / 100)) ** 2
    )
    smoothing = (smoothing / smoothing.sum(axis=1, keepdims=True)).astype(np.float32)
    belief = prior
    for _ in range(_ROUNDS):
        within = jax.nn.sigmoid(belief).ravel()
        own, other = (
            einsum("p,pb->b", x, bins) / (x.sum() + 1) + 0.03 / len(palette)
            for x in (within, 1 - within)
        )
        ratios = einsum("pb,b->p", bins, jnp.log(own / other)).reshape(count, count)
        belief = prior + color_gain * einsum("ia,ab,jb->ij", smoothing, ratios, smoothing)
    return belief


def _contrast(tokens: Array, within: Array) -> Array:
    """From -1 for tokens like those outside this object, to 1 for those like its own."""
    own, other = (einsum("ij,ijc->c", x / (x.sum() + 1e-3), tokens) for x in (within, 1 - within))
    gap = own - other
    along = einsum("ijc,c->ij", tokens, gap) - jnp.sum(gap * (own + other)) / 2
    return jnp.clip(2 * along / (jnp.sum(gap**2) + 0.02), -1.5, 1.5)
