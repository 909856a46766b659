"""Vocabularies of k-means centres, and the plainest code: each descriptor's nearest word."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from skl2emg._compute import Array, FloatArray, IntArray, device_of
from skl2emg._encoding._encoder import Encoder
from skl2emg._encoding._pooling import Coder
from skl2emg._engine import NONE, RUN_RULES, SEED, between, integer
from skl2emg._numerics import Words, kmeans

_SAMPLES_PER_WORD = 100
# Beyond this, a larger sample costs far more than it gains.
_MAX_DEFAULT_SAMPLE = 500_000


class WordEncoder(Encoder):
    """The base of the encoders whose vocabulary is k-means centres."""

    n_words: int
    max_descriptors: int | None
    max_iter: int
    tol: float
    words_: FloatArray
    _size_parameter = "n_words"
    _rules: ClassVar = {
        "n_words": integer(1),
        "max_descriptors": integer(1) | NONE,
        "max_iter": integer(1),
        "tol": between(0, np.inf),
        "random_state": SEED,
        **RUN_RULES,
    }

    def _sample_size(self) -> int:
        usual = min(_SAMPLES_PER_WORD * self.n_words, _MAX_DEFAULT_SAMPLE)
        return self.max_descriptors or max(usual, 2 * self.n_words)

    def _learn(self, samples: list[FloatArray], seed: int) -> dict[str, Any]:
        points = np.concatenate(samples, dtype=np.float32)
        rng = np.random.default_rng(seed)
        words, _ = kmeans(
            points, self.n_words, rng, self.max_iter, self.tol, self._executor().apply
        )
        return {"words_": words}


class VQCoder(Coder):
    """A histogram of nearest words, with the whole vector summing to 1."""

    def __init__(self, words: FloatArray) -> None:
        self._words = Words(words)
        self.length, self.n_features = words.shape

    def add(self, descriptors: Array, parts: IntArray, statistics: FloatArray) -> None:
        for points, counts in zip(device_of(descriptors).download(descriptors), statistics):
            np.add.at(counts, (parts, self._words.nearest(points)[:, 0]), 1)

    def finish(self, regions: Sequence[FloatArray]) -> FloatArray:
        counts = np.hstack(regions)
        return counts / counts.sum(axis=1, keepdims=True)


class VQEncoder(WordEncoder):
    """Code each descriptor as its nearest word: from `Descriptors` to `Codes` items.

    Pooling sums the codes, and scales the whole vector to sum to 1. For the paper's chi-squared
    SVM, follow it with ``AdditiveChi2Sampler`` and ``LinearSVC``, or ``SVC(kernel=chi2_kernel)``.

    Parameters
    ----------
    n_words : int, default=1024
        The size of the vocabulary.
    max_descriptors : int, optional
        The size of the sample to learn from. The default is 100 a word, up to 500,000.
    max_iter : int, default=20
        The most k-means steps.
    tol : float, default=2e-3
        k-means stops when a step lowers the inertia by less than this share.
    random_state : int, RandomState or None, default=0
        Seeds the sample and the start.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    words_ : array of shape (n_words, D)
        The vocabulary.

    See Also
    --------
    SpatialPyramidPooler : The step after.
    LLCEncoder, FisherVectorEncoder : Richer codes.

    References
    ----------
    P. Li, Q. Wang, H. Zeng and L. Zhang, "Local Log-Euclidean Multivariate Gaussian Descriptor and
    Its Application to Image Classification", IEEE TPAMI, Table 5.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import VQEncoder
    >>> descriptors = [[[0.0], [0.1], [0.2], [5.0]]]
    >>> np.sort(VQEncoder(2).fit_transform(descriptors)[0]).tolist()
    [0.25, 0.75]
    """

    def __init__(
        self,
        n_words: int = 1024,
        *,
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
        self.max_descriptors = max_descriptors
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.device = device

    def _coder(self) -> VQCoder:
        return VQCoder(self.words_.copy())
