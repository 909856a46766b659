"""The vocabulary of a Fisher vector: k-means, then EM, as soft as the images need."""

from collections.abc import Callable, Sequence

import numpy as np

from skl2emg._compute import Array
from skl2emg._encoding._diagonal import _MIN_MASS, DiagonalModel, em_step
from skl2emg._numerics import Mapper, kmeans, row_chunks

# Even a sharp vocabulary adds these shares of each axis's variance and of the largest. VLFeat's
# 1e-4 of the largest would swamp the late axes of L2EMG, whose first holds most of the variance.
_OWN_SHARE, _LARGEST_SHARE = 1e-3, 1e-7
# In photographs of scenes under a third of the variance lies between images, and in swatches of
# texture most of it. Softness rises from none to its most between these shares.
_UNIFORM_SHARES, _MAX_SOFTNESS = (0.35, 0.65), 0.8
# One axis alone is widened only if it all but separates the images.
_AXIS_SHARES = (0.7, 0.9)
# With this few descriptors, a component of one image says nothing of another image's spread.
_FEW_PER_COMPONENT = 30
# Components that mix images this well, as a share of chance, memorise none of them.
_WELL_MIXED = 0.9


def _needed_softness(points: Array, sizes: Sequence[int], variances: Array) -> Array:
    """Return a softness for each axis, from the share of its variance that lies between images.

    A Fisher vector has no term for how much each component is used. So where components tell
    images apart by themselves, that knowledge is lost, unless they are wide enough to overlap.
    """
    sums = np.add.reduceat(points, np.r_[0, np.cumsum(sizes)[:-1]], dtype=np.float64)
    between = (sums**2 / np.array(sizes)[:, None]).sum(axis=0) / len(points)
    overall = np.interp(between.sum() / variances.sum(), _UNIFORM_SHARES, [0, _MAX_SOFTNESS])
    return np.maximum(overall, np.interp(between / variances, _AXIS_SHARES, [0, _MAX_SOFTNESS]))


def _overfit(labels: Array, sizes: Sequence[int], n_components: int) -> float:
    """Return from 0 to 1 how far the components only memorise a few, small images.

    New images would be wider than such components, and the training images narrower. Their Fisher
    vectors would then point opposite ways, and a classifier do worse than chance.
    """
    images = np.repeat(np.arange(len(sizes)), sizes)
    counts = np.bincount(images * n_components + labels, minlength=len(sizes) * n_components)
    counts = counts.reshape(len(sizes), n_components)
    # The descriptors whose random partner in their component is from another image.
    totals = counts.sum(axis=0)
    strangers = (counts * (totals - counts) / np.maximum(totals - 1, 1)).sum()
    by_chance = np.dot(sizes, len(labels) - np.array(sizes)) / len(labels)
    privacy = np.interp(strangers / by_chance, [0, _WELL_MIXED], [1, 0]) if by_chance else 0
    return privacy * min(_FEW_PER_COMPONENT * n_components / len(labels), 1) ** 2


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
    floor = _OWN_SHARE * variances + _LARGEST_SHARE * (variances.max() or 1.0)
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
    variances += floor
    if softness is None:
        widths = _needed_softness(points, sizes, variances)
        widths += _overfit(labels, sizes, n_components) * variances.mean() / variances
    else:
        widths = np.full(len(variances), float(softness))
    # Widening comes last: during EM, it would let a few components swallow the rest.
    return DiagonalModel(model.weights, model.means, model.variances + widths * variances), widths
