"""The map from stored values to intensities near 0 to 1, which the embeddings need."""

from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

import numpy as np

from skl2emg._compute import Array, FloatArray
from skl2emg._io._outliers import SPECK_REACH, find_fill, is_noise, without_specks
from skl2emg._io._pixels import Pixels, Region, both, filled, whole, widened
from skl2emg._io._samples import full_scale, scaled
from skl2emg._io._sources import Source

_UINT8 = np.dtype(np.uint8)
_UINT16 = np.dtype(np.uint16)
_N_PROBES = 2**14
# Ordinary pictures have intensities in these bounds, and some above the least brightness.
LOWEST = -0.5
HIGHEST = 1.5
LEAST_BRIGHTNESS = 0.25
# A typical value this many ranges outside the learned one is in other units.
_MAX_EXCESS = 16
# So is one this many times the brightest in the training images.
_MAX_GAIN = 4
# A picture has been centred if a tenth of it is below this, and none was in training.
_MAX_UNDERSHOOT = -0.25
# Standardised pictures lie within this many deviations of zero.
_MAX_DEVIATIONS = 4
# 16 bits that hold an 8-bit picture are multiples of this.
_BYTE_TO_WORD = 257
_MIN_LEVELS = 16
# Measurements whose range ends between these may well be saved in 8 bits as they are.
_EIGHT_BIT_TOPS = (16, 512)
# Cameras and satellites put up to this many bits into a 16-bit type.
_MAX_SENSOR_BITS = 14
_SENSOR_LIMITS = [2**bits - 1 for bits in (10, 12, _MAX_SENSOR_BITS)]


@cache
def _name_of(dtype: np.dtype) -> str:
    return dtype.name  # NumPy takes as long for this as for checking a small image.


def probe(pixels: Pixels) -> Array:
    """Return an even sample of the valid values."""
    height, width = pixels.values.shape[:2]
    step = int((height * width / _N_PROBES) ** 0.5) | 1
    some = pixels.values[::step, ::step]
    return (some if pixels.valid is None else some[pixels.valid[::step, ::step]]).ravel()


