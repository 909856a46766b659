"""The mixture of one component, which needs no EM. Most of its time is one matrix product."""

import numpy as np

from skl2emg._compute import FloatArray
from skl2emg._numerics._em import Parameters, to_gaussian


def one_gaussian(points: FloatArray, diagonal: bool, reg_covar: float) -> Parameters:
    """Return the maximum-likelihood Gaussian of (N, n) points, as a mixture."""
    count, n = points.shape
    # Centre first: raw second moments cancel in float32. The sums correct the origin's rounding.
    origin = points.mean(axis=0)
    # Columns of [x - origin, 1]. Descriptors come feature by feature, so nothing is transposed.
    bordered = np.empty((n + 1, count), np.float32)
    np.subtract(points.T, origin[:, None], out=bordered[:n])
    bordered[n] = 1
    sums = (bordered @ bordered.T).astype(float)
    mean = origin.astype(float)
    covariance = np.empty((n, n))
    to_gaussian(sums, bool(diagonal), float(reg_covar), mean, covariance)
    return Parameters(np.ones(1), mean[None], covariance[None])
