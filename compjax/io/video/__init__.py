"""Reading the frames of a film as a player shows them, and writing one."""

from compjax.io.video.frames import Frames, read_frames

__all__ = ["Frames", "read_frames"]
