"""Marked objects with points, and the frames in which a look is shown them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Int

from compjax.core.pytrees import take
from compjax.inference.voting.learning.corpus import Corpus
from compjax.inference.voting.learning.points.looks import Shown
from compjax.inference.voting.learning.points.shapes import Aligned
from compjax.inference.voting.points.shapes import Alignment, as_complex

_SWAY = 0.07  # Of an upright box's angle in radians.


class Marked(NamedTuple):
    """Each object's picture, its points from that picture's corner or NaN, and its pose."""

    picture: Int[np.ndarray, " object"]
    places: Complex[np.ndarray, "object point"]
    aligned: Aligned

    def within(self, pictures: Sequence[int]) -> "Marked":
        """Those in some pictures, which are in rising order and are numbered again."""
        own, (shape, readings, p_mirrored) = np.isin(self.picture, pictures), self.aligned
        aligned = Aligned(shape, take(readings, np.s_[:, own]), p_mirrored[own])
        return Marked(np.searchsorted(pictures, self.picture[own]), self.places[own], aligned)

    def in_boxes(self, rng: np.random.Generator, count: int, error: float) -> Shown:
        """Copies as the votes propose them: in any pose that the objects may have."""
        objects, shape = self._drawn(rng, count), self.aligned.shape
        poses = take(self.aligned.poses, objects)
        angles = rng.uniform(0, 2 * np.pi, count) if shape.turns else rng.normal(0, _SWAY, count)
        mirrored = (rng.random(count) < 0.5) & self.aligned.flips
        boxes = Alignment(poses.center, np.abs(poses.factor) * np.exp(1j * angles), mirrored)
        return self._shown(objects, _disturbed(rng, boxes, error))

    def in_poses(self, rng: np.random.Generator, count: int, error: float) -> Shown:
        """Copies as the rough look aligns them. One that fits both ways round is shown so."""
        objects = self._drawn(rng, count)
        poses = self.aligned.read(objects, rng.random(count) < self.aligned.p_mirrored[objects])
        return self._shown(objects, _disturbed(rng, poses, error))

    def nothing_in(self, pictures: np.ndarray, poses: Alignment) -> Shown:
        """Those of some frames that lie on no object."""
        own = self.aligned.poses
        gaps = np.abs(poses.center[:, None] - own.center) / np.abs(own.factor)
        clear = ~np.any((pictures[:, None] == self.picture) & (gaps < 1), axis=1)
        points = np.full((len(pictures), self.places.shape[1]), np.nan, complex)
        return take(Shown(pictures, poses, points), clear)

    def anywhere(self, rng: np.random.Generator, corpus: Corpus, count: int) -> Shown:
        """Frames of about the objects' sizes, at random places that hold none."""
        pictures = rng.integers(len(corpus), size=count)
        places = rng.random((count, 2)) * [corpus.pictures[x].shape[:2] for x in pictures]
        factors = rng.choice(self.aligned.poses.factor, count)
        return self.nothing_in(
            pictures, Alignment(as_complex(places), factors, np.zeros(count, bool))
        )

    def _drawn(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return np.resize(rng.permutation(len(self.picture)), count)

    def _shown(self, objects: np.ndarray, poses: Alignment) -> Shown:
        places = self.aligned.shape.renamed(self.places[objects], poses.mirrored)
        return Shown(self.picture[objects], poses, poses.in_object(places))


def _disturbed(rng: np.random.Generator, poses: Alignment, error: float) -> Alignment:
    shift, change = as_complex(rng.normal(0, error, (2, len(poses.center), 2)))
    return Alignment(
        poses.center + poses.factor * shift, poses.factor * np.exp(change), poses.mirrored
    )
