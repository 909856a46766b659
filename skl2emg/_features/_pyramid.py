"""What surrounds each pixel, from its own bands to the texture of 80 pixels around it.

The image is halved four times. Each octave gives cues that rotation leaves alone, and the first
three give L2EMG descriptors of them. One more descriptor, of signed derivatives, sees direction.
Features stay on grids as coarse as they allow, and a pixel's own are interpolated from those.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from skl2emg._compute import Array, FloatArray, IntArray, device_of
from skl2emg._features._embedding_kernels import embed_packed
from skl2emg._features._filter_masks import gaussian_filter, gaussian_radius
from skl2emg._features._frames import framed
from skl2emg._features._invariants import write_invariants
from skl2emg._features._preparing import to_grey
from skl2emg._features._resampling import block_average, interpolate, interpolate_at
from skl2emg._numerics import Patches, local_gaussians

_N_OCTAVES = 5
# In each octave. The larger also sets how far the pyramid reaches.
_SIGMAS = (0.7, 1.4)
# The orders down and across of the gradient and of the Hessian.
_ORDERS = ((1, 0), (0, 1), (2, 0), (1, 1), (0, 2))
_N_INVARIANTS = 3
# About the square of one grey level in 255, below which a variance describes only rounding.
_REG_COVAR = 1e-5
_SMALL_PATCHES = Patches(8, 4, False, _REG_COVAR)
_LARGE_PATCHES = Patches(16, 8, False, _REG_COVAR)
# A descriptor's cost grows with the cube of its cues, so more bands are averaged into this many.
_MAX_COLOURS = 3


class Group(NamedTuple):
    """A run of features that are measured together."""

    kind: Literal["bands", "cues", "texture", "context"]
    """Texture and context are embedded Gaussians: of about 16 pixels across, and of more."""
    size: int


class _Octave:
    """An image at one size, and its cues."""

    def __init__(self, bands: FloatArray) -> None:
        device = device_of(bands)
        n_planes = len(bands) + len(_SIGMAS) * _N_INVARIANTS
        self.planes = device.xp.empty((n_planes, *bands.shape[1:]), np.float32)
        self.bands = self.planes[: len(bands)]
        self.cues = self.planes[len(bands) :]
        self.bands[...] = bands
        self.grey = to_grey(self.bands)
        frame = framed(self.grey[None], gaussian_radius(max(_SIGMAS)))
        for sigma, out in zip(_SIGMAS, device.xp.split(self.cues, len(_SIGMAS))):
            write_invariants(frame, out[:, None], sigma)

    def _derivatives(self, sigma: float) -> list[FloatArray]:
        device = device_of(self.grey)
        filters = [gaussian_filter(sigma, *orders) for orders in _ORDERS]
        return [device.correlate(self.grey[None], filter_)[0] for filter_ in filters]

    def describe_cues(self) -> FloatArray:
        """Return descriptors that rotation leaves alone, four cells apart."""
        colours = self.bands
        if len(colours) > _MAX_COLOURS:
            runs = device_of(colours).xp.array_split(colours, _MAX_COLOURS)
            colours = [run.mean(axis=0) for run in runs]
        return _describe([*colours, *self.cues], _SMALL_PATCHES, "ie-left")

    def describe_direction(self) -> FloatArray:
        """Return descriptors of signed derivatives, whose means say nothing, eight cells apart."""
        return _describe([*self._derivatives(_SIGMAS[0]), self.grey], _LARGE_PATCHES, "covariance")


def _describe(cues: Sequence[FloatArray], patches: Patches, embedding: str) -> FloatArray:
    """Embed the Gaussian of the patch around each block of ``patches.step`` cells a side."""
    xp = device_of(cues[0]).xp
    rim = (patches.size - patches.step) // 2
    height, width = cues[0].shape
    framed = xp.empty((len(cues), height + 2 * rim, width + 2 * rim), np.float32)
    for plane, cue in zip(framed, cues):
        plane[rim:-rim, rim:-rim] = cue
    # Mirror the cues beyond the border: above and below, then left and right.
    for view in (framed[..., rim:-rim], framed.swapaxes(1, 2)):
        view[:, :rim] = view[:, rim : 2 * rim][:, ::-1]
        view[:, -rim:] = view[:, -2 * rim : -rim][:, ::-1]
    batches = [
        embed_packed(packed, count, len(cues), embedding, False, patches.reg_covar)
        for packed, count in local_gaussians(framed[:, None], None, patches, None)
    ]
    shape = (height // patches.step, width // patches.step)
    return xp.concatenate(batches, axis=1).reshape(-1, *shape)


def _pool(planes: FloatArray) -> FloatArray:
    """Smooth descriptors onto a grid half as fine, with the weights (1, 3, 3, 1) / 8.

    In the embedding, this is a mean of Gaussians. Unlike the Gaussian of a larger patch, it does
    not take the step between two textures for a third texture.
    """
    planes = device_of(planes).xp.pad(planes, [(0, 0), (1, 1), (1, 1)], "edge")
    rows = planes[:, 1:-2:2] + planes[:, 2:-1:2]
    rows *= 3
    rows += planes[:, :-3:2]
    rows += planes[:, 3::2]
    return (3 * (rows[..., 1:-2:2] + rows[..., 2:-1:2]) + rows[..., :-3:2] + rows[..., 3::2]) / 64


def places_on(stride: int, pixels: IntArray) -> FloatArray:
    """Return where pixels lie along an axis of a grid of blocks, counted in blocks."""
    return (pixels + 0.5) / stride - 0.5


def _refine(planes: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    """Interpolate planes onto a grid that is finer by a whole factor."""
    factor = shape[0] // planes.shape[1]
    if factor == 1:
        return planes
    return interpolate(planes, [places_on(factor, np.arange(length)) for length in shape])


class Pyramid:
    """The features of an image, or of a part of one.

    Parameters
    ----------
    bands : float32 array of shape (n_bands, height, width)
        Intensities near 0 to 1, of any size. A part starts at a multiple of `ALIGNMENT`.

    Attributes
    ----------
    levels : list of arrays of shape (n_features, rows, columns)
        The features on the grid of each of `STRIDES`. The first begins with the bands.
    texture : array of shape (n_features, rows, columns)
        Those of the last level that are of the kind "texture".
    groups : list of Group
        The features of all levels in turn, by what they measure.
    """

    STRIDES = (1, 2, 4, 8)
    ALIGNMENT = 32
    """The stride of the coarsest grid that features are measured on."""
    REACH = 96
    """No feature of an aligned region depends on pixels farther than this outside it."""
    TEXTURE_REACH = 16
    """The same for the cells of `texture`."""

    def __init__(self, bands: FloatArray) -> None:
        xp = device_of(bands).xp
        octaves = [_Octave(self.completed(bands))]
        while len(octaves) < _N_OCTAVES:
            octaves.append(_Octave(block_average(octaves[-1].bands, 2)))
        fine, middle, coarse = [octave.describe_cues() for octave in octaves[:3]]
        texture = [_pool(fine), middle, octaves[0].describe_direction()]
        context = [_pool(middle), coarse, _pool(coarse)]
        cues = [octave.cues for octave in octaves[3:]]

        self.levels = [octave.planes for octave in octaves[:3]]
        self.groups = [Group("bands", len(bands)), Group("cues", len(cues[0]))] * len(self.levels)
        # Whatever is coarser than the last level is interpolated onto it.
        shape = middle.shape[1:]
        last = [_refine(planes, shape) for planes in [*texture, *context, *cues]]
        self.levels.append(xp.concatenate(last))
        self.groups += [Group("texture", len(planes)) for planes in texture]
        self.groups += [Group("context", len(planes)) for planes in context]
        self.groups += [Group("cues", len(planes)) for planes in cues]
        self.texture = self.levels[-1][: sum(map(len, texture))]

    @classmethod
    def completed(cls, planes: Array) -> Array:
        """Mirror planes at their far edges, until their sides are multiples of `ALIGNMENT`."""
        extra = [(0, -length % cls.ALIGNMENT) for length in planes.shape[1:]]
        if not np.any(extra):
            return planes
        return device_of(planes).xp.pad(planes, [(0, 0), *extra], "symmetric")

    def at(self, pixels: IntArray) -> FloatArray:
        """Return the (n_features, n_pixels) features at (2, n_pixels) rows and columns."""
        parts = [
            interpolate_at(level, places_on(stride, pixels))
            for stride, level in zip(self.STRIDES, self.levels)
        ]
        return device_of(self.texture).xp.concatenate(parts)
