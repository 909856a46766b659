"""The items that users see, which evaluate themselves when they are turned into arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np

from skl2emg._compute import Array, BoolArray, FloatArray
from skl2emg._engine._chunks import OpenItem, no_data_error
from skl2emg._engine._executor import Executor
from skl2emg._engine._items import Item
from skl2emg._engine._mapping import MappedCells
from skl2emg._engine._stages import CellStage, Description
from skl2emg._io import array_source, listed


class PlacedItem(Item):
    """An item whose cells lie on its image."""

    run_settings: Mapping[str, Any] = MappingProxyType({})
    """For the executor that turns the item into an array."""

    def _with_data(self, item: OpenItem) -> BoolArray:
        """Return, for all cells in order, whether they hold data."""
        valid = np.zeros(item.level_starts[-1], bool)
        for index in range(len(item.regions)):
            valid[item.numbers(item.chunk(index))] = True
        return valid

    def _open_placed(self) -> OpenItem:
        item = OpenItem(self.describe())
        if item.image_shape is None:
            name = self.source.name
            raise ValueError(f"{name} is a plain array of descriptors, without positions.")
        return item

    @property
    def positions(self) -> FloatArray:
        """The centre of each cell or patch that holds data, in pixels of the original image.

        The array has the shape (n_cells, 2), and holds the row and then the column.
        """
        item = self._open_placed()
        centres = [level.description.grid.positions() for level in item.levels]
        return np.concatenate(centres)[self._with_data(item)]

    @property
    def scales(self) -> FloatArray:
        """The side of each cell or patch that holds data, in pixels of the original image.

        The array has the shape (n_cells,), in the order of `positions`.
        """
        item = self._open_placed()
        extents = [float(level.description.grid.extent) for level in item.levels]
        return np.repeat(extents, np.diff(item.level_starts))[self._with_data(item)]

    def _evaluate(self, dtype: type) -> MappedCells:
        [cells] = Executor(**self.run_settings).map([self], dtype)
        if not cells.valid.any():
            raise no_data_error(self.source)
        return cells

    def _rows(self, dtype: type) -> FloatArray:
        """Return the cells with data, as (N, n_features)."""
        cells = self._evaluate(dtype)
        return cells.values if cells.valid.all() else cells.values[cells.valid]


class FeatureMap(PlacedItem):
    """The raw features of one image, computed when they are needed.

    A feature map is a grid of cells, each with a vector of features such as the grey level and the
    strength of edges. A cell is one pixel, unless the image was resized or the features come from a
    network. Steps return these objects; you do not create them yourself.

    ``np.asarray(feature_map)`` computes a float32 array of shape (height, width, n_features), with
    NaN where the image has no data. A map that was measured at several scales has no single shape,
    so read its `levels` instead.

    See Also
    --------
    RawFeatureBank, NetworkFeatures : Make feature maps from images.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import RawFeatureBank
    >>> image = np.random.default_rng(0).random((40, 60))
    >>> [feature_map] = RawFeatureBank("rgb", scales=(1, 0.5)).fit_transform([image])
    >>> [level.shape for level in feature_map.levels]
    [(40, 60, 3), (20, 30, 3)]
    """

    next_step = "LocalGaussianExtractor"

    @property
    def levels(self) -> list[FloatArray]:
        """The features, as a list with one (height, width, n_features) array for each scale."""
        return self._evaluate(np.float32).levels()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> FloatArray:
        levels = self.levels
        if len(levels) > 1:
            raise ValueError(
                f"{self!r} was measured at {len(levels)} scales, so it is not one array. Its "
                ".levels has one array for each scale."
            )
        return np.asarray(levels[0], dtype)


class Descriptors(PlacedItem):
    """The local descriptors of one image, computed when they are needed.

    A descriptor is a vector that describes one small patch of the image. Steps return these
    objects; you do not create them yourself.

    ``np.asarray(descriptors)`` computes a float32 array of shape (n_descriptors, n_features). The
    patches are listed scale by scale, and row by row within each scale. ``len(descriptors)`` counts
    them, and `positions` says where they lie.

    See Also
    --------
    LogEuclideanEmbedder, DenseDescriptorExtractor : Make descriptors.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import DenseDescriptorExtractor
    >>> image = np.random.default_rng(0).random((16, 32))
    >>> [descriptors] = DenseDescriptorExtractor("hog", step=16).fit_transform([image])
    >>> np.asarray(descriptors).shape
    (2, 36)
    >>> descriptors.positions.tolist()
    [[7.5, 7.5], [7.5, 23.5]]
    """

    next_step = "FisherVectorEncoder, VQEncoder, LLCEncoder or MixtureExtractor"

    def __len__(self) -> int:
        return sum(OpenItem(self.describe()).counts())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> FloatArray:
        return np.asarray(self._rows(np.float32), dtype)


@dataclass(frozen=True)
class _Unplaced(CellStage):
    """Marks an (N, 1, D) array as descriptors, which lie nowhere on an image."""

    def describe(self, source: Description) -> Description:
        return replace(source, image_shape=None)

    def apply(self, batch: Array) -> Array:
        return batch


_UNPLACED = (_Unplaced(),)


def as_items(X: Any, step: object, matrices_are_maps: bool = False) -> list[Item]:
    """Return feature maps and descriptors, from items or from plain arrays.

    A 2-D array is (N, D) descriptors or, with ``matrices_are_maps``, a map of one feature.
    """
    items: list[Item] = []
    for index, entry in enumerate(listed(X, "item")):
        if isinstance(entry, FeatureMap | Descriptors):
            items.append(entry)
            continue
        if not isinstance(entry, np.ndarray | list):
            missing = entry.next_step if isinstance(entry, Item) else "RawFeatureBank"
            raise TypeError(
                f"{type(step).__name__} takes FeatureMap or Descriptors items, or arrays, but item "
                f"{index} is a {type(entry).__name__}. Is a {missing} missing before it?"
            )
        array = np.asanyarray(entry)
        name = f"Item {index}"
        if array.ndim == 2 and not matrices_are_maps:
            items.append(Descriptors(array_source(array[:, None], name), _UNPLACED))
        else:
            items.append(FeatureMap(array_source(array, name)))
    return items
