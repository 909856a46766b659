"""The improved Fisher vector."""

from typing import Any, ClassVar

import numpy as np

from skl2emg._compute import Array, get_device
from skl2emg._encoding._coders import FisherCoder
from skl2emg._encoding._diagonal import DiagonalModel
from skl2emg._encoding._encoder import Encoder
from skl2emg._encoding._vocabulary import fit_vocabulary
from skl2emg._engine import NONE, Executor, between, integer, one_of
from skl2emg._numerics import centred, principal_axes

_SAMPLES_PER_COMPONENT = 1000


class FisherVectorEncoder(Encoder):
    """Code descriptors as improved Fisher vectors: from `Descriptors` to `Codes` items.

    The vocabulary is a diagonal Gaussian mixture, fitted after a PCA. With posteriors q and
    ``z = (x - mean_k) / sigma_k``, a region of N descriptors gives all the vectors
    ``u_k = sum(q z) / (N sqrt(w_k))``, then all ``v_k = sum(q (z^2 - 1)) / (N sqrt(2 w_k))``.
    Each region takes a signed square root and unit length, and then the whole takes unit length.

    Parameters
    ----------
    n_components : int, default=64
        The size of the vocabulary. The paper's 256 is too wide for ``LinearSVC``.
    pca_components : int or None, default=80
        The dimensions to keep, or all if there are fewer. None skips the PCA.
    softness : float or "auto", default="auto"
        The share of the data's variance that is added to every component's after EM. 0 suits
        scenes and objects. Uniform textures need more, or each image falls into a few components.
        ``"auto"`` goes from 0 to 0.8, by how much of the variance lies between training images,
        and further if there are so few descriptors that components would memorise single images.
    max_descriptors : int, optional
        The size of the sample to learn from. The default is 1,000 for each component.
    max_iter : int, default=50
        The most EM steps.
    tol : float, default=5e-4
        EM stops when a step gains less than this, in nats per descriptor and dimension.
    random_state : int, RandomState or None, default=0
        Seeds the sample and the k-means start.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    weights_ : array of shape (n_components,)
        The vocabulary's weights.
    means_, variances_ : arrays of shape (n_components, n)
        Its components, in the space of the PCA if there is one.
    pca_mean_ : array of shape (D,) or None
        The PCA maps x to ``pca_axes_ @ (x - pca_mean_)``.
    pca_axes_ : array of shape (n, D) or None
        Orthonormal axes.
    softness_ : array of shape (n,)
        The softness that was used along each axis.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import FisherVectorEncoder
    >>> descriptors = list(np.random.default_rng(0).random((3, 200, 10)))
    >>> np.asarray(FisherVectorEncoder(4, 6).fit_transform(descriptors)).shape
    (3, 48)
    """

    weights_: Array
    means_: Array
    variances_: Array
    pca_mean_: Array
    pca_axes_: Array
    _rules: ClassVar = {
        "softness": between(0, np.inf) | one_of("auto"),
        "max_descriptors": integer(1) | NONE,
    }

    def __init__(
        self,
        n_components: int = 64,
        pca_components: int | None = 80,
        *,
        softness: float | str = "auto",
        max_descriptors: int | None = None,
        max_iter: int = 50,
        tol: float = 5e-4,
        random_state: Any = 0,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: int = 0,
        device: str = "cpu",
    ) -> None:
        self.n_components = n_components
        self.pca_components = pca_components
        self.softness = softness
        self.max_descriptors = max_descriptors
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.device = device

    def _sizes(self) -> tuple[str, int]:
        return "n_components", self.max_descriptors or _SAMPLES_PER_COMPONENT * self.n_components

    def _learn(self, samples: list[Array], seed: int, executor: Executor) -> dict[str, Any]:
        sample, axes = np.concatenate(samples), None
        if self.pca_components is None:
            mean = sample.mean(axis=0, dtype=np.float64)
        else:
            mean, axes, _ = principal_axes(sample, self.pca_components, executor.apply)
        points = centred(sample, mean)
        model, softness = fit_vocabulary(
            points if axes is None else points @ axes.T.astype(np.float32),
            [len(some) for some in samples],
            self.n_components,
            softness=None if isinstance(self.softness, str) else self.softness,
            max_iter=self.max_iter,
            tol=self.tol,
            rng=np.random.default_rng(seed),
            mapper=executor.apply,
            upload=get_device(self.device).xp.asarray,
        )
        return {
            "weights_": model.weights,
            "means_": model.means + (mean if axes is None else 0),
            "variances_": model.variances,
            "pca_mean_": None if axes is None else mean,
            "pca_axes_": axes,
            "softness_": softness,
        }

    def _coder(self) -> FisherCoder:
        # Scores are expanded in float32, so without a PCA the data still needs centring.
        centre = self.weights_ @ self.means_ if self.pca_axes_ is None else 0
        model = DiagonalModel(self.weights_.copy(), self.means_ - centre, self.variances_.copy())
        return FisherCoder(
            centre if self.pca_axes_ is None else self.pca_mean_, self.pca_axes_, model
        )
