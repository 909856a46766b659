"""Fitting a panel to examples: each expert on its own, and then their weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skl2emg._compute import BoolArray, FloatArray, IntArray
from skl2emg._features import Group, interpolate_at
from skl2emg._models._segmentation._experts import (
    N_FOLDS,
    Bumps,
    Expert,
    Targets,
    choose_landmarks,
    fit_expert,
    make_targets,
    out_of_fold,
)
from skl2emg._models._segmentation._labels import UNLABELLED
from skl2emg._models._segmentation._panel import TEXTURE_STRIDE, Panel, smoothed_votes, softmax
from skl2emg._models._segmentation._weighing import (
    CONTEXT,
    NETWORK,
    PIXEL,
    VOTES,
    share_offsets,
    weigh,
)

# Intensities are near 0 to 1, so a feature that varies less than this holds only rounding.
_MIN_DEVIATION = 1e-4
# The total variance that a group of features is scaled to. Each band gets 1, up to a total.
_GROUP_VARIANCE = 2.0
_MAX_BAND_VARIANCE = 4.0

# Ridge penalties. The farther an expert sees, the fewer independent examples the labels give it.
_PIXEL_ALPHA = 1.0
_TEXTURE_ALPHA = 2.0
_NETWORK_ALPHA = 3.0
_CONTEXT_ALPHA = 15.0

# The pixel expert's bumps are evaluated at every pixel, and the texture expert's at one in 64.
_PIXEL_BUMPS_PER_BAND = 12
_MAX_PIXEL_BUMPS = 64
_TEXTURE_BUMPS = 192
# Further principal axes change the distances between textures little.
_MAX_AXES = 32
# Classes of nearly equal colour need bumps that are narrow beside the spread of all colours.
_NARROWINGS = (1.0, 2.0, 4.0)

# Scribbles cover few of the texture's cells. Then unlabelled pixels whose class is at least this
# probable teach the texture expert too.
_MIN_PROBABILITY_TO_TEACH = 0.9


class Examples(NamedTuple):
    """Some pixels of one region of an image."""

    classes: IntArray
    """Counted from 0, or `UNLABELLED`."""
    pixels: IntArray
    """Of shape (2, n_pixels): rows and columns in the image."""
    features: FloatArray
    """Of shape (n_features, n_pixels): all that a `Pyramid` has."""
    groups: list[Group]
    drifts: FloatArray
    """Of shape (n_features, n_drifts): how the features move as the focus or the noise changes."""
    texture: FloatArray
    """The pyramid's texture in all cells of the region and its margin."""
    weights: FloatArray | None
    """The share of each of those cells that holds data."""
    places: FloatArray
    """Of shape (2, n_pixels): where the pixels lie among those cells."""


def _scales(features: FloatArray, groups: Sequence[Group]) -> FloatArray:
    """Return the factors that give each group of features the same total variance.

    Within a group, features keep their sizes: scaled one by one, the noisiest would gain most.
    Bands are the exception, because each may have its own unit.
    """
    variances = features.var(axis=1) + _MIN_DEVIATION**2
    parts = np.split(variances, np.cumsum([group.size for group in groups])[:-1])
    scales = []
    for group, part in zip(groups, parts):
        if group.kind == "bands":
            scales.append(min(1, _MAX_BAND_VARIANCE / group.size) / part)
        else:
            scales.append(np.full(group.size, _GROUP_VARIANCE / part.sum()))
    return np.sqrt(np.concatenate(scales), dtype=np.float32)


def _bumps(
    features: FloatArray,
    scales: FloatArray,
    targets: Targets,
    count: int,
    rng: np.random.Generator,
) -> Bumps:
    """Place bumps in the space of the main axes, as wide as the features spread in all."""
    n_pixels = features.shape[1]
    weights = targets.weights.astype(np.float32)
    centred = features - (features @ weights / n_pixels)[:, None]
    scaled = centred * scales[:, None]
    variances, vectors = np.linalg.eigh((scaled * weights) @ scaled.T / n_pixels)
    spread = np.sqrt(variances[-_MAX_AXES:].sum() + _MIN_DEVIATION**2)
    axes = vectors.T[-_MAX_AXES:] * scales / spread
    axes = axes.astype(np.float32)
    return Bumps(axes, choose_landmarks(axes @ centred, targets, count, rng))


def _fit_pixel_expert(
    bands: FloatArray, scales: FloatArray, targets: Targets, alpha: float, rng: np.random.Generator
) -> Expert:
    """Fit the expert on a pixel's bands, with bumps of the width that errs least when held out."""
    count = min(_PIXEL_BUMPS_PER_BAND * len(bands), _MAX_PIXEL_BUMPS)
    widest = _bumps(bands, scales, targets, count, rng)
    experts = []
    errors = []
    for narrowing in _NARROWINGS:
        bumps = Bumps(narrowing * widest.axes, narrowing * widest.landmarks)
        experts.append(fit_expert(bands, scales, bumps, targets, alpha))
        scores = out_of_fold(experts[-1].scores(bands), targets.folds)
        errors.append(((scores - targets.indicators) ** 2 @ targets.weights).sum())
    return experts[np.argmin(errors)]


