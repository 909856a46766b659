"""L2EMG descriptors at given keypoints, in the manner of OpenCV.

Each keypoint's neighbourhood is resampled to a square. The squares, one below the other, make a
*mosaic*, which goes through the same stages as any image, with one patch in each square.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, ClassVar

import cv2
import joblib
import numpy as np

from skl2emg._compute import BoolArray, FloatArray, IntArray
from skl2emg._engine import (
    FLAG,
    IMAGE_RULES,
    NONE,
    POSITIVE,
    Block,
    Chain,
    Description,
    Estimator,
    Item,
    Stage,
    aligned_runs,
    integer,
    one_of,
    shape_of,
    with_shared_parameters,
)
from skl2emg._features._cues import CUE_NAMES, Cues, bands_for, cue_names, write_cues
from skl2emg._features._embedder import EmbeddedGaussians
from skl2emg._features._raw_features import RawFeatureBank
from skl2emg._io import Header, Pixels, Region, as_pixels
from skl2emg._numerics import Patches
from skl2emg.geometry import EMBEDDINGS

# A mosaic of this many squares stays in cache.
_KEYPOINTS_PER_MOSAIC = 64
# OpenCV's angle for a keypoint that has none.
_NO_ANGLE = -1


class _Mosaic:
    """Squares of intensities, each warped from one octave of an image's pyramid."""

    def __init__(
        self, pyramid: list[FloatArray], octaves: IntArray, warps: FloatArray, side: int
    ) -> None:
        self._pyramid = pyramid
        self._octaves = octaves
        self._warps = warps
        self.name = "A mosaic of keypoints"
        self.identity = id(self)
        self.reads_regions = False
        shape = (len(warps) * side, side)
        # Every halving spreads NaN, so the smallest octave tells whether any has it.
        may_lack_data = bool(np.isnan(pyramid[-1]).any())
        self.header = Header(shape, pyramid[0].shape[2], np.dtype(np.float32), may_lack_data)

    def key(self) -> str:
        return joblib.hash((self._pyramid[0], self._octaves, self._warps, self.header))

    def read(self, region: Region | None = None) -> Pixels:
        side = self.header.shape[1]
        squares = np.empty((len(self._warps), side, side, self.header.n_bands), np.float32)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        for square, octave, warp in zip(squares, self._octaves.tolist(), self._warps):
            cv2.warpAffine(
                self._pyramid[octave], warp, (side, side), square, flags, cv2.BORDER_REPLICATE
            )
        values = squares.reshape(*self.header.shape, -1)
        if not self.header.may_lack_data:
            return Pixels(values, None)
        valid = ~np.isnan(squares[..., 0])
        # Each square is filled on its own, so that it never depends on its neighbours.
        for index in np.flatnonzero(~valid.all(axis=(1, 2))):
            squares[index] = as_pixels(squares[index]).values
        return Pixels(values, None if valid.all() else valid.reshape(self.header.shape))


@dataclass(frozen=True)
class _MosaicCues(Stage):
    """The cues of a mosaic without its outer margin, so that its first patch lies in the corner."""

    names: tuple[str, ...]
    """The cues other than the location."""
    has_location: bool
    """Whether the row and the column within each patch, over its size, follow them."""
    patch_size: int

    @property
    def margin(self) -> int:
        return Cues(self.names).margin

    def describe(self, source: Description) -> Description:
        n_features = Cues(self.names).describe(source).n_features + 2 * self.has_location
        return source.on(source.grid.patches(2 * self.margin + 1, 1, 1), n_features)

    def needs(self, region: Region, source: Description) -> Region:
        return tuple(slice(cells.start, cells.stop + 2 * self.margin) for cells in region)

    def _inner(self, region: Region) -> Region:
        return tuple(slice(self.margin, self.margin + length) for length in shape_of(region))

    def valid(self, source: Block, region: Region) -> BoolArray | None:
        return None if source.valid is None else source.valid[self._inner(region)]

    def compute(self, source: Block, region: Region) -> FloatArray:
        n_features = self.describe(source.description).n_features
        out = np.empty((n_features, len(source.sources), *shape_of(region)), np.float32)
        write_cues(self.names, source, self._inner(region), out)
        if self.has_location:
            side = self.patch_size + 2 * self.margin
            rows, columns = (np.arange(cells.start, cells.stop) % side for cells in region)
            out[-2] = (rows / self.patch_size).astype(np.float32)[:, None]
            out[-1] = (columns / self.patch_size).astype(np.float32)
        return out


