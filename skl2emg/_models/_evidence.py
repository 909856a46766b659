"""Where in an image a model finds the evidence for a class.

A linear model on Fisher vectors is exactly a sum over descriptors. A kernel of Gaussians is not, so
a descriptor's evidence is the first-order change of the score when it gets more weight.

A Gaussian's point is the traceless part of ``log P``, where P is the mean of ``z z^T`` over the
descriptors, each with a 1 appended. If G is the score's gradient by P, then that change is
``z^T G z``, less its mean.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import FloatArray, device_of
from skl2emg._encoding import (
    FisherVectorEncoder,
    GaussianPooler,
    Pyramid,
    SpatialPyramidPooler,
    fisher_evidence,
    spread_over_image,
)
from skl2emg._engine import CellStage, Description, Executor, extend
from skl2emg._io import Source
from skl2emg._matching import SREMDKernel
from skl2emg._mixtures import Mixture, MixtureExtractor
from skl2emg._models._classifier import PresetClassifier
from skl2emg._models._fitted import FittedSet, Head, describe, similarity_gradient
from skl2emg._models._framing import Frame
from skl2emg.geometry import unvectorize

# Eigenvalues that differ by a smaller share count as equal.
_SAME_EIGENVALUE = 1e-8


def _fisher_map(features: Pipeline, image: Any, weights: FloatArray) -> FloatArray | None:
    """Return the evidence of a pipeline that ends in Fisher vectors, or None for any other."""
    is_pooled = isinstance(features[-1], SpatialPyramidPooler)
    unpooled = features[:-1] if is_pooled else features
    if not isinstance(unpooled[-1], FisherVectorEncoder):
        return None
    [codes] = unpooled.transform([image])
    return fisher_evidence(codes, Pyramid(features[-1].levels if is_pooled else [1]), weights)


def _moment_gradient(gaussian: Mixture, point_gradient: FloatArray) -> FloatArray:
    """Carry a gradient by a Gaussian's point back through the logarithm, to its matrix P."""
    mean = np.append(gaussian.means[0], 1)
    moments = np.outer(mean, mean)
    moments[:-1, :-1] += gaussian.covariances[0]
    values, vectors = np.linalg.eigh(moments)

    by_log = unvectorize(point_gradient)
    by_log -= np.eye(len(mean)) * by_log.trace() / len(mean)
    # In P's eigenbasis, the logarithm scales entry (i, j) by a divided difference.
    gaps = values[:, None] - values
    is_apart = np.abs(gaps) > _SAME_EIGENVALUE * values
    slopes = np.tile(1 / values, (len(values), 1))
    slopes[is_apart] = np.log(values[:, None] / values)[is_apart] / gaps[is_apart]
    return vectors @ (vectors.T @ by_log @ vectors * slopes) @ vectors.T


@dataclass(frozen=True, eq=False)
class _Influence(CellStage):
    """``z^T gradient z``, for each descriptor's projection z with a 1 appended."""

    mean: FloatArray
    axes: FloatArray
    gradient: FloatArray

    def describe(self, source: Description) -> Description:
        return source.with_features(1)

    def apply(self, batch: FloatArray) -> FloatArray:
        device = device_of(batch)
        # Of shape (n_images, n_cells, n_axes).
        points = (device.download(batch).transpose(1, 2, 0) - self.mean) @ self.axes.T
        points = np.concatenate([points, np.ones((*points.shape[:2], 1))], axis=2)
        return device.xp.asarray(np.vecdot(points @ self.gradient, points)[None])


def _gaussian_map(
    pipeline: Pipeline, window: Source, point_gradient: FloatArray, executor: Executor
) -> FloatArray:
    """Return how much each pixel's descriptors raise the score. The map sums to 0."""
    extractor = pipeline[-1]
    descriptors = pipeline[:-1].transform([window])
    gradient = _moment_gradient(extractor.transform(descriptors)[0], point_gradient)
    stage = _Influence(extractor.pca_mean_, extractor.pca_axes_, gradient)
    [cells] = executor.map(extend(descriptors, (stage,)), np.float64, fill=0)
    influences = cells.values[cells.valid]
    cells.values[cells.valid] = (influences - influences.mean()) / len(influences)
    return spread_over_image(cells, window.header.shape)


