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
    """One Gaussian for each patch of one image, computed on demand.

    See Also
    --------
    LocalGaussianExtractor : Makes them.
    """

    next_step = "LogEuclideanEmbedder"

    def _patch_grids(self) -> list[Patches]:
        """Return the grids that `size_levels` made the last stage of."""
        levels: Any = self.stages[-1]
        return [stage.patches for (stage,) in levels.chains]

    @property
    def diagonal(self) -> bool:
        """Whether the covariances are diagonal."""
        return self._patch_grids()[0].diagonal

    def _unpacked(self) -> tuple[FloatArray, FloatArray]:
        packed = self._rows(np.float64)
        return unpack(packed.T, self._patch_grids()[0].n_features(packed.shape[1]), self.diagonal)

    @property
    def means(self) -> FloatArray:
        """The (N, n) float64 means."""
        means, _ = self._unpacked()
        return means.copy()  # A view would keep the covariances in memory.

    @property
    def covariances(self) -> FloatArray:
        """The (N, n, n) float64 covariances or (N, n) diagonals, with ``reg_covar`` added."""
        _, covariances = self._unpacked()
        return covariances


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

    See Also
    --------
    RawFeatureBank : The step before.
    LogEuclideanEmbedder : The step after.

    References
    ----------
    P. Li, Q. Wang, H. Zeng and L. Zhang, "Local Log-Euclidean Multivariate Gaussian Descriptor and
    Its Application to Image Classification", IEEE TPAMI, Eq. 20.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import LocalGaussianExtractor
    >>> features = np.random.default_rng(0).random((16, 24, 3))
    >>> gaussians = LocalGaussianExtractor(step=8).transform([features])[0]
    >>> gaussians.covariances.shape, gaussians.positions.tolist()
    ((2, 3, 3), [[7.5, 7.5], [7.5, 15.5]])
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
        """Return lazy Gaussians for each feature map.

        Parameters
        ----------
        X : list
            For each image, a `FeatureMap`, dense `Descriptors` or a (height, width, n) array.

        Returns
        -------
        list of LocalGaussians
            One for each image.
        """
        self._validate()
        diagonal = self.covariance_type == "diag"
        stages = [
            PatchGaussians(Patches(size, int(self.step), diagonal, float(self.reg_covar)))
            for size in as_tuple(self.patch_size)
        ]
        maps = as_items(X, self, matrices_are_maps=True)
        return extend(maps, (size_levels(stages),), LocalGaussians)
