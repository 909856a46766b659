"""How the engine runs a panel, and gathers what it learns from, one region at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from skl2emg._compute import Array, IntArray, device_of
from skl2emg._engine import (
    Block,
    Chain,
    Description,
    Executor,
    Item,
    OpenItem,
    Reduction,
    Stage,
    plan_reduction,
    within,
)
from skl2emg._features import Pyramid, places_on, smooth
from skl2emg._io import Region, widened
from skl2emg._models._segmentation._experts import Expert
from skl2emg._models._segmentation._labels import Marks
from skl2emg._models._segmentation._panel import (
    TEXTURE_STRIDE,
    Panel,
    margin,
    softmax,
    vote_weights,
)
from skl2emg._models._segmentation._training import Examples

# A region of the larger side takes 60 MB. Twice the side would be a fifth faster, since margins
# count for less, but would take nearly three times the memory in every thread.
_LARGE_SIDE = 512
_SMALL_SIDE = 256
# With more bands or more classes than this, a large region would take several times as much.
_MAX_PLANES_OF_LARGE = 16
# About the numbers that a pyramid holds for each pixel, besides the bands.
_PYRAMID_FOOTPRINT = 32
# A square of this side is enough for mean features, and this blur is a slight loss of focus.
_DRIFT_SIDE = 96
_DRIFT_BLUR = 0.6


def region_side(n_planes: int) -> int:
    """Return the side of the regions that images are cut into, for some bands or classes."""
    return _LARGE_SIDE if n_planes <= _MAX_PLANES_OF_LARGE else _SMALL_SIDE


def stages_of(item: Item) -> Chain:
    """Return the stages of an item's only level, which can be a branch of a `Join`."""
    return item.describe()[0].chain


@dataclass(frozen=True)
class Cut(Stage):
    """The same values, in regions that are large and aligned enough for a pyramid."""

    side: int

    def describe(self, source: Description) -> Description:
        footprint = source.n_features + _PYRAMID_FOOTPRINT
        return replace(source, footprint=footprint, chunk_shape=(self.side,) * 2)

    def compute(self, source: Block, region: Region) -> Array:
        return source.values

    def stream(self, source: Block, region: Region, picks: IntArray | None) -> Iterator[Array]:
        return source.batches(picks)


@dataclass(frozen=True, eq=False)
class Logits(Stage):
    """A panel's logit for each class, from bands that were `Cut`."""

    panel: Panel

    def describe(self, source: Description) -> Description:
        return source.with_features(len(self.panel.biases))

    def needs(self, region: Region, source: Description) -> Region:
        around, _ = widened(region, margin(self.panel.smoothing), source.grid.shape)
        return around

    def valid(self, source: Block, region: Region) -> Array | None:
        return source.part(region).valid

    def compute(self, source: Block, region: Region) -> Array:
        inner = within(region, source.region)
        images = source.values.swapaxes(0, 1)
        logits = [self.panel.logits(bands, source.valid, inner) for bands in images]
        # One image is the rule, and needs no copy.
        return source.device.xp.stack(logits, axis=1) if logits[1:] else logits[0][:, None]


@dataclass(frozen=True, eq=False)
class Scores(Stage):
    """One expert's score for each class."""

    expert: Expert

    def describe(self, source: Description) -> Description:
        return source.with_features(len(self.expert.intercept))

    def compute(self, source: Block, region: Region) -> Array:
        return self.expert.scores(source.values)


@dataclass(frozen=True)
class Probabilities(Stage):
    """Each class's probability, from the logits."""

    def compute(self, source: Block, region: Region) -> Array:
        return softmax(source.values)


@dataclass(frozen=True, eq=False)
class Winner(Stage):
    """The label of the class with the largest logit. The first wins a tie."""

    labels: IntArray

    def describe(self, source: Description) -> Description:
        return source.with_features(1)

    def compute(self, source: Block, region: Region) -> Array:
        xp = source.device.xp
        logits = source.values
        largest = logits.max(axis=0)
        winners = xp.full(largest.shape, self.labels[-1])
        # NumPy's argmax along the first axis would transpose, and take several times as long.
        for k in reversed(range(len(logits) - 1)):
            xp.copyto(winners, self.labels[k], where=logits[k] == largest)
        return winners[None]


def _drifts(bands: Array, pixels: IntArray) -> Array:
    """Return how a pyramid's mean features change with slight blur, and with more noise.

    They are measured on a square around one of some pixels, which all hold data.
    """
    xp = device_of(bands).xp
    centre = pixels[:, np.argmin(np.abs(pixels.T - pixels.mean(axis=1)).sum(axis=1))]
    starts = np.maximum(np.minimum(centre + _DRIFT_SIDE // 2, bands.shape[1:]) - _DRIFT_SIDE, 0)
    square = bands[:, *(slice(start, start + _DRIFT_SIDE) for start in starts)]
    blurred = smooth(square, _DRIFT_BLUR)
    # Each band gets as much noise as it has of the finest detail.
    deviations = (square - blurred).std(axis=(1, 2), keepdims=True)
    noise = xp.asarray(np.random.default_rng(0).standard_normal(square.shape, np.float32))
    means = [
        xp.concatenate([level.mean(axis=(1, 2)) for level in Pyramid(version).levels])
        for version in (square, blurred, square + deviations * noise)
    ]
    return xp.stack(means[1:], axis=1) - means[0][:, None]


@dataclass(frozen=True, eq=False)
class _Gather(Reduction):
    """The `Examples` of one image, from bands that were `Cut`. Unmarked regions are not read."""

    marks: Marks
    smoothing: float

    def visit(self, item: OpenItem, index: int) -> Iterator[Examples]:
        _, region = item.regions[index]
        pixels, classes = self.marks
        inside = np.ones(len(classes), bool)
        for on_axis, cells in zip(pixels, region):
            inside &= (cells.start <= on_axis) & (on_axis < cells.stop)
        if not inside.any():
            return
        level = item.levels[0]
        around, _ = widened(region, margin(self.smoothing), level.description.grid.shape)
        block = Block(level, around)
        local = pixels - np.array([[cells.start] for cells in block.region])
        if block.valid is not None:
            inside[inside] = block.valid[*local[:, inside]]
            if not inside.any():
                return
        pyramid = Pyramid(block.values[:, 0])
        yield Examples(
            classes=classes[inside],
            pixels=pixels[:, inside],
            features=block.device.download(pyramid.at(local[:, inside])),
            groups=pyramid.groups,
            drifts=block.device.download(_drifts(block.values[:, 0], local[:, inside])),
            texture=block.device.download(pyramid.texture).copy(),
            weights=vote_weights(block.valid),
            places=places_on(TEXTURE_STRIDE, local[:, inside]),
        )

    def finish(self, item: OpenItem, values: Iterator[Examples]) -> list[list[Examples]]:
        return [list(values)]


def gather(
    executor: Executor,
    items: Sequence[Item],
    stages: Chain,
    marks: Iterable[Marks],
    smoothing: float,
) -> list[list[Examples]]:
    """Return the examples of each image, whose bands the stages `Cut`, region by region."""
    plans = [
        plan_reduction([Item(item.source, stages_of(item) + stages)], _Gather(own, smoothing))
        for item, own in zip(items, marks)
    ]
    return [examples for [examples] in executor.carry_out(plans)]
