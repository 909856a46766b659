"""The geometry of Gaussians, on batches, in float64.

Means have shape (..., n). Covariances have shape (..., n, n), or (..., n) for their diagonals.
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
