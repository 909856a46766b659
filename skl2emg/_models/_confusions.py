"""Correcting the confusions that held-out images show between classes.

Ridge regression leaves two kinds of bias. A varied class is somewhat like everything, so it takes
images from compact ones. And a high score for one class can speak for or against a similar one.
A logistic regression on the held-out logits corrects both. Its prior is that nothing needs
correcting, so that it is safe with two images a class.
"""

import numpy as np
from scipy import optimize, special

from skl2emg._compute import BoolArray, FloatArray

# The prior deviation of what one class's logit adds to another's, and of a logit's shift. On scenes
# and objects, from 2 to 60 images a class, half the first does about as well.
_SLOPE_DEVIATION = 0.1
_SHIFT_DEVIATION = 0.5


def fit_correction(
    logits: FloatArray, truth: BoolArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the likeliest slopes and shifts, to be added as ``logits @ slopes + shifts``.

    ``logits`` and ``truth`` have the shape (n_images, n_classes), and ``weights`` (n_images,).
    """
    n_images, n_classes = logits.shape
    # Only the differences between an image's logits mean anything.
    centring = np.eye(n_classes) - 1 / n_classes
    # In these units, every coefficient has a standard normal prior.
    design = np.c_[_SLOPE_DEVIATION * logits @ centring, np.full(n_images, _SHIFT_DEVIATION)]
    shape = (n_classes + 1, n_classes)

    def surprise(flat: FloatArray) -> tuple[float, FloatArray]:
        """Return the negative log posterior, and its gradient."""
        logs = special.log_softmax(logits + design @ flat.reshape(shape), axis=1)
        errors = weights[:, None] * (np.exp(logs) - truth)
        return float(flat @ flat / 2 - weights @ logs[truth]), flat + (design.T @ errors).ravel()

    best = optimize.minimize(surprise, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B")
    coefficients = best.x.reshape(shape)
    return _SLOPE_DEVIATION * centring @ coefficients[:-1], _SHIFT_DEVIATION * coefficients[-1]
