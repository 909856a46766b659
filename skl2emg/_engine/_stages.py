"""Stages: the operations that an image goes through, as small frozen objects.

A stage does three things. It *describes* its output from its input's description, without
touching pixels. It says which input region an output region *needs*. And it *computes* that
region, for a stack of images at once.

Values have the shape (n_features, n_images, *region's shape). A *batch* is some of a region's
cells, of shape (n_features, n_images, n_cells).
"""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from skl2emg._compute import Array, BoolArray, IntArray, device_of
from skl2emg._engine._grids import Grid, even_runs, shape_of, within
from skl2emg._engine._readable import Readable
from skl2emg._io import Region, widened

if TYPE_CHECKING:
    from skl2emg._engine._blocks import Block


@dataclass(frozen=True)
class Description:
    """What is known of a stage's output before any pixel is read."""

    grid: Grid
    n_features: int
    footprint: int
    """The numbers that are held for each cell at the widest point. It sets the size of chunks."""
    image_shape: tuple[int, ...] | None
    """None for a plain array of descriptors, whose cells have no positions."""
    finite: bool = True
    """If not, the stage itself may mark cells without data, by NaN or an infinity."""
    chunk_shape: tuple[int, ...] | None = None
    """A stage with a wide margin can ask for larger chunks. They start at multiples of this."""

    def on(self, grid: Grid, n_features: int, footprint: int | None = None) -> "Description":
        """Return the description of other values on the same image."""
        return Description(grid, n_features, footprint or n_features, self.image_shape)

    def with_features(self, n_features: int) -> "Description":
        """Return the description of other values in the same cells."""
        return Description(
            self.grid, n_features, self.footprint, self.image_shape, chunk_shape=self.chunk_shape
        )


class UnsuitableError(ValueError):
    """A stage cannot take its input. The engine puts the image's name before the message."""


@contextmanager
def naming(image: Readable) -> Iterator[None]:
    """Put an image's name before the message of an `UnsuitableError`."""
    try:
        yield
    except UnsuitableError as error:
        raise ValueError(f"{image.name} {error}") from None


class TooSmallError(UnsuitableError):
    """A grid is shorter than one patch."""

    def __init__(self, source: Description, span: int, setting: str) -> None:
        grid = source.grid
        image_shape = source.image_shape or grid.shape
        sides = [
            side + (span - length) * stride
            for side, length, stride in zip(image_shape, grid.shape, grid.stride)
            if length < span
        ]
        # Rounding first keeps 32.000000001 from becoming 33.
        self.least_side = math.ceil(round(max(sides), 6))
        found = "x".join(str(side) for side in image_shape)
        needed = "x".join(str(self.least_side) for _ in image_shape)
        super().__init__(f"is {found}; {setting} needs at least {needed}.")


def check_width(source: Description, expected: int) -> None:
    """Raise unless cells have as many features as a step was fitted on."""
    if source.n_features != expected:
        raise UnsuitableError(
            f"has {source.n_features} features, but this step expects {expected}. Pass it through "
            "the same earlier steps as the training images."
        )


def key_of(value: Any) -> Any:
    """Return plain data that stands for a stage, a tuple of stages or a stage's field."""
    if isinstance(value, tuple):
        return [key_of(entry) for entry in value]
    return value.key() if isinstance(value, Stage) else value


class Stage:
    """One operation. Subclasses are frozen dataclasses, and equal stages share their work.

    A subclass defines `compute` or `stream`, and gets the other. One that holds arrays is declared
    with ``eq=False``.
    """

    held: ClassVar[bool] = False
    """Whether the whole grid is computed at once, and kept while the image is open."""

    opaque: ClassVar[bool] = False
    """Whether only computing shows the output's shape, as with a user's function.

    Such a stage is held. An evaluation computes it first, and describes it afterwards.
    """

    def key(self) -> Any:
        """Return what decides the stage's results, for the cache: its class and its fields."""
        names = [field.name for field in dataclasses.fields(self) if field.compare]  # type: ignore[arg-type]
        return type(self).__qualname__, {name: key_of(getattr(self, name)) for name in names}

    def describe(self, source: Description) -> Description:
        """Describe the output, or raise `UnsuitableError`."""
        return source.with_features(source.n_features)

    def needs(self, region: Region, source: Description) -> Region:
        """Return the region of the input that a region of the output is computed from."""
        return region

    def valid(self, source: "Block", region: Region) -> BoolArray | None:
        """Return which of the region's cells hold data, or None if all do.

        This is asked only if the input may lack data.
        """
        return source.valid

    def compute(self, source: "Block", region: Region) -> Array:
        """Return the region's finite values, of shape (n_features, n_images, *shape)."""
        shape = shape_of(region)
        values = None
        first = 0
        for batch in self.stream(source, region, None):
            if values is None:
                values = source.device.empty((*batch.shape[:2], math.prod(shape)), batch.dtype)
            values[..., first : first + batch.shape[2]] = batch
            first += batch.shape[2]
        assert values is not None
        return values.reshape(*values.shape[:2], *shape)

    def stream(self, source: "Block", region: Region, picks: IntArray | None) -> Iterator[Array]:
        """Yield batches of the picked cells, in order. Override this to skip the other cells.

        ``picks`` counts the region's cells row by row, and ascends. None stands for all.
        """
        return batches_of(self.compute(source, region), picks)


