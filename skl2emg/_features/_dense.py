"""The step for the papers' baseline descriptors."""

from collections.abc import Sequence
from typing import Any, ClassVar

from skl2emg._engine import (
    Chain,
    Descriptors,
    as_tuple,
    between,
    integer,
    one_of,
    several,
    with_shared_parameters,
)
from skl2emg._features._histograms import HISTOGRAMS, VLFEAT_SMOOTHING, Histograms
from skl2emg._features._images import ScaledImageStep


@with_shared_parameters
class DenseDescriptorExtractor(ScaledImageStep):
    """Compute a classical descriptor, such as SIFT, on a regular grid of patches.

    These histogram descriptors are the baselines that L2EMG is compared with. One of them can
    replace the three steps of L2EMG in any Pipeline. The step takes a list of images, and returns a
    list of `Descriptors`.

    Parameters
    ----------
    descriptor : {"sift", "rootsift", "hog", "lbp", "hist"}, default="sift"
        The descriptor of each patch.

        - ``"sift"`` is a histogram of 8 gradient orientations in each of 4x4 bins. It is VLFeat's
          dense SIFT with a flat window.
        - ``"rootsift"`` is the square root of SIFT, after that has been scaled to sum to 1.
        - ``"hog"`` is a histogram of 9 unsigned gradient orientations in each of 2x2 cells,
          normalised by L2-Hys.
        - ``"lbp"`` is the square root of a histogram of local binary patterns of 8 neighbours. It
          has one bin for each of the 58 uniform patterns, and one for all the others.
        - ``"hist"`` is the square root of a histogram of 4x4x4 RGB colours.
    patch_size : int or tuple of int, default=16
        The side of a patch in pixels, or several sides. It must be a multiple of 4 for SIFT, whose
        bin size is a quarter of it, and of 2 for HOG.
    step : int, default=2
        The distance between neighbouring patches, in pixels.
    sift_smoothing : float, default=0.0
        How much to blur the image before SIFT: the sigma of a Gaussian, as a share of the bin size.
        VLFeat's multi-scale SIFT has 1/6, with ``patch_size=(16, 24, 32, 40)``. The other
        descriptors ignore this parameter.
    channel_order, channel_axis, intensity_range, scales, max_side, min_side, mirror
        See :doc:`/guide/inputs`.

    Attributes
    ----------
    offset_, scale_ : float
        The units that `fit` learned. An intensity is ``(value - offset_) / scale_``, after 8-bit
        and 16-bit integers have been converted to the range 0 to 1. They are 0 and 1 for ordinary
        pictures.
    n_bands_ : int
        The number of bands of the training images.

    See Also
    --------
    RawFeatureBank : The first step of L2EMG, which can also use SIFT as its raw features.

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
