r"""One vector for each image, from a Gaussian of each group of its features.

A group's cells are centred on the training mean, projected on its principal axes and scaled to
unit length, which gives :math:`z_1, ..., z_N`. Their Gaussian is represented by the square root of

.. math:: M = \begin{bmatrix} \Sigma + \mu \mu^T & b \mu \\ b \mu^T & b^2 \end{bmatrix},

which is the mean outer product of the points with a constant b appended. L2EMG's IE-LogE takes
the logarithm of this root, with b = 1. The root itself needs no regulariser when there are few
cells for their length, and gives little weight to the smallest eigenvalues, which are mostly noise.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import FloatArray, device_of
from skl2emg._encoding._evidence import spread_over_image
from skl2emg._engine import (
    NONE,
    RUN_RULES,
    SEED,
    ArrayStep,
    CellStage,
    Description,
    Executor,
    Item,
    OpenItem,
    Plan,
    ReducingStep,
    Reduction,
    Request,
    Sample,
    as_items,
    as_tuple,
    check_fits,
    check_width,
    draw_seed,
    extend,
    integer,
    naming,
    no_data_error,
    plan_sample,
    several,
    with_shared_parameters,
)
from skl2emg._numerics import Projection, principal_axes

# The constant b. It only has to keep the mean's sign: from 0.15 to 0.4 do equally well.
_BORDER = 0.25
# Eigenvalues sum to about 1, and below this they are the rounding errors of float32 products.
_MIN_EIGENVALUE = 1e-7
# At most 4 MB of cells are cached for an image.
_MAX_CACHED_NUMBERS = 2**20


class _Group(NamedTuple):
    """A run of features, and how it is pooled."""

    features: slice
    projection: Projection
    """Without axes, only the group's mean is kept."""

    @property
    def is_gaussian(self) -> bool:
        return self.projection.axes is not None

    @property
    def length(self) -> int:
        """The length of the group's part of an image's vector."""
        n = self.projection.n_outputs
        return (n + 1) * (n + 2) // 2 if self.is_gaussian else n

    def points(self, batch: FloatArray) -> FloatArray:
        """Turn (n_features, n_images, n_cells) cells into (n_images, n_cells, n) points."""
        # One layout in memory, so that the products round alike wherever the cells come from.
        points = self.projection(np.ascontiguousarray(batch[self.features].transpose(1, 2, 0)))
        if not self.is_gaussian:
            return points
        lengths = np.sqrt(np.vecdot(points, points))[..., None]
        points /= np.maximum(lengths, np.finfo(np.float32).tiny)
        return np.concatenate([points, np.full_like(lengths, _BORDER)], axis=2)

    def total(self, batch: FloatArray) -> FloatArray:
        """Return each image's sum of its points, or of their outer products."""
        points = self.points(batch)
        return (points.mT @ points).astype(float) if self.is_gaussian else points.sum(1, float)


def _power(moments: FloatArray, exponent: float) -> FloatArray:
    """Raise (..., n, n) second moments to a power, within their range."""
    values, vectors = np.linalg.eigh(moments)
    powers = np.maximum(values, _MIN_EIGENVALUE) ** exponent
    return (vectors * np.where(values > _MIN_EIGENVALUE, powers, 0)[..., None, :]) @ vectors.mT


def _upper_triangle(n: int) -> tuple[tuple[Any, ...], FloatArray]:
    """Return the entries that stand for a symmetric matrix, and factors that keep its norm."""
    rows, columns = np.triu_indices(n)
    return (..., rows, columns), np.where(rows == columns, 1, math.sqrt(2))


@dataclass(frozen=True, eq=False)
class _Moments(Reduction):
    """For each group, the mean of its points or of their outer products."""

    groups: tuple[_Group, ...]

    def visit(self, item: OpenItem, index: int) -> Iterator[tuple[int, list[FloatArray]]]:
        with naming(item.sources[0]):
            check_width(item.levels[0].description, self.groups[-1].features.stop)
        chunk = item.chunk(index)
        for _, batch in chunk.batches():
            cells = chunk.block.device.download(batch)
            yield cells.shape[2], [group.total(cells) for group in self.groups]

    def means(self, item: OpenItem, values: Iterator[Any]) -> list[FloatArray]:
        """Return each group's means, with the images along the first axis."""
        n_cells = 0
        totals: list[Any] = [0] * len(self.groups)
        for count, parts in values:
            n_cells += count
            totals = [total + part for total, part in zip(totals, parts)]
        if n_cells == 0:
            raise no_data_error(item.sources[0])
        return [total / n_cells for total in totals]

    def finish(self, item: OpenItem, values: Iterator[Any]) -> Any:
        return list(zip(*self.means(item, values)))


