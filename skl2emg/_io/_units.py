"""The map from stored values to intensities near 0 to 1, which the embeddings need."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from skl2emg._compute import Array
from skl2emg._io._pixels import Pixels, Region, probe
from skl2emg._io._sources import Source

# Learning decodes images until it has seen this many pixels, and at least two images.
_PIXEL_BUDGET = 2**25
# A typical value this many ranges outside the learned one is in other units.
_MAX_EXCESS = 16


@cache
def full_scale(dtype: np.dtype) -> float:
    """Return white for a type. Wider integers are counts, and have no white."""
    return float(np.iinfo(dtype).max) if dtype.kind in "iu" and dtype.itemsize <= 2 else 1.0


@dataclass(frozen=True)
class Units:
    """``(value / full_scale - offset) / scale``, without the full scale if ``stated``."""

    offset: float = 0.0
    scale: float = 1.0
    stated: bool = False

    def apply(self, pixels: Array) -> Array:
        """Return float32 intensities. The offset goes first, in float64, to keep the digits."""
        white = 1.0 if self.stated else full_scale(pixels.dtype)
        # 8-bit images are always display-ready, whatever else is in the set.
        ready = pixels.dtype == np.uint8 and not self.stated
        offset, scale = (0.0, 1.0) if ready else (self.offset, self.scale)
        values = pixels.astype(np.float64, order="C")
        if offset:
            values -= offset * white
        values *= 1 / (scale * white)
        return values.astype(np.float32)

    def seen(self) -> dict[str, float | str]:
        """Return the fields after the first three, as plain state for a step to store."""
        return {}

    def read(self, source: Source, region: Region | None = None) -> Pixels:
        """Read an image, or a region of it, and refuse one in other units."""
        return self.checked(source.read(region), source.name)

    def checked(self, pixels: Pixels, name: str) -> Pixels:
        """Refuse an image that is plainly in other units than the training images."""
        if self.stated or pixels.values.dtype == np.uint8 or not len(values := probe(pixels)):
            return pixels
        if abs(np.median(self.apply(values))) > _MAX_EXCESS:
            raise ValueError(
                f"{name} has values around {np.median(values):.6g}, far outside those of the "
                "training images. Convert it to their units, or set intensity_range."
            )
        return pixels


def _is_eight_bit(values: Array) -> bool:
    """Tell whether the values are whole numbers from 0 to 255, beyond 0 and 1."""
    whole = np.abs(values - np.rint(values)).max() < 1e-3
    return bool(whole and values.min() >= 0 and 1.5 < values.max() < 255.5)


def learn_units(sources: Sequence[Source], intensity_range: Sequence[float] | None = None) -> Units:
    """Choose an offset and a scale, rounded so that different folds get the same ones."""
    if intensity_range is not None:
        low, high = map(float, intensity_range)
        return Units(low, high - low, True)
    picks = np.unique(np.linspace(0, len(sources) - 1, 32).astype(int))
    deep = [sources[k] for k in picks if sources[k].header.dtype != np.uint8]
    mean_size = sum(int(np.prod(source.header.shape)) for source in deep) / (len(deep) or 1)
    probes = []
    for source in deep[:: max(1, len(deep) // max(2, int(_PIXEL_BUDGET / (mean_size or 1))))]:
        probes.append(probe(source.read()).astype(float) / full_scale(source.header.dtype))
    values = np.concatenate([[], *probes])
    if not len(values) or _is_eight_bit(255 * values):
        return Units()
    low, high = np.quantile(values, [0.001, 0.999])  # Hot pixels do not set the range.
    low, high = (low, high) if low < high else (values.min(), values.max())
    if low >= -0.5 and high <= 1.5 and (high - low > 0.25 or high == low):
        return Units()
    if _is_eight_bit(values) or (low >= -128 and 128 < high <= 256 and low < high / 2):
        return Units(0.0, 255.0)
    if -high / 4 <= low <= high / 2:
        low = 0.0
    scale = 2.0 ** np.ceil(np.log2(high - low or abs(high)))
    return Units(float(np.floor(4 * low / scale) * scale / 4), float(scale))
