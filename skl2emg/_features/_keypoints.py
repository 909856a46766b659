"""L2EMG descriptors at given keypoints, in the manner of OpenCV."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, ClassVar

import cv2
import numpy as np

from skl2emg._compute import Array
from skl2emg._engine import FLAG, NONE, POSITIVE, Estimator, integer, single_threaded
from skl2emg._features._banks import RawFeatureBank
from skl2emg._features._cues import CUES, compute_cues, cue_names
from skl2emg._features._embedding_kernels import embed_packed
from skl2emg._features._tile import Tile
from skl2emg._io import as_pixels
from skl2emg._numerics import Patches, local_gaussians, signed_root, unit_rows

_KEYPOINTS_PER_MOSAIC = 1024


class KeypointDescriptorExtractor(Estimator):
    """Describe ``cv2.KeyPoint`` objects with L2EMG, for ``cv2.BFMatcher(cv2.NORM_L2)``.

    Each keypoint's neighbourhood is resampled to one patch, by its size and its angle, so that
    descriptors match across scales and rotations.

    Parameters
    ----------
    features : str or list of str, default="l2ecm"
        Named cues, as in `RawFeatureBank`. ``"location"`` is relative to the patch.
    patch_size : int, default=24
        The side of the resampled patch.
    magnification : float or None, default=6.0
        The side of the neighbourhood, in units of ``keypoint.size``; 6 suits SIFT's detector,
        and 1 suits ORB's. None takes ``patch_size`` pixels, whatever the size.
    oriented : bool, default=True
        Turn the patch by ``keypoint.angle``, unless that is OpenCV's -1 for none.
    embedding, normalize
        As in `LogEuclideanEmbedder`, but ``normalize`` is on by default.
    reg_covar : float, default=1e-3
        As in `LocalGaussianExtractor`.
    channel_order : {"bgr", "rgb"}, default="bgr"
        The order of colours in arrays. The default is OpenCV's.
    intensity_range : (float, float), optional
        As in `RawFeatureBank`. By default it comes from each image.

    Examples
    --------
    >>> import cv2, numpy as np
    >>> from skl2emg import KeypointDescriptorExtractor
    >>> image = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    >>> keypoints = [cv2.KeyPoint(20, 30, 4), cv2.KeyPoint(500, 30, 4)]
    >>> kept, descriptors = KeypointDescriptorExtractor().compute(image, keypoints)
    >>> len(kept), descriptors.shape, descriptors.dtype.name
    (1, (1, 78), 'float32')
    """

    _rules: ClassVar = {
        "patch_size": integer(2),
        "magnification": POSITIVE | NONE,
        "oriented": FLAG,
    }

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
        self.intensity_range = intensity_range

    def compute(self, image: Any, keypoints: Sequence[Any]) -> tuple[tuple[Any, ...], Array]:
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
            Those inside the image whose patches mostly hold data.
        descriptors : float32 array of shape (len(keypoints), D)
            One row for each.
        """
        self._validate()
        names = cue_names(self.features)
        colour = any(CUES[name].needs_color for name in names)
        base = "rgb" if colour else "bands" if "bands" in names else "intensity"
        bank = RawFeatureBank(
            base, channel_order=self.channel_order, intensity_range=self.intensity_range
        )
        pyramid = [np.asarray(bank.fit_transform([image])[0])]
        (height, width), size = pyramid[0].shape[:2], self.patch_size
        while min(pyramid[-1].shape[:2]) > size:
            pyramid.append(np.atleast_3d(cv2.pyrDown(pyramid[-1])))
        margin = max(CUES[name].radius for name in names)
        inside = [k for k in keypoints if -0.5 <= k.pt[0] < width and -0.5 <= k.pt[1] < height]
        kept: list[Any] = []
        core, parts = slice(margin, margin + size), []
        for first in range(0, len(inside) or 1, _KEYPOINTS_PER_MOSAIC):
            some = inside[first : first + _KEYPOINTS_PER_MOSAIC]
            tiles = self._resample(pyramid, some, size + 2 * margin)
            usable = np.isfinite(tiles[:, core, core]).mean(axis=(1, 2, 3)) > 0.5
            kept += compress(some, usable)
            # A blank patch gives even an empty result its width.
            tiles = tiles[usable] if usable.any() else np.zeros((1, *tiles.shape[1:]), np.float32)
            with single_threaded:
                parts.append(self._describe(tiles, names, margin)[: usable.sum()])
        descriptors = np.ascontiguousarray(np.concatenate(parts))
        return tuple(kept), unit_rows(signed_root(descriptors)) if self.normalize else descriptors

    def _resample(self, pyramid: list[Array], keypoints: Sequence[Any], side: int) -> Array:
        """Return each neighbourhood, taken from the coarsest octave that has enough pixels."""
        x, y, sizes, degrees = np.reshape([(*k.pt, k.size, k.angle) for k in keypoints], (-1, 4)).T
        zooms = sizes * (self.magnification or 0) / self.patch_size
        zooms = np.where(zooms > 0, zooms, 1.0)
        octaves = np.floor(np.log2(zooms)).clip(0, len(pyramid) - 1).astype(int)
        angles = np.radians(degrees) * (self.oriented & (degrees != -1))
        cos, sin, half = zooms * np.cos(angles), zooms * np.sin(angles), (side - 1) / 2
        warps = np.array([[cos, -sin, x - (cos - sin) * half], [sin, cos, y - (sin + cos) * half]])
        warps = np.ascontiguousarray((warps / 2**octaves).transpose(2, 0, 1))
        tiles = np.empty((len(keypoints), side, side, pyramid[0].shape[2]), np.float32)
        flags, border = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
        for tile, octave, warp in zip(tiles, octaves, warps):
            cv2.warpAffine(pyramid[octave], warp, (side, side), tile, flags, border)
        return tiles

    def _describe(self, tiles: Array, names: Sequence[str], margin: int) -> Array:
        """Measure cues on a stack of tiles, and embed the Gaussian inside each one's margins."""
        (count, side, _, n_bands), size = tiles.shape, int(self.patch_size)
        mosaic = as_pixels(tiles.reshape(count * side, side, n_bands))
        bands = np.ascontiguousarray(mosaic.values.transpose(2, 0, 1))
        names = sorted(names, key=lambda name: name == "location")  # It comes last.
        cues = compute_cues(names, Tile(bands, (0, 0), (size, size)), np.s_[:, :])
        if "location" in names:
            cues[-2:] = np.tile(np.indices((side, side)) - margin, (count, 1)) / size
        patches = Patches(size, 1, False, float(self.reg_covar))
        picks = (side * np.arange(count) + margin) * patches.count(side) + margin
        return np.concatenate(
            [
                embed_packed(packed, n, len(cues), self.embedding, False, patches.reg_covar).T
                for packed, n in local_gaussians(cues, mosaic.valid, patches, picks)
            ]
        )
