"""The two steps of the L2EMG descriptor: estimate local Gaussians, and embed them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skl2emg._compute import Array
from skl2emg._engine import (
    Descriptors,
    ItemList,
    Recipe,
    StatelessStep,
    _Located,
    as_items,
    as_tuple,
)
from skl2emg._features._readers import EmbeddingReader, GaussianReader
from skl2emg._io import listed
from skl2emg._numerics import Patches, unpack


class LocalGaussianExtractor(StatelessStep):
    """Estimate a Gaussian from each patch (Eq. 20): from `FeatureMap` to `LocalGaussians` items.

    Patches lie wholly inside the map, start at its top left corner and are listed row by row. With
    a mask, a patch is estimated from its valid cells, and left out unless they are most of it.

    Parameters
    ----------
    patch_size : int or tuple of int, default=16
        The side of a patch in cells of the map, or several sides.
    step : int, default=2
        The cells between patches.
    covariance_type : {"full", "diag"}, default="full"
        Use ``"diag"`` beyond a few dozen features.
    reg_covar : float, default=1e-6
        Added to every variance.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import LocalGaussianExtractor
    >>> features = np.random.default_rng(0).random((16, 24, 3))
    >>> gaussians = LocalGaussianExtractor(step=8).transform([features])[0]
    >>> gaussians.covariances.shape, gaussians.positions.tolist()
    ((2, 3, 3), [[7.5, 7.5], [7.5, 15.5]])
    """

    def __init__(
        self,
        patch_size: int | Sequence[int] = 16,
        step: int = 2,
        *,
        covariance_type: str = "full",
        reg_covar: float = 1e-6,
    ) -> None:
        self.patch_size = patch_size
        self.step = step
        self.covariance_type = covariance_type
        self.reg_covar = reg_covar

    def transform(self, X: Any) -> ItemList:
        """Return lazy `LocalGaussians` for a list of feature maps or (height, width, n) arrays."""
        self._validate()
        settings = int(self.step), self.covariance_type == "diag", float(self.reg_covar)
        grids = [Patches(size, *settings) for size in as_tuple(self.patch_size)]
        recipe = Recipe(GaussianReader, self._executor(), grids=grids)
        maps = as_items(X, self, recipe.runner, descriptors=False)
        return ItemList(LocalGaussians(item, recipe).checked() for item in maps)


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

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import LocalGaussianExtractor, LogEuclideanEmbedder
    >>> features = np.random.default_rng(0).random((16, 24, 17))
    >>> gaussians = LocalGaussianExtractor().transform([features])
    >>> np.asarray(LogEuclideanEmbedder().transform(gaussians)[0]).shape
    (5, 171)
    """

    def __init__(self, embedding: str = "auto", *, normalize: bool = False) -> None:
        self.embedding = embedding
        self.normalize = normalize

    def transform(self, X: Any) -> ItemList:
        """Return lazy `Descriptors` for a list of `LocalGaussians`."""
        self._validate()
        items = listed(X, "item")
        for index, item in enumerate(items):
            if not isinstance(item, LocalGaussians):
                raise TypeError(
                    f"LogEuclideanEmbedder takes LocalGaussians, but item {index} is a "
                    f"{type(item).__name__}. Put a LocalGaussianExtractor before it."
                )
            if item.diagonal and self.embedding not in ("auto", "de"):
                raise ValueError(
                    f'embedding={self.embedding!r} needs covariance_type="full". For diagonal '
                    'covariances use embedding="de".'
                )
        settings = {"embedding": self.embedding, "normalize": self.normalize}
        recipe = Recipe(EmbeddingReader, self._executor(), **settings)
        return ItemList(Descriptors(item, recipe) for item in items)


class LocalGaussians(_Located):
    """One Gaussian for each patch of one image, computed on demand."""

    missing_step = "LogEuclideanEmbedder"

    @property
    def diagonal(self) -> bool:
        """Whether the covariances are diagonal."""
        return self.recipe.settings["grids"][0].diagonal

    def _unpacked(self) -> tuple[Array, Array]:
        reader: Any = self.open()
        return unpack(self._collect(reader, np.float64).T, reader.n_cues, self.diagonal)

    @property
    def means(self) -> Array:
        """The (N, n) float64 means."""
        return self._unpacked()[0].copy()

    @property
    def covariances(self) -> Array:
        """The (N, n, n) float64 covariances or (N, n) diagonals, with ``reg_covar`` added."""
        return self._unpacked()[1]
