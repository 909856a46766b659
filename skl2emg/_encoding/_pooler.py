"""The step that pools codes over a spatial pyramid."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from sklearn.utils import Tags

from skl2emg._compute import FloatArray
from skl2emg._encoding._pooling import Codes, plan_pooling
from skl2emg._encoding._pyramid import Pyramid
from skl2emg._engine import (
    NONE,
    RUN_RULES,
    ArrayStep,
    Executor,
    Plan,
    ReducingStep,
    integer,
    several,
)
from skl2emg._io import listed


def _as_codes(X: Any) -> list[Codes]:
    codes = listed(X, "item")
    for index, item in enumerate(codes):
        if not isinstance(item, Codes):
            raise TypeError(
                f"SpatialPyramidPooler takes Codes, but item {index} is a {type(item).__name__}. "
                "Put a FisherVectorEncoder, VQEncoder or LLCEncoder before it."
            )
    return codes


class SpatialPyramidPooler(ArrayStep, ReducingStep):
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

    Attributes
    ----------
    n_features_out_ : int
        The length of a row.

    See Also
    --------
    FisherVectorEncoder, VQEncoder, LLCEncoder : The steps before.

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
        **RUN_RULES,
        "device": RUN_RULES["device"] | NONE,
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

    def fit(self, X: Any, y: Any = None) -> Self:
        """Note the length of the output, for its names. There is nothing to learn.

        Parameters
        ----------
        X : list of Codes
            One for each image.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted step.
        """
        self._validate()
        self.n_features_out_ = len(_as_codes(X)[0]) * Pyramid(self.levels).n_regions
        self._n_features_out = self.n_features_out_
        return self

    def transform(self, X: Any) -> FloatArray:
        """Evaluate the codes, and pool them.

        Parameters
        ----------
        X : list of Codes
            One for each image.

        Returns
        -------
        float32 array of shape (n_images, n_features)
            Each image's regions, one after the other.
        """
        return self._reduce(X)

    def _plan_transform(self, X: Any) -> Plan:
        self._validate()
        return plan_pooling(_as_codes(X), Pyramid(self.levels))

    def _executor_for(self, X: Any) -> Executor:
        own = {name: value for name, value in self._run_settings().items() if value}
        return Executor(**X[0].run_settings | own, label=type(self).__name__)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
