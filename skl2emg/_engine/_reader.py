"""What every opened item is: grids of vectors over an image, readable a window at a time."""

import math
import threading
from collections.abc import Callable, Iterator
from functools import lru_cache, wraps
from itertools import pairwise, product
from typing import Any, NamedTuple, TypeVar

import numpy as np

from skl2emg._compute import Array, Device
from skl2emg._io import Pixels, Source

Value = TypeVar("Value")

# The numbers that one window may hold at its widest stage, for a window side of 256.
_WINDOW_NUMBERS = 2**22


class Level(NamedTuple):
    """One regular grid of cells. Pairs are (row, column), and lengths are in image pixels."""

    shape: tuple[int, int]
    origin: tuple[float, float]
    """The centre of the first cell."""
    stride: tuple[float, float]
    scale: float
    """The side of what one cell describes."""

    def centres(self, indices: Array, axis: int) -> Array:
        """Return the positions of some rows (axis 0) or columns (axis 1)."""
        return self.origin[axis] + indices * self.stride[axis]


class Window(NamedTuple):
    """A rectangle of one level's cells."""

    level: int
    rows: slice
    columns: slice
    picks: Array | None = None
    """The cells to evaluate, counted row by row in ascending order. None stands for all."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.picks is None else len(self.picks)

    def crop(self, valid: Array | None) -> Array | None:
        """Return this window's part of a level's validity."""
        return None if valid is None else valid[self.rows, self.columns]

    def indices(self) -> list[Array]:
        """Return the window's rows and its columns, in the level."""
        return [np.arange(span.start, span.stop) for span in (self.rows, self.columns)]

    def picked(self, values: Array) -> Array:
        """Return, of one value for each of the window's cells, those of the cells to evaluate."""
        return values.ravel() if self.picks is None else values.ravel()[self.picks]


def once(method: Callable[..., Value]) -> Callable[..., Value]:
    """Compute a method once for each object and arguments, under the object's ``lock``."""

    @wraps(method)
    def remembered(self: Any, *arguments: Any) -> Value:
        key = (method.__qualname__, *arguments)
        if key not in self.memo:
            with self.lock:
                if key not in self.memo:
                    self.memo[key] = method(self, *arguments)
        return self.memo[key]

    return remembered


