"""Reading targets."""

import numpy as np
from numpy.typing import ArrayLike

from skl2emg._compute import IntArray


def signed_labels(labels: ArrayLike) -> IntArray:
    """Return multi-label targets as 1, -1 and 0 for difficult. Without any -1, 0 means absent."""
    values = np.asarray(labels)
    if not np.isin(values, (-1, 0, 1)).all():
        raise ValueError("Labels must be 1 (present), -1 (absent) or 0 (difficult), or 1 and 0.")
    signed = values.astype(int).reshape(len(values), -1)  # (n_images, n_labels)
    return signed if (signed < 0).any() else 2 * signed - 1
