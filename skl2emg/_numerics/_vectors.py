"""Projecting and normalising vectors, on any device. Vectors run along the last axis."""

import numpy as np

from skl2emg._compute import Array, FloatArray, device_of

# Descriptors have means below this. Subtracting such a mean after the product, where vectors are
# shorter, errs by about 1e-6.
_MAX_UNCENTRED_MEAN = 16


def unit_rows(vectors: FloatArray) -> FloatArray:
    """Scale vectors to unit length. Zeros stay zeros."""
    xp = device_of(vectors).xp
    norms = xp.sqrt((vectors * vectors).sum(axis=-1, keepdims=True))
    return vectors / xp.where(norms > 0, norms, 1)


def signed_root(values: FloatArray) -> FloatArray:
    """Return sign(x) sqrt(|x|), the power normalisation."""
    xp = device_of(values).xp
    return xp.copysign(xp.sqrt(xp.abs(values)), values)


class Projection:
    """The map from x to ``axes @ (x - mean)``, or to ``x - mean`` if there are no axes.

    It copies its arrays, so a later change to an estimator's attributes does not reach it.
    """

    def __init__(self, mean: FloatArray, axes: FloatArray | None) -> None:
        self.mean = np.array(mean)
        self.axes = None if axes is None else np.array(axes)
        self.n_inputs = len(mean)
        self.n_outputs = len(mean) if axes is None else len(axes)
        self._matrix = None if axes is None else axes.T.astype(np.float32, order="C")
        self._shift = None
        if axes is not None and np.abs(mean).max() < _MAX_UNCENTRED_MEAN:
            self._shift = (axes @ mean).astype(np.float32)

    def __call__(self, points: Array, out: FloatArray | None = None) -> FloatArray:
        """Project (..., n_points, n_inputs) points, as float32. ``out`` is for use with axes."""
        xp = device_of(points).xp
        if self._shift is not None and points.dtype == np.float32:
            projected = xp.matmul(points, xp.asarray(self._matrix), out=out)
            projected -= xp.asarray(self._shift)
            return projected
        # Subtract in the points' own precision, before any digits are lost.
        mean = xp.asarray(self.mean, np.result_type(points.dtype, np.float32))
        centred = (points - mean).astype(np.float32, copy=False)
        if self._matrix is None:
            return centred
        return xp.matmul(centred, xp.asarray(self._matrix), out=out)

    def of_gaussians(
        self, means: FloatArray, covariances: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Project Gaussians with full covariances, in float64."""
        if self.axes is None:
            return means - self.mean, covariances
        return (means - self.mean) @ self.axes.T, self.axes @ covariances @ self.axes.T
