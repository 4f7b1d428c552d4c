"""Scenes by brute force, in NumPy and SciPy: every tree is listed, and scored by definition."""

import itertools

import numpy as np
import twin
from scipy import special, stats


def log_ratios(model, picture):
    """A one-pose terminal's log-ratio with its centre on each pixel, from what lies in view."""
    half, by_template = np.array(model.poses.shape) // 2, []
    padded = np.pad(np.asarray(picture, float), [(x, x) for x in half], constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, model.poses.shape)
    for t, template in enumerate(np.asarray(model.templates)):
        s, n = np.zeros((2, *np.shape(picture)))
        for pixel in np.ndindex(s.shape):
            seen = ~np.isnan(windows[pixel])
            s[pixel], n[pixel] = twin.correlation(windows[pixel][seen], template[seen]), seen.sum()
        prior = np.log(float(model.weights[t]))
        by_template.append(prior + twin.log_ratio(model.law, t, model.null, s, n))
    return special.logsumexp(by_template, axis=0)


def layouts(kind):
    """Each way to place or omit the parts of a composition, with its log-probability."""
    parts, found = kind.parts, []
    usual = np.ravel([part.at for part in parts])
    covariance = kind.covariance
    if covariance is None:
        covariance = np.diag(np.repeat([part.spread for part in parts], 2) ** 2)
    covariance = covariance + np.eye(len(usual)) / 12
    windows = [
        np.argwhere(np.ones((2 * int(part.reach) + 1,) * 2)) - int(part.reach) + np.int_(part.at)
        for part in parts
    ]
    for there in itertools.product([True, False], repeat=len(parts)):
        chance = np.prod(
            [x.presence if y else 1 - x.presence for x, y in zip(parts, there, strict=True)]
        )
        if chance:
            offsets = np.array(list(itertools.product(*itertools.compress(windows, there))))
            own = np.repeat(there, 2)
            gaussian = stats.multivariate_normal(usual[own], covariance[own][:, own])
            log_probs = special.log_softmax(
                np.ravel(gaussian.logpdf(offsets.reshape(len(offsets), -1)))
            )
            kinds = [part.kind for part in itertools.compress(parts, there)]
            found += [(kinds, *x) for x in zip(offsets, log_probs + np.log(chance), strict=True)]
    return found


def trees(grammar, name, picture):
    """log P(layout) and the evidence of its parts, for each layout and each pixel of the root."""
    margin, (rows, columns), table = 20, np.shape(picture), []
    maps = {
        part.kind: np.pad(
            log_ratios(grammar.kinds[part.kind].templates, picture), margin, constant_values=-np.inf
        )
        for part in grammar.kinds[name].parts
    }
    for kinds, offsets, log_prob in layouts(grammar.kinds[name]):
        shifted = zip(kinds, offsets + margin, strict=True)
        table.append(
            log_prob + sum(maps[x][r : r + rows, c : c + columns] for x, (r, c) in shifted)
        )
    return np.array(table)


def raster(center, half, angle, fineness=20, extent=20):
    """The points of a fine grid that lie in a turned box."""
    steps = (np.arange(-extent * fineness, extent * fineness) + 0.5) / fineness
    down, right = steps[:, None] - center[0], steps[None] - center[1]
    own = np.cos(angle) * down + np.sin(angle) * right, np.cos(angle) * right - np.sin(angle) * down
    return (np.abs(own[0]) < half[0]) & (np.abs(own[1]) < half[1])
