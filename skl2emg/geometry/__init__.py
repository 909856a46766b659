"""The mathematics of Gaussians: distances between them, their vector forms, and their algebra.

You do not need this module to use the estimators. It holds the definitions that they are tested
against, for use on Gaussians of your own.

Every function works on batches, in float64. Means have the shape (..., n). Covariances have the
shape (..., n, n), or (..., n) if only their diagonals are given. Numbers of equations and theorems
refer to the L2EMG paper, which `embed` cites.
"""

from skl2emg._numerics import unvectorize, vectorize
from skl2emg.geometry._distances import GroundDistance, product_distance, spd_distance
from skl2emg.geometry._embeddings import EMBEDDINGS, embed, unembed
from skl2emg.geometry._group import (
    affine_exp,
    affine_log,
    from_affine,
    identity,
    inverse,
    log_euclidean_mean,
    log_euclidean_multiple,
    log_euclidean_sum,
    product,
    to_affine,
)

__all__ = [
    "EMBEDDINGS",
    "GroundDistance",
    "affine_exp",
    "affine_log",
    "embed",
    "from_affine",
    "identity",
    "inverse",
    "log_euclidean_mean",
    "log_euclidean_multiple",
    "log_euclidean_sum",
    "product",
    "product_distance",
    "spd_distance",
    "to_affine",
    "unembed",
    "unvectorize",
    "vectorize",
]
