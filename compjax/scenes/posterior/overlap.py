"""The one rule for trees whose terminals cover the same pixels.

A terminal with a share f of its box under another tree is taken to *share* min(1, f / (1 - f)) of
its positive evidence, since the evidence may well lie in just that part. The overlap penalty of two
trees is the lesser of what they share. The prior forbids two trees that each cover more than half
of the other, and a terminal that shares more than all of its evidence.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

# Shares are multiples of 1 / this, so that adding and removing them leaves no rounding behind.
_GRAIN = 1024
_TINY = 1e-3  # Keeps empty boxes from dividing by 0, and rounding from deciding an exact half.


class Candidates(NamedTuple):
    """Trees as selection sees them: each one's own score, and the boxes of its terminals.

    Attributes:
        score: Its prior odds and its evidence, if it is alone in the picture.
        root: Its root's symbol and cell, which no two trees may have in common.
        center: Each box's centre, in the picture's pixels.
        half: Half its height and width; 0 where there is no terminal.
        angle: Its angle, in radians; or None if all are upright.
        weight: Its terminal's weight.
        evidence: The positive evidence that `score` counts for it.
    """

    score: Float[Array, "*tree"]
    root: Int[Array, "*tree 2"]
    center: Float[Array, "*tree terminal 2"]
    half: Float[Array, "*tree terminal 2"]
    angle: Float[Array, "*tree terminal"] | None
    weight: Float[Array, "*tree terminal"]
    evidence: Float[Array, "*tree terminal"]


class Overlap(NamedTuple):
    """What one tree suffers from its overlap with others.

    Attributes:
        penalty: The evidence that would count twice.
        conflicts: The number of them that the prior forbids beside it.
        shares: How much of each of its terminals' evidence is shared with them.
    """

    penalty: Float[Array, "*tree"]
    conflicts: Int[Array, "*tree"]
    shares: Float[Array, "*tree terminal"]

    @property
    def allowed(self) -> Bool[Array, "*tree"]:
        """Whether the prior lets the tree stand."""
        return (self.conflicts == 0) & (self.shares.max(axis=-1) <= 1)


def overlap_penalty(first: Candidates, second: Candidates) -> tuple[Overlap, Overlap]:
    """The overlap of the first tree with the second, and of the second with the first."""
    shared = shared_areas(first, second)

    def covered(own: Candidates, other: Candidates, areas: Array) -> tuple[Array, Array]:
        """What each of `own`'s terminals shares, and whether over half of `own` is covered."""
        # Weights keep the other's own overlaps from counting twice.
        under = jnp.maximum(areas.max(axis=1), (areas * other.weight[None]).sum(axis=1))
        size = 4 * own.half.prod(axis=-1)
        f = jnp.round(_GRAIN * jnp.minimum(under / jnp.maximum(size, _TINY), 1)) / _GRAIN
        mostly = ((f - 0.5) * size * own.weight).sum() > _TINY * (size * own.weight).sum()
        return jnp.round(_GRAIN * f / jnp.maximum(1 - f, f)) / _GRAIN, mostly

    first_shares, first_covered = covered(first, second, shared)
    second_shares, second_covered = covered(second, first, shared.T)
    penalty = jnp.minimum(
        (first_shares * first.evidence).sum(), (second_shares * second.evidence).sum()
    )
    same_root = (first.root == second.root).all()
    conflicts = ((first_covered & second_covered) | same_root).astype(int)
    return Overlap(penalty, conflicts, first_shares), Overlap(penalty, conflicts, second_shares)


def bounds(candidates: Candidates) -> Float[Array, "*tree 4"]:
    """The top, left, bottom and right of the upright box around all of a tree's terminals."""
    half, there = candidates.half, candidates.half > 0
    if candidates.angle is not None:
        cos, sin = (jnp.abs(x(candidates.angle))[..., None] for x in (jnp.cos, jnp.sin))
        half = cos * half + sin * half[..., ::-1]
    low = jnp.min(candidates.center - half, axis=-2, where=there, initial=jnp.inf)
    high = jnp.max(candidates.center + half, axis=-2, where=there, initial=-jnp.inf)
    return jnp.concatenate([low, high], axis=-1)


def shared_areas(first: Candidates, second: Candidates) -> Float[Array, "terminal other"]:
    """The area that each box of one tree has in common with each of another's.

    In the frame of the first box, the second's outline is clamped to it, and Green's theorem gives
    the area within. That has no special cases for edges that touch or are parallel.
    """
    if first.angle is None or second.angle is None:
        ends = [(x.center - x.half, x.center + x.half) for x in (first, second)]
        (low, high), (other_low, other_high) = ends
        sides = jnp.minimum(high[:, None], other_high[None]) - jnp.maximum(
            low[:, None], other_low[None]
        )
        sides = jnp.maximum(sides, 0)
        return sides[..., 0] * sides[..., 1]
    # The centre and the angle of each second box, in the frame of each first one.
    gap = second.center[None] - first.center[:, None]
    cos, sin = jnp.cos(first.angle)[:, None], jnp.sin(first.angle)[:, None]
    row, column = cos * gap[..., 0] + sin * gap[..., 1], cos * gap[..., 1] - sin * gap[..., 0]
    other_cos, other_sin = jnp.cos(second.angle)[None], jnp.sin(second.angle)[None]
    cos, sin = cos * other_cos + sin * other_sin, cos * other_sin - sin * other_cos

    def corners(signs: Any) -> tuple[Array, Array]:
        down, right = (
            jnp.array(signs)[:, x, None, None] * second.half[None, None, :, x] for x in (0, 1)
        )
        return (
            row[None] + cos[None] * down - sin[None] * right,
            column[None] + sin[None] * down + cos[None] * right,
        )

    # Each side runs from (y0, x0) to (y1, x1), and adds the integral of its clamped x over y.
    signs = [(1, 1), (1, -1), (-1, -1), (-1, 1)]
    (y0, x0), (y1, x1) = corners(signs), corners(signs[1:] + signs[:1])
    height, width = (first.half[None, :, None, x] for x in (0, 1))
    start, end = jnp.clip(y0, -height, height), jnp.clip(y1, -height, height)
    rise = jnp.where(y1 == y0, 1, y1 - y0)
    a, b = (x0 + (x1 - x0) * jnp.clip((y - y0) / rise, 0, 1) for y in (start, end))
    return jnp.abs(((end - start) * _mean_clamped(a, b, width)).sum(axis=0))


def _mean_clamped(a: Array, b: Array, limit: Array) -> Array:
    """The mean of clip(x, -limit, limit) as x runs from a to b."""
    low, high = jnp.minimum(a, b), jnp.maximum(a, b)
    first, last = jnp.clip(low, -limit, limit), jnp.clip(high, -limit, limit)
    # The run beyond each limit pulls the mean from the middle of the rest toward that limit.
    below, above = jnp.maximum(first - low, 0), jnp.maximum(high - last, 0)
    return (first + last + (last - first) * (above - below) / jnp.maximum(high - low, _TINY)) / 2