def _split(length: int, longest: int) -> list[slice]:
    n_parts = -(-length // longest)
    return [slice(*pair) for pair in pairwise(length * k // n_parts for k in range(n_parts + 1))]


class Reader:
    """An item, opened. Opening is cheap: pixels are decoded when first needed.

    A subclass defines `read` or `block`, and gets the other. Threads may share a reader.
    """

    levels: list[Level]
    n_features: int
    footprint: int
    """The numbers that evaluation holds for each cell, at its widest stage."""

    def __init__(self, name: str, image_shape: tuple[int, int] | None, device: Device) -> None:
        self.name, self.image_shape, self.device = name, image_shape, device
        self.lock = threading.RLock()
        self.memo: dict[Any, Any] = {}

    def valid(self, window: Window) -> Array | None:
        """Return which cells of the whole window hold data, or None if all do."""
        return None

    def read(self, window: Window) -> Iterator[Array]:
        """Yield the picked cells in order, as (n_features, count) batches."""
        values = self.block(window).reshape(self.n_features, -1)
        picks = None if window.picks is None else self.device.xp.asarray(window.picks)
        return (values[:, some if picks is None else picks[some]] for some in self._batches(window))

    def _batches(self, window: Window) -> list[slice]:
        return _split(window.size, max(256, self.device.batch_bytes // (8 * self.n_features)))

    def block(self, window: Window) -> Array:
        """Return the whole window as a finite, C-ordered (n_features, height, width) array."""
        whole = window._replace(picks=None)
        out, first = self.device.empty((self.n_features, whole.size), np.float32), 0
        for batch in self.read(whole):
            out[:, first : first + batch.shape[1]] = batch
            first += batch.shape[1]
        return out.reshape(-1, *window.shape)

    @once
    def windows(self) -> list[Window]:
        """Cut the levels into units of work, whose bounds depend only on image and settings."""
        side = self.device.window_side
        n_cells = max(
            64, min(side * side * 3 // 8, _WINDOW_NUMBERS * side // 256 // self.footprint)
        )
        windows = []
        for index, level in enumerate(self.levels):
            columns = _split(level.shape[1], min(side, 2 * math.isqrt(n_cells)))
            rows = _split(level.shape[0], max(1, n_cells * len(columns) // level.shape[1]))
            windows += [Window(index, *pair) for pair in product(rows, columns)]
        return windows

    def restrict(self, window: Window) -> Window:
        """Return the window with only its valid cells picked."""
        valid = self.valid(window)
        return window._replace(
            picks=None if valid is None or valid.all() else np.flatnonzero(valid)
        )

    @once
    def counts(self) -> Array:
        """Return the number of valid cells in each window."""
        counts = np.array([self.restrict(window).size for window in self.windows()])
        if not counts.any():
            raise ValueError(f"{self.name} has too little data outside its mask or NaN values.")
        return counts

    @once
    def starts(self) -> Array:
        """Return where each level starts, and the last ends, when all cells are listed."""
        return np.cumsum([0, *(math.prod(level.shape) for level in self.levels)])

    def numbers(self, window: Window) -> Array:
        """Return the places of a window's picked cells in the list of all cells."""
        rows, columns = window.indices()
        firsts = self.starts()[window.level] + rows * self.levels[window.level].shape[1]
        return window.picked(np.add.outer(firsts, columns))

    @once
    def listed(self) -> Array:
        """Return, for all cells in order, whether they hold data."""
        valid = np.zeros(self.starts()[-1], bool)
        for window in self.windows():
            valid[self.numbers(self.restrict(window))] = True
        return valid

    def places(self) -> Array:
        """Return the row, column and scale of every valid cell, as (n_cells, 3)."""
        if self.image_shape is None:
            raise ValueError(f"{self.name} is a plain array of descriptors, without positions.")
        grids = [
            (level.centres(rows, 0), level.centres(columns, 1), np.full(len(rows), level.scale))
            for level in self.levels
            for rows, columns in [np.indices(level.shape).reshape(2, -1)]
        ]
        return np.concatenate(grids, axis=1).T[self.listed()]


def check_width(reader: Reader, expected: int) -> None:
    """Raise unless a reader's vectors have the length that a step was fitted on."""
    if reader.n_features != expected:
        raise ValueError(
            f"{reader.name} has {reader.n_features} features, but this step expects {expected}."
        )


@lru_cache
def _level(image_shape: tuple[int, int], shape: Any) -> Level:
    """Return the grid that covers an image evenly."""
    down, across = image_shape[0] / shape[0], image_shape[1] / shape[1]
    return Level(tuple(shape), (down / 2 - 0.5, across / 2 - 0.5), (down, across), down)


def _as_block(picture: Pixels, window: Window, device: Device) -> Array:
    values = picture.values[window.rows, window.columns].transpose(2, 0, 1)
    dtype = np.float64 if values.dtype.itemsize > 4 else np.float32
    return device.xp.asarray(np.array(values, dtype, order="C"))


class ArrayReader(Reader):
    """A given (height, width, n) map; or, if not ``placed``, (N, 1, D) descriptors."""

    def __init__(self, source: Source, device: Device, placed: bool) -> None:
        shape = source.header.shape
        super().__init__(source.name, shape if placed else None, device)
        self._source, self.levels = source, [_level(shape, shape)]
        self.n_features = self.footprint = source.header.n_bands

    @once
    def _picture(self) -> Pixels:
        return self._source.read()

    def valid(self, window: Window) -> Array | None:
        return window.crop(self._picture().valid)

    def block(self, window: Window) -> Array:
        return _as_block(self._picture(), window, self.device)

    def read(self, window: Window) -> Iterator[Array]:
        if self.image_shape is not None:
            return super().read(window)
        rows = self._picture().values[window.rows, 0]
        rows = rows if window.picks is None else rows[window.picks]
        return (self.device.xp.asarray(rows[some]).T for some in self._batches(window))
