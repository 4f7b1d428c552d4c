"""Reading a film's frames one at a time, and pruning the detections that are kept of each."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from compjax.inference.tracking.state import Detections
from compjax.io.conversion import as_image
from compjax.io.lazy import read_ahead
from compjax.io.progress import progress_bar
from compjax.io.validation import size_text
from compjax.io.video import read_frames
from compjax.scenes.overlap import take
from compjax.scenes.tables import possible
from compjax.templates import TemplateMixture
from compjax.templates.images import ImageError, Images, check_images, indexable

# A site that the first guess at the motion gives less than this is of no use under the learned one.
_LEAST_LOG_WEIGHT = -20.0


def each_frame(frames: Images, viewer: TemplateMixture, progress: bool) -> Iterator[np.ndarray]:
    """The frames, checked and with a channel axis. None is kept, and there is at least one."""
    channels = viewer.image_channels
    if isinstance(frames, str | os.PathLike):
        color = viewer.front_end.color if viewer.front_end else channels == 3
        frames = read_frames(frames, color=color)
    if not isinstance(frames, Iterator):
        frames = indexable(frames, 2, channels)
    shape, total = None, None if isinstance(frames, Iterator) else len(frames)
    with progress_bar(desc="frames", total=total, show=progress) as bar:
        for index, frame in enumerate(read_ahead(frames)):
            try:
                (picture,) = check_images([np.asarray(as_image(frame, 2, channels))], 2, channels)
            except ImageError as error:
                raise ValueError(f"frame {index}: {error.cause}") from None
            if (shape := shape or picture.shape[:2]) != picture.shape[:2]:
                sizes = f"{size_text(picture.shape[:2])}, where the first is {size_text(shape)}"
                raise ValueError(f"frame {index}: its size is {sizes}")
            yield picture
            bar.update()
    if shape is None:
        raise ValueError("there are no frames")


def prune_detections(detections: Any, beliefs: Any) -> tuple[np.ndarray, Detections]:
    """Drop the sites at which no object, old or new, is at all likely to be.

    Returns:
        The rows that remain, and their detections with the sites numbered again.
    """
    wanted = beliefs.detection[(beliefs.detection >= 0) & (beliefs.log_weight > _LEAST_LOG_WEIGHT)]
    sites = np.union1d(detections.site[wanted], detections.site[possible(detections.log_birth)])
    rows = np.flatnonzero(np.isin(detections.site, sites) & possible(detections.log_ratio))
    kept = take(detections, rows)
    return rows, kept._replace(site=np.unique(kept.site, return_inverse=True)[1])
