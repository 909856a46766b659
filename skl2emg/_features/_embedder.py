"""The third step of L2EMG: each Gaussian as a vector."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from skl2emg._compute import FloatArray, IntArray
from skl2emg._engine import (
    FLAG,
    Block,
    Chain,
    Description,
    Descriptors,
    ItemList,
    StatelessStep,
    one_of,
)
from skl2emg._features._embedding_kernels import descriptor_length, embed_packed
from skl2emg._features._gaussians import LocalGaussians, PatchGaussians, size_levels
from skl2emg._io import Region, listed
from skl2emg._numerics import signed_root, unit_rows
from skl2emg.geometry import EMBEDDINGS


@dataclass(frozen=True)
class EmbeddedGaussians(PatchGaussians):
    """The L2EMG descriptor of each patch.

    Estimating and embedding are one stage, so that the Gaussians pass between them uncopied.
    """

    embedding: str = "auto"
    normalize: bool = False

    def describe(self, source: Description) -> Description:
        length = descriptor_length(self.embedding, source.n_features, self.patches.diagonal)
        return super().describe(source).with_features(length)

    def stream(self, source: Block, region: Region, picks: IntArray | None) -> Iterator[FloatArray]:
        n_features = source.description.n_features
        n_images = len(source.sources)
        for packed, count in self.packed(source, picks):
            columns = embed_packed(
                packed,
                n_images * count,
                n_features,
                self.embedding,
                self.patches.diagonal,
                self.patches.reg_covar,
            )
            if self.normalize:
                columns = unit_rows(signed_root(columns).T).T
            yield columns.reshape(-1, n_images, count)


class LogEuclideanEmbedder(StatelessStep):
    """Turn the Gaussian of each patch into a vector, which is its L2EMG descriptor.

    Gaussians cannot be added or averaged as vectors can, so they do not suit methods such as PCA
    and k-means. This step puts the mean and the covariance of each Gaussian into one matrix, takes
    the logarithm of that matrix, and lists its entries. The Euclidean distance between two such
    vectors measures how much the Gaussians differ. L2EMG stands for Local Log-Euclidean
    Multivariate Gaussian.

    The step takes a list of `LocalGaussians`, and returns a list of `Descriptors`. With n raw
    features, a default descriptor has (n + 1)(n + 2) / 2 entries, or 2 n for diagonal covariances.

    Parameters
    ----------
    embedding : str, default="auto"
        The formula. ``"auto"`` is ``"ie-left"`` for full covariances. For diagonal covariances it
        is ``"de"``, which is the only choice there.

        - ``"ie-left"`` and ``"ie-right"`` are the paper's indirect embeddings (Eqs. 22 and 23).
        - ``"de"`` is its direct embedding (Eq. 21).
        - ``"covariance"`` ignores the mean, as the earlier L2ECM descriptor does.
        - ``"skovgaard"``, ``"amari"``, ``"gong"``, ``"calvo"``, ``"lovric"`` and ``"lovric-loge"``
          are the baselines of its Table 2.
    normalize : bool, default=False
        Replace each entry by its signed square root, and scale each descriptor to unit length, as
        the paper does.

    See Also
    --------
    LocalGaussianExtractor : The step before this one.
    FisherVectorEncoder, MixtureExtractor : The usual steps after this one.
    skl2emg.geometry.embed : The formulas. This step agrees with them to 1e-3 in each entry.

    References
    ----------
    P. Li, Q. Wang, H. Zeng and L. Zhang, "Local Log-Euclidean Multivariate Gaussian Descriptor and
    Its Application to Image Classification", IEEE TPAMI, Eqs. 21 to 23 and Table 2.

    Examples
    --------
    A map of 17 features holds five patches, and each gives 18 * 19 / 2 numbers.

    >>> import numpy as np
    >>> from skl2emg import LocalGaussianExtractor, LogEuclideanEmbedder
    >>> features = np.random.default_rng(0).random((16, 24, 17))
    >>> gaussians = LocalGaussianExtractor().transform([features])
    >>> [descriptors] = LogEuclideanEmbedder().transform(gaussians)
    >>> np.asarray(descriptors).shape
    (5, 171)
    """

    _rules: ClassVar = {"embedding": one_of("auto", *EMBEDDINGS), "normalize": FLAG}

    def __init__(self, embedding: str = "auto", *, normalize: bool = False) -> None:
        self.embedding = embedding
        self.normalize = normalize

    def transform(self, X: Any) -> ItemList:
        """Turn the Gaussians of each image into descriptors.

        Parameters
        ----------
        X : list of LocalGaussians
            The output of a `LocalGaussianExtractor`, with one entry for each image.

        Returns
        -------
        list of Descriptors
            One for each image. Nothing is computed until a later step needs the values, or until
            you call ``np.asarray`` on an entry.
        """
        self._validate()
        # Items that shared their stages go on sharing them.
        chains: dict[int, Chain] = {}
        descriptors = ItemList()
        for index, item in enumerate(listed(X, "item")):
            if not isinstance(item, LocalGaussians):
                raise TypeError(
                    f"LogEuclideanEmbedder takes LocalGaussians, but item {index} is a "
                    f"{type(item).__name__}. Put a LocalGaussianExtractor before it."
                )
            if id(item.stages) not in chains:
                chains[id(item.stages)] = self._embedded(item)
            descriptors.append(Descriptors(item.source, chains[id(item.stages)]))
        return descriptors

    def _embedded(self, item: LocalGaussians) -> Chain:
        """Return an item's stages, with the last replaced by one that also embeds."""
        if item.diagonal and self.embedding not in ("auto", "de"):
            raise ValueError(
                f'embedding={self.embedding!r} needs covariance_type="full". For diagonal '
                'covariances use embedding="de".'
            )
        stages = [
            EmbeddedGaussians(patches, self.embedding, bool(self.normalize))
            for patches in item._patch_grids()
        ]
        return (*item.stages[:-1], size_levels(stages))
