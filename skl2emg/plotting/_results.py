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
    [image] = as_model_reads(model, [image])
    evidence = class_evidence(model, image, label)
    norm = CenteredNorm(halfrange=float(np.quantile(np.abs(evidence), _SATURATED_QUANTILE)) or 1)
    return plot_map(image, evidence, ax, cmap="RdBu_r", norm=norm, alpha=0.65)
