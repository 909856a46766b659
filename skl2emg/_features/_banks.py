"""The steps that take images."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skl2emg._engine import (
    Descriptors,
    FeatureMap,
    Item,
    ItemList,
    ListStep,
    Recipe,
    Rule,
    as_tuple,
    integer,
    one_of,
    several,
)
from skl2emg._features._cues import CUES, cue_names
from skl2emg._features._histograms import HISTOGRAMS, HistogramGrid
from skl2emg._features._maps import CallableReader, CueReader, HistogramReader, Preparation
from skl2emg._io import Source, Units, as_sources, learn_units

_SIFT_BIN_SIZES = (4, 6, 8, 10)
_NAME = Rule(lambda x: isinstance(x, str), "a name")


class _ImageStep(ListStep):
    """Learns the units of the images, and wraps each one in an item."""

    channel_order: str
    channel_axis: int | None
    intensity_range: tuple[float, float] | None
    scales: Any
    max_side: int | None
    min_side: int | None
    mirror: bool
    _item: ClassVar[type[Item]]
    _defaults_of_older_releases: ClassVar = {"channel_axis": None, "_units_seen": {}}

    def _reader(self) -> tuple[Any, int | None, dict[str, Any]]:
        """Return the reader's class, the bands that it needs (0: as fitted), and its settings."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the units of intensity from a sample of the images.

        Parameters
        ----------
        X : list of images
            Arrays, paths, PIL images or `MaskedImage` objects, of any sizes.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted step.
        """
        self._validate()
        self._reader()
        sources = as_sources(X, self.channel_order, self.channel_axis)
        units = learn_units(sources, self.intensity_range)
        self.offset_ = units.offset
        self.scale_ = units.scale
        self._units_seen = units.seen()
        counts = {source.header.n_bands for source in sources}
        self.n_bands_ = max(counts)
        self._stated_range = self.intensity_range is not None
        return self

    def fit_transform(self, X: Any, y: Any = None) -> ItemList:
        """Fit and transform, going through ``X`` once."""
        self._validate()
        sources = as_sources(X, self.channel_order, self.channel_axis)
        return self.fit(sources).transform(sources)

    def transform(self, X: Any) -> ItemList:
        """Return one lazy item for each image. Only the files' headers are read now.

        Parameters
        ----------
        X : list of images
            As in `fit`.

        Returns
        -------
        list
            The items.
        """
        check_is_fitted(self)
        self._validate()
        reader, n_bands, settings = self._reader()
        intensities = Units(self.offset_, self.scale_, self._stated_range, **self._units_seen)
        n_bands = self.n_bands_ if n_bands == 0 else n_bands
        preparation = Preparation(
            intensities, n_bands, as_tuple(self.scales), self.max_side, self.min_side, self.mirror
        )
        recipe = Recipe(reader, self._executor(), preparation=preparation, **settings)

        def wrap(source: Source) -> Item:
            n_pixels = sum(
                math.prod(view.shape) for view in preparation.views(*source.header.shape)
            )
            return self._item(source, recipe, n_pixels).checked()

        return ItemList(map(wrap, as_sources(X, self.channel_order, self.channel_axis)))


class RawFeatureBank(_ImageStep):
    """Measure raw features at every pixel: from images to `FeatureMap` items.

    Parameters
    ----------
    features : str, list of str or callable, default="l2emg"
        A set: ``"l2emg"`` (row 8 of the paper's Table 3), ``"l2ecm"`` (row 4), ``"table3-1"`` to
        ``"table3-14"``, ``"color"`` or ``"rotation-invariant"``. Or a list of sets and
        :ref:`cues <cues>`, such as ``["bands", "kirsch"]``. Or ``"sift"`` or ``"rootsift"``, for
        dense SIFT at four scales. Or a function from a float32 image in 0 to 1, of shape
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

    Attributes
    ----------
    offset_, scale_ : float
        Intensities are ``(value - offset_) / scale_``, after 8- and 16-bit integers are converted
        to 0 to 1. They are 0 and 1 for ordinary images.
    n_bands_ : int
        The number of bands that ``"bands"`` and functions get.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import RawFeatureBank
    >>> image = np.random.default_rng(0).random((40, 60))
    >>> np.asarray(RawFeatureBank().fit_transform([image])[0]).shape
    (40, 60, 17)
    """

    _item = FeatureMap
    _rules: ClassVar = {
        "features": _NAME | several(_NAME) | Rule(callable, "a callable"),
        "sift_step": integer(1),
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

    def _reader(self) -> tuple[Any, int | None, dict[str, Any]]:
        if callable(self.features):
            return CallableReader, 0, {"function": self.features}
        if isinstance(self.features, str) and self.features in ("sift", "rootsift"):
            grids = [HistogramGrid(self.features, n, self.sift_step, True) for n in _SIFT_BIN_SIZES]
            return HistogramReader, None, {"grids": grids}
        names = cue_names(self.features)
        n_bands = 3 if any(CUES[n].needs_color for n in names) else 0 if "bands" in names else None
        return CueReader, n_bands, {"names": names}


class DenseDescriptorExtractor(_ImageStep):
    """Compute the papers' baseline descriptors: from images to `Descriptors` items.

    ``"sift"`` is VLFeat's dense SIFT with a flat window: 4x4 bins of 8 orientations, and
    ``"rootsift"`` is its Hellinger form. ``"hog"`` is one block of 2x2 cells of 9 unsigned
    orientations, normalised by L2-Hys. ``"lbp"`` is the square root of a histogram of the 58
    uniform patterns of 8 neighbours, and of the rest. ``"hist"`` is the square root of a histogram
    of 4x4x4 RGB colours.

    Parameters
    ----------
    descriptor : {"sift", "rootsift", "hog", "lbp", "hist"}, default="sift"
        The descriptor.
    patch_size : int or tuple of int, default=16
        The side of a patch: a multiple of 4 for SIFT and of 2 for HOG. With several sizes, SIFT
        smooths the image for each by sigma = size / 24; the usual four are (16, 24, 32, 40).
    step : int, default=2
        The pixels between patches.
    channel_order, channel_axis, intensity_range, scales, max_side, min_side, mirror
        As in `RawFeatureBank`.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import DenseDescriptorExtractor
    >>> image = np.random.default_rng(0).random((32, 32))
    >>> np.asarray(DenseDescriptorExtractor("hog", step=8).fit_transform([image])[0]).shape
    (9, 36)
    """

    _item = Descriptors
    _rules: ClassVar = {"descriptor": one_of(*HISTOGRAMS)}

    def __init__(
        self,
        descriptor: str = "sift",
        *,
        patch_size: int | Sequence[int] = 16,
        step: int = 2,
        channel_order: str = "rgb",
        channel_axis: int | None = None,
        intensity_range: tuple[float, float] | None = None,
        scales: float | Sequence[float] = 1.0,
        max_side: int | None = None,
        min_side: int | None = None,
        mirror: bool = False,
    ) -> None:
        self.descriptor = descriptor
        self.patch_size = patch_size
        self.step = step
        self.channel_order = channel_order
        self.channel_axis = channel_axis
        self.intensity_range = intensity_range
        self.scales = scales
        self.max_side = max_side
        self.min_side = min_side
        self.mirror = mirror

    def _reader(self) -> tuple[Any, int | None, dict[str, Any]]:
        sizes, n_bins = as_tuple(self.patch_size), HISTOGRAMS[self.descriptor][0]
        if any(size % n_bins for size in sizes):
            raise ValueError(
                f"patch_size must be a multiple of {n_bins} for {self.descriptor!r}, such as 16; "
                f"got {self.patch_size}."
            )
        smooth = len(sizes) > 1 and "sift" in self.descriptor
        grids = [HistogramGrid(self.descriptor, n // n_bins, int(self.step), smooth) for n in sizes]
        return HistogramReader, 3 if self.descriptor == "hist" else None, {"grids": grids}
