"""The fitted model: a panel of experts, whose scores add up to the logits of the classes.

- The *pixel* expert sees a pixel's own bands. It keeps edges sharp and thin structures whole.
- The *context* expert is linear in all the features of the pyramid. So its scores are computed on
  each level's own grid, and only they are interpolated.
- The *texture* expert sees small patches. It votes in each cell, and the votes are smoothed. That
  finds borders better than large patches do, which mix two textures into a third.
- The *network* expert, if there is one, is linear in a pretrained network's features.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from skl2emg._compute import Array, BoolArray, FloatArray, device_of
from skl2emg._features import Pyramid, block_average, interpolate, places_on, smooth
from skl2emg._io import Region
from skl2emg._models._segmentation._experts import Expert

TEXTURE_STRIDE = Pyramid.STRIDES[-1]
# Ridge scores differ by about 1 where they are sure. This makes such a vote nearly unanimous.
_VOTE_SHARPNESS = 10.0


def softmax(logits: Array, axis: int = 0) -> Array:
    """Turn logits into probabilities, on any device."""
    xp = device_of(logits).xp
    odds = logits - logits.max(axis=axis, keepdims=True)
    xp.exp(odds, out=odds)
    odds /= odds.sum(axis=axis, keepdims=True)
    return odds


def margin(smoothing: float) -> int:
    """Return how many pixels beyond an aligned region its logits depend on."""
    # One more cell is needed to interpolate.
    n_cells = math.ceil(3 * smoothing / TEXTURE_STRIDE) + 1
    reach = max(n_cells * TEXTURE_STRIDE + Pyramid.TEXTURE_REACH, Pyramid.REACH)
    return math.ceil(reach / Pyramid.ALIGNMENT) * Pyramid.ALIGNMENT


def vote_weights(valid: BoolArray | None) -> Array | None:
    """Return the share of each texture cell that holds data, or None if all pixels do."""
    if valid is None:
        return None
    return block_average(Pyramid.completed(valid[None])[0], TEXTURE_STRIDE)


def smoothed_votes(scores: Array, weights: Array | None, smoothing: float) -> Array:
    """Turn the texture expert's (..., n_classes, rows, columns) scores into smooth shares."""
    xp = device_of(scores).xp
    votes = softmax(_VOTE_SHARPNESS * scores, axis=-3).reshape(-1, *scores.shape[-2:])
    if smoothing:
        weights = None if weights is None else xp.asarray(weights)
        votes = smooth(votes, smoothing / TEXTURE_STRIDE, weights)
    return votes


class Panel(NamedTuple):
    """The experts, each already times its weight, apart from the one that votes."""

    pixel: Expert
    context: Expert
    texture: Expert
    network: Expert | None
    """It has a branch of stages of its own, so `logits` leaves it out."""
    biases: FloatArray
    """For each class. They hold how common it is."""
    vote_weight: float
    smoothing: float
    """The standard deviation, in pixels, over which votes are smoothed."""

    def to_state(self) -> dict[str, Any]:
        """Return plain data for a saved model, which names no private class."""
        return {
            name: value._asdict() if isinstance(value, Expert) else value
            for name, value in self._asdict().items()
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Panel":
        """Undo `to_state`."""
        fields: dict[str, Any] = {
            name: Expert(**value) if isinstance(value, dict) else value
            for name, value in state.items()
        }
        return cls(**fields)

    def logits(self, bands: Array, valid: BoolArray | None, inner: Region) -> Array:
        """Return (n_classes, height, width) logits for the inner region of a part of an image."""
        xp = device_of(bands).xp
        pyramid = Pyramid(bands)
        logits = self.pixel.scores(bands[:, *inner])
        linear = xp.asarray(self.context.linear)
        first = 0
        for stride, level in zip(pyramid.STRIDES, pyramid.levels):
            level = level[:, *inner] if stride == 1 else level
            scores = linear[:, first : first + len(level)] @ level.reshape(len(level), -1)
            scores = scores.reshape(-1, *level.shape[1:])
            first += len(level)
            if stride == TEXTURE_STRIDE:
                scores += xp.asarray(self.context.intercept + self.biases)[:, None, None]
            if stride == TEXTURE_STRIDE and self.vote_weight:
                texture_scores = self.texture.scores(pyramid.texture)
                votes = smoothed_votes(texture_scores, vote_weights(valid), self.smoothing)
                scores += self.vote_weight * votes
            if stride > 1:
                pixels = [np.arange(cells.start, cells.stop) for cells in inner]
                scores = interpolate(scores, [places_on(stride, some) for some in pixels])
            logits += scores
        return logits
