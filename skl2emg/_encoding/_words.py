"""The encoders whose vocabulary is k-means centres."""

from typing import Any, ClassVar

import numpy as np

from skl2emg._compute import Array
from skl2emg._encoding._coders import LLCCoder, VQCoder
from skl2emg._encoding._encoder import Encoder
from skl2emg._engine import NONE, Executor, integer
from skl2emg._numerics import kmeans

_SAMPLES_PER_WORD = 100
# Beyond this, a larger sample costs far more than it gains.
_MAX_DEFAULT_SAMPLE = 500_000


class _WordEncoder(Encoder):
    n_words: int
    max_descriptors: int | None
    max_iter: int
    tol: float
    words_: Array
    _rules: ClassVar = {"max_descriptors": integer(1) | NONE}

    def _sizes(self) -> tuple[str, int]:
        default = max(min(_SAMPLES_PER_WORD * self.n_words, _MAX_DEFAULT_SAMPLE), 2 * self.n_words)
        return "n_words", self.max_descriptors or default

    def _learn(self, samples: list[Array], seed: int, executor: Executor) -> dict[str, Any]:
        points, rng = np.concatenate(samples, dtype=np.float32), np.random.default_rng(seed)
        words, _ = kmeans(points, self.n_words, rng, self.max_iter, self.tol, executor.apply)
        return {"words_": words}


class VQEncoder(_WordEncoder):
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


class LLCEncoder(_WordEncoder):
    """Code each descriptor from its nearest words (LLC): from `Descriptors` to `Codes` items.

    With Z the neighbours minus the descriptor and ``C = Z Z^T``, the code solves
    ``(C + 1e-4 tr(C) I) w = 1`` and is scaled to sum to 1. Pooling takes each word's largest
    weight, or 0, and scales the whole vector to unit length.

    Parameters
    ----------
    n_words : int, default=1024
        The size of the vocabulary.
    n_neighbors : int, default=5
        The words that code one descriptor.
    max_descriptors, max_iter, tol, random_state
        As in `VQEncoder`.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    words_ : array of shape (n_words, D)
        The vocabulary.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import LLCEncoder
    >>> descriptors = list(np.random.default_rng(0).random((3, 200, 10)))
    >>> np.asarray(LLCEncoder(16).fit_transform(descriptors)).shape
    (3, 16)
    """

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
