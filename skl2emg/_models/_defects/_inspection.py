"""Running the aspects of images through the engine, to sample them or to map them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from skl2emg._compute import Array, FloatArray, IntArray
from skl2emg._engine import (
    Executor,
    Item,
    OpenItem,
    Sample,
    no_data_error,
    plan_reduction,
)
from skl2emg._io import Source
from skl2emg._models._defects._aspects import PATCH_SIZE, Aspect, Gain
from skl2emg._models._defects._maps import CellMap, Coverage, fuse, smoothed_distances, standardized
from skl2emg._models._defects._references import POOL_SIZE, Distance, Pool, References

# The distances of a batch of images are held together: about 100 MB for this many pixels.
_MAX_BATCH_PIXELS = 2**27
_MAX_BATCH_IMAGES = 256
# A few images cannot show how the light varies, so their patches are taken in several lights.
_MIN_IMAGES_TO_SHOW_LIGHTING = 16
# None is the image's own, so that a single image that is held out also meets another light.
_GAINS = tuple(np.geomspace(0.8, 1.25, 8).tolist())
# A network counts this many times as much as all other aspects together.
_NETWORK_WEIGHT = 2.0


class Part(NamedTuple):
    """One image to inspect."""

    source: Source
    bands: Item
    network_map: Item | None
    lacks_colour: bool
    """Whether it is grey, while the training images are not. Only its texture is inspected."""

    def describe(self, aspect: Aspect, gain: float = 1.0) -> Item | None:
        """Return the item of an aspect's located descriptors, or None if the image has none."""
        if self.lacks_colour and not aspect.counts(lacks_colour=True):
            return None
        [level] = self.bands.describe()
        if not aspect.fits(level.description.grid.shape):
            return None
        stages = aspect.stages(level.description.n_features)
        if aspect.kind == "network":
            # A network has learned by itself that light varies.
            assert self.network_map is not None
            return Item(self.network_map.source, self.network_map.stages + stages)
        light = () if gain == 1 else (Gain(gain),)
        return Item(self.bands.source, self.bands.stages + light + stages)


def check_size(part: Part, finest: Aspect) -> None:
    """Raise unless an image holds one patch of the finest aspect."""
    if part.describe(finest) is None:
        shape = part.bands.describe()[0].description.grid.shape
        found = "x".join(map(str, shape))
        shrunk = "" if shape == part.source.header.shape else " after shrinking to max_side"
        least = PATCH_SIZE * finest.factor
        raise ValueError(
            f"{part.source.name} is {found}{shrunk}; DefectDetector needs at least {least}x{least}."
        )


def batches(parts: Sequence[Part]) -> Iterator[slice]:
    """Cut a list of images into runs whose distances fit in memory together."""
    first = 0
    n_pixels = 0
    for stop, part in enumerate(parts, start=1):
        n_pixels += math.prod(part.source.header.shape)
        if n_pixels >= _MAX_BATCH_PIXELS or stop - first == _MAX_BATCH_IMAGES or stop == len(parts):
            yield slice(first, stop)
            first = stop
            n_pixels = 0


@dataclass(frozen=True)
class _SampleIfAny(Sample):
    """A sample that is empty where a mask leaves no room for a patch."""

    def finish(self, item: OpenItem, values: Iterator[Array]) -> FloatArray:
        nothing = np.empty((len(item.sources), 0, item.n_features), np.float32)
        return np.concatenate([nothing, *values], axis=1)


def sample_patches(
    executor: Executor,
    parts: Sequence[Part],
    numbers: IntArray,
    aspects: Sequence[Aspect],
    n_images: int,
    seed: int,
) -> list[list[Pool]]:
    """Return, for each aspect, the share of a pool that is due to each of the numbered images."""
    gains = _GAINS if n_images < _MIN_IMAGES_TO_SHOW_LIGHTING else (1.0,)
    size = math.ceil(POOL_SIZE / (n_images * len(gains)))
    plans = []
    keys = []
    for (part, number), (light, gain) in product(zip(parts, numbers.tolist()), enumerate(gains)):
        # With one seed, images of one size would all be sampled at the same places.
        sample = _SampleIfAny(size, seed + number * len(gains) + light, None)
        for index, aspect in enumerate(aspects):
            item = part.describe(aspect, gain)
            if item is not None:
                plans.append(plan_reduction([item], sample))
                keys.append((index, number, part))
    pools: list[list[Pool]] = [[] for _ in aspects]
    for (index, number, part), [patches] in zip(keys, executor.carry_out(plans)):
        if len(patches):
            pools[index].append(Pool(patches, np.full(len(patches), number)))
        elif index == 0:
            raise no_data_error(part.source)
    return pools


Distances = list[CellMap | None]
"""One image's smoothed distances in each aspect, or None where it has no patch."""


def measure(
    executor: Executor,
    parts: Sequence[Part],
    aspects: Sequence[Aspect],
    references: Sequence[References],
    without: Sequence[IntArray] | None = None,
) -> list[Distances]:
    """Measure how far images are from the references, each ``without`` some training images."""
    items: dict[tuple[int, int | str], Item] = {}
    for index, (aspect, of_aspect) in enumerate(zip(aspects, references)):
        # Images that share a stage can be stacked.
        shared = Distance(of_aspect)
        for image, part in enumerate(parts):
            item = part.describe(aspect)
            # Training images also show what to expect of the aspects on standby.
            if item is not None and (without is not None or aspect.counts(part.lacks_colour)):
                stage = shared if without is None else Distance(of_aspect, without[image])
                items[image, index] = Item(item.source, (*item.stages, stage))
    for image, part in enumerate(parts):
        if part.source.header.may_lack_data:
            items[image, "coverage"] = Item(part.bands.source, (Coverage(),))
    mapped = dict(zip(items, executor.map(list(items.values()), fill=0.0)))

    def of_image(image: int) -> Distances:
        by_aspect = [mapped.pop((image, index), None) for index in range(len(aspects))]
        coverage = mapped.pop((image, "coverage"), None)
        distances = [
            smoothed_distances(cells, coverage) if cells is not None and cells.valid.any() else None
            for cells in by_aspect
        ]
        if distances[0] is None:
            raise no_data_error(parts[image].source)
        return distances

    return executor.apply(of_image, range(len(parts)))


def anomalies(
    distances: Distances, baselines: FloatArray, aspects: Sequence[Aspect], lacks_colour: bool
) -> CellMap:
    """Return an image's map, from its distances and each aspect's baseline sums."""
    maps = []
    weights: list[float] = []
    for one, sums, aspect in zip(distances, baselines, aspects):
        if aspect.counts(lacks_colour):
            maps.append(None if one is None else standardized(one, sums))
            # The network comes last.
            weights.append(_NETWORK_WEIGHT * sum(weights) if aspect.kind == "network" else 1.0)
    return fuse(maps, weights)
