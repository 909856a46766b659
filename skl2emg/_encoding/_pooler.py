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
    with_shared_parameters,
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


@with_shared_parameters
class SpatialPyramidPooler(ArrayStep, ReducingStep):
    """Pool the codes of each image over a grid of regions, to keep its rough layout.

    An encoder on its own gives one vector for the whole image, which forgets where things are. This
    step cuts the image into regions, at one or more levels of fineness, and joins the vectors of
    all the regions. That helps with scenes and objects, whose parts have usual places.

    A descriptor belongs to the region that holds its centre, and an empty region gives zeros. The
    encoder decides how codes are pooled and normalised. The steps before this one only record what
    is to be computed, so in a Pipeline this step takes most of the time.

    Parameters
    ----------
    levels : sequence of int or of (int, int), default=(1, 2)
        The grids. A number k stands for k x k regions, and a pair for (rows, columns). The default
        is the whole image and its four quarters. The output lists the regions level by level, and
        row by row within each level.
    n_jobs, memory, verbose
        See :ref:`running`.
    device : {"cpu", "cuda"}, optional
        Where to compute features. If this, ``n_jobs``, ``memory`` or ``verbose`` is left at its
        default, the encoder's setting is used.

    Attributes
    ----------
    n_features_out_ : int
        The length of an output row: the number of regions, times the length of one code.

    See Also
    --------
    FisherVectorEncoder, VQEncoder, LLCEncoder : The steps that can come before this one.

    Examples
    --------
    The whole image and three horizontal strips give four histograms of eight words.

    >>> import numpy as np
    >>> from skl2emg import SpatialPyramidPooler, VQEncoder
    >>> maps = list(np.random.default_rng(0).random((3, 12, 12, 5)))
    >>> codes = VQEncoder(n_words=8).fit_transform(maps)
    >>> SpatialPyramidPooler(levels=[1, (3, 1)]).fit_transform(codes).shape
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
        """Record the length of the output, for ``get_feature_names_out``. Nothing is learned.

        Parameters
        ----------
        X : list of Codes
            The output of an encoder, with one entry for each image.
        y : None
            Ignored. It is accepted so that this works in a Pipeline.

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
        """Compute the codes of each image, and pool them over the regions.

        Parameters
        ----------
        X : list of Codes
            The output of an encoder, with one entry for each image.

        Returns
        -------
        float32 array of shape (n_images, n_features_out)
            One row for each image, with the regions one after the other.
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
