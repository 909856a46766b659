"""EM for one image's mixture, compiled whole, so that threads never wait for the interpreter.

Points are centred float32. The E-step takes WIDTH of them at a time, and whitens them around each
component's own mean, so that nothing cancels. The M-step sums outer products, of only those
points that the component is responsible for.

Steps change a mixture in place. ``size`` is the number of its leading components still in use.
"""

import math
from typing import NamedTuple

import numpy as np

from skl2emg._compute import (
    WIDTH,
    Column,
    FloatArray,
    IntArray,
    Lanes,
    aligned,
    column,
    helper,
    jit,
    lanes_from,
    loop_helper,
    padded,
    product,
    scratch,
)
from skl2emg._numerics._lane_algebra import cholesky
from skl2emg._numerics._packing import row

# A point with a lower posterior is left out of a component's sums, which saves most of the work.
_MIN_POSTERIOR = 1e-5
# Variances grow by this share, so that float32 sums still give positive definite matrices.
_ROUNDING_RIDGE = 1e-5
# A float32 sum over many more points than this can err by more than the ridge.
_POINTS_PER_PRODUCT = 128
# Fewer points than this say nothing about a component, and it is dropped.
_MIN_MASS = 0.5
# Blocks of points that share each load of the whitener. `_squared_lengths` is written for four.
_N_BLOCKS = 4
# A point's total of relative densities lies in 1 to size, so a product of this many is finite.
_TOTALS_PER_LOGARITHM = 32
# A density this many nats below a point's highest is lost in float32 anyway.
_LEAST_EXPONENT = -32.0


class Parameters(NamedTuple):
    """A mixture of K components in n dimensions, in float64."""

    weights: FloatArray  # (K,)
    means: FloatArray  # (K, n)
    covariances: FloatArray  # (K, n, n), also where they are diagonal

    def take(self, index: IntArray | slice) -> "Parameters":
        """Return some of the components."""
        return Parameters(self.weights[index], self.means[index], self.covariances[index])


class Workspace(NamedTuple):
    """N centred points in both layouts, the form of the covariances, and the steps' buffers."""

    rows: FloatArray  # (N, n)
    columns: FloatArray  # (n, N and padding)
    diagonal: bool
    reg_covar: float
    scores: FloatArray  # (K + 2, N and padding): weighted log-densities, and then posteriors
    offsets: FloatArray  # (N, n + 1)
    products: FloatArray  # (n + 1, n + 1) float32
    sums: FloatArray  # (n + 1, n + 1) float64
    factor: FloatArray  # a packed n x n matrix
    whitener: FloatArray  # (n, n) float32
    lanes: FloatArray  # scratch for _N_BLOCKS blocks of points


def workspace(rows: FloatArray, n_components: int, diagonal: bool, reg_covar: float) -> Workspace:
    """Prepare C-ordered float32 points for mixtures of up to some size."""
    count, n = rows.shape
    columns = aligned((n, padded(count + _N_BLOCKS * WIDTH)), np.float32)
    columns[:, :count] = rows.T
    columns[:, count:] = 0
    return Workspace(
        rows,
        columns,
        # Any other type of number would be compiled for anew.
        bool(diagonal),
        float(reg_covar),
        scores=aligned((n_components + 2, columns.shape[1]), np.float32),
        offsets=np.empty((count, n + 1), np.float32),
        products=np.empty((n + 1, n + 1), np.float32),
        sums=np.empty((n + 1, n + 1)),
        factor=np.empty(row(n)),
        whitener=np.empty((n, n), np.float32),
        lanes=aligned((_N_BLOCKS * n, WIDTH), np.float32),
    )


# The E-step


