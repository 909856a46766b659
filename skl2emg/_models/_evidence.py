"""Where in an image a model finds the evidence for a class."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from skl2emg._compute import Array
from skl2emg._encoding import FisherVectorEncoder, Pyramid, SpatialPyramidPooler, fisher_evidence
from skl2emg._models._l2emg import L2EMGClassifier


def _linear_parts(model: Any) -> list[tuple[Any, Array]]:
    """Return the model's pipelines of features, each with its coefficients or None."""
    if isinstance(model, Pipeline):
        return [(model[:-1], getattr(model[-1], "coef_", None))]
    if isinstance(model, L2EMGClassifier):
        return [(model.pipelines_[name], coefs) for name, coefs in model.coefs_.items()]
    return [(model, None)]


def class_evidence(model: Any, image: Any, label: Any = None) -> Array:
    """Split a linear model's score for one class over an image's pixels.

    Parameters
    ----------
    model : Pipeline or L2EMGClassifier
        Fitted. A Pipeline must end in a `FisherVectorEncoder`, perhaps a `SpatialPyramidPooler`,
        and a classifier with ``coef_``, such as ``LinearSVC``.
    image : image
        One image.
    label : optional
        The class. By default, the predicted one.

    Returns
    -------
    array of shape (height, width)
        It sums to the class's score, less the intercept.

    Examples
    --------
    >>> from skl2emg import L2EMGClassifier, class_evidence
    >>> from skl2emg.datasets import load_textures
    >>> tiles, labels = load_textures(128)
    >>> class_evidence(L2EMGClassifier().fit(tiles[::8], labels[::8]), tiles[1], "brick").shape
    (128, 128)
    """
    classes = list(model.classes_)
    label = model.predict([image])[0] if label is None else label
    if label not in classes:
        raise ValueError(f"label must be one of {model.classes_}; got {label!r}.")
    evidence = []
    for features, coefs in _linear_parts(model):
        pooled = coefs is not None and isinstance(features[-1], SpatialPyramidPooler)
        if coefs is None or not isinstance(features[-1 - pooled], FisherVectorEncoder):
            raise TypeError(
                "class_evidence needs an L2EMGClassifier, or a Pipeline whose last steps are a "
                "FisherVectorEncoder, perhaps a SpatialPyramidPooler, and a linear classifier."
            )
        [codes] = features[: len(features) - pooled].transform([image])
        pyramid = Pyramid(features[-1].levels if pooled else [1])
        weights = np.r_[-coefs, coefs] if len(coefs) == 1 else coefs
        evidence.append(fisher_evidence(codes, pyramid, weights[classes.index(label)]))
    return sum(evidence)
