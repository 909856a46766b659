"""The first step of L2EMG: raw features at every pixel."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from skl2emg._engine import (
    Chain,
    FeatureMap,
    Rule,
    Stage,
    as_tuple,
    between,
    integer,
    several,
    with_shared_parameters,
)
from skl2emg._features._cues import CUE_NAMES, Cues, bands_for, cue_names
from skl2emg._features._functions import UserFunction
from skl2emg._features._histograms import VLFEAT_SMOOTHING, Histograms
from skl2emg._features._images import ScaledImageStep


@with_shared_parameters
class RawFeatureBank(ScaledImageStep):
    """Measure raw features, such as the grey level and edge strengths, at every pixel.

    This is the first step of the L2EMG descriptor. `LocalGaussianExtractor` then describes each
    patch by the mean and the covariance of these features. The step takes a list of images, and
    returns a list of `FeatureMap`. `fit` learns only the range of the pixel values.

    Parameters
    ----------
    features : str, list of str or callable, default="l2emg"
        The features to measure.

        - ``"l2emg"`` is the grey level and 16 responses of small edge filters, as in row 8 of the
          paper's Table 3.
        - ``"l2ecm"`` is the grey level, the position and 8 gradient orientations, as in row 4.
        - ``"table3-1"`` to ``"table3-14"`` are all the rows of that table.
        - ``"color"`` is red, green and blue, and first and second differences of the grey level.
        - ``"rotation-invariant"`` is the grey level, and measures of slope and curvature at three
          scales that do not depend on orientation.
        - A list joins any of these sets and of the single :ref:`cues <cues>`, such as
          ``["bands", "kirsch"]``.
        - ``"sift"`` and ``"rootsift"`` are dense SIFT, the raw features of L2EMG (Diag.).
        - A function of your own receives a float32 image with values from 0 to 1, of shape (height,
          width) or (height, width, n_bands). It returns an array of shape (rows, columns,
          n_features), which may be coarser than the image.
    channel_order, channel_axis, intensity_range, scales, max_side, min_side, mirror
        See :doc:`/guide/inputs`.
    sift_step : int, default=1
        The distance in pixels between the cells of a ``"sift"`` or ``"rootsift"`` map.
    sift_bin_size : int or tuple of int, default=(2, 3, 4, 6)
        The side in pixels of each of SIFT's 4x4 bins, or several sides. Each gives one level of the
        map. Small bins suit L2EMG (Diag.), because its patch adds its own extent.
    sift_smoothing : float, default=0.0
        How much to blur the image before SIFT: the sigma of a Gaussian, as a share of the bin size.
        VLFeat's multi-scale SIFT has 1/6, with ``sift_bin_size=(4, 6, 8, 10)``.

    Attributes
    ----------
    offset_, scale_ : float
        The units that `fit` learned. An intensity is ``(value - offset_) / scale_``, after 8-bit
        and 16-bit integers have been converted to the range 0 to 1. They are 0 and 1 for ordinary
        pictures.
    n_bands_ : int
        The number of bands of the training images. The cue ``"bands"`` and your own functions
        receive this many.

    See Also
    --------
    LocalGaussianExtractor : The next step of L2EMG.
    DenseDescriptorExtractor : SIFT, HOG and LBP descriptors, straight from images.

    References
    ----------
    P. Li, Q. Wang, H. Zeng and L. Zhang, "Local Log-Euclidean Multivariate Gaussian Descriptor and
    Its Application to Image Classification", IEEE TPAMI, Table 3.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import RawFeatureBank
    >>> image = np.random.default_rng(0).random((40, 60))
    >>> np.asarray(RawFeatureBank().fit_transform([image])[0]).shape
    (40, 60, 17)
    """

    _item_type = FeatureMap
    _advice_on_bands: ClassVar = (
        'In a RawFeatureBank, features="bands" takes any number, the same in every image, and '
        'features="l2emg" takes any mix.'
    )
    _rules: ClassVar = {
        "features": CUE_NAMES | Rule(callable, "a callable"),
        "sift_step": integer(1),
        "sift_bin_size": integer(1) | several(integer(1)),
        "sift_smoothing": between(0, 1),
    }
    _defaults_of_older_releases: ClassVar = {
        "sift_bin_size": (4, 6, 8, 10),
        "sift_smoothing": VLFEAT_SMOOTHING,
    }

    def __init__(
        self,
        features: str | Sequence[str] | Callable[..., Any] = "l2emg",
        *,
        channel_order: str = "rgb",
        channel_axis: int | None = None,
        intensity_range: tuple[float, float] | None = None,
        scales: float | Sequence[float] = 1.0,
        max_side: int | None = None,
        min_side: int | None = None,
        mirror: bool = False,
        sift_step: int = 1,
        sift_bin_size: int | Sequence[int] = (2, 3, 4, 6),
        sift_smoothing: float = 0.0,
    ) -> None:
        self.features = features
        self.channel_order = channel_order
        self.channel_axis = channel_axis
        self.intensity_range = intensity_range
        self.scales = scales
        self.max_side = max_side
        self.min_side = min_side
        self.mirror = mirror
        self.sift_step = sift_step
        self.sift_bin_size = sift_bin_size
        self.sift_smoothing = sift_smoothing

    def _validate(self) -> None:
        super()._validate()
        self._measures()  # This raises for a name that is not known.

    def _measures(self) -> list[Stage]:
        if callable(self.features):
            return [UserFunction(self.features)]
        if isinstance(self.features, str) and self.features in ("sift", "rootsift"):
            return [
                Histograms(self.features, size, int(self.sift_step), float(self.sift_smoothing))
                for size in as_tuple(self.sift_bin_size)
            ]
        return [Cues(cue_names(self.features))]

    def _wanted_bands(self) -> int | None:
        measure = self._measures()[0]
        if isinstance(measure, Cues):
            return bands_for(measure.names, self.n_bands_)
        return self.n_bands_ if isinstance(measure, UserFunction) else None

    def _stages(self, image_shape: tuple[int, ...]) -> Chain:
        return (self._levels(image_shape, self._measures()),)
