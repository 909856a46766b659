"""Locality-constrained linear coding: its mathematics, and then its estimator."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from skl2emg._compute import Array, FloatArray, IntArray, device_of, jit, loop_helper
from skl2emg._encoding._pooling import Coder
from skl2emg._encoding._words import WordEncoder
from skl2emg._engine import integer, with_shared_parameters
from skl2emg._numerics import Words, unit_rows

# LLC adds this share of the trace to its local covariance, as its authors do.
_RIDGE = 1e-4


@loop_helper
def _local_covariance(x: FloatArray, words: FloatArray, near: IntArray, out: FloatArray) -> None:
    """Write the upper triangle of C + ridge tr(C) I, where C = Z Z^T and Z = words[near] - x."""
    trace = 0.0
    for i in range(len(near)):
        first = words[near[i]]
        for j in range(i, len(near)):
            second = words[near[j]]
            total = np.float32(0)
            for d in range(len(x)):
                total += (first[d] - x[d]) * (second[d] - x[d])
            out[i, j] = total
        trace += out[i, i]
    for i in range(len(near)):
        # If all the neighbours equal x, any ridge gives them equal weights.
        out[i, i] += _RIDGE * trace if trace > 0 else 1.0


@loop_helper
def _solve_for_ones(matrix: FloatArray, weights: FloatArray) -> None:
    """Solve ``matrix @ weights = 1`` by elimination, on a symmetric matrix's upper triangle."""
    n = len(weights)
    for i in range(n):
        weights[i] = 1.0
    for i in range(n):
        for j in range(i + 1, n):
            ratio = matrix[i, j] / matrix[i, i]
            weights[j] -= ratio * weights[i]
            for k in range(j, n):
                matrix[j, k] -= ratio * matrix[i, k]
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            weights[i] -= matrix[i, j] * weights[j]
        weights[i] /= matrix[i, i]


@jit
def _keep_largest_weights(
    points: FloatArray,
    words: FloatArray,
    neighbours: IntArray,
    parts: IntArray,
    matrix: FloatArray,
    weights: FloatArray,
    largest: FloatArray,
) -> None:
    """Code each point, and raise its part's row of ``largest`` to its weights."""
    for p in range(len(points)):
        _local_covariance(points[p], words, neighbours[p], matrix)
        _solve_for_ones(matrix, weights)
        total = 0.0
        for weight in weights:
            total += weight
        for i, word in enumerate(neighbours[p]):
            largest[parts[p], word] = max(largest[parts[p], word], weights[i] / total)


class LLCCoder(Coder):
    """Locality-constrained linear codes, max-pooled."""

    merge = np.maximum

    def __init__(self, words: FloatArray, n_neighbors: int) -> None:
        self._words = Words(words)
        self._n_neighbors = n_neighbors
        self.length, self.n_features = words.shape

    def add(self, descriptors: Array, parts: IntArray, statistics: FloatArray) -> None:
        matrix = np.empty((self._n_neighbors, self._n_neighbors))
        weights = np.empty(self._n_neighbors)
        words = self._words.centres
        for image, largest in zip(device_of(descriptors).download(descriptors), statistics):
            points = np.ascontiguousarray(image, np.float32)
            neighbours = self._words.nearest(points, self._n_neighbors)
            _keep_largest_weights(points, words, neighbours, parts, matrix, weights, largest)

    def finish(self, regions: Sequence[FloatArray]) -> FloatArray:
        return unit_rows(np.hstack(regions))


@with_shared_parameters
class LLCEncoder(WordEncoder):
    """Summarise the descriptors of an image by locality-constrained linear coding (LLC).

    `fit` learns a vocabulary of typical descriptors, called words, by k-means. Each descriptor is
    then approximated by a weighted sum of its nearest words. The vector of an image holds the
    largest weight that each word received, or 0, and is scaled to unit length. It suits a linear
    classifier.

    The step takes a list of `Descriptors`, and returns a list of `Codes`.

    Parameters
    ----------
    n_words : int, default=1024
        The number of words in the vocabulary, which is also the length of the vector.
    n_neighbors : int, default=5
        The number of nearest words that approximate one descriptor.
    max_descriptors : int, optional
        The number of descriptors that `fit` samples from all the images together. By default it is
        100 for each word, up to 500,000.
    max_iter : int, default=20
        The greatest number of k-means iterations.
    tol : float, default=2e-3
        The k-means iterations stop when one lowers the inertia by less than this share of it.
    random_state : int, RandomState or None, default=0
        Seeds the sample of descriptors, and the first centres of k-means.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    words_ : array of shape (n_words, n_features)
        The vocabulary.

    See Also
    --------
    SpatialPyramidPooler : Can follow this step, to give each region of the image its own vector.
    VQEncoder, FisherVectorEncoder : Other ways to summarise descriptors.

    Notes
    -----
    Let the rows of Z be the nearest words minus the descriptor, and let ``C = Z Z^T``. The weights
    w solve ``(C + 1e-4 tr(C) I) w = 1``, and are then scaled to sum to 1.

    References
    ----------
    P. Li, Q. Wang, H. Zeng and L. Zhang, "Local Log-Euclidean Multivariate Gaussian Descriptor and
    Its Application to Image Classification", IEEE TPAMI, Table 5.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import LLCEncoder
    >>> descriptors = list(np.random.default_rng(0).random((3, 200, 10)))
    >>> np.asarray(LLCEncoder(16).fit_transform(descriptors)).shape
    (3, 16)
    """

    _rules: ClassVar = {"n_neighbors": integer(1)}

    def __init__(
        self,
        n_words: int = 1024,
        *,
        n_neighbors: int = 5,
        max_descriptors: int | None = None,
        max_iter: int = 20,
        tol: float = 2e-3,
        random_state: Any = 0,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: int = 0,
        device: str = "cpu",
    ) -> None:
        self.n_words = n_words
        self.n_neighbors = n_neighbors
        self.max_descriptors = max_descriptors
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.device = device

    def _coder(self) -> LLCCoder:
        return LLCCoder(self.words_.copy(), min(self.n_neighbors, len(self.words_)))
