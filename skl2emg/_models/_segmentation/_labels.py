"""Label maps: reading them, and drawing from them the pixels that a model learns from."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import product, zip_longest
from typing import Any, NamedTuple

import numpy as np

from skl2emg._compute import BoolArray, IntArray
from skl2emg._engine import aligned_runs, shape_of
from skl2emg._io import Region, Source, listed, read_label_map

UNLABELLED = -1
"""The class of the pixels that are drawn at random, to learn scales and the classes' shares."""

# More than this are objects that were numbered one by one, or the grey levels of a picture.
MAX_CLASSES = 100
# Neighbouring pixels are so alike that more than these add time and no accuracy.
_MAX_CLASS_PIXELS_IN_REGION = 500
_MAX_CLASS_PIXELS = 4000
# Fitting holds the texture of all regions that it learns from: about 7 bytes for each pixel.
_MAX_TRAINING_AREA = 2**24
# This finds a share of 2% to within a fifth of itself in a region of 512 x 512 pixels.
_AREA_PER_UNLABELLED = 256
_MIN_UNLABELLED = 512
_MAX_UNLABELLED = 8192
# With fewer pixels, nothing of a class can be held out and still be learned.
_MIN_CLASS_PIXELS = 3


class LabelMap(NamedTuple):
    """The labels of one image."""

    values: IntArray
    labelled: BoolArray


class Marks(NamedTuple):
    """The pixels of one image that a model learns from."""

    pixels: IntArray
    """Of shape (2, n_pixels): rows and columns."""
    classes: IntArray
    """Counted from 0, or `UNLABELLED`."""


class _Place(NamedTuple):
    """A region of one of the images."""

    image: int
    start: tuple[int, ...]
    shape: tuple[int, ...]


def _read(label_map: Any, name: str, source: Source, unlabeled: int | str | None) -> LabelMap:
    pixels = read_label_map(label_map, name)
    if pixels.values.shape[2] > 1:
        raise ValueError(
            f"{name} is in colour, but a label map has one whole number for each pixel. Save it "
            "with a palette, or number the colours: sum((k + 1) * (array == colour).all(axis=2) "
            "for k, colour in enumerate(colours)), with unlabeled=0."
        )
    values = pixels.values[..., 0]
    if values.shape != source.header.shape:
        found = "x".join(map(str, values.shape))
        wanted = "x".join(map(str, source.header.shape))
        raise ValueError(f"{name} is {found}, but {source.name} is {wanted}. They must be equal.")
    labelled = np.ones(values.shape, bool) if pixels.valid is None else pixels.valid
    if values.dtype.kind == "f":
        if np.any((values != np.rint(values)) & labelled):
            raise ValueError(f"{name} has fractions, but labels are whole numbers.")
        values = values.astype(np.int32)
    elif values.dtype == np.uint64:  # With any signed type, NumPy would promote it to a float.
        values = values.astype(np.int64)
    elif values.dtype.kind == "b":
        values = values.view(np.uint8)
    if unlabeled == "auto":
        for value in (0, -1):
            if np.any((values == value) & labelled):
                raise ValueError(
                    f"{name} holds {value}, which can be read in two ways. If such pixels are "
                    f"unlabelled, as around scribbles, pass unlabeled={value}. If they are a "
                    "class, as the background of a mask is, pass unlabeled=None."
                )
    elif unlabeled is not None:
        labelled = labelled & (values != unlabeled)
    return LabelMap(values, labelled)


def read_label_maps(
    y: Any, sources: Sequence[Source], unlabeled: int | str | None
) -> Iterator[LabelMap]:
    """Check and yield the label map of each image, one at a time."""
    if y is None or getattr(y, "ndim", None) == 2:
        raise ValueError("y must be a list with one label map for each image, such as [labels].")
    label_maps = listed(y, "label map")
    if len(label_maps) != len(sources):
        raise ValueError(f"There are {len(sources)} images, but {len(label_maps)} label maps.")
    for index, (label_map, source) in enumerate(zip(label_maps, sources)):
        yield _read(label_map, f"Label map {index}", source, unlabeled)


def _at_most(count: int, cells: IntArray, rng: np.random.Generator) -> IntArray:
    return cells if len(cells) <= count else rng.choice(cells, count, replace=False)


