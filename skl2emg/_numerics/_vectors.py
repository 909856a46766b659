"""Centring and normalising vectors, on any device."""

import numpy as np

from skl2emg._compute import Array, device_of


def unit_rows(vectors: Array) -> Array:
    """Scale the last axis to unit length. Zeros stay zeros."""
    xp = device_of(vectors).xp
    norms = xp.sqrt((vectors * vectors).sum(axis=-1, keepdims=True))
    return vectors / xp.where(norms > 0, norms, 1)


def centred(values: Array, mean: Array) -> Array:
    """Return values - mean as float32, subtracting before any digits are lost."""
    mean = device_of(values).xp.asarray(mean, np.result_type(values.dtype, np.float32))
    return (values - mean).astype(np.float32, copy=False)


def signed_root(values: Array) -> Array:
    """Return sign(x) sqrt(|x|), the power normalisation."""
    xp = device_of(values).xp
    return xp.copysign(xp.sqrt(xp.abs(values)), values)
