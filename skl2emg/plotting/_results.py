"""Pictures of what the models find."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm

from skl2emg._compute import Array
from skl2emg._models import class_evidence
from skl2emg.plotting._canvas import as_model_reads, one_panel, panels, show_image

# A few extreme pixels should not wash out the rest of the evidence.
_SATURATED_QUANTILE = 0.99


def plot_neighbors(
    retriever: Any,
    query: Any,
    images: Sequence[Any] | None = None,
    n_neighbors: int = 5,
    axes: Any = None,
) -> Array:
    """Show a query image beside its nearest neighbours, each titled with its distance.

    Parameters
    ----------
    retriever : ImageRetriever
        A fitted retriever.
    query : array, path, PIL image or MaskedImage
        The image to find neighbours of.
    images : list of images, optional
        The indexed images, in the order in which they were indexed. A retriever holds no pixels, so
        these are needed unless the images were files.
    n_neighbors : int, default=5
        The number of neighbours to show.
    axes : array of matplotlib.axes.Axes, optional
        The ``n_neighbors + 1`` axes to draw on. By default a new figure is made.

    Returns
    -------
    array of matplotlib.axes.Axes
        The axes that were drawn on, as a flat array.

    See Also
    --------
    skl2emg.ImageRetriever.kneighbors : Gives the neighbours and their distances as arrays.

    Examples
    --------
    >>> from skl2emg import ImageRetriever
    >>> from skl2emg.datasets import load_textures
    >>> from skl2emg.plotting import plot_neighbors
    >>> query, *indexed = load_textures(64)[0][::16]
    >>> axes = plot_neighbors(ImageRetriever().fit(indexed), query, indexed, n_neighbors=3)
    >>> len(axes)
    4
    """
    [query] = as_model_reads(retriever, [query])
    [distances], [indices] = retriever.kneighbors([query], n_neighbors)
    indexed = retriever.names_ if images is None else list(images)
    neighbours = [indexed[index] for index in indices]
    if any(image is None for image in neighbours):
        raise ValueError("The retriever holds no pixels. Pass the indexed images as images=.")
    axes = panels(axes, n_neighbors + 1, n_neighbors + 1)
    titles = ["query", *(f"{distance:.3g}" for distance in distances)]
    for ax, image, title in zip(axes, [query, *as_model_reads(retriever, neighbours)], titles):
        show_image(ax, image, colour=True)
        ax.set_title(title)
    return axes


def plot_map(
    image: Any, values: Array, ax: Axes | None = None, *, margin: float = 0, **style: Any
) -> Axes:
    """Lay a grid of values over an image, such as one result for each tile of a sliding window.

    Parameters
    ----------
    image : array, path, PIL image or MaskedImage
        The image, which is drawn in grey beneath the values.
    values : array of shape (rows, columns)
        The values. They are stretched to cover the image, apart from the margin.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.
    margin : float, default=0
        The width, in pixels, of the border of the image that the grid does not cover. For
        overlapping tiles from `~skl2emg.datasets.tile_image`, it is ``(size - step) / 2``.
    **style : dict
        Passed on to ``imshow`` for the values, such as ``cmap`` or ``alpha``, which is 0.5 by
        default.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    skl2emg.datasets.tile_image : Cuts an image into the tiles of a sliding window.

    Examples
    --------
    Show the contrast of each tile.

    >>> import numpy as np
    >>> from skl2emg.datasets import tile_image
    >>> from skl2emg.plotting import plot_map
    >>> image = np.random.default_rng(0).random((64, 96))
    >>> tiles, grid = tile_image(image, size=32, step=16)
    >>> contrasts = np.reshape([tile.std() for tile in tiles], grid)
    >>> ax = plot_map(image, contrasts, margin=8, cmap="viridis")
    """
    ax = one_panel(ax)
    show_image(ax, image)
    left, right, bottom, top = ax.images[-1].get_extent()
    extent = (left + margin, right - margin, bottom - margin, top + margin)
    style.setdefault("alpha", 0.5)
    ax.imshow(values, extent=extent, **style)
    # The second imshow has narrowed the view to the grid.
    ax.set(xlim=(left, right), ylim=(bottom, top))
    return ax


def plot_evidence(model: Any, image: Any, label: Any = None, ax: Axes | None = None) -> Axes:
    """Show where an image speaks for a class, in red, and against it, in blue.

    Parameters
    ----------
    model : L2EMGClassifier, SREMDClassifier or Pipeline
        A fitted model of a kind that `skl2emg.class_evidence` takes.
    image : array, path, PIL image or MaskedImage
        One image.
    label : int or str, optional
        The class. By default it is the predicted class.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    skl2emg.class_evidence : Gives the map as an array.

    Examples
    --------
    >>> from skl2emg import SREMDClassifier
    >>> from skl2emg.datasets import load_textures
    >>> from skl2emg.plotting import plot_evidence
    >>> tiles, labels = load_textures(64)
    >>> model = SREMDClassifier().fit(tiles[::32], labels[::32])
    >>> ax = plot_evidence(model, tiles[1], "brick")
    """
    [image] = as_model_reads(model, [image])
    evidence = class_evidence(model, image, label)
    norm = CenteredNorm(halfrange=float(np.quantile(np.abs(evidence), _SATURATED_QUANTILE)) or 1)
    return plot_map(image, evidence, ax, cmap="RdBu_r", norm=norm, alpha=0.65)
