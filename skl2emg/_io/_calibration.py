"""Learning the units of a set of images."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skl2emg._compute import FloatArray
from skl2emg._io._outliers import is_noise, without_specks
from skl2emg._io._pixels import Pixels
from skl2emg._io._samples import full_scale
from skl2emg._io._sources import Source
from skl2emg._io._units import (
    HIGHEST,
    LEAST_BRIGHTNESS,
    LOWEST,
    Units,
    declared_white,
    is_from_bytes,
    is_whole,
    probe,
    without_fill,
)

_N_IMAGES = 32
# Learning decodes images until it has seen this many pixels, and at least two images.
_PIXEL_BUDGET = 2**25
# The range is that of all but the rarest values.
_RANGE_QUANTILES = (0.001, 0.999)
# Up to 2% of the pixels may be faulty, and those lie this many ranges beyond the others.
_BULK_QUANTILES = (0.02, 0.98)
_SPECK_DISTANCE = 1.5
_N_BULK_VALUES = 2**12
# A tail that falls tenfold from the 99th percentile to the 99.9th is followed for this many steps.
_TAIL_STEPS = 6
# How many times as bright as a customary white all images must be, for one that is not to be odd.
_MIN_RATIOS = {255.0: 16, 1.0: 8}
# Rounding and resampling leave intensities this far below zero.
_NEARLY_ZERO = -0.05


class _Survey(NamedTuple):
    """What learning keeps of one image, or of one excerpt of a large image."""

    values: FloatArray
    mended: FloatArray
    """The same sample without specks."""
    high: float
    """The greatest value without specks, in the sample or not."""
    is_noise: bool


def _spread(sources: Sequence[Source]) -> list[Source]:
    picks = np.unique(np.linspace(0, len(sources) - 1, _N_IMAGES).astype(int))
    return [sources[k] for k in picks]


def _deep_sample(sources: Sequence[Source]) -> list[Source]:
    """Return a few images of the commonest type of more than 8 bits, if there are any."""
    deep = [source for source in _spread(sources) if source.header.dtype != np.uint8]
    deep = deep or [source for source in sources if source.header.dtype != np.uint8]
    if not deep:
        return []
    whites = Counter(full_scale(source.header.dtype) for source in deep)
    [(white, _)] = whites.most_common(1)
    deep = _spread([source for source in deep if full_scale(source.header.dtype) == white])
    mean_size = np.mean([math.prod(source.header.shape) for source in deep])
    n_images = max(2, int(_PIXEL_BUDGET / mean_size))
    return deep[:: max(1, len(deep) // n_images)]


def _survey(pixels: Pixels, values: FloatArray) -> _Survey:
    # A part of the sample does for this. Its step is odd, so that it meets most bands.
    low, high = np.quantile(values[:: len(values) // _N_BULK_VALUES | 1], _BULK_QUANTILES)
    margin = _SPECK_DISTANCE * (high - low)
    suspects = (pixels.values < low - margin) | (pixels.values > high + margin)
    mended = without_specks(pixels, suspects, jump=margin) if margin else pixels
    sample = values if mended is pixels else probe(mended).astype(float)
    return _Survey(values, sample, float(mended.values.max()), is_noise(pixels))


def _is_eight_bit(values: FloatArray) -> bool:
    """Tell whether the values are whole numbers from 0 to 255, beyond 0 and 1."""
    return bool(values.min() >= 0 and 1.5 < values.max() < 255.5 and is_whole(values))


def _is_ordinary(low: float, high: float) -> bool:
    in_bounds = low >= LOWEST and high <= HIGHEST
    return in_bounds and (high - low > LEAST_BRIGHTNESS or high == low)


def _bounds(values: FloatArray) -> tuple[float, float]:
    low, high = np.quantile(values, _RANGE_QUANTILES)
    return (low, high) if low < high else (values.min(), values.max())


def _offset_and_scale(values: FloatArray) -> tuple[float, float]:
    """Choose a map for values whose white is 1, rounded so that different folds agree."""
    low, high = _bounds(values)
    if _is_eight_bit(255 * values) or _is_ordinary(low, high):
        return 0.0, 1.0
    # An 8-bit picture in a wider type, perhaps resampled or filtered.
    if _is_eight_bit(values) or (low >= -128 and 128 < high <= 256 and low < high / 2):
        return 0.0, 255.0
    # An offset that is small beside the range is not worth removing.
    if -high / 4 <= low <= high / 2:
        low = 0.0
    # The scale is a power of two, and the offset a multiple of a quarter of it.
    scale = 2.0 ** np.ceil(np.log2(high - low or abs(high)))
    return float(np.floor(4 * low / scale) * scale / 4), float(scale)


def _reaches_white(values: FloatArray, white: float) -> bool:
    """Tell a picture in 16 bits from counts, such as reflectance times 10,000."""
    if white == 1 or _is_eight_bit(values * 255 / white):
        return True
    return bool(values.max() > (1 - LEAST_BRIGHTNESS) * white)


def _specks_set_the_range(values: FloatArray, mended: FloatArray, white: float) -> bool:
    # A converted 8-bit picture must give what the original gives, whatever it shows.
    if _is_eight_bit(values) or _is_eight_bit(values * 255 / white):
        return False
    return bool(np.ptp(_bounds(values)) > HIGHEST * np.ptp(_bounds(mended)))


def _outgrown(highs: Sequence[float]) -> float:
    """Return the greatest customary white that these brightest values all far exceed, or 0."""
    # Black frames say nothing of units, and any image from 0 to 1 is the one in doubt.
    dimmest = min((high for high in highs if high > HIGHEST), default=0)
    return max(
        (white for white, ratio in _MIN_RATIOS.items() if dimmest >= ratio * white), default=0.0
    )


def _ceiling(intensities: FloatArray) -> float:
    """Return an intensity that even a long tail, such as radar's speckle, does not reach."""
    common, rare = np.quantile(intensities, [0.99, 0.999])
    return max(HIGHEST, math.floor(2 * (rare + _TAIL_STEPS * (rare - common))) / 2)


