"""The second step of L2EMG: a Gaussian for each patch of a feature map."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from skl2emg._compute import FloatArray, IntArray
from skl2emg._engine import (
    POSITIVE,
    Block,
    Description,
    ItemList,
    Levels,
    PatchStage,
    PlacedItem,
    StatelessStep,
    as_items,
    as_tuple,
    extend,
    integer,
    one_of,
    several,
)
from skl2emg._io import Region
from skl2emg._numerics import Patches, local_gaussians, unpack


@dataclass(frozen=True)
class PatchGaussians(PatchStage):
    """The packed Gaussian of each patch, in float64."""

    patches: Patches

    @property
    def span(self) -> int:
        return self.patches.size

    @property
    def step(self) -> int:
        return self.patches.step

    def describe(self, source: Description) -> Description:
        n_entries = self.patches.n_entries(source.n_features)
        footprint = max(n_entries, source.n_features * self.step**2)
        return self.describe_patches(source, n_entries, footprint)

    def packed(self, source: Block, picks: IntArray | None) -> Iterator[tuple[FloatArray, int]]:
        """Yield what `local_gaussians` does: padded columns, which the next batch overwrites."""
        # Plain arrays come in any type, and the wide ones keep their digits.
        dtype = np.float64 if source.values.dtype.itemsize > 4 else np.float32
        features: FloatArray = source.values.astype(dtype, order="C", copy=False)
        return local_gaussians(features, source.valid, self.patches, picks)

    def stream(self, source: Block, region: Region, picks: IntArray | None) -> Iterator[FloatArray]:
        n_images = len(source.sources)
        for packed, count in self.packed(source, picks):
            yield packed[:, : n_images * count].copy().reshape(-1, n_images, count)


def size_levels(stages: Sequence[PatchGaussians]) -> Levels:
    """Return a level for each patch size, and within that for each level of the map."""
    return Levels(tuple((stage,) for stage in stages), each_required=True)


class LocalGaussians(PlacedItem):
    """One Gaussian for each patch of one image, computed when they are needed.

    `LocalGaussianExtractor` returns these objects; you do not create them yourself. Each reading of
    `means` or `covariances` computes the Gaussians again, so keep the result if you need it twice.

    See Also
    --------
    LocalGaussianExtractor : Makes them from feature maps.
    LogEuclideanEmbedder : Turns them into descriptors.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import LocalGaussianExtractor
    >>> features = np.full((16, 16, 2), [0.25, 0.75])
    >>> [gaussians] = LocalGaussianExtractor().transform([features])
    >>> gaussians.means.round(6).tolist()
    [[0.25, 0.75]]
    """

    next_step = "LogEuclideanEmbedder"

    def _patch_grids(self) -> list[Patches]:
        """Return the grids that `size_levels` made the last stage of."""
        levels: Any = self.stages[-1]
        return [stage.patches for (stage,) in levels.chains]

    @property
    def diagonal(self) -> bool:
        """Whether only the variances were estimated, with ``covariance_type="diag"``."""
        return self._patch_grids()[0].diagonal

    def _unpacked(self) -> tuple[FloatArray, FloatArray]:
        packed = self._rows(np.float64)
        return unpack(packed.T, self._patch_grids()[0].n_features(packed.shape[1]), self.diagonal)

    @property
    def means(self) -> FloatArray:
        """The mean of each patch, as a float64 array of shape (n_patches, n_features)."""
        means, _ = self._unpacked()
        return means.copy()  # A view would keep the covariances in memory.

    @property
    def covariances(self) -> FloatArray:
        """The covariance of each patch, with ``reg_covar`` added to its diagonal.

        The array is float64. It has the shape (n_patches, n_features, n_features), or
        (n_patches, n_features) for diagonal covariances.
        """
        _, covariances = self._unpacked()
        return covariances


class LocalGaussianExtractor(StatelessStep):
    """Describe each patch of a feature map by the mean and the covariance of its features.

    A mean and a covariance define a Gaussian. The mean says how strong each feature is in the
    patch, and the covariance says how the features vary together, which captures its texture.

    Patches are squares that lie wholly inside the map. They start at its top left corner, and are
    listed row by row. If the image has a mask, only cells with data are used, and a patch is left
    out unless more than half of its cells have data.

    The step takes a list of `FeatureMap`, and returns a list of `LocalGaussians`.

    Parameters
    ----------
    patch_size : int or tuple of int, default=16
        The side of a patch, or several sides, in cells of the map. For the usual raw features, a
        cell is one pixel.
    step : int, default=2
        The distance between neighbouring patches, in cells. Doubling it leaves a quarter of the
        patches.
    covariance_type : {"full", "diag"}, default="full"
        Whether to estimate the whole covariance matrix, or only the variances. Use ``"diag"`` if
        there are more than a few dozen features.
    reg_covar : float, default=1e-6
        A number that is added to every variance, so that even a flat patch has a covariance whose
        logarithm exists.

    See Also
    --------
    RawFeatureBank : The step before this one.
    LogEuclideanEmbedder : The step after this one.

    References
    ----------
    P. Li, Q. Wang, H. Zeng and L. Zhang, "Local Log-Euclidean Multivariate Gaussian Descriptor and
    Its Application to Image Classification", IEEE TPAMI, Eq. 20.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import LocalGaussianExtractor
    >>> features = np.random.default_rng(0).random((16, 24, 3))
    >>> [gaussians] = LocalGaussianExtractor(step=8).transform([features])
    >>> gaussians.covariances.shape
    (2, 3, 3)
    >>> gaussians.positions.tolist()
    [[7.5, 7.5], [7.5, 15.5]]
    """

    _rules: ClassVar = {
        "patch_size": integer(2) | several(integer(2)),
        "step": integer(1),
        "covariance_type": one_of("full", "diag"),
        "reg_covar": POSITIVE,
    }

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
        """Estimate a Gaussian for each patch of each feature map.

        Parameters
        ----------
        X : list of FeatureMap, Descriptors or arrays
            One entry for each image. Descriptors must lie on a grid, and an array has the shape
            (height, width, n_features).

        Returns
        -------
        list of LocalGaussians
            One for each image. Nothing is computed until the values are needed.
        """
        self._validate()
        diagonal = self.covariance_type == "diag"
        stages = [
            PatchGaussians(Patches(size, int(self.step), diagonal, float(self.reg_covar)))
            for size in as_tuple(self.patch_size)
        ]
        maps = as_items(X, self, matrices_are_maps=True)
        return extend(maps, (size_levels(stages),), LocalGaussians)
