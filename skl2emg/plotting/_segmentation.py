"""A picture of a segmentation."""

from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from skl2emg._compute import FloatArray, IntArray
from skl2emg._io import read_label_map
from skl2emg.plotting._canvas import one_panel, show_image

# Up to this many entries, a legend is no taller than the image.
_MAX_LEGEND_ENTRIES = 20


def _colours(labels: IntArray) -> FloatArray:
    """Return an RGBA row for each label. Below 20, a label has one colour in every plot."""
    # Matplotlib lists each strong colour beside its pale twin. Take the strong ones first, and
    # leave grey, which would not show on a grey image, to the last.
    pairs = matplotlib.colormaps["tab20"](np.arange(20)).reshape(10, 2, 4)
    palette = pairs[[9, 0, 1, 2, 3, 4, 8, 6, 5, 7]].swapaxes(0, 1).reshape(20, 4)
    fits = np.all((labels >= 0) & (labels < len(palette)))
    return palette[labels if fits else np.arange(len(labels)) % len(palette)]


def plot_segmentation(
    image: Any,
    labels: Any,
    ax: Axes | None = None,
    *,
    unlabeled: int | None = None,
    names: Mapping[int, str] | None = None,
    alpha: float = 0.45,
    legend: bool = True,
) -> Axes:
    """Show a label map over its image, with one colour for each class.

    Parameters
    ----------
    image : array, path, PIL image or MaskedImage
        The image, which is drawn in grey beneath the labels.
    labels : array of shape (height, width), or path
        The label map: one result of `skl2emg.TextureSegmenter.predict`, or your scribbles.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.
    unlabeled : int, optional
        A label that gets no colour, such as 0 in scribbles, or the model's ``nodata_label_``.
    names : dict, optional
        The name of each label, for the legend. By default the legend shows the numbers.
    alpha : float, default=0.45
        How opaque the colours are, from 0 to 1. Thin scribbles show best at 1.
    legend : bool, default=True
        Whether to list the classes beside the image. More than 20 classes are never listed.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    skl2emg.TextureSegmenter : Predicts label maps.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg.plotting import plot_segmentation
    >>> image = np.random.default_rng(0).random((40, 60))
    >>> labels = np.ones((40, 60), int)
    >>> labels[:, 30:] = 2
    >>> ax = plot_segmentation(image, labels, names={1: "ferrite", 2: "pearlite"})
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['ferrite', 'pearlite']
    """
    if isinstance(labels, list) and any(np.ndim(one) == 2 for one in labels):
        raise ValueError("Pass one label map and not a list of them, as in predict(images)[0].")
    values, valid = read_label_map(labels, "The label map")
    ax = one_panel(ax)
    show_image(ax, image)
    height, width = ax.images[-1].get_size()
    if values.shape != (height, width, 1):
        raise ValueError(
            f"The label map must have one number for each of the image's {height}x{width} pixels; "
            f"got the shape {values.squeeze().shape}."
        )
    values = values[..., 0]
    shown = np.ones(values.shape, bool) if valid is None else valid
    if unlabeled is not None:
        shown = shown & (values != unlabeled)
    present, ranks = np.unique(values[shown].astype(int), return_inverse=True)
    colours = _colours(present)
    overlay = np.zeros((height, width, 4), np.float32)
    overlay[shown] = colours[ranks]
    overlay[..., 3] *= alpha
    ax.imshow(overlay)
    if legend and 0 < len(present) <= _MAX_LEGEND_ENTRIES:
        handles = [
            Patch(color=colour, label=(names or {}).get(label, str(label)))
            for label, colour in zip(present.tolist(), colours)
        ]
        ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax
