"""Lazy items: a reference to a source, and a snapshot of one step's settings."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol, Self

import joblib
import numpy as np

from skl2emg._compute import CPU, Array, Device
from skl2emg._engine._memory import check_fits
from skl2emg._engine._reader import ArrayReader, Reader
from skl2emg._engine._reductions import Collect, Reduction
from skl2emg._io import Source, array_source, listed


class Runner(Protocol):
    """What items need of the executor, which their step hands to them."""

    def reduce(self, items: Sequence["Item"], reduction: Reduction, out: Any = None) -> Any: ...


class Recipe:
    """A reader's class and settings, shared by the items of one call to ``transform``."""

    def __init__(self, reader: Callable[..., Reader], runner: Runner, **settings: Any) -> None:
        self.reader, self.runner, self.settings = reader, runner, settings

    def key(self) -> str:
        """Return a digest of what the recipe computes."""
        settings = dict(self.settings)
        if "function" in settings:
            # A function's name and even its code miss what it calls and what it has loaded.
            settings["function"] = getattr(settings["function"], "cache_key", None)
            if settings["function"] is None:
                raise ValueError(
                    "memory= cannot tell when a callable given as features has changed. Set its "
                    'attribute cache_key, as in `my_features.cache_key = "v1"`, and change the '
                    "value whenever its results change."
                )
        return joblib.hash((self.reader.__name__, settings))


class Item:
    """One image, part of the way through a pipeline."""

    missing_step: ClassVar[str]
    name: str

    def __init__(self, source: "Source | Item", recipe: Recipe, n_pixels: int = 0) -> None:
        self.source, self.recipe, self.name = source, recipe, source.name
        self.n_pixels: int = source.n_pixels if isinstance(source, Item) else n_pixels

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.name[0].lower()}{self.name[1:]}>"

    def chain(self) -> tuple[Source, list[Recipe]]:
        """Return the image at the start, and the recipes from there to this item."""
        root, recipes = self.source.chain() if isinstance(self.source, Item) else (self.source, [])
        return root, [*recipes, self.recipe]

    def open(self, device: Device = CPU) -> Reader:
        """Return a reader of the item."""
        if isinstance(self.source, Item):
            return self.recipe.reader(self.source.open(device), **self.recipe.settings)
        return self.recipe.reader(self.source, device, **self.recipe.settings)

    def checked(self) -> Self:
        """Raise now what evaluation would raise of sizes, unless that takes a user's function."""
        if "function" not in self.chain()[1][0].settings:
            self.open()
        return self

    def _collect(self, reader: Reader, dtype: type, keep_invalid: bool = False) -> Array:
        size = reader.starts()[-1] * reader.n_features * np.dtype(dtype).itemsize
        check_fits(size, f"{self!r} as an array", "Raise step, or let an encoder reduce it.")
        return self.recipe.runner.reduce([self], Collect(dtype, keep_invalid))[0]


class _Located(Item):
    @property
    def positions(self) -> Array:
        """The (N, 2) centres, as row and column in image pixels."""
        return self.open().places()[:, :2]

    @property
    def scales(self) -> Array:
        """The (N,) sides of the described patches, in image pixels."""
        return self.open().places()[:, 2]


class FeatureMap(_Located):
    """The raw features of one image, computed on demand.

    ``np.asarray(item)`` has shape (height, width, n), with NaN where there is no data. A map with
    several scales has no single shape: use `levels`.
    """

    missing_step = "LocalGaussianExtractor"

    @property
    def levels(self) -> list[Array]:
        """One (height, width, n) array for each scale."""
        reader = self.open()
        parts = np.split(self._collect(reader, np.float32, True), reader.starts()[1:-1])
        return [part.reshape(*level.shape, -1) for part, level in zip(parts, reader.levels)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        first, *others = self.levels
        if others:
            raise ValueError(f"{self!r} has {len(others) + 1} levels; use its .levels.")
        return np.asarray(first, dtype)


class Descriptors(_Located):
    """The local descriptors of one image, computed on demand.

    ``np.asarray(item)`` is float32 of shape (N, D): scale by scale, then row by row.
    """

    missing_step = "FisherVectorEncoder, VQEncoder, LLCEncoder or MixtureExtractor"

    def __len__(self) -> int:
        return int(self.open().counts().sum())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._collect(self.open(), np.float32), dtype)


class ItemList(list):
    """What a step returns: one item for each image."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if dtype is not None and np.dtype(dtype) == object:
            return np.fromiter(self, object, len(self))
        if hasattr(self[0], "as_rows"):
            return np.asarray(self[0].as_rows(self), dtype)
        step = getattr(self[0], "missing_step", "SREMDKernel or MixtureDistance")
        raise TypeError(
            f"A list of {type(self[0]).__name__} has no fixed number of features per image. Add "
            f"the next step, a {step}. A FeatureUnion can join only pooled features or kernels."
        )


def as_items(X: Any, step: object, runner: Runner, descriptors: bool) -> list[Item]:
    """Return feature maps, and descriptors if they are welcome, from items or plain arrays."""
    kinds = (FeatureMap, Descriptors) if descriptors else (FeatureMap,)
    as_map, as_rows = (Recipe(ArrayReader, runner, placed=placed) for placed in (True, False))
    items: list[Item] = []
    for index, entry in enumerate(listed(X, "item")):
        if isinstance(entry, kinds):
            items.append(entry)
            continue
        if not isinstance(entry, np.ndarray | list):
            wanted = " or ".join(kind.__name__ for kind in kinds)
            before = "LogEuclideanEmbedder" if isinstance(entry, Item) else "RawFeatureBank"
            raise TypeError(
                f"{type(step).__name__} takes {wanted} items or arrays, but item {index} is a "
                f"{type(entry).__name__}. Is a {before} missing before it?"
            )
        array = np.asanyarray(entry)
        rows = descriptors and array.ndim == 2
        source = array_source(array[:, None] if rows else array, f"Item {index}")
        kind, recipe = (Descriptors, as_rows) if rows else (FeatureMap, as_map)
        items.append(
            kind(
                source, recipe, source.header.shape[0] * source.header.shape[1] * (4 if rows else 1)
            )
        )
    return items
