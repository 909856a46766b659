"""A pretrained network's part in a panel: its features of the examples, and its scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skl2emg._compute import FloatArray
from skl2emg._engine import Chain, Executor, Item
from skl2emg._features import Interpolate, NetworkFeatures, load_network
from skl2emg._models._segmentation._experts import Expert
from skl2emg._models._segmentation._stages import Cut, Scores, stages_of
from skl2emg._models._segmentation._training import Examples

# Middle layers know textures, and where they are. The last ones describe whole objects.
_DEPTHS = (0.5, 0.75)


def network_step(model: Any, **settings: Any) -> NetworkFeatures:
    """Return the step that shows a network each image at its own magnification."""
    last = len(load_network(model).layers) - 1
    layers = sorted({round(depth * last) for depth in _DEPTHS})
    return NetworkFeatures(model, layers=layers, size=None, **settings)


def features_of_examples(
    executor: Executor, maps: Sequence[Item], by_image: Sequence[Sequence[Examples]], side: int
) -> FloatArray:
    """Interpolate each image's map at the pixels of its examples, as (n_features, n_pixels)."""
    items = []
    cells = []
    orders = []
    for feature_map, parts in zip(maps, by_image):
        if not parts:
            continue
        pixels = np.hstack([examples.pixels for examples in parts])
        numbers = np.ravel_multi_index(tuple(pixels), feature_map.source.header.shape)
        # The executor wants each cell once, and in ascending order.
        distinct, order = np.unique(numbers, return_inverse=True)
        items.append(Item(feature_map.source, (*stages_of(feature_map), Interpolate(), Cut(side))))
        cells.append(distinct)
        orders.append(order)
    samples = executor.sample_at(items, cells)
    features = np.vstack([sample[order] for sample, order in zip(samples, orders)])
    # A sliver of data may have no cell of the network near it. Its pixels get mean features.
    missing = np.isnan(features[:, 0])
    features[missing] = 0 if missing.all() else features[~missing].mean(axis=0)
    return features.T


def scoring_stages(feature_map: Item, expert: Expert) -> Chain:
    """Return the stages from an image to the expert's scores at each pixel."""
    # The expert is linear, so its few scores are interpolated, and not the many features.
    return (*stages_of(feature_map), Scores(expert), Interpolate())
