"""The vocabulary of a Fisher vector: k-means, then EM, as soft as the images need."""

from collections.abc import Callable, Sequence

import numpy as np

from skl2emg._jit import Array
from skl2emg.mixture._diagonal import _MIN_MASS, DiagonalModel, em_step
from skl2emg.mixture._kmeans import Mapper, kmeans, row_chunks

# Even a sharp vocabulary adds this share of the largest variance, as VLFeat's experiments do.
_MIN_VARIANCE_SHARE = 1e-4
# In photographs of scenes under a third of the variance lies between images, and in swatches of
# texture most of it. Softness rises from none to its most between these shares.
_UNIFORM_SHARES, _MAX_SOFTNESS = (0.35, 0.65), 0.8
# One axis alone is widened only if it all but separates the images.
_AXIS_SHARES = (0.7, 0.9)


def _needed_softness(points: Array, sizes: Sequence[int], variances: Array) -> Array:
    """Return a softness for each axis, from the share of its variance that lies between images.

    A Fisher vector has no term for how much each component is used. So where components tell
    images apart by themselves, that knowledge is lost, unless they are wide enough to overlap.
    """
    sums = np.add.reduceat(points, np.r_[0, np.cumsum(sizes)[:-1]], dtype=np.float64)
    between = (sums**2 / np.array(sizes)[:, None]).sum(axis=0) / len(points)
    overall = np.interp(between.sum() / variances.sum(), _UNIFORM_SHARES, [0, _MAX_SOFTNESS])
    return np.maximum(overall, np.interp(between / variances, _AXIS_SHARES, [0, _MAX_SOFTNESS]))


def fit_vocabulary(
    points: Array,
    sizes: Sequence[int],
    n_components: int,
    *,
    softness: float | None,
    max_iter: int,
    tol: float,
    rng: np.random.Generator,
    mapper: Mapper = map,
    upload: Callable[[Array], Array] = np.asarray,
) -> tuple[DiagonalModel, Array]:
    """Fit centred float32 points, of which each image gave ``sizes``. Also return the softness."""
    variances = np.einsum("ij,ij->j", points, points, dtype=np.float64) / len(points)
    floor = _MIN_VARIANCE_SHARE * (variances.max() or 1.0)
    # Half-whitened, k-means does not spend all its centres on the first axis.
    stretch = ((variances + floor) ** -0.25).astype(np.float32)
    centres, labels = kmeans(points * stretch, n_components, rng, 5, 1e-2, mapper)
    centres /= stretch
    counts = np.maximum(np.bincount(labels, minlength=n_components), _MIN_MASS)
    pooled = np.mean((points[::8] - centres[labels[::8]]) ** 2, axis=0, dtype=np.float64)
    start = np.tile(pooled + floor, (n_components, 1))
    model = DiagonalModel(counts / counts.sum(), centres.astype(float), start)
    chunks, previous = [upload(chunk) for chunk in row_chunks(points)], -np.inf
    for _ in range(max_iter):
        model, score = em_step(model, chunks, floor, mapper)
        if abs(score - previous) < tol * points.shape[1]:
            break
        previous = score
    needed = _needed_softness(points, sizes, variances + floor) if softness is None else softness
    widths = needed * np.ones(len(variances))
    # Widening comes last: during EM, it would let a few components swallow the rest.
    return DiagonalModel(model.weights, model.means, model.variances + widths * variances), widths
