"""Where in an image a linear model on Fisher vectors finds its evidence.

Each entry of a Fisher vector is a sum over descriptors, times a factor that its normalisations
give it. With those factors held at their values for this image, the score is exactly a sum over
descriptors. Each descriptor's term is then spread over its patch.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from skl2emg._compute import FloatArray, IntArray
from skl2emg._encoding._fisher import FisherCoder
from skl2emg._encoding._pooling import Codes, RegionStatistics
from skl2emg._encoding._pyramid import Pyramid
from skl2emg._engine import Block, Description, Executor, MappedCells, Stage, extend
from skl2emg._io import Region

# A term is spread by a Gaussian whose sigma is this share of its patch's side.
_SIGMA_PER_EXTENT = 1 / 3


def _coefficients(
    coder: FisherCoder, pyramid: Pyramid, statistics: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return what the sums of d, d^2 and 1 add to the score, as (3, n_parts, n_components, n)."""
    regions = list(statistics[:, None])
    gradients = coder.gradients(regions)[0]
    terms = (weights * coder.finish(regions)[0]).reshape(gradients.shape)
    slopes = np.divide(terms, gradients, out=np.zeros_like(terms), where=gradients != 0)
    by_part = np.zeros((pyramid.n_parts, coder.length))
    for parts, slope in zip(pyramid.regions(), slopes):
        by_part[parts] += slope
    of_u, of_v = by_part.reshape(-1, 2, *coder.model.means.shape).swapaxes(0, 1)
    return np.array([of_u, of_v, of_v]) * coder.factors[:, None]


@dataclass(frozen=True, eq=False)
class _Terms(Stage):
    """What each descriptor adds to the score."""

    coder: FisherCoder
    pyramid: Pyramid
    coefficients: FloatArray

    def describe(self, source: Description) -> Description:
        return source.with_features(1)

    def _of_points(self, points: FloatArray, part: int) -> FloatArray:
        """Return the terms of (n_images, n_points, n) projected descriptors of one part."""
        means = self.coder.model.means
        first, second, third = self.coefficients[:, part]
        # Expand first d + second d^2 + third, for d = x - mean, in powers of x.
        constant = third.sum(axis=1) + np.vecdot(second * means - first, means)
        x = points.astype(float)
        by_component = x @ (first - 2 * second * means).T + x**2 @ second.T + constant
        return np.vecdot(self.coder.model.posteriors(points), by_component)

    def stream(self, source: Block, region: Region, picks: IntArray | None) -> Iterator[FloatArray]:
        parts = self.pyramid.parts_of(source.description, region).ravel()
        parts = parts if picks is None else parts[picks]
        first = 0
        for batch in source.batches(picks):
            points = source.device.download(self.coder.projection(batch.transpose(1, 2, 0)))
            own_parts = parts[first : first + batch.shape[2]]
            first += batch.shape[2]
            terms = np.empty(points.shape[:2])
            for part in np.unique(own_parts):
                terms[:, own_parts == part] = self._of_points(points[:, own_parts == part], part)
            yield source.device.xp.asarray(terms[None])


def spread_over_image(terms: MappedCells, image_shape: tuple[int, ...]) -> FloatArray:
    """Spread one number for each cell over the cell's patch, and keep the sum of all."""
    total = np.zeros(image_shape)
    for grid, values in zip(terms.grids, terms.levels()):
        points = np.zeros(image_shape)
        np.add.at(points, np.ix_(*grid.nearest_pixels(image_shape)), values[..., 0])
        sigma = _SIGMA_PER_EXTENT * grid.extent
        total += cv2.GaussianBlur(points, (0, 0), sigma, borderType=cv2.BORDER_REFLECT)
    return total


def fisher_evidence(codes: Codes, pyramid: Pyramid, weights: FloatArray) -> FloatArray:
    """Return a map of the image that sums to ``weights`` times its pooled Fisher vector."""
    coder = codes.coder
    assert isinstance(coder, FisherCoder)
    executor = Executor(**codes.run_settings)
    [statistics] = executor.reduce([codes.descriptors], RegionStatistics(coder, pyramid))
    stage = _Terms(coder, pyramid, _coefficients(coder, pyramid, statistics, weights))
    [terms] = executor.map(extend([codes.descriptors], (stage,)), np.float64, fill=0)
    return spread_over_image(terms, codes.descriptors.source.header.shape)