def _votes_at(examples: Examples, expert: Expert, smoothing: float) -> FloatArray:
    """Return the smoothed votes of the stacked texture experts at the examples' pixels."""
    scores = expert.scores(examples.texture)
    by_fold = scores.reshape(N_FOLDS + 1, -1, *scores.shape[1:])
    return interpolate_at(smoothed_votes(by_fold, examples.weights, smoothing), examples.places)


def _fit_texture_expert(
    patches: FloatArray,
    scales: FloatArray,
    targets: Targets,
    alpha: float,
    rng: np.random.Generator,
) -> Expert:
    bumps = _bumps(patches, scales, targets, _TEXTURE_BUMPS, rng)
    return fit_expert(patches, scales, bumps, targets, alpha)


def _fit_network_expert(
    features: FloatArray, labelled: BoolArray, targets: Targets, alpha: float
) -> Expert:
    scales = _scales(features, [Group("context", len(features))])
    return fit_expert(features[:, labelled], scales, None, targets, alpha)


def _positions(by_image: Sequence[Sequence[Examples]]) -> IntArray:
    """Return (n_pixels, 3) positions, in which two images lie farther apart than any two pixels."""
    pixels = np.hstack([examples.pixels for image in by_image for examples in image])
    counts = [sum(len(examples.classes) for examples in image) for image in by_image]
    images = np.repeat(np.arange(len(counts)), counts)
    return np.vstack([images * (pixels.max() + TEXTURE_STRIDE), pixels]).T


def _are_few(positions: IntArray, labelled: BoolArray) -> bool:
    """Tell whether the unlabelled pixels would at least triple the cells that are learned from."""
    n_cells = len(np.unique(positions[labelled] // TEXTURE_STRIDE, axis=0))
    return 2 * n_cells <= int(np.count_nonzero(~labelled))


def fit_panel(
    by_image: Sequence[Sequence[Examples]],
    network_features: FloatArray | None,
    alpha: float,
    smoothing: float,
    rng: np.random.Generator,
) -> Panel:
    """Fit a panel to each image's examples, and to a network's features of the same pixels."""
    parts = [examples for image in by_image for examples in image]
    groups = parts[0].groups
    classes = np.concatenate([examples.classes for examples in parts])
    features = np.hstack([examples.features for examples in parts])
    drifts = np.mean([examples.drifts for examples in parts], axis=0)
    positions = _positions(by_image)
    labelled = classes != UNLABELLED
    targets = make_targets(classes[labelled], positions[labelled])
    scales = _scales(features, groups)
    known = features[:, labelled]
    # The rows of the features that two of the experts see.
    bands = slice(0, groups[0].size)
    patches = np.concatenate([[group.kind == "texture"] * group.size for group in groups])

    pixel = _fit_pixel_expert(known[bands], scales[bands], targets, alpha * _PIXEL_ALPHA, rng)
    context = fit_expert(known, scales, None, targets, alpha * _CONTEXT_ALPHA, drifts)
    texture_alpha = alpha * _TEXTURE_ALPHA
    texture = _fit_texture_expert(known[patches], scales[patches], targets, texture_alpha, rng)
    votes = np.hstack([_votes_at(examples, texture, smoothing) for examples in parts])
    scores = [pixel.scores(features[bands]), context.scores(features), votes]
    network = None
    if network_features is not None:
        network = _fit_network_expert(network_features, labelled, targets, alpha * _NETWORK_ALPHA)
        scores.append(network.scores(network_features))

    # Unlabelled pixels take the scores of the experts of all folds.
    folds = np.full(len(classes), N_FOLDS)
    folds[labelled] = targets.folds
    held_out = np.array([out_of_fold(some, folds) for some in scores])
    weighing = weigh(held_out[..., labelled], targets)
    logits = weighing.logits(held_out)
    offsets = share_offsets(logits[:, labelled], logits[:, ~labelled], targets)
    weights = weighing.weights.tolist()

    if weights[VOTES] and _are_few(positions, labelled):
        probabilities = softmax(logits + offsets[:, None])
        taught = labelled | (probabilities.max(axis=0) >= _MIN_PROBABILITY_TO_TEACH)
        guesses = np.where(labelled, classes, probabilities.argmax(axis=0))
        targets = make_targets(guesses[taught], positions[taught])
        known = features[np.ix_(patches, taught)]
        texture = _fit_texture_expert(known, scales[patches], targets, texture_alpha, rng)

    return Panel(
        pixel=pixel.final(weights[PIXEL]),
        context=context.final(weights[CONTEXT]),
        texture=texture.final(),
        network=network.final(weights[NETWORK]) if network and weights[NETWORK] else None,
        biases=(weighing.biases + offsets).astype(np.float32),
        vote_weight=weights[VOTES],
        smoothing=smoothing,
    )