@loop_helper
def factorise(covariance: FloatArray, factor: FloatArray) -> float:
    """Write the packed Cholesky factor of a matrix, and return half its log-determinant."""
    n = len(covariance)
    for i in range(n):
        target = factor[row(i) :]
        for j in range(i + 1):
            target[j] = covariance[i, j]
    cholesky(factor, n, n)
    half_log_determinant = 0.0
    for i in range(n):
        half_log_determinant += math.log(factor[row(i) + i])
    return half_log_determinant


@loop_helper
def _invert(factor: FloatArray, out: FloatArray) -> None:
    """Invert a packed lower triangular matrix in place, and copy it to a square one's triangle."""
    for i in range(len(out)):
        current = factor[row(i) :]
        for j in range(i):
            entry = 0.0
            place = row(j) + j  # Walks down column j, whose rows above i are already inverted.
            for k in range(j, i):
                entry -= current[np.uintp(k)] * factor[np.uintp(place)]
                place += k + 1
            current[j] = entry / current[i]
            out[i, j] = current[j]
        current[i] = 1 / current[i]
        out[i, i] = current[i]


@helper
def _squared_lengths(points: Column, whitener: FloatArray, diagonal: bool) -> tuple[Lanes, ...]:
    """Whiten four interleaved blocks of centred points, and return their squared lengths."""
    total0 = total1 = total2 = total3 = 0.0
    for i in range(len(whitener)):
        white0 = white1 = white2 = white3 = 0.0
        for j in range(i if diagonal else 0, i + 1):
            entry = whitener[i, j]
            feature = points[_N_BLOCKS * j :]
            white0 += entry * feature[0]
            white1 += entry * feature[1]
            white2 += entry * feature[2]
            white3 += entry * feature[3]
        total0 += white0 * white0
        total1 += white1 * white1
        total2 += white2 * white2
        total3 += white3 * white3
    return total0, total1, total2, total3


@jit
def score(space: Workspace, mixture: Parameters, size: int) -> None:
    """Set the scores to log(weight x density)."""
    count, n = space.rows.shape
    centred = scratch(space.lanes)
    for k in range(size):
        constant = math.log(mixture.weights[k]) - factorise(mixture.covariances[k], space.factor)
        constant -= n * math.log(2 * math.pi) / 2
        _invert(space.factor, space.whitener)
        for first in range(0, count, _N_BLOCKS * WIDTH):
            for block in range(_N_BLOCKS):
                point = column(space.columns, lanes_from(first), block * WIDTH)
                for i in range(n):
                    centred[_N_BLOCKS * i + block] = point[i] - mixture.means[k, i]
            lengths = _squared_lengths(centred, space.whitener, space.diagonal)
            for block in range(_N_BLOCKS):
                scores = column(space.scores, lanes_from(first), block * WIDTH)
                scores[k] = constant - 0.5 * lengths[block]


@helper
def _exp(x: Lanes) -> Lanes:
    """Return exp(x / 64)^64 for x <= 0, by Taylor's series. LLVM's own goes lane by lane."""
    t = max(x, _LEAST_EXPONENT) * (1 / 64)
    y = 1.0 + t * (1.0 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * (1 / 720))))))
    for _ in range(6):
        y *= y
    return y


@loop_helper
def _to_posteriors(space: Workspace, size: int) -> float:
    """Turn the scores into posteriors, and return the mean log-likelihood."""
    count = len(space.rows)
    for first in range(0, count, WIDTH):
        scores = column(space.scores, lanes_from(first), 0)
        top = scores[0]
        for k in range(1, size):
            top = max(top, scores[k])
        total = 0.0
        for k in range(size):
            scores[k] = _exp(scores[k] - top)
            total += scores[k]
        for k in range(size):
            scores[k] /= total
        # The two spare rows keep these. A point's log-likelihood is top + log(total).
        scores[size] = top
        scores[size + 1] = total
    tops = space.scores[size]
    totals = space.scores[size + 1]
    log_likelihood = np.float64(0)
    for first in range(0, count, _TOTALS_PER_LOGARITHM):
        product_of_totals = np.float64(1)
        for point in range(first, min(first + _TOTALS_PER_LOGARITHM, count)):
            log_likelihood += tops[point]
            product_of_totals *= totals[point]
        log_likelihood += math.log(product_of_totals)
    return log_likelihood / count