def _window_map(
    head: Head, sets: dict[str, FittedSet], frame: Frame, index: int, executor: Executor
) -> FloatArray:
    """Return the part of one class's score that can be placed in a frame's only window."""
    [window] = frame.windows
    total = np.zeros(window.header.shape)
    for name, coefs in head.coefs.items():
        fitted = sets[name].first_views(len(coefs))
        # Those of every view, where ``fitted`` has only the views that are scored.
        landmarks = sets[name].landmarks
        if isinstance(fitted.pipeline[-1], GaussianPooler):
            [cells] = fitted.pipeline[:-1].transform([window])
            total += fitted.pipeline[-1]._evidence(cells, coefs[0, index])
        elif landmarks is None:
            placed = _fisher_map(fitted.pipeline, window, coefs[0, index])
            total += 0 if placed is None else placed
        elif isinstance(fitted.pipeline[-1], MixtureExtractor):
            points = fitted.standardised(describe({name: fitted}, [frame], executor)[name][:, 0])
            rows = np.concatenate(landmarks)[: coefs.shape[2]]
            for view, point in enumerate(points):
                gradient = similarity_gradient(point, rows, coefs[view, index]) / fitted.unit
                pipeline = fitted.view(view, frame.least_scale)
                total += _gaussian_map(pipeline, window, gradient, executor)
    return total


def _preset_map(model: PresetClassifier, image: Any, index: int) -> FloatArray:
    # Older releases kept whole kernels of mixtures, where today's keeps points.
    if any(isinstance(pipeline[-1], SREMDKernel) for pipeline in model.pipelines_.values()):
        model._check_is_calibrated("class_evidence")
    [source] = model._sources([image])
    source = source.for_bands(model.n_bands_)
    [frame] = model._frames([source])
    head = model._heads[model._head_numbers([frame])[0]]
    sets = model._running_sets(list(head.coefs))

    evidence = np.zeros(source.header.shape)
    box = evidence if model._framing is None else evidence[source.bounding_box]
    is_seen = np.zeros(box.shape, bool)
    for window, region in zip(frame.windows, frame.regions):
        part = _window_map(head, sets, frame._replace(windows=[window]), index, model._executor())
        box[region] += part / len(frame.windows)
        valid = window.unfilled(None).valid if window.header.may_lack_data else None
        is_seen[region] |= True if valid is None else valid
    # The rest of the score belongs to the image as a whole.
    rest = model._evaluate([source])[0, index] - evidence.sum()
    box[is_seen] += rest / np.count_nonzero(is_seen)
    return evidence


def _pipeline_map(model: Any, image: Any, index: int) -> FloatArray:
    coefs = getattr(model[-1], "coef_", None) if isinstance(model, Pipeline) else None
    evidence = None
    if coefs is not None:
        # A model of two classes has the coefficients of the second only.
        weights = np.r_[-coefs, coefs] if len(coefs) == 1 else coefs
        evidence = _fisher_map(model[:-1], image, weights[index])
    if evidence is None:
        raise TypeError(
            "class_evidence needs an L2EMGClassifier, an SREMDClassifier, or a Pipeline whose last "
            "steps are a FisherVectorEncoder, perhaps a SpatialPyramidPooler, and a linear "
            "classifier."
        )
    return evidence


def class_evidence(model: Any, image: Any, label: Any = None) -> FloatArray:
    """Map which parts of an image speak for a class, and which against it.

    The model's score for the class is divided among the pixels. Use the map to check that a model
    looks at the material, and not at a scale bar or the background.

    For Fisher vectors the division is exact. For Gaussians, as in `SREMDClassifier`, it is an
    approximation. Each pixel gets an equal share of the score, plus the first-order change in the
    score when its surroundings count for more than the rest of the image.

    Parameters
    ----------
    model : L2EMGClassifier, SREMDClassifier or Pipeline
        A fitted model. A Pipeline must end in a `FisherVectorEncoder`, optionally a
        `SpatialPyramidPooler`, and a classifier with ``coef_``, such as ``LinearSVC``.
    image : array, path, PIL image or MaskedImage
        One image.
    label : int or str, optional
        The class, which must be one of ``model.classes_``. By default it is the predicted class.

    Returns
    -------
    array of shape (height, width)
        The evidence at each pixel, which is positive where it speaks for the class. It sums to the
        score of the class, without the intercept in the case of a Pipeline. For an
        `L2EMGClassifier` or `SREMDClassifier` with two classes, the score of the second class is
        half of ``decision_function``.

    See Also
    --------
    skl2emg.plotting.plot_evidence : Draws the map over the image.

    Examples
    --------
    >>> from skl2emg import SREMDClassifier, class_evidence
    >>> from skl2emg.datasets import load_textures
    >>> tiles, labels = load_textures(128)
    >>> model = SREMDClassifier().fit(tiles[::8], labels[::8])
    >>> evidence = class_evidence(model, tiles[1], "brick")
    >>> evidence.shape
    (128, 128)
    >>> bool(evidence.sum() > 0)
    True
    """
    check_is_fitted(model)
    classes = list(model.classes_)
    if isinstance(model, PresetClassifier):
        # A stream can be read only once.
        [image] = model._sources([image])
    if label is None:
        [label] = model.predict([image])
    if label not in classes:
        raise ValueError(f"label must be one of {model.classes_}; got {label!r}.")
    to_map = _preset_map if isinstance(model, PresetClassifier) else _pipeline_map
    return to_map(model, image, classes.index(label))