def learn_units(sources: Sequence[Source], intensity_range: Sequence[float] | None = None) -> Units:
    """Learn units from a sample of the images, unless a range is stated. No 8-bit image is read."""
    if intensity_range is not None:
        low, high = map(float, intensity_range)
        return Units(low, high - low, stated=True)
    deep = _deep_sample(sources)
    if not deep:
        return Units(dtype="uint8", pictures=True)
    dtype = deep[0].header.dtype
    surveys = []
    for source in deep:
        for excerpt in source.excerpts():
            pixels = without_fill(excerpt, source)[0]
            values = probe(pixels).astype(float)
            if len(values):
                surveys.append(_survey(pixels, values))
    if not surveys:
        return Units(dtype=dtype.name, pictures=True)

    white = full_scale(dtype)
    textured = 2 * sum(survey.is_noise for survey in surveys) <= len(surveys)
    values = np.concatenate([survey.values for survey in surveys])
    mended = values
    if textured and any(survey.mended is not survey.values for survey in surveys):
        mended = np.concatenate([survey.mended for survey in surveys])
        if _specks_set_the_range(values, mended, white):
            values = mended
    offset, scale = _offset_and_scale(values / white)
    pictures = (offset, scale) == (0, 1) and _reaches_white(values, white)
    takes_eight_bit = pictures or any(source.header.dtype == np.uint8 for source in sources)
    # The least white of any file, which is 0 unless all declare theirs.
    declared = min(map(declared_white, deep))
    if declared and _is_ordinary(*_bounds(values / declared)):
        offset = 0.0
        scale = declared / white
        pictures = False
        takes_eight_bit = True

    brightest = (max(survey.high for survey in surveys) / white - offset) / scale
    darkest = (mended.min() / white - offset) / scale
    return Units(
        offset,
        scale,
        dtype=dtype.name,
        pictures=pictures,
        takes_eight_bit=takes_eight_bit,
        peak=2.0 ** math.ceil(math.log2(max(1.0, brightest))),
        outgrown=_outgrown([survey.high for survey in surveys]),
        from_bytes=any(is_from_bytes(survey.values) for survey in surveys),
        signed=bool(darkest < _NEARLY_ZERO),
        textured=textured,
        ceiling=_ceiling((values / white - offset) / scale),
    )
