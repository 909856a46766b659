"""Generated mixtures and images whose classes are hard to tell apart."""

import numpy as np
from scipy.ndimage import gaussian_filter

import skl2emg as s


def two_classes(rng, count=40):
    """The first feature tells the classes apart, and the others are loud noise."""
    labels = np.arange(count) % 2
    shift = [np.r_[0.4 * label, rng.normal(0, 0.7, 2)] for label in labels]
    return [
        s.Mixture(
            [0.4, 0.6],
            x + rng.normal(0, 0.05, (2, 3)),
            np.exp(rng.normal(0, 0.05, (2, 3)) + x * [0, 1, 1]),
        )
        for x in shift
    ], labels


def textures_of(rng, labels, separation=0.5):
    """Gaussians of samples from alike sources, which sampling noise keeps far from each other."""
    mixtures = []
    for label in labels:
        spreads = np.exp(separation * (np.arange(8) == label) + rng.normal(0, 0.04, 8))
        points = rng.normal(size=(150, 8)) * spreads
        mixtures.append(s.Mixture([1], [points.mean(axis=0)], [np.cov(points.T)]))
    return mixtures


def grains(rng, label, side=48):
    """A colour texture. Even and odd labels differ in tint, and pairs of labels in their grain."""
    widths = np.array([(0.8, 0.8), (1.3, 1.3), (0.8, 1.6), (2.0, 2.0)][label // 2])
    noise = rng.normal(size=(side, side, 3))
    noise = gaussian_filter(noise, (*widths * np.exp(rng.normal(0, 0.08)), 0), mode="wrap")
    noise /= noise.std()
    tint = (-1) ** label * np.array([0.03, -0.015, 0.0]) + rng.normal(0, 0.012, 3)
    image = rng.uniform(0.4, 0.6) + tint + 0.1 * noise[..., :1] + 0.02 * noise
    return np.rint(255 * image.clip(0, 1)).astype(np.uint8)
