"""Vocabularies of k-means centres, and the plainest code: each descriptor's nearest word."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from skl2emg._compute import Array, FloatArray, IntArray, device_of
from skl2emg._encoding._encoder import Encoder
from skl2emg._encoding._pooling import Coder
from skl2emg._engine import NONE, RUN_RULES, SEED, between, integer, with_shared_parameters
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


@with_shared_parameters
class VQEncoder(WordEncoder):
    """Summarise the descriptors of an image as a histogram of visual words.

    `fit` learns a vocabulary of typical descriptors, called words, by k-means. Each descriptor is
    then assigned to its nearest word, which is known as vector quantisation (VQ). The vector of an
    image counts how often each word occurs, and is scaled to sum to 1.

    The step takes a list of `Descriptors`, and returns a list of `Codes`. The L2EMG paper
    classifies such histograms with a chi-squared SVM. To do the same, follow this step with
    ``AdditiveChi2Sampler`` and ``LinearSVC``, or with ``SVC(kernel=chi2_kernel)``.

    Parameters
    ----------
    n_words : int, default=1024
        The number of words in the vocabulary, which is also the length of the histogram.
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
    LLCEncoder, FisherVectorEncoder : Codes that keep more of each descriptor.

    References
    ----------
    P. Li, Q. Wang, H. Zeng and L. Zhang, "Local Log-Euclidean Multivariate Gaussian Descriptor and
    Its Application to Image Classification", IEEE TPAMI, Table 5.

    Examples
    --------
    One image has four descriptors of one feature. Three of them share a word.

    >>> import numpy as np
    >>> from skl2emg import VQEncoder
    >>> descriptors = np.array([[0.0], [0.1], [0.2], [5.0]])
    >>> [histogram] = np.asarray(VQEncoder(n_words=2).fit_transform([descriptors]))
    >>> sorted(histogram.tolist())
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
