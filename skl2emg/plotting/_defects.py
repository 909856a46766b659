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
    """Show images with their defects outlined, and below each its anomaly map.

    All maps share one scale of colours, so that a good image's stays dark. A title gives the
    verdict, and the image's `DefectDetector.decision_function`.

    Parameters
    ----------
    detector : DefectDetector
        A fitted detector.
    images : list of images
        The images to inspect.
    axes : array of Axes, optional
        Two rows, with a column for each image.

    Returns
    -------
    ndarray of Axes, of shape (2, n_images)
        The axes.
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
