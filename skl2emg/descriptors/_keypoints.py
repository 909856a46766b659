"""L2EMG descriptors at given keypoints, in the manner of OpenCV."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import cv2
import numpy as np

from skl2emg._jit import Array
from skl2emg.cues import CUES, cue_names
from skl2emg.descriptors._banks import RawFeatureBank
from skl2emg.descriptors._gaussians import LocalGaussianExtractor, LogEuclideanEmbedder
from skl2emg.steps import FLAG, NONE, POSITIVE, Estimator, integer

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
        patches = [(k, self._patch(pyramid, k, size + 2 * margin)) for k in inside]
        core = slice(margin, margin + size)
        patches = [(k, p) for k, p in patches if np.isfinite(p[core, core]).mean() > 0.5]
        # A blank patch gives even an empty result its width.
        tiles = [p for _, p in patches] or [
            np.zeros((size + 2 * margin,) * 2 + pyramid[0].shape[2:])
        ]
        batches = [
            tiles[k : k + _KEYPOINTS_PER_MOSAIC]
            for k in range(0, len(tiles), _KEYPOINTS_PER_MOSAIC)
        ]
        descriptors = np.concatenate([self._describe(batch, names, core) for batch in batches])
        return tuple(k for k, _ in patches), descriptors[: len(patches)]

    def _patch(self, pyramid: list[Array], keypoint: Any, side: int) -> Array:
        """Resample a neighbourhood, from the coarsest octave that has enough pixels."""
        zoom = 1.0
        if self.magnification is not None and keypoint.size > 0:
            zoom = self.magnification * keypoint.size / self.patch_size
        octave = min(max(math.floor(math.log2(zoom)), 0), len(pyramid) - 1)
        angle = math.radians(keypoint.angle) if self.oriented and keypoint.angle != -1 else 0.0
        cos, sin = math.cos(angle), math.sin(angle)
        turn = zoom * np.array([[cos, -sin], [sin, cos]])
        warp = np.c_[turn, keypoint.pt - turn.sum(axis=1) * (side - 1) / 2] / 2**octave
        flags, border = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
        patch = cv2.warpAffine(pyramid[octave], warp, (side, side), flags=flags, borderMode=border)
        return np.atleast_3d(patch)

    def _describe(self, tiles: list[Array], names: Sequence[str], core: slice) -> Array:
        """Measure cues on a stack of tiles, cut the margins away, and embed one Gaussian each."""
        size, measured = self.patch_size, [name for name in names if name != "location"]
        bank = RawFeatureBank(measured or "intensity", intensity_range=(0, 1))
        cues = np.asarray(bank.fit_transform([np.concatenate(tiles)])[0])
        cues = cues.reshape(len(tiles), -1, *cues.shape[1:])[:, core, core]
        if "location" in names:
            grid = np.indices((size, size), np.float32).transpose(1, 2, 0) / size
            cues = np.concatenate([cues, np.broadcast_to(grid, (len(tiles), *grid.shape))], axis=3)
        extractor = LocalGaussianExtractor(size, size, reg_covar=self.reg_covar)
        gaussians = extractor.transform([cues.reshape(-1, *cues.shape[2:])])
        embedder = LogEuclideanEmbedder(self.embedding, normalize=self.normalize)
        return np.asarray(embedder.transform(gaussians)[0])
