"""Items: an image, and the stages that it goes through. Nothing is computed until it is reduced."""

from collections.abc import Iterable
from typing import Any, ClassVar, TypeVar

import numpy as np

from skl2emg._compute import Array
from skl2emg._engine._blocks import Node, Root
from skl2emg._engine._checking import steps_are_checked
from skl2emg._engine._readable import Readable
from skl2emg._engine._stages import Chain, Levels, Stage
from skl2emg._io import Header


class Item:
    """One image, part of the way through a pipeline.

    An item holds all its state, because cross-validation rebuilds the lists that items are in.
    """

    next_step: ClassVar[str] = "step"
    """The step that usually follows, for error messages."""

    def __init__(self, source: Readable, stages: Chain = ()) -> None:
        self.source = source
        self.stages = stages

    def __repr__(self) -> str:
        name = self.source.name
        return f"<{type(self).__name__} of {name[0].lower()}{name[1:]}>"

    def describe(self) -> list[Node]:
        """Find the size of the item's levels, without decoding the image.

        Returns
        -------
        list
            One object for each level, such as each scale. Its ``description`` holds the level's
            grid of cells and its number of features.
        """
        return Root([self.source], evaluating=False).open(self.stages)

    def count_features(self) -> int:
        """Count the features of one cell, which is the length of one descriptor.

        If the features come from your own function, this calls it on the image.

        Returns
        -------
        int
            The number of features.
        """
        return Root([self.source]).open(self.stages)[0].description.n_features


ItemType = TypeVar("ItemType", bound=Item)


def is_opaque(stage: Stage) -> bool:
    """Tell whether a stage, or one of its alternatives, has to run before it can be described."""
    if isinstance(stage, Levels):
        return any(is_opaque(inner) for chain in stage.chains for inner in chain)
    return stage.opaque


def check_now(item: Item) -> None:
    """Raise what evaluation would raise of sizes, unless that takes a user's function."""
    if steps_are_checked() and not any(map(is_opaque, item.stages)):
        item.describe()


def extend(items: Iterable[Item], stages: Chain, kind: type[Item] | None = None) -> "ItemList":
    """Return checked items with further stages. By default each keeps its kind."""
    # Items of one size share one tuple, by which the executor finds what it can stack.
    chains: dict[tuple[int, Header], Chain] = {}
    extended = ItemList()
    for item in list(items):
        key = (id(item.stages), item.source.header)
        if key not in chains:
            chains[key] = item.stages + stages
            check_now(Item(item.source, chains[key]))
        extended.append((kind or type(item))(item.source, chains[key]))
    return extended


class ItemList(list):
    """What a step returns: one entry for each image."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if dtype is not None and np.dtype(dtype) == object:
            return np.fromiter(self, object, len(self))
        return np.asarray(self._as_rows(), dtype)

    def _as_rows(self) -> Array:
        step = getattr(self[0], "next_step", "SREMDKernel or MixtureDistance")
        raise TypeError(
            f"A list of {type(self[0]).__name__} has no fixed number of features per image. Add "
            f"the next step, a {step}. A FeatureUnion can join only pooled features or kernels."
        )
