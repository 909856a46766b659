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
        """The (N, 2) centres of the cells with data, as row and column in image pixels."""
        item = self._open_placed()
        centres = [level.description.grid.positions() for level in item.levels]
        return np.concatenate(centres)[self._with_data(item)]

    @property
    def scales(self) -> FloatArray:
        """The (N,) sides of the described patches, in image pixels."""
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
    """The raw features of one image, computed on demand.

    ``np.asarray(item)`` has shape (height, width, n), with NaN where there is no data. A map with
    several scales has no single shape: use `levels`.

    See Also
    --------
    RawFeatureBank : Makes feature maps.
    """

    next_step = "LocalGaussianExtractor"

    @property
    def levels(self) -> list[FloatArray]:
        """One (height, width, n) array for each scale."""
        return self._evaluate(np.float32).levels()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> FloatArray:
        levels = self.levels
        if len(levels) > 1:
            raise ValueError(f"{self!r} has {len(levels)} levels; use its .levels.")
        return np.asarray(levels[0], dtype)


class Descriptors(PlacedItem):
    """The local descriptors of one image, computed on demand.

    ``np.asarray(item)`` is float32 of shape (N, D): scale by scale, then row by row.

    See Also
    --------
    LogEuclideanEmbedder, DenseDescriptorExtractor : Make descriptors.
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
