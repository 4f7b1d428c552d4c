"""Multi-object tracking with a grammar as the detector.

`gating.py` searches the frames, and `assembling.py` makes the tracks.
"""

from collections.abc import Sequence

import numpy as np

from compjax.core.images import Images, check_picture
from compjax.inference.tracking.frames import Store, track_film
from compjax.inference.tracking.gating import GatedSearch
from compjax.inference.tracking.settings import Settings
from compjax.inference.tracking.windows import Windows
from compjax.scenes import Grammar
from compjax.scenes.chart.lattice import Rotations
from compjax.scenes.results.tracks import Tracks
from compjax.scenes.writing.motion import Motion


def track(
    grammar: Grammar,
    frames: Images,
    scales: Sequence[float] = (1.0,),
    *,
    rotations: Rotations = (0.0,),
    mirror: bool = False,
    threshold: float = 0.0,
    n_objects: int | None = None,
    motion: Motion | None = None,
    search_every: int = 9,
    progress: bool = True,
    store: Store | None = None,
) -> Tracks:
    """Follow any number of objects through a film, as they enter, cross, hide and leave.

    Each frame is searched near the objects' predictions, and every few frames everywhere.

    Args:
        grammar: The prior over each frame.
        frames: Pictures of one size, such as those of `io.read_frames`; or a path for that.
        scales: The sizes to look for, relative to the grammar's own.
        rotations: The angles to look for, in degrees anticlockwise, or "any".
        mirror: Whether to look for mirror images too.
        threshold: The least score with which an object starts a track. It is then followed through
            frames in which it scores less.
        n_objects: The number of objects, if it is known. They are there from the first frame to the
            last, though they may hide.
        motion: How they move. By default it is learned from the film.
        search_every: Every so many frames the whole is searched for newcomers, and if there is one,
            the frames since are searched again. So an object that stays that long is found.
        progress: Show a progress bar on standard error.
        store: Where `compjax track` keeps the finished frames, for `--resume`.

    Returns:
        The tracks, best first, and the motion.

    Raises:
        ValueError: A setting or a frame is unusable. The message names it.

    Examples:
        >>> digits, labels = cj.datasets.digits()
        >>> seven = cj.TemplateMixture.from_templates(digits[labels == 7][:1, 6:26, 4:24])
        >>> grammar = cj.Grammar({"seven": cj.Terminal(seven)})
        >>> film = [np.pad(digits[labels == 7][0], [(4, 8), (t, 62 - t)]) for t in range(0, 40, 2)]
        >>> (track,) = inference.track(grammar, film)
        >>> track.centers[[0, -1]].round().tolist()
        [[20.0, 14.0], [20.0, 52.0]]
    """
    settings = Settings.checked(threshold, n_objects, motion, search_every)
    poses = grammar.poses(scales, rotations, mirror)

    def searcher_for(first: np.ndarray) -> GatedSearch:
        check_picture(first, scales, channels=first.shape[-1])  # For the limits on size.
        windows = Windows(grammar, poses, grammar.lattice(first.shape[:2], poses))
        size = windows.size * grammar.stride * float(np.median([pose.scale for pose in poses]))
        guess = settings.first_motion(size, grammar.stride)
        return GatedSearch(windows, guess, settings, search_every)

    return track_film(frames, grammar.viewer.image_channels, searcher_for, progress, store)
