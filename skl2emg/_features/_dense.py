"""The step for the papers' baseline descriptors."""

from collections.abc import Sequence
from typing import ClassVar

from skl2emg._engine import Chain, Descriptors, as_tuple, integer, one_of, several
from skl2emg._features._histograms import HISTOGRAMS, Histograms
from skl2emg._features._images import ScaledImageStep


class DenseDescriptorExtractor(ScaledImageStep):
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

    Attributes
    ----------
    offset_, scale_, n_bands_
        As in `RawFeatureBank`.

    See Also
    --------
    RawFeatureBank : The first step of L2EMG, which can also give a map of SIFT.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import DenseDescriptorExtractor
    >>> image = np.random.default_rng(0).random((32, 32))
    >>> np.asarray(DenseDescriptorExtractor("hog", step=8).fit_transform([image])[0]).shape
    (9, 36)
    """

    _item_type = Descriptors
    _rules: ClassVar = {
        "descriptor": one_of(*HISTOGRAMS),
        "patch_size": integer(2) | several(integer(2)),
        "step": integer(1),
    }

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

    def _validate(self) -> None:
        super()._validate()
        n_bins = HISTOGRAMS[self.descriptor].n_bins
        if any(size % n_bins for size in as_tuple(self.patch_size)):
            raise ValueError(
                f"patch_size must be a multiple of {n_bins} for {self.descriptor!r}, such as 16; "
                f"got {self.patch_size}."
            )

    def _wanted_bands(self) -> int | None:
        return 3 if self.descriptor == "hist" else None

    def _stages(self, image_shape: tuple[int, ...]) -> Chain:
        sizes = as_tuple(self.patch_size)
        kind = HISTOGRAMS[self.descriptor]
        smooth = kind.is_sift and len(sizes) > 1
        measures = [
            Histograms(self.descriptor, size // kind.n_bins, int(self.step), smooth)
            for size in sizes
        ]
        return (self._levels(image_shape, measures),)
