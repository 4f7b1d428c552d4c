"""A landmark model's training set: tiles of the marked objects, and of the background."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from compjax.core.poses import Pose
from compjax.core.pytrees import take
from compjax.inference.parts import views
from compjax.inference.parts.ignored import Regions, outside_of
from compjax.inference.parts.tiles import Gallery, Tiles, joined
from compjax.inference.parts.training import Plan, TerminalSpec
from compjax.models.landmarks.layouts import Layouts
from compjax.models.landmarks.points import Objects

_TURN = 12.0  # Degrees by which views are turned, so that templates bear a tilt of the object.
# Another template needs objects enough to learn from, and costs time in every parse.
_MARKS_PER_TEMPLATE, _MOST_TEMPLATES = 24, 6
_NEAR_CELLS = 2.0  # A window this near a point is neither that point nor a mistake.
_MOST_TILE_SIDE = 64  # In cells. It bounds the memory that the views take.
_REACH_QUANTILE = 0.98  # Not 1, so that one stray click does not enlarge every tile.


@dataclass(frozen=True, eq=False)
class PointPlanner:
    """Writes the `Plan` of landmarks: which tiles to cut, and their positives and negatives.

    Attributes:
        every: All the marked objects, whose points may not be negatives.
        ignored: Regions that hold no negative either.
        unplaced: The pictures that have an object with no labelled point, which may be anywhere.
        used: Those that are learned from, which `layouts` describes.
        partners: Under mirroring, the point that each trades names with; otherwise None.
        poses: The scales, angles and mirrorings that the model will search.
        stride: The side of a cell, in pixels.
        window: The side of a point's window, in cells.
    """

    rng: np.random.Generator
    gallery: Gallery
    every: Objects
    ignored: Regions
    unplaced: Collection[int]
    used: Objects
    layouts: Layouts
    names: list[str]
    partners: np.ndarray | None
    poses: tuple[Pose, ...]
    stride: int
    window: int

    @property
    def radius(self) -> float:
        """The root-mean-square radius of an object at scale 1, in pixels."""
        return float(np.median(self.layouts.radius))

    @property
    def rarity(self) -> float:
        """The number of places in a search for each object."""
        places = views.count_places(self.gallery.sizes, self.poses, self.stride)
        return max(places / len(self.every.picture), 2)

    def plan(self, points: Iterable[int], n_views: int, n_tiles: int) -> Plan:
        """Plan a terminal for each of `points`, from about `n_views` views and `n_tiles` others.

        A positive tile shows a whole object, so all the points share it.
        """
        layouts, rng, shape = self.layouts, self.rng, (self.window, self.window)
        marks = views.Marks(
            picture=self.used.picture,
            center=layouts.center,
            scale=layouts.radius / self.radius,
            rotation=layouts.rotation,
            mirrored=layouts.mirrored,
        )
        side = self._tile_side()
        pictures, span = np.arange(len(self.gallery.pictures)), (side - self.window) * self.stride
        anywhere = views.anywhere(rng, self.gallery, pictures, self.poses, span, n_tiles // 2)
        nearby = views.nearby(rng, marks, self.poses, n_tiles // 2)
        backdrop = joined([anywhere, nearby]).tiles(self.stride)
        offsets = views.window_offsets(side, shape)
        inside, centers = self.gallery.holds(backdrop, offsets), backdrop.in_picture(offsets)
        inside &= outside_of(self.ignored, backdrop, offsets) & self._accounted(backdrop, centers)

        # An object counts as its rarest point does, which might otherwise have no view.
        known = np.isfinite(layouts.points[..., 0])
        which = views.repeated(rng, (known / known.sum(axis=0)).max(axis=1), n_views)
        own = take(marks, which)
        tiles = views.jittered(rng, own, self.stride, views.angular_play(self.poses, _TURN))
        steps = np.einsum("vij,vpj->vpi", own.matrix, layouts.points[which] * self.radius)
        corners = np.rint(tiles.in_cells(own.center[:, None] + steps) + (side - self.window) / 2)
        n_templates = int(np.clip(len(known) // _MARKS_PER_TEMPLATE, 1, _MOST_TEMPLATES))
        specs = {}
        for point in points:
            shown = np.flatnonzero(known[which, point])
            corner = corners[shown, point].clip(0, side - self.window)
            in_tile = (corner == corners[shown, point]).all(axis=1)
            if not in_tile.any():
                raise ValueError(f"{self.names[point]!r} lies too far out; give a larger part_size")
            specs[self.names[point]] = TerminalSpec(
                shape=shape,
                view=shown[in_tile],
                corner=corner[in_tile].astype(int),
                clear=inside & self._clear(backdrop, centers, point),
                rarity=self.rarity,
                n_templates=n_templates,
            )
        return Plan(side, tiles, which, backdrop, specs)

    def layout_law(self, index: int) -> tuple[Float[np.ndarray, "point 2"], np.ndarray]:
        """The mean and covariance of one layout in pixels, widened for a search's steps of pose."""
        mean = self.layouts.means[index] * self.radius
        # How the points move as the object's log-scale changes, and as its angle does.
        growth, turn = mean.ravel(), (mean @ [[0, 1], [-1, 0]]).ravel()
        degrees = views.angular_play(self.poses, _TURN)
        # The errors are uniform within half a step.
        pose_error = np.outer(growth, growth) * math.log(views.SCALE_STEP) ** 2 / 12
        pose_error += np.outer(turn, turn) * math.radians(degrees) ** 2 / 3
        return mean, self.layouts.covariance(index) * self.radius**2 + pose_error

    def _tile_side(self) -> int:
        """In cells: enough for the windows of nearly all the points of an object."""
        reach = np.nanquantile(abs(self.layouts.points).max(axis=-1), _REACH_QUANTILE)
        farthest = reach * self.radius / self.stride
        side = min(views.tile_side(round(2 * farthest) + self.window - 4), _MOST_TILE_SIDE)
        return max(side, views.tile_side(self.window))

    def _accounted(self, tiles: Tiles, centers: np.ndarray) -> Bool[np.ndarray, "..."]:
        """Which windows cannot show an unplaced object: in its picture, those on a marked one."""
        accounted = np.ones(centers.shape[:-1], bool)
        middles = np.nanmean(self.every.places, axis=1)
        reaches = np.nanmax(np.linalg.norm(self.every.places - middles[:, None], axis=-1), axis=1)
        for tile in np.flatnonzero(np.isin(tiles.picture, list(self.unplaced))):
            here = self.every.picture == tiles.picture[tile]
            gaps = np.linalg.norm(centers[tile][:, :, None] - middles[here][None, None], axis=-1)
            accounted[tile] = (gaps < reaches[here] + self.radius).any(axis=-1)
        return accounted

    def _clear(self, tiles: Tiles, centers: np.ndarray, point: int) -> Bool[np.ndarray, "..."]:
        """Which windows are clear of a point, and of any object on which it is unlabelled."""
        clear = np.ones(centers.shape[:-1], bool)
        cells = np.sqrt(abs(np.linalg.det(tiles.matrix)))
        for own in {point, point if self.partners is None else self.partners[point]}:
            known, places = self.every.known[:, own], self.every.places
            middles = np.where(known[:, None], places[:, own], np.nanmean(places, axis=1))
            for tile, picture in enumerate(tiles.picture):
                here = self.every.picture == picture
                near = np.where(known[here], _NEAR_CELLS * cells[tile], 2 * self.radius)
                gaps = np.linalg.norm(centers[tile][:, :, None] - middles[here], axis=-1)
                clear[tile] &= (gaps > near).all(axis=-1)
        return clear
