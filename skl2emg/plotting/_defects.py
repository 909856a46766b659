"""A picture of what a defect detector finds."""

from typing import Any

import numpy as np

from skl2emg._compute import Array
from skl2emg._models import DefectDetector
from skl2emg.plotting._canvas import as_model_reads, panels, show_pixels

# Ordinary pixels are near 1. The colours end at this multiple of the threshold for images.
_ORDINARY = 1.0
_BRIGHTEST = 1.5


def plot_defects(detector: DefectDetector, images: Any, axes: Any = None) -> Array:
    """Show images with their defects outlined, and the anomaly map below each.

    All the maps share one colour scale, so the map of a good image stays dark. The title of each
    image gives the verdict, and the value of `skl2emg.DefectDetector.decision_function`.

    Parameters
    ----------
    detector : DefectDetector
        A fitted detector.
    images : list of images
        The images to inspect.
    axes : array of matplotlib.axes.Axes of shape (2, n_images), optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    array of matplotlib.axes.Axes of shape (2, n_images)
        The axes of the images, and below them those of the maps.

    See Also
    --------
    skl2emg.DefectDetector.anomaly_maps, skl2emg.DefectDetector.defect_masks : Give the arrays.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import DefectDetector
    >>> from skl2emg.plotting import plot_defects
    >>> images = np.random.default_rng(0).normal(0.5, 0.05, (22, 64, 96))
    >>> images[-1, 30, 20:50] -= 0.3  # A scratch.
    >>> axes = plot_defects(DefectDetector().fit(images[:20]), images[20:])
    >>> [ax.get_title().split()[0] for ax in axes[0]]
    ['good', 'defect']
    """
    sources = as_model_reads(detector, images)
    margins = detector.decision_function(sources)
    maps = detector.anomaly_maps(sources)
    masks = detector.defect_masks(sources)
    axes = panels(axes, 2 * len(sources), len(sources))[: 2 * len(sources)].reshape(2, -1)
    brightest = -_BRIGHTEST * detector.offset_
    for (top, bottom), source, margin, values, mask in zip(axes.T, sources, margins, maps, masks):
        show_pixels(top, source.read().values, colour=True)
        top.set_title(f"{'defect' if margin < 0 else 'good'} ({margin:+.1f})")
        if mask.any():
            # The frame closes the outline of a defect that touches the image's edge.
            rows, columns = (np.arange(-1, side + 1) for side in mask.shape)
            top.autoscale(False)
            top.contour(columns, rows, np.pad(mask, 1), [0.5], colors="red", linewidths=1)
        bottom.imshow(values, cmap="inferno", vmin=_ORDINARY, vmax=brightest)
    return axes
