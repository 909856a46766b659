"""The formulas inside DefectDetector, against plain oracles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import RegularGridInterpolator
from scipy.spatial.distance import cdist

import skl2emg as s
from skl2emg._engine import Executor, Grid, Item
from skl2emg._io import array_source
from skl2emg._models._defects._aspects import Aspect, Located
from skl2emg._models._defects._maps import CellMap, baseline_sums, fuse, standardized
from skl2emg._models._defects._references import (
    POOL_SIZE,
    Distance,
    Pool,
    learn_references,
    merge_pools,
)
from skl2emg._models._defects._thresholds import summarize, upper_limit


def cell_map(values, image_shape=None):
    grid = Grid.covering(image_shape or values.shape, values.shape)
    return CellMap(values.astype(np.float32), np.ones(values.shape, bool), grid)


def evaluate(item, *stages):
    return Executor().map([Item(item.source, item.stages + stages)])[0].levels()[0]


def test_the_last_patch_lies_flush_with_the_edge(rng):
    image = rng.random((21, 30))
    bands = s.RawFeatureBank("bands").fit_transform([image])[0]
    found = evaluate(bands, *Aspect("texture", 1).stages(1))
    assert found.shape == (5, 7, 30)

    framed = np.pad(image, 1, "edge")

    def at(down, across):
        return framed[1 + down : 22 + down, 1 + across : 31 + across]

    cues = [
        image,
        (at(0, 1) - at(0, -1)) / 2,
        (at(1, 0) - at(-1, 0)) / 2,
        at(0, 1) + at(0, -1) - 2 * image,
        at(1, 0) + at(-1, 0) - 2 * image,
        (at(1, 1) + at(-1, -1) - at(1, -1) - at(-1, 1)) / 4,
    ]
    patches = [np.dstack(cues)[part] for part in (np.s_[-8:, -8:], np.s_[4:12, 8:16])]
    gaussians = s.LocalGaussianExtractor(8, reg_covar=3e-6).transform(patches)
    corner, inner = (np.asarray(one)[0] for one in s.LogEuclideanEmbedder().transform(gaussians))
    assert_allclose(found[-1, -1], [*corner, 4.5 / 5, 6.5 / 7], atol=2e-3)
    assert_allclose(found[1, 2], [*inner, 1.5 / 5, 2.5 / 7], atol=2e-3)


@pytest.mark.parametrize("without", [None, [1], [0, 1, 2]])
def test_distances_are_those_to_the_nearest_reference_that_counts(rng, without):
    item = Item(array_source(rng.normal(size=(9, 14, 5)) * [1, 2, 3, 4, 5] + 7, "A map"))
    cells = evaluate(item, Located(1)).reshape(-1, 7)
    pool = Pool(cells[::2], np.arange(63) % 3)
    references = learn_references(pool, np.arange(3), position=True)
    expected = cdist(cells @ references.axes, pool.patches @ references.axes)
    if without == [1]:
        expected[:, pool.images == 1] = np.inf
    elif without:
        places = np.argwhere(np.ones((9, 14)))
        expected[cdist(places, places[::2], "chebyshev") <= 1] = np.inf
    found = evaluate(item, Located(1), Distance(references, without))
    assert_allclose(found.ravel(), expected.min(axis=1), atol=1e-4)


def test_images_get_equal_shares_of_a_pool(rng):
    sizes = [POOL_SIZE, 100, POOL_SIZE // 2]
    pools = [Pool(np.full((size, 1), k), np.full(size, k)) for k, size in enumerate(sizes)]
    pool = merge_pools(pools, rng)
    share = (POOL_SIZE - 100) // 2
    assert_array_equal(np.bincount(pool.images), [share, 100, share])
    assert_array_equal(pool.patches[:, 0], pool.images)


def test_a_baseline_takes_out_what_depends_on_the_place(rng):
    ramp = np.linspace(0, 1, 50)
    maps = [cell_map(ramp + (0.2 + 0.1 * ramp) * rng.normal(size=(30, 50))) for _ in range(200)]
    sums = sum(map(baseline_sums, maps))
    values = np.array([standardized(one, sums).values for one in maps])
    assert_allclose(values.mean(axis=(0, 1)), 0, atol=0.1)
    assert_allclose(values.std(axis=(0, 1)), 1, atol=0.12)


def test_fusing_is_a_weighted_root_mean_square(rng):
    fine = cell_map(rng.normal(size=(6, 10)), (24, 40))
    coarse = cell_map(rng.normal(size=(3, 5)), (24, 40))
    centres = [coarse.grid.centres(axis) for axis in range(2)]
    positions = np.clip(fine.grid.positions(), *np.array([axis[[0, -1]] for axis in centres]).T)
    enlarged = RegularGridInterpolator(centres, coarse.values)(positions).reshape(6, 10)
    squares = np.maximum(fine.values + 1, 0) ** 2 + 3 * np.maximum(enlarged + 1, 0) ** 2 + 2
    assert_allclose(fuse([fine, coarse, None], [1, 3, 2]).values, np.sqrt(squares / 6), atol=1e-5)


def test_the_slope_is_that_of_the_tail(rng):
    slopes = [summarize(cell_map(rng.gumbel(2, 0.7, (200, 300)))).slope for _ in range(40)]
    assert np.mean(slopes) == pytest.approx(0.7, rel=0.12)


@pytest.mark.parametrize(("count", "rate"), [(19, 0.05), (38, 0.05), (39, 0.05), (100, 0.3)])
def test_the_limit_is_the_conformal_quantile(rng, count, rate):
    values = rng.normal(size=count)
    rank = int(np.ceil(round((count + 1) * (1 - rate), 9)))
    assert upper_limit(values, np.arange(count), rate, 1.0) == np.sort(values)[rank - 1]


def test_copies_within_a_group_do_not_move_the_limit(rng):
    values = rng.normal(size=30)
    copies = rng.integers(1, 9, 30)
    groups = np.repeat(np.arange(30), copies)
    assert upper_limit(values[groups], groups, 0.2, 1.0) == upper_limit(values, range(30), 0.2, 1.0)


def test_the_limit_from_few_values_keeps_the_rate_of_a_gumbel_law(rng):
    limits = [upper_limit(rng.gumbel(0, 2, 4), np.arange(4), 0.05, 2.0) for _ in range(2000)]
    assert np.mean(rng.gumbel(0, 2, (50, 2000)) > limits) == pytest.approx(0.055, abs=0.01)
