"""Bounds on many linear scores of WIDTH points, from products of 16-bit integers.

A score is ``terms . scorer + constant``. Both vectors are scaled to the length L and rounded, and
processors multiply such integers twice as fast as float32. Rounding moves a vector of m entries by
sqrt(m) / 2 at most, and so their product by about L sqrt(m) at most. Only the few scores whose
upper bound comes near the best lower bound then need computing. So a screen saves time, and never
changes a result.
"""

import math
from typing import NamedTuple

import numpy as np

from skl2emg._compute import (
    INTEGER_PRODUCTS,
    WIDTH,
    Array,
    Column,
    FloatArray,
    Lanes,
    aligned,
    integer_products,
    jit,
    loop_helper,
    round_pair,
    scratch,
    sqrt,
    transpose_square,
)

# L. No entry overflows 16 bits, and no product overflows 32.
_LENGTH = 32_000.0
# A shorter vector counts as this long, which only loosens its bounds.
_LEAST_LENGTH = 1e-15


class Screen(NamedTuple):
    """Scorers as integers, filled up to whole groups of INTEGER_PRODUCTS and to pairs of terms."""

    integers: Array
    """Of shape (n_groups, n_pairs, INTEGER_PRODUCTS, 2)."""
    scales: FloatArray
    """What an integer of each scorer stands for."""
    constants: FloatArray


class ScreenWork(NamedTuple):
    """The arrays that one thread needs to screen points."""

    terms: FloatArray
    """For the caller to fill, with one column for each point. Spare rows hold zeros."""
    integers: Array
    upper_bounds: FloatArray
    """One row for each scorer."""
    best_lower_bounds: FloatArray


@jit
def _round_scorers(scorers: FloatArray, integers: Array, scales: FloatArray) -> None:
    for k in range(len(scorers)):
        squared_length = _LEAST_LENGTH**2
        for d in range(scorers.shape[1]):
            squared_length += np.float64(scorers[k, d]) ** 2
        factor = _LENGTH / math.sqrt(squared_length)
        scales[k] = 1 / factor
        group = integers[k // INTEGER_PRODUCTS]
        place = k % INTEGER_PRODUCTS
        for d in range(scorers.shape[1]):
            group[d >> 1, place, d & 1] = np.rint(scorers[k, d] * factor)


def make_screen(scorers: FloatArray, constants: FloatArray) -> Screen:
    """Prepare C-ordered float32 scorers of shape (n_scorers, n_terms)."""
    n_scorers, n_terms = scorers.shape
    n_groups = math.ceil(n_scorers / INTEGER_PRODUCTS)
    integers = np.zeros((n_groups, math.ceil(n_terms / 2), INTEGER_PRODUCTS, 2), np.int16)
    scales = np.ones(n_groups * INTEGER_PRODUCTS, np.float32)
    _round_scorers(scorers, integers, scales)
    filled = np.full(len(scales), -np.inf, np.float32)
    filled[:n_scorers] = constants
    return Screen(integers, scales, filled)


def whole_lanes(n: int) -> int:
    """Round up to a multiple of WIDTH."""
    return math.ceil(n / WIDTH) * WIDTH


def screen_work(screen: Screen, rank: int) -> ScreenWork:
    """Allocate what `bound_scores` needs to bound the score of some rank, where 1 is the best."""
    n_pairs = screen.integers.shape[1]
    n_terms = whole_lanes(2 * n_pairs)
    n_rows = n_terms + len(screen.scales)
    singles = aligned((n_rows + rank, WIDTH), np.float32)
    singles[:n_terms] = 0
    integers = aligned((n_pairs, WIDTH, 2), np.int16)
    return ScreenWork(singles[:n_terms], integers, singles[n_terms:n_rows], singles[n_rows:])


@loop_helper
def rows_to_columns(rows: FloatArray, columns: FloatArray) -> None:
    """Transpose WIDTH rows, whose length is a multiple of WIDTH."""
    for first in range(0, rows.shape[1], WIDTH):
        transpose_square(rows[:, first:], columns[first:])


@loop_helper
def _round_terms(work: ScreenWork) -> Lanes:
    """Round each point's terms, and return what an integer stands for."""
    terms = scratch(work.terms)
    # Two sums hide each other's latency.
    evens = _LEAST_LENGTH**2
    odds = 0.0
    for pair in range(len(work.integers)):
        evens += terms[2 * pair] * terms[2 * pair]
        odds += terms[2 * pair + 1] * terms[2 * pair + 1]
    length = sqrt(evens + odds)
    factor = _LENGTH / length
    for pair in range(len(work.integers)):
        round_pair(terms[2 * pair] * factor, terms[2 * pair + 1] * factor, work.integers[pair])
    return length / _LENGTH


@loop_helper
def _keep_highest(highest: Column, n: int, value: Lanes) -> None:
    """Merge a value into a descending list of n."""
    for place in range(n):
        known = highest[place]
        highest[place] = max(known, value)
        value = min(known, value)


@loop_helper
def bound_scores(screen: Screen, work: ScreenWork) -> Lanes:
    """Write the upper bounds of all scores, and return a lower bound on that of the work's rank."""
    point_scales = _round_terms(work)
    # The last term covers the rounding of float32.
    error = _LENGTH * (math.sqrt(2 * len(work.integers)) + 1)
    rank = len(work.best_lower_bounds)
    best = scratch(work.best_lower_bounds)
    for place in range(rank):
        best[place] = -np.inf
    for group in range(len(screen.integers)):
        first = group * INTEGER_PRODUCTS
        bounds = scratch(work.upper_bounds)[first:]
        integer_products(work.integers, screen.integers[group], bounds)
        # Taking only the best of each group is quicker, and the bound is hardly lower.
        best_of_group = -np.inf
        for k in range(INTEGER_PRODUCTS):
            scale = point_scales * screen.scales[first + k]
            constant = screen.constants[first + k]
            best_of_group = max(best_of_group, (bounds[k] - error) * scale + constant)
            bounds[k] = (bounds[k] + error) * scale + constant
        _keep_highest(best, rank, best_of_group)
    return best[rank - 1]