def _check_count(n_classes: int) -> None:
    if n_classes > MAX_CLASSES:
        raise ValueError(
            f"The label maps hold over {MAX_CLASSES} different values, which is more classes than "
            "can be learned. Give all objects of one kind the same label, and do not save label "
            "maps as JPEG or resize them with interpolation."
        )


def _draw_in(
    label_map: LabelMap, region: Region, rng: np.random.Generator
) -> Iterator[tuple[int, IntArray]]:
    """Yield each label in a region, with some of its pixels, counted row by row in the region."""
    cells = np.flatnonzero(label_map.labelled[region])
    values = label_map.values[region].ravel()[cells]
    present = np.unique(values).tolist()
    _check_count(len(present))
    for value in present:
        yield value, _at_most(_MAX_CLASS_PIXELS_IN_REGION, cells[values == value], rng)


def _choose_places(
    drawn: dict[int, dict[_Place, IntArray]], rng: np.random.Generator
) -> set[_Place]:
    """Let the classes take turns to choose one of their regions, until there are enough."""
    queues = [list(by_place) for by_place in drawn.values()]
    for queue in queues:
        rng.shuffle(queue)
    chosen: set[_Place] = set()
    area = 0
    for turn in zip_longest(*queues):
        new = set(turn) - chosen - {None}
        chosen |= new
        area += sum(math.prod(place.shape) for place in new)
        if area >= _MAX_TRAINING_AREA:
            break
    return chosen


def _dab(cells: IntArray, shape: tuple[int, ...]) -> IntArray:
    """Add to some cells of a region their eight neighbours."""
    steps = np.array(list(product((-1, 0, 1), repeat=len(shape)))).T
    around = np.array(np.unravel_index(cells, shape))[:, :, None] + steps[:, None]
    return np.unique(np.ravel_multi_index(tuple(around), shape, mode="clip"))


def draw_marks(
    label_maps: Iterable[LabelMap], side: int, rng: np.random.Generator
) -> tuple[IntArray, dict[int, Marks]]:
    """Return the labels that occur, and the pixels to learn from for each image that has some.

    Pixels are drawn class by class, so that rare classes keep all of theirs, and from a bounded
    number of the regions of ``side`` pixels that images are cut into.
    """
    drawn: dict[int, dict[_Place, IntArray]] = {}
    dtypes = set()
    for image, label_map in enumerate(label_maps):
        dtypes.add(label_map.values.dtype)
        for region in product(*(aligned_runs(length, side) for length in label_map.values.shape)):
            place = _Place(image, tuple(cells.start for cells in region), shape_of(region))
            for value, cells in _draw_in(label_map, region, rng):
                drawn.setdefault(value, {})[place] = cells
        _check_count(len(drawn))
    labels = sorted(drawn)
    if len(labels) < 2:
        found = f"only one class, {labels[0]}" if labels else "no labelled pixel"
        raise ValueError(
            f"The label maps hold {found}, but at least two classes are needed. Label some "
            "background too, or pass unlabeled=None if the remaining pixels are the background."
        )

    places = sorted(_choose_places(drawn, rng))
    parts: list[tuple[_Place, int, IntArray]] = []
    for k, label in enumerate(labels):
        own = {place: drawn[label][place] for place in places if place in drawn[label]}
        total = sum(map(len, own.values()))
        for place, cells in own.items():
            cells = _at_most(math.ceil(len(cells) * _MAX_CLASS_PIXELS / total), cells, rng)
            is_lone = total < _MIN_CLASS_PIXELS
            parts.append((place, k, _dab(cells, place.shape) if is_lone else cells))
    area = sum(math.prod(place.shape) for place in places)
    n_unlabelled = np.clip(area // _AREA_PER_UNLABELLED, _MIN_UNLABELLED, _MAX_UNLABELLED)
    for place in places:
        size = math.prod(place.shape)
        count = math.ceil(n_unlabelled * size / area)
        parts.append((place, UNLABELLED, rng.integers(size, size=count)))

    by_image: dict[int, list[Marks]] = {}
    for place, k, cells in parts:
        pixels = np.array(np.unravel_index(cells, place.shape)) + np.array(place.start)[:, None]
        by_image.setdefault(place.image, []).append(Marks(pixels, np.full(len(cells), k)))
    marks = {image: Marks(*map(np.hstack, zip(*by_image[image]))) for image in sorted(by_image)}
    return np.array(labels, np.result_type(*dtypes)), marks
