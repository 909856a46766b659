"""The samples of descriptors that steps learn from."""

import math
from collections.abc import Sequence

import numpy as np

from skl2emg._compute import FloatArray
from skl2emg._engine._executor import Executor, Plan, plan_reduction
from skl2emg._engine._items import Item
from skl2emg._engine._memory import check_fits
from skl2emg._engine._sampling import Sample
from skl2emg._numerics import principal_axes

# Decoding an image for fewer descriptors than this is not worth it; fewer images are read instead.
_MIN_PER_IMAGE = 128
# The covariance of a PCA, and its eigenvectors, stay practical up to this length.
_MAX_FEATURES = 5000
# A sample, its copy in one array, and that copy centred in float64.
_BYTES_PER_NUMBER = 16


def plan_sample(items: Sequence[Item], size: int, seed: int) -> Plan:
    """Plan about ``size`` descriptors in all: a list with an array for each image that is read."""
    n_images = min(len(items), max(size // _MIN_PER_IMAGE, 1))
    picked = np.sort(np.random.default_rng(seed).choice(len(items), n_images, replace=False))
    chosen = [items[index] for index in picked]
    quota = math.ceil(size / n_images)
    n_features = items[0].count_features()
    if n_features > _MAX_FEATURES:
        raise ValueError(
            f"Descriptors have {n_features:,} features, and the limit is {_MAX_FEATURES:,}. Put a "
            'DescriptorPCA before LocalGaussianExtractor, or set covariance_type="diag".'
        )
    # An image has about one descriptor for each pixel, at most.
    most = sum(min(quota, math.prod(item.source.header.shape)) for item in chosen)
    n_bytes = _BYTES_PER_NUMBER * most * n_features
    check_fits(n_bytes, f"A sample of {most:,} descriptors", "Lower max_descriptors.")
    return plan_reduction(chosen, Sample(quota, seed, n_features), np.ascontiguousarray)


def plan_axes(
    items: Sequence[Item], n_components: int, size: int, seed: int, executor: Executor
) -> Plan:
    """Plan a sample's mean (D,), its principal axes (n_components, D) and their variances."""

    def find_axes(samples: list[FloatArray]) -> tuple[FloatArray, FloatArray, FloatArray]:
        return tuple(principal_axes(np.concatenate(samples), n_components, executor.apply))  # type: ignore[return-value]

    plan = plan_sample(items, size, seed).then(find_axes)
    return executor.remembering(plan, items, "axes", n_components, size, seed)