@with_shared_parameters
class KeypointDescriptorExtractor(Estimator):
    """Compute L2EMG descriptors at OpenCV keypoints, to match points between images.

    Use it as you would use ``cv2.SIFT.compute``: find keypoints with any OpenCV detector, describe
    them with `compute`, and match the descriptors with ``cv2.BFMatcher(cv2.NORM_L2)``. The
    neighbourhood of each keypoint is scaled by its size and turned by its angle, so that
    descriptors match across magnifications and rotations. There is nothing to fit.

    Parameters
    ----------
    features : str or list of str, default="l2ecm"
        The raw features to measure in each patch, by the names that `RawFeatureBank` takes.
        ``"location"`` is relative to the patch.
    patch_size : int, default=24
        The side, in pixels, of the square that each neighbourhood is resampled to.
    magnification : float or None, default=6.0
        The side of the neighbourhood, as a multiple of ``keypoint.size``. 6 suits SIFT's detector,
        and 1 suits ORB's. With None the side is ``patch_size`` pixels for every keypoint.
    oriented : bool, default=True
        Turn each patch by ``keypoint.angle``. An angle of -1, by which OpenCV marks a keypoint
        without one, leaves the patch upright.
    embedding : str, default="auto"
        The formula that turns a Gaussian into a vector, as in `LogEuclideanEmbedder`.
    normalize : bool, default=True
        Replace each entry by its signed square root, and scale each descriptor to unit length.
    reg_covar : float, default=1e-3
        A number that is added to every variance, so that even a flat patch can be described.
    channel_order : {"bgr", "rgb"}, default="bgr"
        The order of the colours in arrays. Unlike elsewhere in this package, the default is
        OpenCV's.
    channel_axis
        See :doc:`/guide/inputs`.
    intensity_range : (float, float), optional
        The stored pixel values that stand for black and for white. By default they are found from
        each image.

    See Also
    --------
    LogEuclideanEmbedder : The same descriptor, on a regular grid of patches.

    References
    ----------
    P. Li, Q. Wang, H. Zeng and L. Zhang, "Local Log-Euclidean Multivariate Gaussian Descriptor and
    Its Application to Image Classification", IEEE TPAMI.

    Examples
    --------
    The second keypoint lies outside the image, so it is dropped.

    >>> import cv2
    >>> import numpy as np
    >>> from skl2emg import KeypointDescriptorExtractor
    >>> image = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    >>> keypoints = [cv2.KeyPoint(20, 30, 4), cv2.KeyPoint(500, 30, 4)]
    >>> kept, descriptors = KeypointDescriptorExtractor().compute(image, keypoints)
    >>> len(kept), descriptors.shape, descriptors.dtype.name
    (1, (1, 78), 'float32')
    """

    _rules: ClassVar = {
        "features": CUE_NAMES,
        "patch_size": integer(2),
        "magnification": POSITIVE | NONE,
        "oriented": FLAG,
        "embedding": one_of("auto", *EMBEDDINGS),
        "normalize": FLAG,
        "reg_covar": POSITIVE,
        **IMAGE_RULES,
    }
    _defaults_of_older_releases: ClassVar = {"channel_axis": -1}

    def __init__(
        self,
        features: str | Sequence[str] = "l2ecm",
        *,
        patch_size: int = 24,
        magnification: float | None = 6.0,
        oriented: bool = True,
        embedding: str = "auto",
        normalize: bool = True,
        reg_covar: float = 1e-3,
        channel_order: str = "bgr",
        channel_axis: int | None = None,
        intensity_range: tuple[float, float] | None = None,
    ) -> None:
        self.features = features
        self.patch_size = patch_size
        self.magnification = magnification
        self.oriented = oriented
        self.embedding = embedding
        self.normalize = normalize
        self.reg_covar = reg_covar
        self.channel_order = channel_order
        self.channel_axis = channel_axis
        self.intensity_range = intensity_range

    def compute(self, image: Any, keypoints: Sequence[Any]) -> tuple[tuple[Any, ...], FloatArray]:
        """Describe keypoints. As in OpenCV, those that cannot be described are dropped.

        Parameters
        ----------
        image : array, path or PIL image
            One image.
        keypoints : sequence of cv2.KeyPoint
            The places to describe.

        Returns
        -------
        keypoints : tuple of cv2.KeyPoint
            The keypoints that lie inside the image, and whose patches mostly hold data.
        descriptors : float32 array of shape (len(keypoints), n_features)
            One row for each of those keypoints.
        """
        self._validate()
        names = cue_names(self.features)
        pyramid = self._pyramid(image, names)
        height, width = pyramid[0].shape[:2]
        inside = [
            keypoint
            for keypoint in keypoints
            if -0.5 <= keypoint.pt[0] < width and -0.5 <= keypoint.pt[1] < height
        ]
        margin = Cues(names).margin
        side = self.patch_size + 2 * margin
        # Without a keypoint, a stand-in gives the empty result its width.
        octaves, warps = self._warps(inside or [cv2.KeyPoint(0, 0, 1)], len(pyramid), side)
        stages = self._stages(names, margin)
        mosaics = [
            Item(_Mosaic(pyramid, octaves[run], warps[run], side), stages)
            for run in aligned_runs(len(warps), _KEYPOINTS_PER_MOSAIC)
        ]
        mapped = self._executor().map(mosaics)
        usable = np.concatenate([cells.valid for cells in mapped]) & bool(inside)
        descriptors = np.concatenate([cells.values for cells in mapped])
        return tuple(compress(inside, usable)), descriptors[usable]

    def _pyramid(self, image: Any, names: Sequence[str]) -> list[FloatArray]:
        """Return the (height, width, bands) intensities, NaN without data, at halving sizes."""
        base = "bands" if "bands" in names else "intensity"
        bank = RawFeatureBank(
            "rgb" if bands_for(names, 1) == 3 else base,
            channel_order=self.channel_order,
            channel_axis=self.channel_axis,
            intensity_range=self.intensity_range,
        )
        [item] = bank.fit_transform([image])
        description = item.describe()[0].description
        pyramid = [np.empty((*description.grid.shape, description.n_features), np.float32)]
        self._executor().map_into([item], pyramid)
        while min(pyramid[-1].shape[:2]) > self.patch_size:
            pyramid.append(np.atleast_3d(cv2.pyrDown(pyramid[-1])))
        return pyramid

    def _warps(
        self, keypoints: Sequence[Any], n_octaves: int, side: int
    ) -> tuple[IntArray, FloatArray]:
        """Return each keypoint's octave, and the (2, 3) map from its square into that octave."""
        x, y, sizes, degrees = np.array([(*k.pt, k.size, k.angle) for k in keypoints]).T
        zooms = sizes * (self.magnification or 0) / self.patch_size
        zooms[zooms <= 0] = 1
        # The coarsest octave that still has a pixel for each of the square's.
        octaves = np.floor(np.log2(zooms)).clip(0, n_octaves - 1).astype(int)
        angles = np.where(self.oriented & (degrees != _NO_ANGLE), np.radians(degrees), 0)
        cos = zooms * np.cos(angles)
        sin = zooms * np.sin(angles)
        middle = (side - 1) / 2
        warps = np.array(
            [[cos, -sin, x - (cos - sin) * middle], [sin, cos, y - (sin + cos) * middle]]
        )
        return octaves, np.ascontiguousarray((warps / 2**octaves).transpose(2, 0, 1))

    def _stages(self, names: Sequence[str], margin: int) -> Chain:
        """Return the stages from a mosaic to one descriptor for each square."""
        size = int(self.patch_size)
        measured = tuple(name for name in names if name != "location")
        patches = Patches(size, size + 2 * margin, False, float(self.reg_covar))
        embedded = EmbeddedGaussians(patches, self.embedding, bool(self.normalize))
        return (_MosaicCues(measured, "location" in names, size), embedded)
