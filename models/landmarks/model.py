"""Landmarks: objects with named points, each of which has a calibrated probability."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from scipy.special import expit

from compjax.core.images import Images, Picture
from compjax.core.pytrees import take
from compjax.core.randomness import host_generator
from compjax.inference.scenes.independent import independent_posterior
from compjax.inference.scenes.uncertainty import ParsePosterior
from compjax.inference.tracking.frames import Store, track_film
from compjax.inference.tracking.points import PointSearch
from compjax.inference.tracking.settings import Settings
from compjax.inference.voting.points.parsing import Placed
from compjax.inference.voting.points.placer import Placer, search
from compjax.io.schema import check_length
from compjax.io.storage import storable
from compjax.models.landmarks.quality import PointQuality
from compjax.models.searching import checked_limits, checked_search
from compjax.scenes import Count, Motion, Parse, Tracks
from compjax.scenes.chart.lattice import Rotations, count_turns


@storable("landmarks")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Landmarks:
    """Objects with named points, found by shared parts. `fit_landmarks` makes one.

    Attributes:
        placer: The parts, what they say, the layout and the calibration.
        kind: What its objects are called.
        points: The names of their points.
        quality: How well it does on marks that it had not seen.
        losses: If its front end was chosen, the name of each candidate and its held-out loss.
    """

    placer: Placer
    kind: str = field(metadata={"static": True})
    points: tuple[str, ...] = field(metadata={"static": True})
    quality: PointQuality = field(metadata={"static": True})
    losses: tuple[tuple[str, float], ...] = field(default=(), metadata={"static": True})

    @property
    def tolerance(self) -> float:
        """A point's `probability` is that of being visible, and within so many pixels."""
        return float(self.placer.chances.tolerance)

    @property
    def front_end(self) -> Any:
        """The front end that pictures pass through."""
        return self.placer.front_end

    @property
    def color(self) -> bool:
        """Whether pictures should be read in colour for it."""
        return self.placer.color

    @property
    def kinds(self) -> tuple[str, ...]:
        """What its objects may be called: its one `kind`."""
        return (self.kind,)

    @property
    def rotations(self) -> Rotations:
        """The angles that it has learned: "any", or about upright."""
        return "any" if self.placer.shape.turns else (0.0,)

    @property
    def mirror(self) -> bool:
        """Whether it has learned mirror images."""
        return self.placer.shape.mirror

    @property
    def swap(self) -> tuple[tuple[str, str], ...]:
        """The pairs of points that trade names in a mirrored object."""
        pairs = enumerate(self.placer.shape.partners)
        return tuple((self.points[a], self.points[b]) for a, b in pairs if a < b and self.mirror)

    def parse(
        self,
        image: Picture,
        scales: Sequence[float] | None = None,
        *,
        threshold: float = 0.0,
        rotations: Rotations | None = None,
        mirror: bool | None = None,
        n_objects: int | None = None,
    ) -> Parse:
        """Find the objects in a picture, and their points.

        Args:
            image: Rows and columns, and perhaps channels.
            scales: Factors on the range of sizes that it has learned. By default it tries the
                picture as more of the same world, and as the same view at another resolution.
            threshold: The least score, which is the log-odds of being such an object.
            rotations: Angles by which the objects may be turned from those of training, in
                degrees anticlockwise, or "any". Each that it has not learned costs a search.
            mirror: Whether to look at mirror images, if it has not learned them.
            n_objects: The number of objects, if it is known. So many of the best candidates are
                taken, whatever they score; or all, if there are fewer. Their points'
                probabilities then take the object as given.

        Returns:
            The objects, best first. Each has every point among its `parts`, with a `probability`.
        """
        n_objects = checked_limits(threshold, n_objects)
        return self._parse(
            *self._search(image, scales, rotations, mirror, n_objects), threshold, n_objects
        )

    def posterior(
        self,
        key: PRNGKeyArray,
        image: Picture,
        scales: Sequence[float] | None = None,
        *,
        chains: int = 4,
        draws: int = 500,
        progress: bool = True,
        rotations: Rotations | None = None,
        mirror: bool | None = None,
        n_objects: int | None = None,
        threshold: float = 0.0,
    ) -> ParsePosterior:
        """Find the best parse of a picture, its rivals, and draws of what is there.

        Each candidate, and each of its points, is there with its calibrated probability.

        Args:
            key: The source of randomness.
            image: Rows and columns, and perhaps channels.
            scales: As for `parse`.
            chains: How many sets of draws to make, for ArviZ.
            draws: How many in each.
            progress: Unused, since the draws are quick. Other models' posteriors take it.
            rotations: As for `parse`.
            mirror: Likewise.
            n_objects: The number of objects, if it is known. Every draw then has so many.
            threshold: That of `parse`, for the best parse. It changes no probability.

        Returns:
            The best parse and its rivals, and the draws.
        """
        rng, n_objects = host_generator(key), checked_limits(threshold, n_objects)
        found = self._search(image, scales, rotations, mirror, n_objects)
        best, every = self._parse(*found, threshold, n_objects), self._parse(*found, -np.inf, None)
        return independent_posterior(rng, best, every, chains, draws, n_objects is not None)

    def track(
        self,
        frames: Images,
        scales: Sequence[float] | None = None,
        *,
        rotations: Rotations | None = None,
        mirror: bool | None = None,
        threshold: float = 0.0,
        n_objects: int | None = None,
        motion: Motion | None = None,
        search_every: int = 9,
        progress: bool = True,
        store: Store | None = None,
    ) -> Tracks:
        """Follow its objects and their points through a film.

        Args:
            frames: Pictures of one size, such as those of `io.read_frames`; or a path for that.
            scales: As for `parse`.
            rotations: Likewise.
            mirror: Likewise.
            threshold: The least score with which an object starts a track. It is then followed
                through frames in which it scores less.
            n_objects: The number of objects, if it is known. They are there from the first frame
                to the last, though they may hide.
            motion: How they move. By default it is learned from the film.
            search_every: Every so many frames the whole is searched, and newcomers are followed
                back from there. Other frames are searched only where objects were.
            progress: Show a progress bar on standard error.
            store: Where `compjax track` keeps the finished frames, for `--resume`.

        Returns:
            The tracks, best first, and the motion.

        Raises:
            ValueError: A setting or a frame is unusable. The message names it.
        """
        settings = Settings.checked(threshold, n_objects, motion, search_every)

        def searcher_for(first: np.ndarray) -> PointSearch:
            _, views = checked_search(self, first, scales, rotations, mirror)
            return PointSearch(
                self.placer, self.kind, self.points, views, first.shape[:2], settings, search_every
            )

        return track_film(frames, "color" if self.color else None, searcher_for, progress, store)

    def _search(
        self, image: Picture, scales: Any, rotations: Any, mirror: Any, n_objects: int | None
    ) -> tuple[Placed, tuple[int, ...]]:
        picture, views = checked_search(self, image, scales, rotations, mirror)
        figures, _ = search(self.placer, picture, views, n_objects or 1)
        found = Placed.of(self.placer, figures, count_turns(views))
        return take(found, np.argsort(-found.score, kind="stable")), picture.shape[:2]

    def _parse(
        self, found: Placed, shape: tuple[int, ...], threshold: float, n_objects: int | None
    ) -> Parse:
        given = n_objects is not None
        count = len(found.score[:n_objects]) if given else int(np.sum(found.score > threshold))
        objects = tuple(
            take(found, i).node(self.kind, self.points, self.tolerance, given) for i in range(count)
        )
        expected = (
            Count(float(count), count, count) if given else Count.of(expit(found.score).tolist())
        )
        return Parse(objects, (), shape, float(found.score[:count].sum()), expected=expected)

    def _check_stored(self) -> None:
        check_length("points", self.points, len(self.placer.shape.partners))

    def __str__(self) -> str:
        return f"{self!r}: {self.quality}"

    def __repr__(self) -> str:
        poses = ", turned" * self.placer.shape.turns + ", mirrored" * self.mirror
        points = ", ".join(self.points) if len(self.points) <= 4 else f"{len(self.points)} points"
        seen = f"front end {self.front_end.name}" + " (chosen)" * bool(self.losses)
        return f"Landmarks({self.kind} of {points}{poses}, tolerance {self.tolerance:g} px, {seen})"
