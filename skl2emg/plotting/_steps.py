"""Pictures of what the steps compute."""

from collections.abc import Sequence
from typing import Any

import cv2
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import CenteredNorm, to_rgba_array
from matplotlib.patches import ConnectionPatch

from skl2emg._compute import Array
from skl2emg._engine import Descriptors, FeatureMap
from skl2emg._features import channel_names
from skl2emg._matching import MixtureStep
from skl2emg._mixtures import MixtureExtractor
from skl2emg._models import class_evidence
from skl2emg._numerics import principal_axes
from skl2emg.plotting._canvas import one_panel, panels, show_image, stretched

_COLOURS = to_rgba_array(plt.get_cmap("tab10")(np.arange(10)), 0.45)


def plot_cues(feature_map: FeatureMap, axes: Any = None) -> Array:
    """Show each channel of a `FeatureMap`'s first level in its own axes, and return those."""
    planes = feature_map.levels[0].transpose(2, 0, 1)
    names = channel_names(feature_map.recipe.settings.get("names", ["bands"]), len(planes))
    axes = panels(axes, len(planes), min(len(planes), 6))
    for ax, plane, name in zip(axes, planes, names):
        ax.imshow(stretched(plane), cmap="gray")
        ax.set_title(name, fontsize="medium")
    return axes


def plot_descriptors(descriptors: Descriptors, ax: Any = None) -> Any:
    """Show the three principal components of an image's `Descriptors` as red, green and blue."""
    reader, values, ax = descriptors.open(), np.asarray(descriptors), one_panel(ax)
    level, valid = reader.levels[0], reader.listed()[: reader.starts()[1]]
    values = values[: valid.sum()]
    mean, axes, _ = principal_axes(values, 3)
    colours = np.zeros((len(valid), 4))
    colours[valid, : len(axes)], colours[valid, 3] = stretched((values - mean) @ axes.T, axis=0), 1
    top, bottom, left, right = (
        level.centres(k, axis) for axis in (0, 1) for k in (-0.5, level.shape[axis] - 0.5)
    )
    ax.imshow(colours.reshape(*level.shape, 4), extent=(left, right, bottom, top))
    return ax


def _regions(ax: Any, extractor: MixtureExtractor, descriptors: Descriptors) -> tuple[Any, Array]:
    [mixture] = extractor.transform([descriptors])
    labels = extractor.segment(descriptors, mixture)
    show_image(ax, descriptors.chain()[0].read().values)
    ax.imshow(_COLOURS[labels % len(_COLOURS)], interpolation="nearest")
    return mixture, labels


def plot_components(extractor: MixtureExtractor, descriptors: Descriptors, ax: Any = None) -> Any:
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
    _regions(ax := one_panel(ax), extractor, descriptors)
    return ax


def _heart(region: Array) -> tuple[int, int]:
    """Return the (column, row) that lies deepest inside a region."""
    depths = cv2.distanceTransform(np.pad(region, 1).astype(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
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
    (a, labels_a), (b, labels_b) = (
        _regions(ax, extractor, item) for ax, item in zip(axes, (first, second))
    )
    flows = distance.plan(a, b)
    for i, j in np.argwhere(flows):
        ends = _heart(labels_a == i), _heart(labels_b == j), axes[0].transData, axes[1].transData
        style = {
            "color": _COLOURS[i % len(_COLOURS), :3],
            "linewidth": 20 * flows[i, j],
            "capstyle": "round",
        }
        axes[0].figure.add_artist(ConnectionPatch(*ends, **style, in_layout=False))
    return axes


def plot_neighbors(
    retriever: Any,
    query: Any,
    images: Sequence[Any] | None = None,
    n_neighbors: int = 5,
    axes: Any = None,
) -> Array:
    """Show a query and its nearest neighbours, each with its distance.

    Parameters
    ----------
    retriever : ImageRetriever
        Fitted.
    query : image
        One image.
    images : list of images, optional
        The indexed images. They are needed unless they were files.
    n_neighbors : int, default=5
        How many to show.
    axes : ``n_neighbors + 1`` Axes, optional
        Where to draw.

    Returns
    -------
    array of Axes
        The axes.
    """
    [distances], [indices] = retriever.kneighbors([query], n_neighbors)
    images = retriever.names_ if images is None else list(images)
    if any(images[k] is None for k in indices):
        raise ValueError("The retriever holds no pixels. Pass the indexed images as images=.")
    axes = panels(axes, n_neighbors + 1, n_neighbors + 1)
    titles = ["query", *(f"{distance:.3g}" for distance in distances)]
    for ax, image, title in zip(axes, [query, *(images[k] for k in indices)], titles):
        show_image(ax, image, colour=True)
        ax.set_title(title)
    return axes


def plot_map(image: Any, values: Array, ax: Any = None, *, margin: float = 0, **style: Any) -> Any:
    """Lay a grid of values over an image, such as one result for each tile of a sliding window.

    Parameters
    ----------
    image : image
        The background.
    values : array of shape (rows, columns)
        Numbers.
    ax : Axes, optional
        Where to draw.
    margin : float, default=0
        The pixels around the image that the grid leaves out: ``(size - step) / 2`` for tiles.
    **style
        Passed to ``imshow``.

    Returns
    -------
    Axes
        The axes.
    """
    show_image(ax := one_panel(ax), image)
    left, right, bottom, top = ax.images[-1].get_extent()
    extent = left + margin, right - margin, bottom - margin, top + margin
    ax.imshow(values, extent=extent, **{"alpha": 0.5, **style})
    ax.set(xlim=(left, right), ylim=(bottom, top))
    return ax


def plot_evidence(model: Any, image: Any, label: Any = None, ax: Any = None) -> Any:
    """Show where an image speaks for a class (red) and against it (blue).

    Parameters
    ----------
    model, image, label
        As in `skl2emg.class_evidence`.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes
        The axes.
    """
    evidence = class_evidence(model, image, label)
    norm = CenteredNorm(halfrange=np.quantile(np.abs(evidence), 0.99) or 1)
    return plot_map(image, evidence, ax, cmap="RdBu_r", norm=norm, alpha=0.65)