def is_whole(values: FloatArray, tolerance: float = 1e-3) -> bool:
    """Tell whether all the values are whole numbers."""
    # A few values mostly settle it.
    samples = (values[:: max(1, len(values) // 16)], values)
    return all(np.abs(some - np.rint(some)).max() < tolerance for some in samples)


def _level(ordered: FloatArray, share: float) -> float:
    """Return a quantile of sorted values."""
    return float(ordered[round(share * (len(ordered) - 1))])


def is_from_bytes(values: FloatArray) -> bool:
    """Tell whether values are 8-bit levels that were stretched to 16 bits."""
    # A few levels, such as black and saturated, may be such multiples by chance.
    return is_whole(values / _BYTE_TO_WORD) and len(np.unique(np.rint(values))) > _MIN_LEVELS


def declared_white(source: Source) -> int:
    """Return white for a file that says that it uses only some of its 16 bits, or else 0."""
    keeps_values = source.header.dtype == np.uint16 and not source.layout.stretch
    return (source.layout.white or 0) if keeps_values else 0


def without_fill(pixels: Pixels, source: Source) -> tuple[Pixels, float, float]:
    """Refuse a fill that nothing declares. Return the pixels, and their two extremes."""
    low = pixels.values.min().item()
    high = pixels.values.max().item()
    fill = find_fill(pixels, low, high)
    if fill is None:
        return pixels, low, high
    if any(np.isclose(fill, value) for _, value in source.layout.no_data):
        # It is declared, but only some of a pixel's bands have it, so GDAL counts that as data.
        valid = both(pixels.valid, (pixels.values != fill).all(axis=2))
        return without_fill(filled(Pixels(pixels.values, valid)), source)
    raise ValueError(
        f"{source.name} holds the value {source.header.dtype.type(fill)!s}, far from all its "
        "others, which seems to mark missing data. Declare it, with NaN, np.ma.masked_equal or a "
        "TIFF's no-data tag. If it is a measurement, set intensity_range."
    )


@dataclass(frozen=True)
class Units:
    """``(value / white - offset) / scale``, and what else ``fit`` saw of the images' values.

    White is 1 if the range is ``stated``. Otherwise it is the maximum of an 8- or 16-bit type.
    Pictures may come in any type, and have that type's white. Anything else is a measurement,
    whose numbers mean the same in every type.

    The fields are coarse, so that different folds get the same ones and share a cache.
    """

    offset: float = 0.0
    scale: float = 1.0
    stated: bool = False
    dtype: str = ""
    """The type that the range was learned from. Releases up to 0.2.0 did not save it."""
    pictures: bool = False
    """Whether the training images were pictures, from black to their type's white."""
    takes_eight_bit: bool = True
    """Whether 8-bit images are display-ready pictures, whatever the offset and the scale."""
    peak: float = 1.0
    """A power of two that no training intensity exceeded."""
    outgrown: float = 0.0
    """The greater of the whites 1 and 255 that all training images far exceeded, or else 0."""
    from_bytes: bool = False
    """Whether the training values were those of 8-bit pictures in 16 bits."""
    signed: bool = False
    """Whether training intensities were negative."""
    textured: bool = False
    """Whether the training images were more than noise. If not, specks may be their subject."""
    ceiling: float = HIGHEST
    """The intensity above which a lone pixel is a hot one."""

    def seen(self) -> dict[str, Any]:
        """Return the fields after the first three, as plain state for a step to store."""
        return dict(list(asdict(self).items())[3:])

    def line(self, dtype: np.dtype) -> tuple[float, float]:
        """Return the value of a type that becomes 0, and the span that becomes 1."""
        if self.stated:
            return self.offset, self.scale
        if dtype == _UINT8 and self.takes_eight_bit:
            return 0.0, 255.0
        if self.dtype and not self.pictures:
            white = full_scale(np.dtype(self.dtype))
        elif self.offset + self.scale > _MAX_GAIN:
            white = 1.0  # Counts. Older releases read even a 16-bit PGM as such.
        else:
            white = full_scale(dtype)
        return self.offset * white, self.scale * white

    def apply(self, values: Array) -> FloatArray:
        """Return C-ordered float32 intensities, for NumPy or CuPy values of any shape."""
        zero, span = self.line(values.dtype)
        # Where float32 holds both numbers exactly, its quotient is as good as float64's.
        fits = values.dtype.itemsize <= 2 or values.dtype == np.float32
        if fits and zero == 0 and 1 <= span <= 2**24 and span.is_integer():
            intensities = values.astype(np.float32, order="C")
            if span != 1:
                intensities /= span
            return intensities
        # The offset goes first, in float64, to keep the digits.
        intensities = values.astype(np.float64, order="C")
        if zero:
            intensities -= zero
        intensities *= 1 / span
        return intensities.astype(np.float32)

    def read(self, source: Source, region: Region | None = None) -> Pixels:
        """Read an image or a region, in its own type, ready for `apply`.

        Hot pixels are mended. An image in other units, or with an undeclared fill, is refused.
        """
        if self.stated or (self.takes_eight_bit and source.header.dtype == _UINT8):
            return source.read(region)
        if region is None or region == whole(source.header.shape):
            pixels, low, high = self._cleaned(source.read(), source)
            gain = 1.0 if self._is_plain(source, low, high) else self._gain(source, [pixels])
        else:
            # A region may be darker or brighter than any whole image.
            if self not in source.verdicts:
                parts = [self._cleaned(part, source)[0] for part in source.excerpts()]
                source.verdicts[self] = self._gain(source, parts)
            gain = source.verdicts[self]
            around, inner = widened(region, SPECK_REACH, source.header.shape)
            pixels = self._cleaned(source.read(around), source)[0].within(inner)
        return pixels if gain == 1 else Pixels(scaled(pixels.values, gain), pixels.valid)

    def _cleaned(self, pixels: Pixels, source: Source) -> tuple[Pixels, float, float]:
        """Return the pixels without specks, and the extremes of their intensities with them."""
        if not self.dtype:
            return pixels, -np.inf, np.inf
        pixels, low, high = without_fill(pixels, source)
        zero, span = self.line(source.header.dtype)
        floor = zero + (1 - self.ceiling) * span
        ceiling = zero + self.ceiling * span
        if self.textured and (low < floor or high > ceiling):
            suspects = (pixels.values < floor) | (pixels.values > ceiling)
            pixels = without_specks(pixels, suspects, jump=span)
        # A sensor's hot pixels may also be stuck at the top of its own range, such as 1,023.
        saturated = round(span) - 1
        is_sensor = zero == 0 and saturated in _SENSOR_LIMITS and not self.takes_eight_bit
        if self.textured and is_sensor and high >= saturated:
            pixels = without_specks(pixels, pixels.values == saturated, jump=span / 4)
        return pixels, (low - zero) / span, (high - zero) / span

    def _is_plain(self, source: Source, low: float, high: float) -> bool:
        """Tell from its type and its extreme intensities that an image needs no closer look."""
        in_range = low >= _MAX_UNDERSHOOT and LEAST_BRIGHTNESS < high <= HIGHEST
        dtype = source.header.dtype
        same_type = _name_of(dtype) == self.dtype or (self.pictures and dtype.kind == "f")
        return in_range and same_type and not declared_white(source)

    def _gain(self, source: Source, parts: list[Pixels]) -> float:
        """Return the factor that brings an image to these units, or refuse it."""
        # The methods below take these values, which are sorted.
        values = np.sort(np.concatenate([probe(part) for part in parts]).astype(float))
        if not values.any():  # Black is black in any units.
            return 1.0
        dtype = source.header.dtype
        if self.pictures and declared_white(source):
            return full_scale(dtype) / declared_white(source)
        gain = 1.0
        if self.dtype and not self.pictures and dtype in (np.float32, np.float64):
            white = full_scale(np.dtype(self.dtype))
            gain = white if _was_divided_by(values, white) else 1.0
        if self._differs(values * gain, dtype, parts):
            raise self._refusal(source, values)
        return gain

    def _differs(self, values: FloatArray, dtype: np.dtype, parts: list[Pixels]) -> bool:
        """Tell whether an image's values are in other units than the training images'."""
        zero, span = self.line(dtype)
        typical = _level(values, 0.5)
        if abs(typical - zero) > _MAX_EXCESS * span:
            return True
        if not self.dtype:
            return False
        is_flat = values[0] == values[-1]
        if typical > _MAX_GAIN * max(abs(zero), zero + self.peak * span) and not is_flat:
            return True
        if self.pictures and self._is_no_picture(values, dtype, parts):
            return True
        if not self.pictures and self._is_no_measurement(values, dtype):
            return True
        # What remains is a much smaller unit, which only a dark frame of noise resembles.
        not_stretched = self.from_bytes and _MIN_LEVELS <= values[-1] <= 255
        if not (not_stretched or _in_smaller_unit(values, self.outgrown, self.signed)):
            return False
        return not (self.textured and all(map(is_noise, parts)))

    def _is_no_picture(self, values: FloatArray, dtype: np.dtype, parts: list[Pixels]) -> bool:
        """Tell whether values contradict their type's white, for a model of pictures."""
        white = full_scale(dtype)
        same_white = white == full_scale(np.dtype(self.dtype))
        if _level(values, 0.1) < _MAX_UNDERSHOOT * white and not self.signed:
            return True
        if white > 1:
            # Fewer bits that are held in 16 would be read as a dark picture.
            brightest = max(part.values.max() for part in parts)
            is_dark = dtype.itemsize == 2 and brightest < 2**_MAX_SENSOR_BITS
            return is_dark and not same_white and not is_whole(values / _BYTE_TO_WORD)
        bright = _level(values, 0.95)
        if same_white:
            in_counts = _level(values, 0.99) > HIGHEST * self.peak and is_whole(values)
            return in_counts or bright > _MAX_EXCESS * self.peak
        # Nothing but black would be left of a picture below half an 8-bit level.
        if np.abs(values).max() < 0.5 / 255:
            return not all(map(is_noise, parts))
        return bright > HIGHEST or (values.max() > HIGHEST and is_whole(values))

    def _is_no_measurement(self, values: FloatArray, dtype: np.dtype) -> bool:
        """Tell whether values are an 8-bit picture's, which was stretched by an unknown factor."""
        zero, span = self.line(dtype)
        least_top, greatest_top = _EIGHT_BIT_TOPS
        if dtype == _UINT8:
            return not least_top <= zero + span <= greatest_top
        if values[-1] <= 1:
            return zero + span >= least_top and is_from_bytes(values * full_scale(_UINT16))
        return not self.from_bytes and is_from_bytes(values)

    def _refusal(self, source: Source, values: FloatArray) -> ValueError:
        trained = np.dtype(self.dtype or source.header.dtype)
        zero, span = self.line(trained)
        kind = f"{self.dtype} " if self.dtype else ""
        return ValueError(
            f"{source.name} is {source.header.dtype} with values from {values.min():.6g} to "
            f"{values.max():.6g}, but the training images were {kind}in units from {zero:.6g} to "
            f"{zero + span:.6g}. Convert it to their type and units, or set intensity_range."
        )


def _was_divided_by(values: FloatArray, white: float) -> bool:
    """Tell whether values are integers over their type's white, as ``img_as_float`` gives them."""
    is_fraction = np.abs(values).max() <= 1 and not is_whole(values, 1e-9)
    # The rounding of float32 leaves 65,535 times such a value this near to the integer.
    return bool(is_fraction and is_whole(values * white, 0.01))


def _in_smaller_unit(values: FloatArray, outgrown: float, signed: bool) -> bool:
    """Tell whether sorted values have a customary range that all training images far exceeded."""
    low = _level(values, 0.01)
    high = _level(values, 0.99)
    if values[0] == values[-1] or not outgrown:
        return False
    # An 8-bit picture uses much of its range, unlike a dark frame above a camera's offset.
    if values.max() <= 255 and 0 <= low < high / 2 and high - low >= 255 / 4:
        return outgrown == 255
    if is_whole(values, 1e-9):
        return False
    standardised = -_MAX_DEVIATIONS <= low < 0 and high <= _MAX_DEVIATIONS and not signed
    return standardised or LOWEST <= low <= high <= HIGHEST
