from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import block_reduce

from skl2emg._engine import Executor, Item, Stage
from skl2emg._features import (
    BlockAverage,
    Interpolate,
    Mirror,
    Resize,
    block_average,
    interpolate,
    interpolate_at,
    smooth,
)
from skl2emg._io import array_source


@dataclass(frozen=True)
class SmallChunks(Stage):
    def describe(self, source):
        return replace(source, chunk_shape=(5, 7))

    def compute(self, source, region):
        return source.values


def run(array, *stages):
    [cells] = Executor().map([Item(array_source(array, "The map"), stages)])
    return cells.levels()[0]


@pytest.mark.parametrize("factor", [1, 2, 3, 8])
def test_blocks_are_averaged_up_to_the_far_edges(rng, factor):
    values = rng.random((2, 7, 11, 6))
    expected = block_reduce(values, (1, factor, factor, factor), np.nanmean, np.nan)
    np.testing.assert_allclose(block_average(values, factor, 3), expected, atol=1e-6)


def test_interpolation_is_linear_and_repeats_the_border(rng):
    values = rng.random((5, 7), np.float32)
    places = [rng.uniform(-1, 6, 9), rng.uniform(-1, 8, 9)]
    grid = np.meshgrid(*places, indexing="ij")
    expected = ndimage.map_coordinates(values, grid, order=1, mode="nearest")
    np.testing.assert_allclose(interpolate(values[None], places)[0], expected, atol=1e-6)
    np.testing.assert_allclose(
        interpolate_at(values[None], places)[0], np.diag(expected), atol=1e-6
    )


def test_smoothing_ignores_cells_without_weight(rng):
    planes = rng.random((2, 20, 30), np.float32)
    weights = (rng.random((20, 30)) > 0.3).astype(np.float32)
    settings = {"sigma": 2, "mode": "nearest", "radius": 6, "axes": (-2, -1)}
    sums = ndimage.gaussian_filter(planes * weights, **settings)
    expected = sums / ndimage.gaussian_filter(weights, **settings)
    np.testing.assert_allclose(smooth(planes, 2, weights), expected, atol=1e-5)


def test_a_block_averages_its_cells_with_data_and_needs_most(rng):
    values = rng.random((23, 31, 2), np.float32)
    values[rng.random((23, 31)) < 0.4] = np.nan
    present = np.isfinite(values)
    shares = block_reduce(present.astype(float), (3, 3, 1), np.nanmean, np.nan)
    sums = block_reduce(np.nan_to_num(values), (3, 3, 1), np.nanmean, np.nan)
    expected = sums / np.where(shares > 0.5, shares, np.nan)
    np.testing.assert_allclose(run(values, BlockAverage(3), SmallChunks()), expected, atol=1e-6)


@pytest.mark.parametrize(
    "down", [(BlockAverage(4),), (Resize((10, 16)),), (Mirror(), BlockAverage(4))], ids=repr
)
@pytest.mark.parametrize("factor", [1, 2])
def test_a_ramp_comes_back_in_place_from_any_grid(down, factor):
    ramp = np.indices((40, 48), np.float32).transpose(1, 2, 0)
    found = run(ramp, *down, Interpolate(factor), SmallChunks())
    expected = block_reduce(ramp, (factor, factor, 1), np.mean)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found[2:-2, 2:-2], expected[2:-2, 2:-2], atol=1e-4)


def test_interpolation_takes_nothing_from_cells_without_data():
    values = np.full((32, 40, 1), 3, np.float32)
    values[8:24, 8:24] = np.nan
    found = run(values, BlockAverage(4), Interpolate(), SmallChunks())[..., 0]
    missing = np.zeros((32, 40), bool)
    missing[10:22, 10:22] = True
    np.testing.assert_allclose(found, np.where(missing, np.nan, 3), atol=1e-6)


def test_picked_pixels_are_those_of_the_whole_map(rng):
    values = rng.random((21, 30, 3), np.float32)
    stages = (BlockAverage(4), Interpolate())
    picks = np.sort(rng.choice(21 * 30, 50, replace=False))
    [found] = Executor().sample_at([Item(array_source(values, "The map"), stages)], [picks])
    np.testing.assert_allclose(found, run(values, *stages).reshape(-1, 3)[picks], atol=1e-6)
