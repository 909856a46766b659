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
    """Embed Gaussians in a vector space: from `LocalGaussians` to `Descriptors` items.

    The descriptors equal `skl2emg.geometry.embed`, which has the formulas, to 1e-3 per entry.

    Parameters
    ----------
    embedding : str, default="auto"
        ``"ie-left"`` (Eq. 22), ``"ie-right"`` (Eq. 23), ``"de"`` (Eq. 21), ``"covariance"``
        (L2ECM), or a baseline of Table 2: ``"skovgaard"``, ``"amari"``, ``"gong"``, ``"calvo"``,
        ``"lovric"``, ``"lovric-loge"``. ``"auto"`` is ``"ie-left"`` for full covariances and
        ``"de"``, the only choice, for diagonal ones.
    normalize : bool, default=False
        Take each entry's signed square root and scale each descriptor to unit length, as the
        paper does.

    See Also
    --------
    LocalGaussianExtractor : The step before.
    FisherVectorEncoder, MixtureExtractor : The usual steps after.

    References
    ----------
    P. Li, Q. Wang, H. Zeng and L. Zhang, "Local Log-Euclidean Multivariate Gaussian Descriptor and
    Its Application to Image Classification", IEEE TPAMI, Eqs. 21 to 23 and Table 2.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import LocalGaussianExtractor, LogEuclideanEmbedder
    >>> features = np.random.default_rng(0).random((16, 24, 17))
    >>> gaussians = LocalGaussianExtractor().transform([features])
    >>> np.asarray(LogEuclideanEmbedder().transform(gaussians)[0]).shape
    (5, 171)
    """

    _rules: ClassVar = {"embedding": one_of("auto", *EMBEDDINGS), "normalize": FLAG}

    def __init__(self, embedding: str = "auto", *, normalize: bool = False) -> None:
        self.embedding = embedding
        self.normalize = normalize

    def transform(self, X: Any) -> ItemList:
        """Return lazy descriptors for each image's Gaussians.

        Parameters
        ----------
        X : list of LocalGaussians
            One for each image.

        Returns
        -------
        list of Descriptors
            One for each image.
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
