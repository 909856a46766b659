"""Where in an image a linear model on Fisher vectors finds its evidence.

Each entry of a Fisher vector is a sum over descriptors, times a factor that its normalisations
give it. With those factors held at their values for this image, the score is exactly a sum over
descriptors, and each descriptor's term is spread over its patch.
"""

from typing import Any

import cv2
import numpy as np
from sklearn.pipeline import Pipeline

from skl2emg._compute import Array
from skl2emg._encoding import Codes, FisherVectorEncoder, Pool, Pyramid, SpatialPyramidPooler
from skl2emg._engine import labelled
from skl2emg._models._l2emg import L2EMGClassifier


def _coefficients(pool: Pool, statistics: Array, weights: Array) -> Array:
    """Return what one unit of each finest cell's statistics adds to the score."""
    coder: Any = pool.coder
    gradients = coder.gradients(statistics)
    terms = (weights * coder.finish(statistics)).reshape(gradients.shape)
    slopes = np.divide(terms, gradients, out=np.zeros_like(terms), where=gradients != 0)
    cells = np.zeros((*pool.pyramid.shape, slopes.shape[1]))
    for region, slope in zip(pool.pyramid.regions(), slopes):
        cells[region] += slope
    return coder.pull_back(cells.reshape(-1, slopes.shape[1]))


def _evidence(codes: Codes, pyramid: Pyramid, weights: Array) -> Array:
    coder: Any = codes.coder
    reader, pool = codes.descriptors.open(), Pool(coder, pyramid)
    values = (
        value for index in range(len(reader.windows())) for value in pool.visit(reader, index)
    )
    coefficients = _coefficients(pool, pool.statistics(reader, values), weights)
    terms = np.zeros(reader.starts()[-1])
    for window in map(reader.restrict, reader.windows()):
        for batch, labels in labelled(
            reader, window, np.c_[reader.numbers(window), pool.cells(reader, window)]
        ):
            terms[labels[:, 0]] = coder.model.contributions(
                coder.project(batch), labels[:, 1], coefficients
            )
    evidence = np.zeros(reader.image_shape or ())
    mirrored = getattr(codes.descriptors.chain()[1][0].settings.get("preparation"), "mirror", False)
    for index, (level, some) in enumerate(
        zip(reader.levels, np.split(terms, reader.starts()[1:-1]))
    ):
        rows, columns = (
            np.rint(level.centres(np.arange(level.shape[a]), a)).astype(int) for a in (0, 1)
        )
        points = np.zeros_like(evidence)
        np.add.at(points, np.ix_(rows, columns), some.reshape(level.shape))
        spread = cv2.GaussianBlur(points, (0, 0), level.scale / 3, borderType=cv2.BORDER_REFLECT)
        evidence += spread[:, ::-1] if mirrored and 2 * index >= len(reader.levels) else spread
    return evidence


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
        evidence.append(_evidence(codes, pyramid, weights[classes.index(label)]))
    return sum(evidence)
