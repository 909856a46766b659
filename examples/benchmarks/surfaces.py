"""Generated surfaces, with or without a defect. Each comes with the mask of its defect."""

import cv2
import numpy as np
from scipy.ndimage import binary_dilation, gaussian_filter


def noise(rng, shape, sigma):
    """Return smooth noise of unit variance. Wide noise is made small and then enlarged."""
    shrink = max(int(np.min(sigma)) // 2, 1)
    small = rng.standard_normal([side // shrink for side in shape], np.float32)
    field = cv2.resize(gaussian_filter(small, np.divide(sigma, shrink)), shape[::-1])
    return field / field.std()


def wandering_line(rng, shape, length):
    """Return a line one pixel wide, from 0 to 1."""
    angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.25, length // 4).cumsum()
    steps = 4 * np.column_stack([np.cos(angles), np.sin(angles)])
    points = rng.uniform(0.2, 0.8, 2) * shape[::-1] + steps.cumsum(axis=0)
    line = np.zeros(shape, np.uint8)
    cv2.polylines(line, [(16 * points).astype(np.int32)], False, 255, 1, cv2.LINE_AA, shift=4)
    return line / np.float32(255)


def plain_surface(rng, is_bad, shape=(384, 320)):
    """Brushed metal with harmless specks, and perhaps a faint crack."""
    image = 120 + 8 * noise(rng, shape, 60) + 3 * noise(rng, shape, 0.5) + 2 * noise(rng, shape, 5)
    image += rng.uniform(3, 5) * noise(rng, shape, (0.6, 2.5))
    specks = (rng.random(shape) < 6e-5) * rng.uniform(-250, 250, shape)
    image += gaussian_filter(specks, 1.3)
    crack = is_bad * wandering_line(rng, shape, rng.integers(40, 120))
    image -= rng.uniform(12, 30) * crack
    return image * rng.uniform(0.85, 1.15), binary_dilation(crack > 0.3)


def weave(rng, is_bad, shape=(320, 320)):
    """A slightly skewed cloth, perhaps with a missing thread, a snag, a stain or a loose fibre."""
    rows, columns = np.indices(shape)
    skew = rng.normal(0, 0.03)
    across = columns + skew * rows + rng.uniform(0, 18) + 0.8 * noise(rng, shape, 20)
    down = rows - skew * columns + rng.uniform(0, 18) + 0.8 * noise(rng, shape, 20)
    row, column = rng.integers(30, 290, 2)
    spot = np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / 250)
    thread = (abs(columns - column) < 4) & (abs(rows - row) < 25)
    flaws = np.array([thread, spot, spot, wandering_line(rng, shape, 50)])
    flaws *= is_bad * (np.arange(4) == rng.integers(4))[:, None, None]
    across += 5 * flaws[1]
    on_top = 0.7 * np.sin(across * np.pi / 9) * np.sin(down * np.pi / 9)
    image = 120 + 6 * noise(rng, shape, 0.7) + 4 * noise(rng, shape, 50)
    image += 25 * np.cos(across * 2 * np.pi / 9) * (1 + on_top) * (1 - 0.8 * flaws[0])
    image += 25 * np.cos(down * 2 * np.pi / 9) * (1 - on_top) - 22 * flaws[2] + 45 * flaws[3]
    return image * rng.uniform(0.93, 1.07), binary_dilation(flaws.sum(axis=0) > 0.3)


def to_bytes(image):
    return np.clip(image, 0, 255).round().astype(np.uint8)
