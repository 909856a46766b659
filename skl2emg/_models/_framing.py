"""Which part of an image a preset looks at, and at what size."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from skl2emg._compute import Array, BoolArray
from skl2emg._io import Region, Source, whole

# Sets of smaller images are enlarged to this shorter side, so that every scale has patches.
_MIN_TYPICAL_SIDE = 96
# A field is measured whole up to this many times the largest area that max_side allows.
_MAX_FIELD = 4
# A larger one is sampled by this many windows, which add up to that area.
_N_WINDOWS = 9
# Every feature set measures an image at this scale or a larger one, among others.
_LEAST_FIRST_SCALE = 0.5
# A square of this many patches across, with this share of valid pixels, holds a valid patch.
_SAFE_PATCHES = 4 / 3
_SAFE_COVER = 0.7
# A first look for such a square moves it by this part of its side at a time.
_GLANCES_PER_SIDE = 4


class Frame(NamedTuple):
    """What is measured of one image."""

    windows: list[Source]
    """The box around its valid pixels, or a few parts of a huge one."""
    regions: list[Region]
    """Where the windows lie in that box."""
    is_grey: bool = False
    least_scale: float = 0.0
    """No view shrinks it further, because a thin mask would be left without a valid patch."""


@dataclass(frozen=True)
class Framing:
    """How images are brought to the size at which a model was fitted.

    An image is first shrunk to ``max_side``, and then resized by ``zoom``. The models' first steps
    do both.
    """

    zoom: float
    max_side: int | None
    max_area: int | None
    """An image with more pixels is sampled by windows."""
    patch_size: int
    """The largest patch, which must fit into the resized image."""

    def resized(self, shape: tuple[int, ...]) -> tuple[float, ...]:
        """Return the shape that an image is measured at."""
        shrink = min(1.0, (self.max_side or math.inf) / max(shape))
        return tuple(length * shrink * self.zoom for length in shape)

    def frame(self, box: Source, *, find_grey: bool) -> Frame:
        """Check an image that is already cropped to its valid pixels, and choose its windows."""
        self.check_size(box)
        regions = [whole(box.header.shape)]
        if self.max_area is not None and math.prod(box.header.shape) > self.max_area:
            regions = _lattice(box.header.shape, self.max_area)
        if box.header.may_lack_data:
            regions, least_scale = _choose_by_data(box, regions, self.patch_size)
        else:
            regions = _spread_out(regions)
            least_scale = 0.0
        windows = [box.cropped(region) for region in regions]
        return Frame(windows, regions, find_grey and box.is_grey(), least_scale)

    def check_size(self, box: Source) -> None:
        """Refuse an image that is too small for a patch."""
        shape = box.header.shape
        # The steps enlarge an image by the zoom, but never shrink it below a patch.
        factor = max(1.0, min(self.resized(shape)) / min(shape))
        enlarged = math.ceil(round(self.patch_size / (factor * _LEAST_FIRST_SCALE), 6))
        least_side = min(self.patch_size, enlarged)
        if min(shape) < least_side:
            where = " where it holds data" if box.header.may_lack_data else ""
            raise ValueError(
                f"{box.name} is {shape[0]}x{shape[1]}{where}; this model needs at least "
                f"{least_side}x{least_side}."
            )


def keep_magnification(boxes: Sequence[Source], max_side: int | None, patch_size: int) -> Framing:
    """Learn one factor for all images: that which brings the median one within ``max_side``."""
    if max_side is None:
        return Framing(1.0, None, None, patch_size)
    longest_side = float(np.median([max(box.header.shape) for box in boxes]))
    zoom = min(1.0, max_side / longest_side)
    return Framing(zoom, None, round(_MAX_FIELD * (max_side / zoom) ** 2), patch_size)


def keep_field_of_view(boxes: Sequence[Source], max_side: int | None, patch_size: int) -> Framing:
    """Learn a size that no image exceeds: the largest training image's, within ``max_side``."""
    shapes = np.array([box.header.shape for box in boxes])
    zoom = max(1.0, _MIN_TYPICAL_SIDE / float(np.median(shapes.min(axis=1))))
    longest_side = int(shapes.max())
    if max_side is not None:
        longest_side = min(longest_side, math.ceil(max_side / zoom))
    return Framing(zoom, longest_side, None, patch_size)


def _has_safe_square(totals: Array, side: int, step: int) -> bool:
    """Tell whether a square is nearly full of data, of those that lie ``step`` apart."""
    rows = totals[side::step] - totals[:-side:step]
    counts = rows[:, side::step] - rows[:, :-side:step]
    return bool(counts.max() >= _SAFE_COVER * side**2)


def _least_scale(valid: BoolArray, patch_size: int) -> float:
    """Return how far a masked image can be shrunk, in steps of half an octave. 0 is no limit."""
    # Of shape (height + 1, width + 1): the valid pixels above and to the left of each corner.
    totals = cv2.integral(valid.astype(np.uint8))
    for n_steps in itertools.count(1):
        side = round(_SAFE_PATCHES * patch_size * 2 ** (n_steps / 2))
        clipped = min(side, *valid.shape)
        # A few squares mostly settle it.
        steps = (math.ceil(clipped / _GLANCES_PER_SIDE), 1)
        if not any(_has_safe_square(totals, clipped, step) for step in steps):
            return 2 ** (-(n_steps - 1) / 2)
        if clipped < side:
            break
    return 0.0


def _window_starts(length: int, side: int) -> list[int]:
    """Return the starts of the fewest windows that cover an axis."""
    return np.linspace(0, length - side, math.ceil(length / side)).astype(int).tolist()


def _lattice(shape: tuple[int, ...], max_area: int) -> list[Region]:
    """Return windows that cover a huge field."""
    side = math.isqrt(max_area // _N_WINDOWS)
    height, width = shape
    n_rows = min(side, height)
    n_columns = min(side, width)
    return [
        (slice(top, top + n_rows), slice(left, left + n_columns))
        for top in _window_starts(height, n_rows)
        for left in _window_starts(width, n_columns)
    ]


def _spread_out(regions: list[Region]) -> list[Region]:
    """Return one window from each ninth of a list. Even steps could put them all in one column."""
    if len(regions) <= _N_WINDOWS:
        return regions
    rng = np.random.default_rng(0)
    strata = np.array_split(np.arange(len(regions)), _N_WINDOWS)
    return [regions[rng.choice(stratum)] for stratum in strata]


def _choose_by_data(
    box: Source, regions: list[Region], patch_size: int
) -> tuple[list[Region], float]:
    """Return a few of the windows that are fullest of data, and their `Frame.least_scale`."""
    # A huge image is held whole only if its format leaves no choice.
    all_pixels = None if box.reads_regions else box.unfilled(None)

    def valid_in(region: Region) -> BoolArray | None:
        return (box.unfilled(region) if all_pixels is None else all_pixels.within(region)).valid

    if len(regions) > 1:
        shares = [1.0 if valid is None else valid.mean() for valid in map(valid_in, regions)]
        least_share = max(shares) / 2
        regions = _spread_out([one for one, share in zip(regions, shares) if share >= least_share])
    masks = [valid for valid in map(valid_in, regions) if valid is not None]
    return regions, max((_least_scale(valid, patch_size) for valid in masks), default=0.0)
