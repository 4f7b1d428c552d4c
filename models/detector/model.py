"""The detector: objects of one or more classes, with outlines, probabilities and a count."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from compjax.core.images import Images, Picture
from compjax.core.randomness import host_generator
from compjax.front_ends.base import has_color
from compjax.inference.scenes.independent import independent_posterior
from compjax.inference.scenes.ownership import distinct
from compjax.inference.scenes.uncertainty import ParsePosterior
from compjax.inference.tracking.frames import Store, track_film
from compjax.inference.tracking.settings import Settings
from compjax.inference.tracking.whole_frames import WholeSearch
from compjax.inference.voting.parsing import as_parse
from compjax.inference.voting.voter import Search, Voter, search
from compjax.io.schema import check_length
from compjax.io.storage import storable
from compjax.models.detector.boxes import SAME_BOX, checked_boxes, checked_unlike
from compjax.models.detector.quality import Quality
from compjax.models.searching import checked_limits, checked_search
from compjax.scenes import Motion, Parse, Tracks
from compjax.scenes.chart.lattice import Rotations, searched_poses

# The scales at which a film is tried too, if its objects would then span so many pixels.
_FURTHER_OFF, _LEAST_FURTHER_OFF = (0.5, 0.25), 40


@storable("detector")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Detector:
    """Objects made of shared parts. `fit_detector` makes one.

    Attributes:
        voter: The parts, their votes, and the calibration.
        kinds: The names of its classes.
        rotations: The angles that it has learned, in degrees anticlockwise, or "any".
        mirror: Whether it has learned mirror images.
        quality: How well it does on marks that it had not seen.
        losses: If its front end was chosen, the name of each candidate and its held-out loss.
    """

    voter: Voter
    kinds: tuple[str, ...] = field(metadata={"static": True})
    rotations: Rotations = field(metadata={"static": True})
    mirror: bool = field(metadata={"static": True})
    quality: Quality = field(metadata={"static": True})
    losses: tuple[tuple[str, float], ...] = field(default=(), metadata={"static": True})

    @property
    def front_end(self) -> Any:
        """The front end that pictures pass through."""
        return self.voter.front_end

    @property
    def color(self) -> bool:
        """Whether pictures should be read in colour for it."""
        return self.voter.color

    @property
    def points(self) -> tuple[str, ...]:
        """The names of its landmarks: none."""
        return ()

    def parse(
        self,
        image: Picture,
        scales: Sequence[float] | None = None,
        *,
        threshold: float = 0.0,
        rotations: Rotations | None = None,
        mirror: bool | None = None,
        n_objects: int | None = None,
        like: Float[ArrayLike, "box 4"] | None = None,
        unlike: Float[ArrayLike, "other 4"] | None = None,
    ) -> Parse:
        """Find the objects in a picture.

        Args:
            image: Rows and columns, and perhaps channels.
            scales: Factors on the range of sizes that it has learned. By default it tries the
                picture as more of the same world, and as the same view at another resolution.
            threshold: The least score, which is the log-odds of being such an object. At 0 it
                keeps those that are likelier than not. Below 0 it finds more, and a thing whose
                class is in doubt comes once for each class that passes.
            rotations: Angles by which the objects may be turned from those of training, in
                degrees anticlockwise, or "any". Each that it has not learned costs a search.
            mirror: Whether to look at mirror images, if it has not learned them.
            n_objects: The number of objects, if it is known. So many of the best candidates are
                taken, whatever they score; or all, if there are fewer.
            like: Boxes that are known to be objects. They come first, with a probability of 1.
            unlike: Boxes that are known not to be.

        Returns:
            The objects, best first, with their `masks` and their `count`.

        Raises:
            ValueError: The picture is unusable, or is grey where the model needs colour.
        """
        n_objects = checked_limits(threshold, n_objects)
        found = self._search(image, scales, rotations, mirror)
        known = checked_boxes(like, found.scene.size, "like")
        if len(known) and known[:, 2:].min() < 1:
            raise ValueError("a box for like must be at least a pixel high and wide")
        known = known[np.sort(distinct(known, np.zeros(len(known)), SAME_BOX)[0])]
        if n_objects is not None and len(known) > n_objects:
            raise ValueError(f"like has {len(known)} boxes, but n_objects is {n_objects}")
        others = checked_unlike(unlike, found.scene.size, known)
        return as_parse(
            self.voter, found, self.kinds, threshold, n_objects, known, others, runners_up=True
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
        """Find the best parse of a picture, its rivals, and draws of which objects are there.

        Each candidate is there with its calibrated probability, so the draws are exact.

        Args:
            key: The source of randomness.
            image: Rows and columns, and perhaps channels.
            scales: As for `parse`.
            chains: How many sets of draws to make, for ArviZ.
            draws: How many in each.
            progress: Unused, since the draws are quick. Other models' posteriors take it.
            rotations: As for `parse`.
            mirror: Likewise.
            n_objects: The number of objects, if it is known. Every draw then has so many, and a
                probability is the share of the draws that hold the object.
            threshold: That of `parse`, for the best parse. It changes no probability.

        Returns:
            The best parse and its rivals, and the draws.
        """
        rng, n_objects = host_generator(key), checked_limits(threshold, n_objects)
        found, none = self._search(image, scales, rotations, mirror), np.zeros((0, 4))
        best = as_parse(self.voter, found, self.kinds, threshold, n_objects, none, none)
        every = as_parse(self.voter, found, self.kinds, -np.inf, None, none, none)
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
        search_every: int = 1,
        progress: bool = True,
        store: Store | None = None,
    ) -> Tracks:
        """Follow its objects through a film, as they enter, cross, hide and leave.

        Args:
            frames: Pictures of one size, such as those of `io.read_frames`; or a path for that.
            scales: As for `parse`. By default it also tries objects of half and a quarter the size,
                and keeps to the size at which it first finds one surely.
            rotations: As for `parse`.
            mirror: Likewise.
            threshold: The least score with which an object starts a track. It is then followed
                through frames in which it scores less.
            n_objects: The number of objects, if it is known. They are there from the first frame
                to the last, though they may hide.
            motion: How they move. By default it is learned from the film.
            search_every: The most frames between searches for newcomers. Any number is met, since
                every frame is searched whole.
            progress: Show a progress bar on standard error.
            store: Where `compjax track` keeps the finished frames, for `--resume`.

        Returns:
            The tracks, best first, and the motion.

        Raises:
            ValueError: A setting or a frame is unusable. The message names it.
        """
        settings = Settings.checked(threshold, n_objects, motion, search_every)
        none = np.zeros((0, 4))

        def parse(
            picture: np.ndarray, scales: Any, threshold: float, n_objects: int | None
        ) -> Parse:
            found = self._search(picture, scales, rotations, mirror)
            return as_parse(self.voter, found, self.kinds, threshold, n_objects, none, none)

        def searcher_for(first: np.ndarray) -> WholeSearch:
            checked_search(self, first, scales, rotations, mirror)  # So that no frame is blamed.
            least = min(self.voter.sizes.zooms(first.shape)) * np.max(self.voter.sizes.usual)
            further = [
                (x,) for x in _FURTHER_OFF if x * least >= _LEAST_FURTHER_OFF and scales is None
            ]
            return WholeSearch(parse, self.kinds, first.shape[:2], settings, [scales, *further])

        return track_film(frames, "color" if self.color else None, searcher_for, progress, store)

    def _search(
        self,
        image: Picture,
        scales: Sequence[float] | None,
        rotations: Rotations | None,
        mirror: bool | None,
    ) -> Search:
        picture, views = checked_search(self, image, scales, rotations, mirror)
        if self.voter.needs_color and np.ptp(picture) > 0 and not has_color([picture]):
            raise ValueError(
                "the picture is grey, and the model needs colour; fit one to grey pictures"
            )
        return search(self.voter, picture, views)

    def _check_stored(self) -> None:
        check_length("kinds", self.kinds, len(self.voter.sizes.usual))
        searched_poses((1.0,), self.rotations, self.mirror)

    def __str__(self) -> str:
        return f"{self!r}: {self.quality}"

    def __repr__(self) -> str:
        kinds = ", ".join(self.kinds) if len(self.kinds) <= 4 else f"{len(self.kinds)} classes"
        poses = ", turned" * (self.rotations != (0,)) + ", mirrored" * self.mirror
        chosen = " (chosen)" * bool(self.losses)
        return f"Detector({kinds}{poses}, front end {self.front_end.name}{chosen})"
