"""The bands of a segmenter's images: their number, and their units where those differ."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from skl2emg._compute import FloatArray
from skl2emg._engine import Block, Executor, Item, Stage
from skl2emg._io import Region, Source
from skl2emg._models._segmentation._labels import Marks

# Bands whose deviations differ by more than this are in different units, such as metres and
# reflectance. The largest would drown the others' texture in the grey level.
_MAX_DEVIATION_RATIO = 10
# About the mean and the deviation of a photograph in 0 to 1, which the features are made for.
_USUAL_MEAN = 0.5
_USUAL_DEVIATION = 0.15


def check_bands(sources: Sequence[Source], n_bands: int) -> None:
    """Raise unless all images have some number of bands. Grey and colour may be mixed."""
    for source in sources:
        found = source.for_bands(n_bands).header.n_bands
        if found != n_bands and {found, n_bands} != {1, 3}:
            raise ValueError(
                f"{source.name} has {found} bands, but the training images have {n_bands}. All "
                "images need the same bands."
            )


@dataclass(frozen=True)
class Standardise(Stage):
    """Each band with the usual mean and deviation, from those that it had in training."""

    means: tuple[float, ...]
    deviations: tuple[float, ...]
    """0 for a band that was constant. It stays so."""

    def compute(self, source: Block, region: Region) -> FloatArray:
        xp = source.device.xp
        gains = [deviation and _USUAL_DEVIATION / deviation for deviation in self.deviations]
        values = source.values - xp.asarray(self.means, np.float32).reshape(-1, 1, 1, 1)
        values *= xp.asarray(gains, np.float32).reshape(-1, 1, 1, 1)
        values += _USUAL_MEAN
        return values


def learn_band_units(
    executor: Executor, items: Sequence[Item], marks: Iterable[Marks]
) -> dict[str, tuple[float, ...]] | None:
    """Return the fields of `Standardise`, or None if the bands share their units."""
    headers = [item.source.header for item in items]
    # 8-bit images are made to be looked at, so a band that varies little holds little.
    if all(header.n_bands == 1 or header.dtype == np.uint8 for header in headers):
        return None
    cells = [
        np.unique(np.ravel_multi_index(tuple(own.pixels), header.shape))
        for own, header in zip(marks, headers)
    ]
    sample = np.vstack(executor.sample_at(items, cells)).astype(float)
    sample = sample[~np.isnan(sample[:, 0])]
    varies = (sample != sample[:1]).any(axis=0)
    if not varies.any():
        return None
    deviations = sample.std(axis=0) * varies
    if deviations.max() <= _MAX_DEVIATION_RATIO * deviations[varies].min():
        return None
    return {"means": tuple(sample.mean(axis=0).tolist()), "deviations": tuple(deviations.tolist())}
