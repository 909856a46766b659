"""The first step of L2EMG: raw features at every pixel."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from skl2emg._engine import Chain, FeatureMap, Rule, Stage, as_tuple, between, integer, several
from skl2emg._features._cues import CUE_NAMES, Cues, bands_for, cue_names
from skl2emg._features._functions import UserFunction
from skl2emg._features._histograms import VLFEAT_SMOOTHING, Histograms
from skl2emg._features._images import ScaledImageStep


class RawFeatureBank(ScaledImageStep):
    """Measure raw features at every pixel: from images to `FeatureMap` items.

    Parameters
    ----------
    features : str, list of str or callable, default="l2emg"
        A set: ``"l2emg"`` (row 8 of the paper's Table 3), ``"l2ecm"`` (row 4), ``"table3-1"`` to
        ``"table3-14"``, ``"color"`` or ``"rotation-invariant"``. Or a list of sets and
        :ref:`cues <cues>`, such as ``["bands", "kirsch"]``. Or ``"sift"`` or ``"rootsift"``, for
        a map of dense SIFT. Or a function from a float32 image in 0 to 1, of shape
        (height, width) or (height, width, bands), to an (h, w, n) map, which may be coarser.
    channel_order : {"rgb", "bgr"}, default="rgb"
        The order of colours in arrays. ``cv2.imread`` gives ``"bgr"``.
    channel_axis : int, optional
        The axis of each array that holds its bands. By default it is the last, and an array whose
        first axis is its shortest is refused.
    intensity_range : (float, float), optional
        The stored values that become 0 and 1. By default they are learned.
    scales : float or tuple of float, default=1.0
        Factors to resize the image by. Each gives one level of the map.
    max_side : int, optional
        Shrink larger images to this longest side first.
    min_side : int, optional
        Never shrink the shorter side below this.
    mirror : bool, default=False
        Also measure the image flipped left to right, as further levels with their own positions.
    sift_step : int, default=1
        The pixels between cells of a SIFT map.
    sift_bin_size : int or tuple of int, default=(2, 3, 4, 6)
        The side in pixels of each of SIFT's 4x4 bins. Each size gives one level of the map. Small
        bins suit L2EMG (Diag.), whose patch adds its own extent.
    sift_smoothing : float, default=0.0
        The sigma of a Gaussian that blurs the image before SIFT, as a share of the bin size.
        VLFeat's multi-scale SIFT has 1/6.

    Attributes
    ----------
    offset_, scale_ : float
        Intensities are ``(value - offset_) / scale_``, after 8- and 16-bit integers are converted
        to 0 to 1. They are 0 and 1 for ordinary images.
    n_bands_ : int
        The number of bands that ``"bands"`` and functions get.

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
