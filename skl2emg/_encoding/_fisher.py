"""The improved Fisher vector: its mathematics, and then its estimator."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from skl2emg._compute import Array, FloatArray, IntArray, get_device, jit
from skl2emg._encoding._diagonal import DiagonalModel
from skl2emg._encoding._encoder import Encoder
from skl2emg._encoding._pooling import Coder
from skl2emg._encoding._vocabulary import fit_vocabulary
from skl2emg._engine import (
    FLAG,
    NONE,
    POSITIVE,
    RUN_RULES,
    SEED,
    between,
    integer,
    one_of,
    with_shared_parameters,
)
from skl2emg._numerics import Projection, principal_axes

# As in VLFeat's own experiments.
_SAMPLES_PER_COMPONENT = 1000
# Equalising adds this share of the mean to each component's size, so that it does not blow up the
# noise of a component that hardly any descriptor falls into.
_LEAST_SIZE = 0.1


@jit
def _write_gradients(
    statistics: FloatArray, factors: FloatArray, region: int, out: FloatArray
) -> None:
    """Write one region's N u and N v to ``out[:, region]``, of shape (n_images, 2, K, n)."""
    _, n_components, n = factors.shape
    for image in range(len(out)):
        for k in range(n_components):
            first = statistics[image, k]
            second = first[n:]
            mass = second[n]
            of_first = factors[0, k]
            of_second = factors[1, k]
            of_mass = factors[2, k]
            u = out[image, region, 0, k]
            v = out[image, region, 1, k]
            for d in range(n):
                u[d] = first[d] * of_first[d]
            for d in range(n):
                v[d] = second[d] * of_second[d] + mass * of_mass[d]


@jit
def _normalise(vectors: FloatArray) -> None:
    """Give (n_images, n_regions, length) vectors a signed root, and each image unit length.

    All regions that are not empty get the same length.
    """
    n_images, n_regions, _ = vectors.shape
    for image in range(n_images):
        n_filled = 0
        for region in range(n_regions):
            vector = vectors[image, region]
            for k in range(len(vector)):
                if vector[k] != 0:
                    n_filled += 1
                    break
        for region in range(n_regions):
            vector = vectors[image, region]
            # The squared length of the roots is the sum of the absolute values.
            total = 0.0
            for k in range(len(vector)):
                total += abs(vector[k])
            scale = np.float32(1 / math.sqrt(total * n_filled) if total else 0)
            for k in range(len(vector)):
                root = np.sqrt(abs(vector[k]))
                vector[k] = root * (scale if vector[k] >= 0 else -scale)


def _equalise(gradients: FloatArray) -> None:
    """Give the components of (n_images, n_regions, 2, K, n) gradients about the same size."""
    # A sum of absolute values here is a squared length after the signed root.
    sizes = np.abs(gradients).sum(axis=(2, 4), keepdims=True)
    sizes += _LEAST_SIZE * sizes.mean(axis=3, keepdims=True)
    gradients /= np.where(sizes > 0, sizes, 1)


class FisherCoder(Coder):
    """The improved Fisher vector of projected descriptors."""

    def __init__(self, projection: Projection, model: DiagonalModel, equalize: bool) -> None:
        self.projection = projection
        self.model = model
        self.equalize = equalize
        self.n_features = projection.n_inputs
        self.length = 2 * model.means.size
        # The points, and their scores and [x, x^2, 1] in float32, in a part's copy and in float64.
        n_components, n = model.means.shape
        self.footprint = n + 4 * (n_components + 2 * n + 1)
        weights = np.broadcast_to(model.weights[:, None], model.means.shape)
        # What the sums of d, d^2 and 1 count for: the first in u, and the others in v.
        self.factors = np.array(
            [
                1 / np.sqrt(weights * model.variances),
                1 / np.sqrt(2 * weights) / model.variances,
                -1 / np.sqrt(2 * weights),
            ]
        )

    def start(self, n_images: int, n_parts: int) -> FloatArray:
        return self.model.empty_statistics(n_images, n_parts)

    def add(self, descriptors: Array, parts: IntArray, statistics: FloatArray) -> None:
        self.model.accumulate(self.projection(descriptors), parts, statistics)

    def gradients(self, regions: Sequence[FloatArray]) -> FloatArray:
        """Return N u and then N v, as (n_images, n_regions, length).

        The normalisations that follow make dividing by N moot.
        """
        out = np.empty((len(regions[0]), len(regions), 2, *self.model.means.shape), np.float32)
        for region, statistics in enumerate(regions):
            _write_gradients(np.ascontiguousarray(statistics), self.factors, region, out)
        return out.reshape(len(out), len(regions), self.length)

    def finish(self, regions: Sequence[FloatArray]) -> FloatArray:
        vectors = self.gradients(regions)
        if self.equalize:
            _equalise(vectors.reshape(*vectors.shape[:2], 2, *self.model.means.shape))
        _normalise(vectors)
        return vectors.reshape(len(vectors), -1)


