"""The vocabulary of a Fisher vector: k-means, then EM, as soft as the images need."""

from collections.abc import Callable

import numpy as np

from skl2emg._compute import FloatArray, IntArray
from skl2emg._encoding._diagonal import MIN_MASS, DiagonalModel, em_step
from skl2emg._numerics import Mapper, kmeans, row_chunks

# Even a sharp vocabulary adds these shares of each axis's variance and of the largest. VLFeat's
# 1e-4 of the largest would swamp the late axes of L2EMG, whose first holds most of the variance.
_OWN_SHARE = 1e-3
_LARGEST_SHARE = 1e-7
# In photographs of scenes under a third of the variance lies between images, and in swatches of
# texture most of it. Softness rises from none to its most between these shares.
_UNIFORM_SHARES = (0.35, 0.65)
_MAX_SOFTNESS = 0.8
# One axis alone is widened only if it all but separates the images.
_AXIS_SHARES = (0.7, 0.9)
# With this few descriptors, a component of one image says nothing of another image's spread.
_FEW_PER_COMPONENT = 30
# Components that mix images this well, as a share of chance, memorise none of them.
_WELL_MIXED = 0.9
# k-means only starts EM, so a rough fit will do, and so will a rough spread around it.
_KMEANS_STEPS = 5
_KMEANS_TOLERANCE = 1e-2
_SPREAD_FROM_EVERY = 8


def _needed_softness(points: FloatArray, sizes: IntArray, variances: FloatArray) -> FloatArray:
    """Return a softness for each axis, from the share of its variance that lies between images.

    A Fisher vector has no term for how much each component is used. So where components tell
    images apart by themselves, that knowledge is lost, unless they are wide enough to overlap.
    """
    by_image = np.split(points, np.cumsum(sizes)[:-1])
    sums = np.array([some.sum(axis=0, dtype=np.float64) for some in by_image])
    between = (sums**2 / sizes[:, None]).sum(axis=0) / len(points)
    overall = np.interp(between.sum() / variances.sum(), _UNIFORM_SHARES, [0, _MAX_SOFTNESS])
    by_axis = np.interp(between / variances, _AXIS_SHARES, [0, _MAX_SOFTNESS])
    return np.maximum(overall, by_axis)


def _overfit(labels: IntArray, sizes: IntArray, n_components: int) -> float:
    """Return from 0 to 1 how far the components only memorise a few, small images.

    New images would be wider than such components, and the training images narrower. Their Fisher
    vectors would then point opposite ways, and a classifier do worse than chance.
    """
    if len(sizes) == 1:
        return 0.0
    images = np.repeat(np.arange(len(sizes)), sizes)
    counts = np.bincount(images * n_components + labels, minlength=len(sizes) * n_components)
    counts = counts.reshape(len(sizes), n_components)
    totals = counts.sum(axis=0)
    # The descriptors whose random partner in their component is from another image.
    strangers = (counts * (totals - counts) / np.maximum(totals - 1, 1)).sum()
    by_chance = sizes @ (len(labels) - sizes) / len(labels)
    privacy = np.interp(strangers / by_chance, [0, _WELL_MIXED], [1, 0])
    scarcity = min(_FEW_PER_COMPONENT * n_components / len(labels), 1)
    return privacy * scarcity**2


def _start(
    points: FloatArray,
    variances: FloatArray,
    floor: FloatArray,
    n_components: int,
    rng: np.random.Generator,
    mapper: Mapper,
) -> tuple[DiagonalModel, IntArray]:
    """Return a mixture of k-means' clusters, all with one spread, and each point's cluster."""
    # Half-whitened, k-means does not spend all its centres on the first axis.
    stretch = ((variances + floor) ** -0.25).astype(np.float32)
    centres, labels = kmeans(
        points * stretch, n_components, rng, _KMEANS_STEPS, _KMEANS_TOLERANCE, mapper
    )
    centres /= stretch
    counts = np.maximum(np.bincount(labels, minlength=n_components), MIN_MASS)
    some = slice(None, None, _SPREAD_FROM_EVERY)
    spread = np.mean((points[some] - centres[labels[some]]) ** 2, axis=0, dtype=np.float64)
    spreads = np.tile(spread + floor, (n_components, 1))
    return DiagonalModel(counts / counts.sum(), centres.astype(float), spreads), labels


def fit_vocabulary(
    points: FloatArray,
    sizes: IntArray,
    n_components: int,
    *,
    softness: float | None,
    max_iter: int,
    tol: float,
    rng: np.random.Generator,
    mapper: Mapper = map,
    upload: Callable[[FloatArray], FloatArray] = np.asarray,
) -> tuple[DiagonalModel, FloatArray]:
    """Fit centred float32 points, of which each image gave ``sizes``. Also return the softness.

    A ``softness`` of None is chosen from the points. ``upload`` takes arrays to EM's device.
    """
    variances = np.einsum("ij,ij->j", points, points, dtype=np.float64) / len(points)
    floor = _OWN_SHARE * variances + _LARGEST_SHARE * (variances.max() or 1.0)
    model, labels = _start(points, variances, floor, n_components, rng, mapper)
    chunks = [upload(chunk) for chunk in row_chunks(points)]
    previous = -np.inf
    for _ in range(max_iter):
        model, score = em_step(model, chunks, floor, mapper)
        if abs(score - previous) < tol * points.shape[1]:
            break
        previous = score
    variances += floor
    if softness is None:
        widths = _needed_softness(points, sizes, variances)
        widths += _overfit(labels, sizes, n_components) * variances.mean() / variances
    else:
        widths = np.full(len(variances), float(softness))
    # Widening comes last: during EM, it would let a few components swallow the rest.
    return DiagonalModel(model.weights, model.means, model.variances + widths * variances), widths
