"""Small generated images of materials, which are hard enough that a worse model scores worse."""

import numpy as np
from scipy import ndimage


def field(rng, shape, grain):
    """Return smooth noise of unit variance."""
    values = ndimage.gaussian_filter(rng.normal(size=shape), grain, mode="wrap")
    return values / values.std()


def material(rng, label, shape=(48, 48), spacing=0.35):
    """Return two phases in a grey uint8 image. The bright one gets rarer with the label.

    Grain size, brightness and contrast vary from image to image, and say nothing of the label.
    """
    phases = np.tanh(2 * (field(rng, shape, rng.uniform(1.3, 2)) - spacing * label))
    phases = (phases - phases.mean()) / phases.std()
    image = rng.uniform(110, 140) + rng.uniform(18, 26) * phases + rng.normal(0, 3, shape)
    return image.clip(0, 255).astype(np.uint8)


def materials(rng, counts, shape=(48, 48), spacing=0.35):
    """Return so many images of each class, and their labels."""
    labels = np.repeat(np.arange(len(counts)), counts)
    return [material(rng, label, shape, spacing) for label in labels], labels


def grains(rng, sizes, shape=(64, 64)):
    """Return images that differ in nothing but the size of their grain."""
    return [0.5 + 0.2 * np.tanh(2 * field(rng, shape, size)) for size in sizes]


def tinted(rng, images, labels):
    """Give each class a colour, which leaves the grey level as it was."""
    # Red and blue count 0.299 and 0.114 in the grey level.
    shift = np.array([0.114, 0, -0.299]) * 60
    return [
        (image[..., None] + (label + 1) * shift + rng.normal(0, 1, (*image.shape, 3)))
        .clip(0, 255)
        .astype(np.uint8)
        for image, label in zip(images, labels)
    ]
