import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from skl2emg._compute import WIDTH, jit, scratch
from skl2emg._numerics import Words, bound_scores, make_screen, screen_work


@jit
def bound(screen, work, lower):
    scratch(lower)[0] = bound_scores(screen, work)


@pytest.mark.parametrize("n_terms", [1, 7, 200])
def test_a_screen_bounds_every_score_closely(rng, n_terms):
    scorers = np.float32(rng.normal(size=(50, n_terms)) * 10 ** rng.uniform(-2, 2, (50, 1)))
    terms = np.float32(rng.normal(size=(n_terms, WIDTH)) * 10 ** rng.uniform(-2, 2, WIDTH))
    terms[:, -1] = scorers[0]  # This product is the largest that the integers can have.
    constants = np.float32(rng.normal(size=50) / 100)
    screen = make_screen(scorers, constants)
    work = screen_work(screen, rank=3)
    work.terms[:n_terms] = terms
    lower = np.empty((1, WIDTH), np.float32)
    bound(screen, work, lower)
    scores = scorers.astype(float) @ terms + constants[:, None]
    lengths = np.outer(np.linalg.norm(scorers, axis=1), np.linalg.norm(terms, axis=0))
    slack = (work.upper_bounds[:50] - scores) / lengths
    assert 0 < slack.min() < slack.max() < 1e-3
    assert (lower[0] < np.sort(scores, axis=0)[-3]).all()


@pytest.mark.parametrize(("n_words", "n", "n_neighbors"), [(1, 1, 1), (5, 17, 5), (200, 35, 4)])
@pytest.mark.parametrize("separation", [0, 1e4])  # Far clusters defeat the screen.
def test_the_nearest_words_are_those_of_an_exhaustive_search(
    rng, n_words, n, n_neighbors, separation
):
    centres, points = (
        np.float32(rng.normal(size=(count, n)) + separation * rng.integers(0, 2, (count, 1)))
        for count in (n_words, 3 * WIDTH + 5)
    )
    distances = cdist(points, centres)
    found = Words(centres).nearest(points, n_neighbors)
    expected = np.sort(distances, axis=1)[:, :n_neighbors]
    assert_allclose(np.take_along_axis(distances, found, axis=1), expected, rtol=1e-6)


def test_of_equal_words_the_first_is_nearest():
    assert_array_equal(Words(np.ones((20, 3))).nearest(np.eye(3), 2), [[0, 1]] * 3)
