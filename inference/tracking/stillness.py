"""A thing that never moves is seen only once, however many frames show it.

The filter adds up each frame's evidence, as if the frames' errors were independent. Those of a
still thing are the same in every frame, so it is no surer than its mean score says.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import expit

from compjax.inference.tracking.series import runs_between_leaps
from compjax.inference.tracking.settings import Settings
from compjax.scenes import Track
from compjax.scenes.results.tracks import hidden_at

_WOBBLE = 0.25  # Of its size: a still thing's place varies so much.
_GAIN = 15.0  # In nats, for each further size that it travels.


def with_stillness_discounted(track: Track, settings: Settings) -> Track:
    """Cap the probability between leaps, at which a track may have passed to a mere likeness."""
    seen = [(index, x) for index, x in enumerate(track.stay_nodes) if x and x.present]
    frames, scores = np.array([(index, x.score) for index, x in seen]).T
    size = np.median([math.sqrt(x.box[2] * x.box[3]) for _, x in seen])
    places = np.array([x.center for _, x in seen]) / size
    caps = np.ones(len(track.stay_nodes))
    for run in runs_between_leaps(frames, places):
        travel = np.linalg.norm(np.subtract(*np.quantile(places[run], [0.95, 0.05], axis=0)))
        log_odds = scores[run].mean() + settings.benefit + _GAIN * max(travel - _WOBBLE, 0)
        caps[int(frames[run[0]]) if run[0] else 0 :] = expit(log_odds)
    nodes = [
        hidden_at(x, x.center) if x and cap < 0.5 else x
        for x, cap in zip(track.stay_nodes, caps, strict=True)
    ]
    # It enters with the first run that is believed, and has left after the last.
    believed = np.flatnonzero((caps >= 0.5) | bool(settings.n_objects))
    first, end = (believed[0], believed[-1] + 1) if len(believed) else (0, len(caps))
    return replace(
        track,
        stay_probability=np.minimum(track.stay_probability, caps)[first:end],
        stay_nodes=tuple(nodes[first:end]),
        stay_swap=track.trimmed().p_swap[first:end],
        n_before=track.n_before + int(first),
        n_after=track.n_after + len(caps) - int(end),
    )