# The M-step


@loop_helper
def _weighted_offsets(
    points: FloatArray, posteriors: FloatArray, mean: FloatArray, out: FloatArray
) -> int:
    """Write sqrt(posterior) [x - mean, 1] for the points that matter, and return their number."""
    n = len(mean)
    count = 0
    for p in range(len(points)):
        if posteriors[p] > _MIN_POSTERIOR:
            root = np.sqrt(posteriors[p])
            point = points[p]
            target = out[count]
            for i in range(n):
                target[i] = root * (point[i] - mean[i])
            target[n] = root
            count += 1
    return count


@loop_helper
def _sum_products(rows: FloatArray, products: FloatArray, sums: FloatArray) -> None:
    """Write ``rows.T @ rows`` in float64, from float32 products of a few rows at a time."""
    flat_products = products.reshape(sums.size)
    flat_sums = sums.reshape(sums.size)
    for k in range(len(flat_sums)):
        flat_sums[k] = 0.0
    for first in range(0, len(rows), _POINTS_PER_PRODUCT):
        some = rows[first : first + _POINTS_PER_PRODUCT]
        product(some.T, some, products)
        for k in range(len(flat_sums)):
            flat_sums[k] += flat_products[k]


@jit
def to_gaussian(
    sums: FloatArray, diagonal: bool, reg_covar: float, mean: FloatArray, covariance: FloatArray
) -> None:
    """Move a mean, and write the covariance, given the sums of [x - mean, 1] [x - mean, 1]^T.

    Only their lower triangle is read.
    """
    n = len(mean)
    per_point = 1.0 / sums[n, n]
    for i in range(n):
        shift = sums[n, i] * per_point
        for j in range(i + 1):
            entry = (sums[i, j] - shift * sums[n, j]) * per_point
            covariance[i, j] = entry if i == j or not diagonal else 0.0
            covariance[j, i] = covariance[i, j]
        covariance[i, i] += _ROUNDING_RIDGE * sums[i, i] * per_point + reg_covar
        mean[i] += shift


@jit
def maximise(space: Workspace, mixture: Parameters, size: int) -> int:
    """Fit each component to its posteriors, and return how many are left."""
    weights, means, covariances = mixture
    n = space.rows.shape[1]
    # Sums are taken around the previous mean, rounded to float32. The whitener is free to hold it.
    centre = space.whitener[0]
    n_kept = 0
    total_mass = 0.0
    for k in range(size):
        for i in range(n):
            centre[i] = means[k, i]
            means[n_kept, i] = centre[i]
        count = _weighted_offsets(space.rows, space.scores[k], centre, space.offsets)
        _sum_products(space.offsets[:count], space.products, space.sums)
        mass = space.sums[n, n]
        if mass >= _MIN_MASS:
            weights[n_kept] = mass
            mean = means[n_kept]
            to_gaussian(space.sums, space.diagonal, space.reg_covar, mean, covariances[n_kept])
            total_mass += float(mass)
            n_kept += 1
    for k in range(n_kept):
        weights[k] /= total_mass
    return n_kept


@jit
def converge(space: Workspace, mixture: Parameters, max_iter: int, tol: float) -> tuple[int, float]:
    """Run EM until a step gains less than ``tol`` nats a point.

    Returns the number of components that are left, and the last mean log-likelihood.
    """
    size = len(mixture.weights)
    log_likelihood = -np.inf
    for _ in range(max_iter):
        previous = log_likelihood
        score(space, mixture, size)
        log_likelihood = _to_posteriors(space, size)
        size = maximise(space, mixture, size)
        if size == 1 or abs(log_likelihood - previous) < tol:
            break
    return size, log_likelihood
