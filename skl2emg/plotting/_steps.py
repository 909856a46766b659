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
    """Show each raw feature of a feature map as a grey picture.

    Each picture is stretched to its own range. Of a map with several scales, the first is shown.

    Parameters
    ----------
    feature_map : FeatureMap
        The feature map of one image.
    axes : array of matplotlib.axes.Axes, optional
        The axes to draw on, with at least one for each feature. By default a new figure is made.

    Returns
    -------
    array of matplotlib.axes.Axes
        The axes that were drawn on, as a flat array.

    See Also
    --------
    skl2emg.RawFeatureBank : Makes feature maps.

    Examples
    --------
    >>> from skl2emg import RawFeatureBank
    >>> from skl2emg.datasets import load_textures
    >>> from skl2emg.plotting import plot_cues
    >>> tiles, _ = load_textures(64)
    >>> [feature_map] = RawFeatureBank(["intensity", "prewitt"]).fit_transform(tiles[:1])
    >>> len(plot_cues(feature_map))
    3
    """
    planes = feature_map.levels[0].transpose(2, 0, 1)
    axes = panels(axes, len(planes), min(len(planes), _MAX_PANELS_IN_A_ROW))
    for ax, plane, name in zip(axes, planes, channel_names(feature_map)):
        ax.imshow(stretched(plane), cmap="gray")
        ax.set_title(name, fontsize="medium")
    return axes


def plot_descriptors(descriptors: Descriptors, ax: Axes | None = None) -> Axes:
    """Show the descriptors of an image as colours, so that similar patches look alike.

    The first three principal components of the descriptors are drawn as red, green and blue. Of
    descriptors at several scales, those of the first are shown.

    Parameters
    ----------
    descriptors : Descriptors
        The descriptors of one image.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    skl2emg.LogEuclideanEmbedder, skl2emg.DenseDescriptorExtractor : Make descriptors.

    Examples
    --------
    >>> from skl2emg import DenseDescriptorExtractor
    >>> from skl2emg.datasets import load_textures
    >>> from skl2emg.plotting import plot_descriptors
    >>> tiles, _ = load_textures(64)
    >>> [descriptors] = DenseDescriptorExtractor("hog").fit_transform(tiles[:1])
    >>> ax = plot_descriptors(descriptors)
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
    """Show which component of its mixture each part of an image belongs to.

    The image is drawn in grey, and tinted with one colour for each component.

    Parameters
    ----------
    extractor : MixtureExtractor
        A fitted extractor.
    descriptors : Descriptors or FeatureMap
        The entry of one image in the output of the step before the extractor.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    skl2emg.MixtureExtractor.segment : Gives the component of each pixel as an array.

    Examples
    --------
    >>> from skl2emg import MixtureExtractor, RawFeatureBank
    >>> from skl2emg.datasets import load_textures
    >>> from skl2emg.plotting import plot_components
    >>> tiles, _ = load_textures(64)
    >>> maps = RawFeatureBank().fit_transform(tiles[:1])
    >>> ax = plot_components(MixtureExtractor(n_components=2).fit(maps), maps[0])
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
    """Show how SR-EMD matches the parts of two images.

    The images are drawn side by side, tinted as in `plot_components`. A line joins each pair of
    components that weight moves between, and its width is proportional to that weight.

    Parameters
    ----------
    extractor : MixtureExtractor
        A fitted extractor.
    distance : MixtureDistance or SREMDKernel
        A fitted step, whose ground distance and ``lam`` are used.
    first, second : Descriptors or FeatureMap
        The entries of the two images in the output of the step before the extractor.
    axes : array of matplotlib.axes.Axes, optional
        The two axes to draw on. By default a new figure is made.

    Returns
    -------
    array of matplotlib.axes.Axes
        The axes that were drawn on, as a flat array.

    See Also
    --------
    skl2emg.MixtureDistance.plan : Gives the flows as an array.

    Examples
    --------
    >>> from skl2emg import MixtureDistance, MixtureExtractor, RawFeatureBank
    >>> from skl2emg.datasets import load_textures
    >>> from skl2emg.plotting import plot_flow
    >>> tiles, _ = load_textures(64)
    >>> maps = RawFeatureBank().fit_transform(tiles[:2])
    >>> extractor = MixtureExtractor(n_components=2)
    >>> distance = MixtureDistance().fit(extractor.fit_transform(maps))
    >>> axes = plot_flow(extractor, distance, maps[0], maps[1])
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