def batches_of(values: Array, picks: IntArray | None) -> Iterator[Array]:
    """Yield the picked cells of a region's values, in batches that stay in cache."""
    device = device_of(values)
    cells = values.reshape(*values.shape[:2], -1)
    n_picks = cells.shape[2] if picks is None else len(picks)
    for run in even_runs(n_picks, device.batch_length(n_picks, len(values))):
        yield cells[..., run] if picks is None else cells[..., device.xp.asarray(picks[run])]


class CellStage(Stage):
    """A stage that transforms each cell on its own."""

    def apply(self, batch: Array) -> Array:
        """Transform (n_features, n_images, n_cells) values."""
        raise NotImplementedError

    def stream(self, source: "Block", region: Region, picks: IntArray | None) -> Iterator[Array]:
        return map(self.apply, source.batches(picks))


class PatchStage(Stage):
    """A stage that makes one cell of each patch of its input.

    Patches lie wholly inside the input, and start at its first corner. A patch holds data if more
    than half of its cells do. A subclass has ``span`` and ``step``, as fields or otherwise.
    """

    if TYPE_CHECKING:

        @property
        def span(self) -> int:
            """The side of a patch."""

        @property
        def step(self) -> int:
            """The cells between patches."""

    @property
    def margin(self) -> int:
        """How far beyond its patch a cell reads, where the input goes that far."""
        return 0

    def describe_patches(
        self, source: Description, n_features: int, footprint: int | None = None
    ) -> Description:
        """Describe one cell for each patch."""
        if min(source.grid.shape) < self.span:
            raise TooSmallError(source, self.span, f"patch_size={self.span}")
        return source.on(
            source.grid.patches(self.span, self.step, self.span), n_features, footprint
        )

    def covered(self, region: Region) -> Region:
        """Return the input cells that a region's patches cover."""
        return tuple(
            slice(cells.start * self.step, (cells.stop - 1) * self.step + self.span)
            for cells in region
        )

    def inner(self, source: "Block", region: Region) -> Region:
        """Return the slices that cut the margin off the input."""
        return within(self.covered(region), source.region)

    def needs(self, region: Region, source: Description) -> Region:
        if not self.margin:
            return self.covered(region)
        around, _ = widened(self.covered(region), self.margin, source.grid.shape)
        return around

    def valid(self, source: "Block", region: Region) -> BoolArray | None:
        if source.valid is None:
            return None
        valid = source.valid[self.inner(source, region)]
        if self.span == self.step == 1:
            return valid
        counts: Array = valid
        for axis in range(valid.ndim):
            counts = _window_sums(counts, axis, self.span, self.step)
        return 2 * counts > self.span**valid.ndim


def _window_sums(values: Array, axis: int, span: int, step: int) -> IntArray:
    """Add up runs of ``span`` entries along an axis, as differences of running totals."""
    values = np.moveaxis(values, axis, -1)
    totals = np.zeros((*values.shape[:-1], values.shape[-1] + 1), np.int32)
    np.cumsum(values, axis=-1, out=totals[..., 1:])
    return np.moveaxis(totals[..., span::step] - totals[..., :-span:step], -1, axis)


Chain = tuple[Stage, ...]


@dataclass(frozen=True)
class Levels(Stage):
    """Alternative chains of stages. Each gives the item a level: a grid with its own cells.

    A level that is too small for a later stage is left out. It is an error if none remains or,
    with ``each_required``, if one of these chains fits no level.
    """

    chains: tuple[Chain, ...]
    each_required: bool = False


@dataclass(frozen=True)
class Join(Stage):
    """Branches from one input that end on one grid. Their features are listed in turn, or added.

    A cell holds data where the first branch's does.
    """

    branches: tuple[Chain, ...]
    add: bool = False

    def describe(self, source: Description) -> Description:
        ends = []
        for branch in self.branches:
            end = source
            for stage in branch:
                end = stage.describe(end)
            ends.append(end)
        n_features = ends[0].n_features if self.add else sum(end.n_features for end in ends)
        footprint = max(n_features, *(end.footprint for end in ends))
        return replace(ends[0], n_features=n_features, footprint=footprint)

    def needs(self, region: Region, source: Description) -> Region:
        # Blocks are lazy, and each branch reads only its own part of this.
        return source.grid.whole

    def valid(self, source: "Block", region: Region) -> BoolArray | None:
        return source.after(self.branches[0], region).valid

    def compute(self, source: "Block", region: Region) -> Array:
        parts = (source.after(branch, region).values for branch in self.branches)
        if not self.add:
            return source.device.xp.concatenate(list(parts))
        # A branch's values may be shared, so the sum starts from a copy.
        total = next(parts).copy()
        for part in parts:
            total += part
        return total

    def stream(self, source: "Block", region: Region, picks: IntArray | None) -> Iterator[Array]:
        if picks is None:
            return super().stream(source, region, None)
        xp = source.device.xp
        blocks = [source.after(branch, region) for branch in self.branches]
        parts = [xp.concatenate(list(block.batches(picks)), axis=2) for block in blocks]
        return batches_of(sum(parts[1:], parts[0]) if self.add else xp.concatenate(parts), None)