@dataclass(frozen=True, eq=False)
class _Vectors(_Moments):
    """The groups' roots and means, one after the other."""

    def finish(self, item: OpenItem, values: Iterator[Any]) -> FloatArray:
        return self._of_means(self.means(item, values))

    def of_cells(self, cells: FloatArray) -> FloatArray:
        """Return the vector of one image's (n_cells, n_features) cells."""
        batch = cells.T[:, None]
        return self._of_means([group.total(batch) / len(cells) for group in self.groups])[0]

    def _of_means(self, means: list[FloatArray]) -> FloatArray:
        parts = []
        for group, mean in zip(self.groups, means):
            if group.is_gaussian:
                entries, factors = _upper_triangle(mean.shape[-1])
                mean = _power(mean, 0.5)[entries] * factors
            parts.append(mean)
        return np.hstack(parts, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class _Terms(CellStage):
    """The sum over the groups of a quadratic or a linear form of each cell's point."""

    groups: tuple[_Group, ...]
    forms: tuple[FloatArray, ...]

    def describe(self, source: Description) -> Description:
        return source.with_features(1)

    def apply(self, batch: FloatArray) -> FloatArray:
        device = device_of(batch)
        batch = device.download(batch)
        terms = np.zeros(batch.shape[1:])
        for group, form in zip(self.groups, self.forms):
            points = group.points(batch)
            terms += np.vecdot(points @ form, points) if group.is_gaussian else points @ form
        return device.xp.asarray(terms[None])


@with_shared_parameters
class GaussianPooler(ReducingStep, ArrayStep):
    """Summarise the features of each image by their mean and covariance, as one vector.

    The features may be split into groups, such as the layers of a network, and each group is pooled
    separately. A PCA first reduces the group, and the vector of each cell is scaled to unit length.
    The mean and the covariance of those vectors are then put into one matrix, and the output holds
    the upper triangle of its square root. The output suits a linear model.

    The step takes a list of `FeatureMap` or `Descriptors`, and returns one row for each image.

    Parameters
    ----------
    n_components : int or tuple of int, default=64
        The number of dimensions that the PCA keeps: one number for all groups, or one for each. A
        group with fewer features keeps them all. A group with 0 skips the PCA, and gives only its
        mean.
    groups : tuple of int, optional
        The number of features in each group, such as the ``layer_sizes_`` of a `NetworkFeatures`.
        By default all the features form one group.
    max_descriptors : int, default=5000
        The number of cells that `fit` samples from all the images together.
    random_state : int, RandomState or None, default=0
        Seeds that sample.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    means_ : list of arrays of shape (n_group_features,)
        The mean of each group in the sample.
    components_ : list of arrays of shape (n_components, n_group_features)
        The orthonormal axes of each group's PCA.
    lengths_ : tuple of int
        The number of output columns that each group gives. It is (n + 1)(n + 2) / 2 for n
        components, or the group's number of features if it gives only its mean.

    See Also
    --------
    NetworkFeatures : The usual step before this one.
    MixtureExtractor : Summarises each image by several Gaussians, to be compared by SR-EMD.

    Notes
    -----
    With ``memory``, the cells of a small feature map are cached too, so that a fit on another
    choice of training images does not run a network again.

    Examples
    --------
    The first 20 features give 15 columns from four components. The last 5 give their mean.

    >>> import numpy as np
    >>> from skl2emg import GaussianPooler
    >>> maps = list(np.random.default_rng(0).random((3, 20, 30, 25)))
    >>> pooler = GaussianPooler(n_components=(4, 0), groups=(20, 5)).fit(maps)
    >>> pooler.lengths_
    (15, 5)
    >>> pooler.transform(maps).shape
    (3, 20)
    """

    _rules: ClassVar = {
        "n_components": integer(0) | several(integer(0)),
        "groups": several(integer(1)) | NONE,
        "max_descriptors": integer(1),
        "random_state": SEED,
        **RUN_RULES,
    }

    def __init__(
        self,
        n_components: int | Sequence[int] = 64,
        *,
        groups: Sequence[int] | None = None,
        max_descriptors: int = 5000,
        random_state: Any = 0,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: int = 0,
        device: str = "cpu",
    ) -> None:
        self.n_components = n_components
        self.groups = groups
        self.max_descriptors = max_descriptors
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the PCA of each group from a random sample of the cells.

        Parameters
        ----------
        X : list of Descriptors, FeatureMap or arrays
            One entry for each image, usually the output of the step before. An array has the shape
            (n_descriptors, n_features) or (height, width, n_features).
        y : None
            Ignored. It is accepted so that this works in a Pipeline.

        Returns
        -------
        self
            The fitted step.
        """
        self._validate()
        items = as_items(X, self)
        n_features = items[0].count_features()
        sizes = (n_features,) if self.groups is None else as_tuple(self.groups)
        if sum(sizes) != n_features:
            raise ValueError(f"groups must add up to the {n_features} features; got {sizes}.")
        counts = as_tuple(self.n_components)
        if len(counts) not in (1, len(sizes)):
            raise ValueError(f"n_components must be one number, or {len(sizes)}: one a group.")
        counts *= len(sizes) // len(counts)

        executor = self._executor()
        seed = draw_seed(self.random_state)

        def find_axes(samples: list[FloatArray]) -> list[tuple[FloatArray, FloatArray]]:
            by_group = np.split(np.concatenate(samples), np.cumsum(sizes[:-1], dtype=int), axis=1)
            return [_axes(part, count, executor) for part, count in zip(by_group, counts)]

        plan = plan_sample(items, self.max_descriptors, seed).then(find_axes)
        settings = ("group axes", sizes, counts, self.max_descriptors, seed)
        [found] = executor.carry_out([executor.remembering(plan, items, *settings)])
        self.means_ = [mean for mean, _ in found]
        self.components_ = [axes for _, axes in found]
        self.lengths_ = tuple(group.length for group in self._groups())
        self._n_features_out = sum(self.lengths_)
        return self

    def transform(self, X: Any) -> FloatArray:
        """Compute the features of each image, and pool them into one vector.

        Parameters
        ----------
        X : list of Descriptors, FeatureMap or arrays
            One entry for each image, usually the output of the step before. An array has the shape
            (n_descriptors, n_features) or (height, width, n_features).

        Returns
        -------
        float32 array of shape (n_images, n_features_out)
            One row for each image, with the groups one after the other. ``lengths_`` has their
            lengths.
        """
        return self._reduce(X)

    def _groups(self) -> tuple[_Group, ...]:
        bounds = pairwise(accumulate(map(len, self.means_), initial=0))
        return tuple(
            _Group(slice(*bound), Projection(mean, axes if len(axes) else None))
            for bound, mean, axes in zip(bounds, self.means_, self.components_)
        )

    def _plan_transform(self, X: Any) -> Plan:
        check_is_fitted(self)
        self._validate()
        items = as_items(X, self)
        shape = (len(items), sum(self.lengths_))
        check_fits(4 * math.prod(shape), f"Pooling {len(items):,} images", "Pool fewer at a time.")
        out = np.empty(shape, np.float32)
        vectors = _Vectors(self._groups())
        n_features = sum(map(len, self.means_))
        if self.memory is not None and all(map(_is_small, items)):
            # The cells do not depend on this step's fit, so every split of a search shares them.
            request = Request(items, Sample(None, 0, n_features), out, vectors.of_cells)
        else:
            request = Request(items, vectors, out)
        return Plan([request], lambda: out)

    def _evidence(self, item: Item, weights: FloatArray) -> FloatArray:
        """Return a map of the image that sums to ``weights`` times its vector.

        The root of M is M^(-1/2) M. With the first factor held, it is a mean over the cells.
        """
        groups = self._groups()
        executor = self._executor()
        [moments] = executor.reduce([item], _Moments(groups))
        by_group = np.split(weights, np.cumsum(self.lengths_[:-1], dtype=int))
        forms = []
        for group, moment, form in zip(groups, moments, by_group):
            if group.is_gaussian:
                entries, factors = _upper_triangle(len(moment))
                upper = np.zeros_like(moment)
                upper[entries] = form * factors
                form = (upper + upper.T) / 2 @ _power(moment, -0.5)
            forms.append(form)
        stage = _Terms(groups, tuple(forms))
        [terms] = executor.map(extend([item], (stage,)), np.float64, fill=0)
        return spread_over_image(terms, item.source.header.shape) / terms.valid.sum()


def _axes(sample: FloatArray, count: int, executor: Executor) -> tuple[FloatArray, FloatArray]:
    """Return a sample's mean and its leading (count, n_features) axes."""
    if count == 0:
        return sample.mean(axis=0, dtype=float), np.empty((0, sample.shape[1]))
    mean, axes, _ = principal_axes(sample, count, executor.apply)
    return mean, axes


def _is_small(item: Item) -> bool:
    """Tell whether all of an item's cells are worth keeping in a cache."""
    descriptions = [level.description for level in item.describe()]
    return sum(one.grid.size * one.n_features for one in descriptions) <= _MAX_CACHED_NUMBERS
