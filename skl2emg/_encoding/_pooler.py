"""Pooling codes over a spatial pyramid."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

from sklearn.utils import Tags

from skl2emg._compute import Array
from skl2emg._encoding._coders import Pyramid
from skl2emg._encoding._codes import Codes, pool
from skl2emg._engine import NONE, ArrayStep, integer, one_of, several
from skl2emg._io import listed


class SpatialPyramidPooler(ArrayStep):
    """Pool `Codes` over the regions of a pyramid, into one float32 row for each image.

    This is the step that does the work of all those before it. A descriptor belongs to the region
    that holds its centre. How codes are pooled and normalised is the encoder's choice, and an
    empty region gives zeros.

    Parameters
    ----------
    levels : sequence, default=(1, 2)
        Each level is k, for k x k regions, or (rows, columns). Regions are listed level by level,
        then row by row.
    n_jobs, memory, verbose, device
        See :ref:`running`. Those left at their defaults follow the encoder's.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import SpatialPyramidPooler, VQEncoder
    >>> maps = list(np.random.default_rng(0).random((3, 12, 12, 5)))
    >>> codes = VQEncoder(8).fit_transform(maps)
    >>> SpatialPyramidPooler([1, (3, 1)]).fit_transform(codes).shape
    (3, 32)
    """

    _rules: ClassVar = {
        "levels": several(integer(1) | several(integer(1), 2)),
        "device": one_of("cpu", "cuda") | NONE,
    }

    def __init__(
        self,
        levels: Sequence[int | tuple[int, int]] = (1, 2),
        *,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: int = 0,
        device: str | None = None,
    ) -> None:
        self.levels = levels
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.device = device

    def _checked(self, X: Any) -> tuple[list[Codes], Pyramid]:
        self._validate()
        codes = listed(X, "item")
        for index, item in enumerate(codes):
            if not isinstance(item, Codes):
                raise TypeError(
                    f"SpatialPyramidPooler takes Codes, but item {index} is a "
                    f"{type(item).__name__}. Put a FisherVectorEncoder, VQEncoder or LLCEncoder "
                    "before it."
                )
        return codes, Pyramid(self.levels)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Note the length of the output, for its names. There is nothing to learn."""
        codes, pyramid = self._checked(X)
        self._n_features_out = self.n_features_out_ = len(codes[0]) * pyramid.n_regions
        return self

    def transform(self, X: Any) -> Array:
        """Evaluate a list of `Codes`, and return an (n_images, n_features) array."""
        codes, pyramid = self._checked(X)
        own = {name: value for name, value in self._run_settings().items() if value}
        encoder: Any = codes[0].runner
        return pool(codes, pyramid, replace(encoder, **own, label=type(self).__name__))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
