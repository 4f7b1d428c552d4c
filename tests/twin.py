"""The template model in plain NumPy and SciPy: one window at a time, straight from its formulas."""

import itertools

import numpy as np
from scipy import ndimage, special, stats


def correlation(window, template):
    window, template = (np.array(x, float).ravel() - float(x.mean()) for x in (window, template))
    norms = np.linalg.norm(window) * np.linalg.norm(template)
    return window @ template / norms if norms else 0.0


def log_ratio(law, t, null, s, n):
    if hasattr(law, "rate"):
        rate = float(law.rate[t])
        own = np.log(rate) - rate * (1 - s) - np.log(1 - np.exp(-2 * rate))
    else:
        own = stats.beta.logpdf(s, float(law.alpha[t]), float(law.beta[t]), loc=-1, scale=2)
    if null == "gaussian":
        return own - stats.norm.logpdf(s, scale=n**-0.5)
    return own - stats.beta.logpdf(s, (n - 2) / 2, (n - 2) / 2, loc=-1, scale=2)


def posed(template, support, scale, degrees, offset, blur):
    """The pixels that a template covers, its values there, and its centre."""
    shape = np.array(support.shape)
    middle = (shape - 1) / 2
    center = middle % 1 + offset
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    sources = np.argwhere(support)
    reach = int(scale * shape.max()) + 2
    pixels, values = [], []
    for pixel in itertools.product(range(-reach, reach + 1), repeat=len(shape)):
        step = pixel - center
        if len(shape) > 1:  # Undo the turn, with y pointing up.
            x, y = step[-1], -step[-2]
            step[-1], step[-2] = cos * x + sin * y, sin * x - cos * y
        point = step / scale + middle
        nearest = np.floor(point + 0.5 + 1e-9).astype(int)
        if (nearest < 0).any() or (nearest >= shape).any() or not support[tuple(nearest)]:
            continue
        d = np.linalg.norm(sources - point, axis=1) * scale / (1.6 * max(scale, 1))
        blackman = (0.42 + 0.5 * np.cos(np.pi * d) + 0.08 * np.cos(2 * np.pi * d)) * (d < 1)
        weights = blackman if blur else (sources == nearest).all(axis=1)
        pixels.append(pixel)
        values.append(weights @ template[support] / weights.sum())
    return np.array(pixels), np.array(values), center


def joint(model, image):
    """Each (template, scale, rotation, *centre), with its log-joint and its correlation."""
    grid, image = model.poses, np.asarray(image, np.float64)
    size = np.array(image.shape[: grid.ndim])
    table = {}
    poses = itertools.product(enumerate(grid.scales), enumerate(grid.rotations))
    for ((i, scale), (j, degrees)), t in itertools.product(poses, range(len(model.weights))):
        template = np.asarray(model.templates[t], np.float64)
        found = {}
        for offset in grid.offsets:
            pixels, values, center = posed(
                template, grid.support, scale, degrees, offset, grid.projects
            )
            for shift in itertools.product(*map(range, -pixels.min(0), size - pixels.max(0))):
                s = correlation(image[*(pixels + shift).T], values)
                found[t, scale, degrees, *(center + shift)] = s, values.size
        prior = float(model.weights[t] * model.scale_weights[t, i] * model.rotation_weights[t, j])
        for pose, (s, n) in found.items():
            table[pose] = np.log(prior / len(found)) + log_ratio(model.law, t, model.null, s, n), s
    return table


def total(table):
    return special.logsumexp([log_joint for log_joint, _ in table.values()])


def smooth_noise(seed, shape, blur=1.0):
    """A stack of smooth random patterns, each of variance 1."""
    axes = tuple(range(1, len(shape)))
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), blur, axes=axes)
    noise -= noise.mean(axes, keepdims=True)
    return noise / noise.std(axes, keepdims=True)


def planted(seed, templates, count, size, noise=0.4):
    """Images that each hold a template at a random place, with their labels and centres."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % len(templates)
    shape = np.array(templates.shape[1:])
    corners = rng.integers(size - shape + 1, size=(count, len(shape)))
    images = noise * rng.normal(size=(count, *size))
    for image, label, corner in zip(images, labels, corners, strict=True):
        image[*map(slice, corner, corner + shape)] += templates[label]
        image[:] = image * rng.uniform(10, 30) + rng.uniform(100, 150)
    return images, labels, corners + (shape - 1) / 2
