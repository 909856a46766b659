"""Pictures of what the steps compute."""

from typing import Any

import cv2
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patches import ConnectionPatch

from skl2emg._compute import Array, BoolArray, IntArray
from skl2emg._engine import Descriptors, Executor, FeatureMap
from skl2emg._features import channel_names
from skl2emg._matching import MixtureStep
from skl2emg._mixtures import Mixture, MixtureExtractor
from skl2emg._numerics import Projection, principal_axes
from skl2emg.plotting._canvas import one_panel, panels, show_pixels, stretched

_TINTS = to_rgba_array(plt.get_cmap("tab10")(np.arange(10)), alpha=0.45)
_MAX_PANELS_IN_A_ROW = 6
# The width, in points, of a line that moves all the mass.
_WIDEST_FLOW = 20


def plot_cues(feature_map: FeatureMap, axes: Any = None) -> Array:
    """Show each channel of a feature map's first level.

    Parameters
    ----------
    feature_map : FeatureMap
        One image's item.
    axes : array of Axes, optional
        Where to draw, with at least one for each channel.

    Returns
    -------
    array of Axes
        The axes.
    """
    planes = feature_map.levels[0].transpose(2, 0, 1)
    axes = panels(axes, len(planes), min(len(planes), _MAX_PANELS_IN_A_ROW))
    for ax, plane, name in zip(axes, planes, channel_names(feature_map)):
        ax.imshow(stretched(plane), cmap="gray")
        ax.set_title(name, fontsize="medium")
    return axes


def plot_descriptors(descriptors: Descriptors, ax: Axes | None = None) -> Axes:
    """Show the three principal components of an image's descriptors as red, green and blue.

    Parameters
    ----------
    descriptors : Descriptors
        One image's item. Its first level is shown.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes
        The axes.
    """
    [cells] = Executor().map([descriptors])
    grid = cells.grids[0]
    valid = cells.valid[: grid.size]
    values = cells.values[: grid.size][valid]
    mean, components, _ = principal_axes(values, 3)
    # Cells without data stay transparent.
    rgba = np.zeros((grid.size, 4))
    rgba[valid, : len(components)] = stretched(Projection(mean, components)(values), axis=0)
    rgba[valid, 3] = 1
    top, left = np.subtract(grid.origin, np.divide(grid.stride, 2))
    height, width = np.multiply(grid.shape, grid.stride)
    ax = one_panel(ax)
    ax.imshow(rgba.reshape(*grid.shape, 4), extent=(left, left + width, top + height, top))
    return ax


def _draw_components(
    ax: Axes, extractor: MixtureExtractor, descriptors: Descriptors
) -> tuple[Mixture, IntArray]:
    """Tint an image. Return its mixture, and the component of each pixel."""
    [mixture] = extractor.transform([descriptors])
    labels = extractor.segment(descriptors, mixture)
    show_pixels(ax, descriptors.source.read().values)
    ax.imshow(_TINTS[labels % len(_TINTS)], interpolation="nearest")
    return mixture, labels


def plot_components(
    extractor: MixtureExtractor, descriptors: Descriptors, ax: Axes | None = None
) -> Axes:
    """Tint an image by the component of its mixture that covers each pixel.

    Parameters
    ----------
    extractor : MixtureExtractor
        Fitted.
    descriptors : Descriptors
        The image's item, from the steps before the extractor.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes
        The axes.
    """
    ax = one_panel(ax)
    _draw_components(ax, extractor, descriptors)
    return ax


def _deepest_point(region: BoolArray) -> tuple[int, int]:
    """Return the (column, row) that lies deepest inside a region."""
    # The frame makes the image's edge count as the region's.
    framed = np.pad(region, 1).astype(np.uint8)
    depths = cv2.distanceTransform(framed, cv2.DIST_L2, 3)[1:-1, 1:-1]
    row, column = np.unravel_index(depths.argmax(), depths.shape)
    return int(column), int(row)


def plot_flow(
    extractor: MixtureExtractor,
    distance: MixtureStep,
    first: Descriptors,
    second: Descriptors,
    axes: Any = None,
) -> Array:
    """Show two images' components side by side, joined by lines as wide as their SR-EMD flows.

    Parameters
    ----------
    extractor : MixtureExtractor
        Fitted.
    distance : MixtureDistance or SREMDKernel
        Fitted.
    first, second : Descriptors
        The images' items, from the steps before the extractor.
    axes : two Axes, optional
        Where to draw.

    Returns
    -------
    array of Axes
        The axes.
    """
    axes = panels(axes, 2, 2)
    first_mixture, first_labels = _draw_components(axes[0], extractor, first)
    second_mixture, second_labels = _draw_components(axes[1], extractor, second)
    flows = distance.plan(first_mixture, second_mixture)
    for source, target in np.argwhere(flows):
        line = ConnectionPatch(
            _deepest_point(first_labels == source),
            _deepest_point(second_labels == target),
            axes[0].transData,
            axes[1].transData,
            color=_TINTS[source % len(_TINTS), :3],
            linewidth=_WIDEST_FLOW * flows[source, target],
            capstyle="round",
            in_layout=False,
        )
        axes[0].figure.add_artist(line)
    return axes
