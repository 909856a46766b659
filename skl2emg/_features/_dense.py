"""The step for the papers' baseline descriptors."""

from collections.abc import Sequence
from typing import Any, ClassVar

from skl2emg._engine import Chain, Descriptors, as_tuple, between, integer, one_of, several
from skl2emg._features._histograms import HISTOGRAMS, VLFEAT_SMOOTHING, Histograms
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
        The side of a patch, or several sides. It is four bins for SIFT and two cells for HOG, and
        so a multiple of 4 or of 2.
    step : int, default=2
        The pixels between patches.
    sift_smoothing : float, default=0.0
        The sigma of a Gaussian that blurs the image before SIFT, as a share of the bin size.
        VLFeat's multi-scale SIFT has 1/6, with ``patch_size=(16, 24, 32, 40)``. The other
        descriptors ignore it.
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
        "sift_smoothing": between(0, 1),
    }

    def __init__(
        self,
        descriptor: str = "sift",
        *,
        patch_size: int | Sequence[int] = 16,
        step: int = 2,
        sift_smoothing: float = 0.0,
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
        self.sift_smoothing = sift_smoothing
        self.channel_order = channel_order
        self.channel_axis = channel_axis
        self.intensity_range = intensity_range
        self.scales = scales
        self.max_side = max_side
        self.min_side = min_side
        self.mirror = mirror

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Releases up to 0.2.0 smoothed the image whenever there were several sizes.
        has_several_sizes = len(as_tuple(state["patch_size"])) > 1
        older = {"sift_smoothing": VLFEAT_SMOOTHING if has_several_sizes else 0.0}
        super().__setstate__(older | state)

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
        kind = HISTOGRAMS[self.descriptor]
        smoothing = float(self.sift_smoothing) if kind.is_sift else 0.0
        measures = [
            Histograms(self.descriptor, size // kind.n_bins, int(self.step), smoothing)
            for size in as_tuple(self.patch_size)
        ]
        return (self._levels(image_shape, measures),)
