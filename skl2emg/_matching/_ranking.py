"""Lists of pairs in which the alike ones should come first, and how well distances rank them.

The score is average precision. An alike pair's precision is A / (A + U), where A counts the alike
pairs that are no farther than it, itself included, and U the unlike ones. A logistic in place of
each comparison makes it differentiable, as in Brown, Xie, Kalogeiton and Zisserman's Smooth-AP.

Each list's log-distances are standardised first. Otherwise a metric could gain by spreading them,
which sharpens the logistics and changes no rank.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from skl2emg._compute import BoolArray, FloatArray, IntArray

# The width of the logistic, in standard deviations of a list's log-distances.
_TEMPERATURE = 0.2
# Log-distances that spread less than this are all the same, up to rounding.
_MIN_SPREAD = 1e-6


class Lists(NamedTuple):
    """Samples of rankings, each with as many alike pairs as unlike ones."""

    pairs: IntArray
    """(n_lists, 2 n_pairs, 2): indices of mixtures. The alike pairs are each list's first half."""
    odds: FloatArray
    """(n_lists,): the unlike pairs for each alike one, in the ranking that a list samples."""


def _no_lists(n_pairs: int) -> Lists:
    return Lists(np.empty((0, 2 * n_pairs, 2), np.int64), np.empty(0))


def lists_of_labels(
    labels: IntArray, members: IntArray, n_pairs: int, rng: np.random.Generator
) -> Lists:
    """Give each member that can have them partners from its class, and as many from the others."""
    _, classes, counts = np.unique(labels[members], return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return _no_lists(n_pairs)
    # Sorted by class and seen as a ring, an item's class is one arc and the others are the rest.
    order = np.argsort(classes, kind="stable")
    ring = members[order]
    anchors = np.flatnonzero(counts[classes[order]] > 1)[:, None]  # Places on the ring.
    anchor_classes = classes[order][anchors]
    arc_sizes = counts[anchor_classes]
    arc_starts = (counts.cumsum() - counts)[anchor_classes]
    n_others = len(ring) - arc_sizes

    shape = (len(anchors), n_pairs)
    steps_within = rng.integers(1, arc_sizes, shape)  # Never back to the anchor.
    alike = arc_starts + (anchors - arc_starts + steps_within) % arc_sizes
    unlike = (arc_starts + arc_sizes + rng.integers(0, n_others, shape)) % len(ring)
    places = np.stack(np.broadcast_arrays(anchors, np.hstack([alike, unlike])), axis=-1)
    return Lists(ring[places], (n_others / (arc_sizes - 1))[:, 0])


def lists_of_pairs(
    pairs: IntArray, similar: BoolArray, n_pairs: int, rng: np.random.Generator
) -> Lists:
    """Sample one ranking of all the given pairs, so that each is drawn about once."""
    alike = pairs[similar]
    unlike = pairs[~similar]
    if not (len(alike) and len(unlike)):
        return _no_lists(n_pairs)
    n_commoner = max(len(alike), len(unlike))
    # Few pairs make shorter lists, so that there are still several to compare.
    length = min(n_pairs, math.isqrt(n_commoner))
    n_lists = math.ceil(n_commoner / length)
    # np.resize repeats the rarer kind until it fills the lists.
    halves = [np.resize(rng.permutation(kind), (n_lists, length, 2)) for kind in (alike, unlike)]
    return Lists(np.hstack(halves), np.full(n_lists, len(unlike) / len(alike)))


def _count_ahead(ahead: FloatArray, odds: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return A and U, from how far each pair (last axis) is ahead of each alike pair."""
    n_pairs = ahead.shape[1]
    # A pair ties with itself, which counts for a half.
    return 0.5 + ahead[..., :n_pairs].sum(axis=2), odds[:, None] * ahead[..., n_pairs:].sum(axis=2)


def _leads(values: FloatArray) -> FloatArray:
    """Return each alike pair's value less every pair's, as (n_lists, n_pairs, 2 n_pairs)."""
    return values[:, : values.shape[1] // 2, None] - values[:, None, :]


def average_precisions(distances: FloatArray, odds: FloatArray) -> FloatArray:
    """Return each list's average precision, from its (n_lists, 2 n_pairs) distances."""
    alike, unlike = _count_ahead(np.heaviside(_leads(distances), 0.5), odds)
    return (alike / (alike + unlike)).mean(axis=1)


def ranking_loss(log_distances: FloatArray, odds: FloatArray) -> tuple[float, FloatArray]:
    """Return 1 less the smooth mean average precision, and its gradient by the log-distances."""
    n_pairs = log_distances.shape[1] // 2
    centred = log_distances - log_distances.mean(axis=1, keepdims=True)
    spreads = np.sqrt((centred**2).mean(axis=1, keepdims=True) + _MIN_SPREAD**2)
    scores = centred / spreads
    ahead = expit(_leads(scores) / _TEMPERATURE)
    alike, unlike = _count_ahead(ahead, odds)
    total = alike + unlike
    loss = float((unlike / total).mean())

    # Each by_x is the derivative of the loss by x.
    by_alike = -unlike / total**2 / total.size
    by_unlike = odds[:, None] * alike / total**2 / total.size
    by_ahead = np.stack([by_alike, by_unlike], axis=2).repeat(n_pairs, axis=2)
    by_leads = by_ahead * ahead * (1 - ahead) / _TEMPERATURE
    by_scores = -by_leads.sum(axis=1)
    by_scores[:, :n_pairs] += by_leads.sum(axis=2)
    # The spread is divided out. The mean needs no term, since only differences of scores count.
    by_scores -= scores * (by_scores * scores).mean(axis=1, keepdims=True)
    return loss, by_scores / spreads
