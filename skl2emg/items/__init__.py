"""The lazy items that steps pass on, and the readers that evaluate them window by window."""

from skl2emg.items._derived import (
    EmbeddingReader,
    GaussianReader,
    ProjectionReader,
)
from skl2emg.items._items import (
    Codes,
    Descriptors,
    FeatureMap,
    Item,
    ItemList,
    LocalGaussians,
    Recipe,
    as_items,
    check_fits,
    pool,
)
from skl2emg.items._maps import CallableReader, CueReader, HistogramReader, Preparation
from skl2emg.items._reader import Level, Reader, Window, once
from skl2emg.items._reductions import Collect, Pool, Reduction

__all__ = [
    "CallableReader",
    "Codes",
    "Collect",
    "CueReader",
    "Descriptors",
    "EmbeddingReader",
    "FeatureMap",
    "GaussianReader",
    "HistogramReader",
    "Item",
    "ItemList",
    "Level",
    "LocalGaussians",
    "Pool",
    "Preparation",
    "ProjectionReader",
    "Reader",
    "Recipe",
    "Reduction",
    "Window",
    "as_items",
    "check_fits",
    "once",
    "pool",
]
