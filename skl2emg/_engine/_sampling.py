"""Random samples of descriptors, for which only the sampled patches are evaluated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from skl2emg._compute import Array
from skl2emg._engine._executor import Executor
from skl2emg._engine._items import Item
from skl2emg._engine._memory import check_fits
from skl2emg._engine._reader import Reader, check_width, once
from skl2emg._engine._reductions import Reduction, labelled
from skl2emg._numerics import principal_axes

# Decoding an image for fewer descriptors than this is not worth it; fewer images are read instead.
_MIN_PER_IMAGE = 128
# The covariance of a PCA, and its eigenvectors, stay practical up to this length.
_MAX_FEATURES = 5000


def draw_seed(random_state: Any) -> int:
    """Return the one seed that serves every image."""
    return int(check_random_state(random_state).randint(2**31))


@once
def _ranks(reader: Reader, size: int | None, seed: int) -> list[Array]:
    """Return, for each window, which of its valid cells are in the sample."""
    starts = np.r_[0, np.cumsum(reader.counts())]
    size = min(size or starts[-1], starts[-1])
    ranks = np.sort(np.random.default_rng(seed).choice(starts[-1], size, replace=False))
    parts = np.split(ranks, np.searchsorted(ranks, starts[1:-1]))
    return [part - start for part, start in zip(parts, starts)]


@dataclass(frozen=True)
class Sample(Reduction):
    """At most ``size`` of an image's descriptors, as (count, n_features)."""

    size: int | None
    seed: int
    n_features: int

    def visit(self, reader: Reader, index: int) -> Iterator[Array]:
        check_width(reader, self.n_features)
        if len(ranks := _ranks(reader, self.size, self.seed)[index]):
            window = reader.restrict(reader.windows()[index])
            if len(ranks) < window.size:
                window = window._replace(
                    picks=ranks if window.picks is None else window.picks[ranks]
                )
            yield from (
                reader.device.download(batch) for batch, _ in labelled(reader, window, ranks)
            )

    def finish(self, reader: Reader, values: Iterator[Array]) -> Array:
        sample = np.concatenate(list(values))
        return sample.astype(np.result_type(sample, np.float32), copy=False)


def draw_sample(items: Sequence[Item], size: int, seed: int, executor: Executor) -> list[Array]:
    """Return about ``size`` descriptors in all, as one array for each image that was read."""
    n_features = items[0].open().n_features
    if n_features > _MAX_FEATURES:
        raise ValueError(
            f"Descriptors have {n_features:,} features, and the limit is {_MAX_FEATURES:,}. Put a "
            'DescriptorPCA before LocalGaussianExtractor, or set covariance_type="diag".'
        )
    rng = np.random.default_rng(seed)
    n_images = min(len(items), max(size // _MIN_PER_IMAGE, 1))
    chosen = [items[k] for k in np.sort(rng.choice(len(items), n_images, replace=False))]
    quota = -(-size // n_images)
    most = sum(min(quota, item.n_pixels) for item in chosen)
    check_fits(
        16 * most * n_features, f"A sample of {most:,} descriptors", "Lower max_descriptors."
    )
    samples = executor.reduce(chosen, Sample(quota, seed, n_features))
    return [np.ascontiguousarray(sample) for sample in samples]


def sample_axes(
    items: Sequence[Item], n_components: int, size: int, seed: int, executor: Executor
) -> tuple[Array, Array, Array]:
    """Return the mean, the principal axes and their variances, of a sample of descriptors."""

    def compute() -> tuple[Array, Array, Array]:
        sample = np.concatenate(draw_sample(items, size, seed, executor))
        return principal_axes(sample, n_components, executor.apply)

    return executor.cached(compute, items, "axes", n_components, size, seed)