@with_shared_parameters
class FisherVectorEncoder(Encoder):
    """Summarise all the descriptors of an image as one Fisher vector.

    `fit` learns a vocabulary: a Gaussian mixture that models the descriptors of the training
    images, after a PCA. The Fisher vector of an image says how the mean and the variance of its
    descriptors differ from those of each Gaussian in the vocabulary. It has
    ``2 * n_components * n_axes`` entries, where n_axes is the number of dimensions after the PCA,
    and it suits a linear classifier such as ``LinearSVC``.

    The step takes a list of `Descriptors`, and returns a list of `Codes`.

    Parameters
    ----------
    n_components : int, default=64
        The number of Gaussians in the vocabulary. The L2EMG paper uses 256, which makes the vectors
        too long for ``LinearSVC``.
    pca_components : int or None, default=80
        The number of dimensions that the PCA keeps, or all if the descriptors have fewer. None
        skips the PCA.
    softness : float or "auto", default="auto"
        How much to widen the Gaussians after fitting them, as a share of the variance of all the
        descriptors. 0 suits scenes and objects. Uniform textures need more, because otherwise all
        of an image's descriptors fall into a few Gaussians. ``"auto"`` chooses from 0 to 0.8, by
        how much of the variance lies between the training images and not within them. It goes
        higher if there are so few descriptors that Gaussians would memorise single images.
    temperature : float, default=1.0
        Above 1, each descriptor is shared among more Gaussians. A value of 2 or 3 helps where
        images have only a few thousand descriptors.
    equalize : bool, default=False
        Whether to give every Gaussian about the same weight in the vector, however many
        descriptors fall into it. This keeps a plain background from drowning an object.
    max_descriptors : int, optional
        The number of descriptors that `fit` samples from all the images together. By default it is
        1,000 for each Gaussian.
    max_iter : int, default=50
        The greatest number of iterations of expectation-maximisation (EM), which fits the mixture.
    tol : float, default=5e-4
        EM stops when an iteration raises the log-likelihood by less than this, in nats per
        descriptor and dimension.
    random_state : int, RandomState or None, default=0
        Seeds the sample of descriptors, and the k-means clustering that EM starts from.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    weights_ : array of shape (n_components,)
        The weight of each Gaussian.
    means_, variances_ : arrays of shape (n_components, n_axes)
        The means and the diagonal covariances of the Gaussians, after the PCA if there is one.
    pca_mean_ : array of shape (n_features,) or None
        The mean descriptor. The PCA maps a descriptor x to ``pca_axes_ @ (x - pca_mean_)``.
    pca_axes_ : array of shape (n_axes, n_features) or None
        The orthonormal axes of the PCA.
    softness_ : array of shape (n_axes,)
        The softness that was used along each axis.

    See Also
    --------
    SpatialPyramidPooler : Can follow this step, to give each region of the image its own vector.
    VQEncoder, LLCEncoder : Shorter codes, from a vocabulary of k-means centres.
    class_evidence : Traces the score of a linear model on Fisher vectors back to the pixels.

    Notes
    -----
    Let q be the probability that a descriptor x belongs to Gaussian k, whose weight is w_k, and let
    ``z = (x - mean_k) / sigma_k``. A region with N descriptors gives the vectors
    ``u_k = sum(q z) / (N sqrt(w_k))`` for all k, followed by the vectors
    ``v_k = sum(q (z^2 - 1)) / (N sqrt(2 w_k))``. As in the improved Fisher vector, each entry is
    replaced by its signed square root. Each region is scaled to unit length, and then so is the
    whole vector.

    With a ``temperature``, q is raised to the power ``1 / temperature`` and scaled to sum to 1 over
    k. With ``equalize``, the pair u_k, v_k is divided, before the root, by the sum of its absolute
    values plus a tenth of the mean of those sums.

    References
    ----------
    P. Li, Q. Wang, H. Zeng and L. Zhang, "Local Log-Euclidean Multivariate Gaussian Descriptor and
    Its Application to Image Classification", IEEE TPAMI, Table 5.

    Examples
    --------
    Three images, each with 200 descriptors of 10 features, give three vectors of 2 * 4 * 6 entries.

    >>> import numpy as np
    >>> from skl2emg import FisherVectorEncoder
    >>> descriptors = list(np.random.default_rng(0).random((3, 200, 10)))
    >>> encoder = FisherVectorEncoder(n_components=4, pca_components=6)
    >>> np.asarray(encoder.fit_transform(descriptors)).shape
    (3, 48)
    """

    weights_: FloatArray
    means_: FloatArray
    variances_: FloatArray
    pca_mean_: FloatArray | None
    pca_axes_: FloatArray | None
    _size_parameter = "n_components"
    _rules: ClassVar = {
        "n_components": integer(1),
        "pca_components": integer(1) | NONE,
        "softness": between(0, np.inf) | one_of("auto"),
        "temperature": POSITIVE,
        "equalize": FLAG,
        "max_descriptors": integer(1) | NONE,
        "max_iter": integer(1),
        "tol": between(0, np.inf),
        "random_state": SEED,
        **RUN_RULES,
    }
    _defaults_of_older_releases: ClassVar = {"temperature": 1.0, "equalize": False}

    def __init__(
        self,
        n_components: int = 64,
        pca_components: int | None = 80,
        *,
        softness: float | str = "auto",
        temperature: float = 1.0,
        equalize: bool = False,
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
        self.temperature = temperature
        self.equalize = equalize
        self.max_descriptors = max_descriptors
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.device = device

    def _sample_size(self) -> int:
        return self.max_descriptors or _SAMPLES_PER_COMPONENT * self.n_components

    def _learn(self, samples: list[FloatArray], seed: int) -> dict[str, Any]:
        executor = self._executor()
        sample = np.concatenate(samples)
        axes = None
        if self.pca_components is None:
            mean = sample.mean(axis=0, dtype=np.float64)
        else:
            mean, axes, _ = principal_axes(sample, self.pca_components, executor.apply)
        model, softness = fit_vocabulary(
            Projection(mean, axes)(sample),
            np.array([len(some) for some in samples]),
            self.n_components,
            softness=None if isinstance(self.softness, str) else self.softness,
            max_iter=self.max_iter,
            tol=self.tol,
            rng=np.random.default_rng(seed),
            mapper=executor.apply,
            upload=get_device(executor.local_device()).xp.asarray,
        )
        return {
            "weights_": model.weights,
            "means_": model.means + mean if axes is None else model.means,
            "variances_": model.variances,
            "pca_mean_": None if axes is None else mean,
            "pca_axes_": axes,
            "softness_": softness,
        }

    def _coder(self) -> FisherCoder:
        if self.pca_mean_ is None:
            # Scores are expanded in float32, so without a PCA the data still needs centring.
            projection = Projection(self.weights_ @ self.means_, None)
            means: FloatArray = self.means_ - projection.mean
        else:
            projection = Projection(self.pca_mean_, self.pca_axes_)
            means = self.means_.copy()
        model = DiagonalModel(self.weights_.copy(), means, self.variances_.copy(), self.temperature)
        return FisherCoder(projection, model, self.equalize)
