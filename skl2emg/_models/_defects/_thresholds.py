"""Scores and thresholds, from the maps of held-out good images.

An image scores the peak of its map. Peaks follow Gumbel's law, by which the peak of a k times
larger area is higher by ``slope * log(k)``, and a k times rarer peak is higher by as much. The
first takes an image's size out of its score. The second reaches rates that few images cannot show.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage, stats

from skl2emg._compute import BoolArray, FloatArray, IntArray
from skl2emg._models._defects._maps import CellMap

# The pixel threshold leaves at most this share of a good image's pixels above it.
_PIXEL_RATE = 0.01
# In cells: the peaks of blocks this large are nearly independent.
_BLOCK_SIDE = 12
# The slope comes from the highest quarter of the blocks, but from no more than this.
_MAX_TAIL_BLOCKS = 20
# The slope within an image is 0.25 to 0.4 on most parts. This serves where it is too small to tell.
_USUAL_SLOPE = 0.3
# Across images it is 0.35 to 0.6. A few images that happen to agree must not suggest less. Where
# one image shows more, that comes from its edges, which do not grow with its area.
_SLOPE_ACROSS_IMAGES = 0.5
# A Gumbel distribution's standard deviation over its slope.
_DEVIATION_PER_SLOPE = math.pi / math.sqrt(6)
# With fewer images than this, none can be told to be unlike the rest.
_MIN_IMAGES_TO_SCREEN = 8
# By Gumbel's law, one good image in 250 lies this many robust deviations above the median.
_OUTLIER_DEVIATIONS = 4.5
_MAX_OUTLIER_SHARE = 0.25


class Summary(NamedTuple):
    """What is kept of one held-out map."""

    peak: float
    n_cells: float
    slope: float
    pixel_level: float


def peak_of(anomalies: CellMap) -> tuple[float, int]:
    """Return a map's highest value, and the number of cells that it is the highest of."""
    peak = anomalies.values.max(initial=0, where=anomalies.valid)
    return float(peak), int(np.count_nonzero(anomalies.valid))


