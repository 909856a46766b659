"""What every plot starts from: its axes, and the image in the background."""

import math
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from sklearn.pipeline import Pipeline

from skl2emg._compute import Array, FloatArray
from skl2emg._io import Source, as_sources

_INCHES_PER_PANEL = 2.2
# A few extreme pixels should not wash out the rest of a picture.
_SHOWN_QUANTILES = (0.01, 0.99)


def panels(axes: Any, count: int, n_columns: int) -> Array:
    """Return a flat array of at least ``count`` bare axes: those given, or a new figure's."""
    if axes is None:
        n_rows = math.ceil(count / n_columns)
        size = (_INCHES_PER_PANEL * n_columns, _INCHES_PER_PANEL * n_rows)
        _, axes = plt.subplots(n_rows, n_columns, figsize=size, layout="constrained")
    axes = np.ravel(axes)
    if len(axes) < count:
        raise ValueError(f"This plot needs {count} axes; got {len(axes)}.")
    for ax in axes:
        ax.set_axis_off()
    return axes


def one_panel(ax: Axes | None) -> Axes:
    """Return bare axes: those given, or a new figure's."""
    if ax is None:
        _, ax = plt.subplots(layout="constrained")
    ax.set_axis_off()
    return ax


def stretched(values: Array, axis: int | None = None) -> FloatArray:
    """Stretch values to fill 0 to 1."""
    low, high = np.nanquantile(values, _SHOWN_QUANTILES, axis=axis)
    spread = np.where(high > low, high - low, 1)
    return np.clip((values - low) / spread, 0, 1)


def as_model_reads(model: Any, images: list[Any]) -> list[Source]:
    """Return images with a model's, or its first step's, order of colours and axis of bands."""
    while isinstance(model, Pipeline):
        model = model[0]
    order = getattr(model, "channel_order", "rgb")
    return as_sources(images, order, getattr(model, "channel_axis", None))


def show_image(ax: Axes, image: Any, colour: bool = False) -> None:
    """Draw an image. Under an overlay it should stay grey."""
    show_pixels(ax, as_sources([image])[0].read().values, colour)


def show_pixels(ax: Axes, values: Array, colour: bool = False) -> None:
    """Draw (height, width, bands) values, as `show_image` does."""
    pixels = values.astype(float)
    if colour and pixels.shape[2] in (3, 4):
        ax.imshow(stretched(pixels[..., :3]))
    else:
        ax.imshow(stretched(pixels.mean(axis=2)), cmap="gray", vmin=0, vmax=1)
