"""Images of known patterns in known poses and fields, made with SciPy alone."""

import numpy as np
from scipy import ndimage


def texture(seed, shape, blur=1.6):
    pattern = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), blur)
    return (pattern - pattern.mean()) / pattern.std()


def wave(shape, heights):
    """A field of (axis, *shape): each axis moves by half a sine wave along the next."""
    phases = [np.pi * x / (side - 1) for x, side in zip(np.indices(shape), shape, strict=True)]
    return np.array([h * np.sin(phases[(i + 1) % len(shape)]) for i, h in enumerate(heights)])


def laid(pattern, size, center, degrees=0, mirrored=False, field=None, noise=0.1, seed=0):
    """An image in which the pattern's point x lies at center + M (x + field(x))."""
    points = np.indices(size).reshape(len(size), -1) - np.array(center, float)[:, None]
    if degrees:
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        points = np.array([[cos, sin], [-sin, cos]]) @ points
    points[-1] *= -1 if mirrored else 1
    source = target = points + (np.array(pattern.shape)[:, None] - 1) / 2
    for _ in range(0 if field is None else 20):
        source = target - [ndimage.map_coordinates(x, source, mode="nearest") for x in field]
    image = ndimage.map_coordinates(pattern, source, mode="nearest").reshape(size)
    return image + noise * np.random.default_rng(seed).normal(size=size)


def blobs(count, size=(26, 26), seed=0):
    """A ring and a bar, bent and shifted, with their labels 1 and 5."""
    rng, (rows, columns) = np.random.default_rng(seed), np.indices((20, 20)) - 9.5
    ring = np.abs(np.hypot(rows + 3, columns + 1) - 3.5) < 1.5
    labels = ring + 5 * ((np.abs(rows - 5.5) < 1.5) & (np.abs(columns) < 6))
    images, maps = [], []
    for index in range(count):
        center = np.subtract(size, 1) / 2 + rng.uniform(-2, 2, 2)
        pose = {"center": center, "field": wave((20, 20), rng.uniform(-2, 2, 2))}
        shares = [laid(1.0 * (labels == x), size, **pose, noise=0) for x in (0, 1, 5)]
        maps.append(np.array([0, 1, 5])[np.argmax(shares, axis=0)])
        grey = shares[1] + 0.7 * shares[2] + 0.1 * rng.normal(size=size)
        images.append((index + 1) * grey + 10 * index)
    return np.array(images), np.array(maps)
