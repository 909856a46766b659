"""How much each expert counts, and how common each class is.

The weights come from scores that were held out, so a panel leans on whichever expert carries over
from one part of the labels to another: bands for spectra, votes for textures, context for shapes.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from skl2emg._compute import FloatArray
from skl2emg._models._segmentation._experts import Targets
from skl2emg._models._segmentation._panel import softmax

# The order in which the experts' scores are listed.
PIXEL, CONTEXT, VOTES, NETWORK = range(4)

# Scribbles avoid borders, where only the pixel expert is exact. So its weight costs least, and
# of experts that are equally right on the scribbles, it decides.
_PIXEL_WEIGHT_PENALTY = 0.01
_WEIGHT_PENALTY = 0.1
_BIAS_PENALTY = 1.0
_LOSS_TOLERANCE = 1e-5
# Fine texture is the first thing to change with focus and noise. So the votes count only if they
# lower the held-out loss by this share.
_MIN_VOTE_GAIN = 0.1
# A fall in the loss that chance gives in fewer than one case of twenty.
_MIN_NETWORK_GAIN = 2.0

_SHARE_ITERATIONS = 30
# A class that was labelled exists, even if no pixel drawn at random lies on it.
_MIN_SHARE = 1e-3
# Shares to the power 1 give the fewest wrong pixels. The mean IoU wants more for rare classes.
_SHARE_POWER = 0.75
# With this many pixels for each class, estimated shares are trusted by half.
_PIXELS_FOR_HALF_TRUST = 15


class Weighing(NamedTuple):
    """How the experts' scores add up to logits."""

    weights: FloatArray
    biases: FloatArray
    loss: float

    def logits(self, scores: FloatArray) -> FloatArray:
        """Combine (n_experts, n_classes, n_pixels) scores."""
        return np.tensordot(self.weights, scores, 1) + self.biases[:, None]


def _regress(scores: FloatArray, targets: Targets, used: list[int]) -> Weighing:
    """Fit a logistic regression with one weight >= 0 for each used expert, and class biases."""
    n_experts, n_classes, n_pixels = scores.shape
    flat = scores.reshape(n_experts, -1).astype(float)
    indicators = targets.indicators
    own = (targets.classes, np.arange(n_pixels))
    penalties = np.array([_WEIGHT_PENALTY] * n_experts + [_BIAS_PENALTY] * n_classes)
    penalties[PIXEL] = _PIXEL_WEIGHT_PENALTY

    def loss(parameters: FloatArray) -> tuple[float, FloatArray]:
        logits = (parameters[:n_experts] @ flat).reshape(n_classes, n_pixels)
        probabilities = softmax(logits + parameters[n_experts:, None])
        surprise = -np.log(probabilities[own] + np.finfo(float).tiny) @ targets.weights
        residuals = (probabilities - indicators) * targets.weights
        gradient = np.concatenate([flat @ residuals.ravel(), residuals.sum(axis=1)])
        return surprise + penalties @ parameters**2 / 2, gradient + penalties * parameters

    start = np.array([1.0] * n_experts + [0.0] * n_classes)
    bounds: list[tuple[float, float]] = [
        (0, np.inf if expert in used else 0) for expert in range(n_experts)
    ]
    bounds += [(-np.inf, np.inf)] * n_classes
    fitted = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=_LOSS_TOLERANCE)
    return Weighing(fitted.x[:n_experts], fitted.x[n_experts:], fitted.fun)


def weigh(scores: FloatArray, targets: Targets) -> Weighing:
    """Weigh the experts by their held-out (n_experts, n_classes, n_pixels) scores."""
    used = [PIXEL, CONTEXT]
    best = _regress(scores, targets, used)
    with_votes = _regress(scores, targets, [*used, VOTES])
    if with_votes.loss < (1 - _MIN_VOTE_GAIN) * best.loss:
        best = with_votes
        used.append(VOTES)
    if len(scores) <= NETWORK:
        return best
    with_network = _regress(scores, targets, [*used, NETWORK])
    if best.loss - with_network.loss < _MIN_NETWORK_GAIN:
        return best
    # A network sees so far that it recognises the places of held-out labels, and seems better than
    # it is. So go only half of the way to the weights that it suggests.
    return Weighing(
        weights=(best.weights + with_network.weights) / 2,
        biases=(best.biases + with_network.biases) / 2,
        loss=(best.loss + with_network.loss) / 2,
    )


def _estimate_shares(logits: FloatArray) -> FloatArray:
    """Estimate each class's share of some pixels, from logits that take all to be equally common.

    This is the EM algorithm of Saerens, Latinne and Decaestecker (2002).
    """
    likelihoods = softmax(logits)
    shares = np.full(len(logits), 1 / len(logits))
    for _ in range(_SHARE_ITERATIONS):
        shares = shares * (likelihoods @ (1 / (shares @ likelihoods))) / max(logits.shape[1], 1)
        shares += _MIN_SHARE
    return shares / shares.sum()


def _recalls(logits: FloatArray, targets: Targets) -> FloatArray:
    hits = logits.argmax(axis=0) == targets.classes
    return np.bincount(targets.classes, hits) / np.bincount(targets.classes)


def share_offsets(held_out: FloatArray, unlabelled: FloatArray, targets: Targets) -> FloatArray:
    """Return what to add to the logits for how common each class is.

    How much a user scribbles on a class says nothing of its area, so the images have to tell.
    """
    # In an image that is nearly all without data, no drawn pixel may be left.
    n_per_class = min(held_out.shape[1], unlabelled.shape[1]) / len(held_out)
    power = _SHARE_POWER * n_per_class / (n_per_class + _PIXELS_FOR_HALF_TRUST)
    offsets = power * np.log(_estimate_shares(unlabelled))
    # A rare class that is hard to tell must not be given up for the sake of the common ones.
    least_recalls = _recalls(held_out, targets) / 2
    for share in (1.0, 0.75, 0.5, 0.25):
        if np.all(_recalls(held_out + share * offsets[:, None], targets) >= least_recalls):
            return share * offsets
    return np.zeros_like(offsets)