def summarize(anomalies: CellMap) -> Summary:
    """Measure the upper tail of a good image's map."""
    peaks = np.where(anomalies.valid, anomalies.values, -np.inf)
    for axis, length in enumerate(peaks.shape):
        peaks = np.maximum.reduceat(peaks, range(0, length, _BLOCK_SIDE), axis)
    peaks = -np.sort(-peaks[np.isfinite(peaks)])
    n_tail = min(len(peaks) // 4, _MAX_TAIL_BLOCKS)
    # In an exponential tail, the mean excess over any level is the slope.
    slope = peaks[:n_tail].mean() - peaks[n_tail] if n_tail else _USUAL_SLOPE
    pixel_level = np.quantile(anomalies.values[anomalies.valid], 1 - _PIXEL_RATE)
    return Summary(*peak_of(anomalies), float(slope), float(pixel_level))


def upper_limit(values: FloatArray, groups: IntArray, rate: float, slope: float) -> float:
    """Return what a value from a new group exceeds with a chance of at most ``rate``.

    This is the conformal quantile, with an equal weight for each group and for the new one. With n
    groups it exists only for rates from 1 / (n + 1) up. For a lower rate, the highest value is
    raised by Gumbel's law.
    """
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    # The weight that may lie above the limit, of which the new group takes 1.
    allowed = rate * (len(sizes) + 1)
    if allowed < 1:
        return float(values.max() - slope * math.log(allowed))
    descending = np.argsort(-values)
    weight_above = np.cumsum(1 / sizes[numbers[descending]])
    # The margin keeps 0.05 * 20 from being less than 1.
    n_above = int(np.searchsorted(weight_above, allowed - 1 + 1e-9))
    return float(values[descending[min(n_above, len(values) - 1)]])


class Thresholds(NamedTuple):
    """How maps are judged."""

    image: float
    pixel: float
    usual_n_cells: float
    most_n_cells: float
    slope: float

    def allowance(self, n_cells: FloatArray | float) -> FloatArray:
        """Return how much higher a good map of this size peaks than one of the usual size."""
        # Beyond the largest training image, a surface varies along its length as images do.
        beyond = np.maximum(np.log(n_cells / self.most_n_cells), 0)
        within = np.log(n_cells / self.usual_n_cells) - beyond
        return self.slope * within + _SLOPE_ACROSS_IMAGES * beyond

    def score(self, anomalies: CellMap) -> float:
        """Return how strange an image is, whatever its size."""
        peak, n_cells = peak_of(anomalies)
        return peak - float(self.allowance(n_cells))

    def scores(self, summaries: FloatArray) -> FloatArray:
        """Return the `score` of each map, from (n_images, 4) summaries."""
        peaks, n_cells, _, _ = summaries.T
        return peaks - self.allowance(n_cells)

    def defects(self, anomalies: CellMap) -> CellMap:
        """Mark each area above the pixel threshold that would get the image flagged on its own.

        A map blurs, so a strong defect is outlined at half its height.
        """
        _, n_cells = peak_of(anomalies)
        alarm = self.image + float(self.allowance(n_cells))
        areas, n_areas = ndimage.label(anomalies.values > min(self.pixel, alarm))
        alarming = anomalies.valid & (anomalies.values > alarm)
        peaks = np.full(n_areas + 1, np.nan, np.float32)
        np.fmax.at(peaks, areas[alarming], anomalies.values[alarming])
        # Ordinary cells are near 1. An area without an alarm has no outline: nothing exceeds NaN.
        outlines = np.minimum((peaks + 1) / 2, peaks)
        return anomalies._replace(values=anomalies.values >= outlines[areas])


def _sizes_only(summaries: FloatArray) -> Thresholds:
    """Return thresholds that allow for sizes, but flag nothing yet."""
    _, n_cells, slopes, _ = summaries.T
    slope = min(float(np.median(slopes)), _SLOPE_ACROSS_IMAGES)
    return Thresholds(np.inf, np.inf, float(np.median(n_cells)), float(n_cells.max()), slope)


def find_suspects(summaries: FloatArray) -> BoolArray:
    """Tell which held-out images are among the highest scorers, if there are enough to say."""
    if len(summaries) < _MIN_IMAGES_TO_SCREEN:
        return np.zeros(len(summaries), bool)
    scores = _sizes_only(summaries).scores(summaries)
    return scores > np.quantile(scores, 1 - _MAX_OUTLIER_SHARE)


def find_outliers(summaries: FloatArray) -> BoolArray:
    """Tell which held-out images score so far above the rest that they cannot be good."""
    suspects = find_suspects(summaries)
    if not suspects.any():
        return suspects
    sizes = _sizes_only(summaries)
    scores = sizes.scores(summaries)
    # A few images may agree by chance. Peaks vary at least as the blocks of one image imply.
    least = _DEVIATION_PER_SLOPE * sizes.slope
    deviation = max(stats.median_abs_deviation(scores, scale="normal"), least)
    fence = np.median(scores) + _OUTLIER_DEVIATIONS * deviation
    return suspects & (scores > fence)


def learn_thresholds(summaries: FloatArray, groups: IntArray, rate: float) -> Thresholds:
    """Return the thresholds that flag a share ``rate`` of good images."""
    sizes = _sizes_only(summaries)
    scores = sizes.scores(summaries)
    # Images differ among each other too, and then their peaks vary more than one image shows.
    slope = max(float(scores.std()) / _DEVIATION_PER_SLOPE, _SLOPE_ACROSS_IMAGES)
    *_, pixel_levels = summaries.T
    return sizes._replace(
        image=upper_limit(scores, groups, rate, slope),
        pixel=upper_limit(pixel_levels, groups, rate, slope=0.0),
    )
