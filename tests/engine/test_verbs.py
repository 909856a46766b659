"""Sampling given cells, mapping into arrays, and the stages that serve them."""

from dataclasses import dataclass

import joblib
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import skl2emg as s
from skl2emg._engine import Description, Executor, Grid, Join, PatchStage, _pieces, extend
from skl2emg._engine._chunks import chunk_regions
from skl2emg._engine._mapping import _place
from skl2emg._features import Cues


@pytest.fixture
def image(rng):
    """Several chunks, of which one has no data."""
    values = rng.integers(0, 256, (230, 600), np.uint8)
    hidden = rng.random(values.shape) < 0.05
    hidden[:120, :210] = True
    return np.ma.masked_array(values, hidden)


@pytest.fixture
def item(image):
    return s.RawFeatureBank(["intensity", "kirsch"]).fit_transform([image])[0]


@pytest.mark.parametrize("n_features", [1, 3, 7, 15, 16, 17, 34, 40])
def test_cells_are_placed_without_touching_others(rng, n_features):
    rows = np.flatnonzero(rng.random(900) > 0.02)
    batch = rng.random((n_features, 2, len(rows)), np.float32).transpose(1, 2, 0)
    found = np.zeros((2, 905, n_features), np.float32)
    expected = found.copy()
    _place(batch, 5, rows, found)
    expected[:, 5 + rows] = batch
    assert_array_equal(found, expected)


def test_given_cells_are_those_of_the_whole_map(item, rng):
    everything = np.asarray(item).reshape(-1, 3)
    numbers = np.sort(rng.choice(len(everything), 300, replace=False))
    assert_array_equal(Executor().sample_at([item], [numbers])[0], everything[numbers])


@pytest.mark.parametrize("backend", ["sequential", "threading", "loky"])
def test_a_map_is_written_into_anything_that_takes_slices(item, tmp_path, backend):
    out = zarr.zeros((230, 600, 3), dtype="f4", chunks=(50, 70, 3), store=tmp_path / "out")
    with joblib.parallel_config(backend, n_jobs=2):
        Executor().map_into([item], [out])
    assert_array_equal(out[:], np.asarray(item))


def test_an_image_that_is_read_in_pieces_gives_the_same_map(item, monkeypatch):
    expected = np.asarray(item)
    monkeypatch.setattr(_pieces, "_MAX_NUMBERS_READ_WHOLE", 1000)
    monkeypatch.setattr(_pieces, "_PIECE_SIDE", 128)
    assert_array_equal(np.asarray(item), expected)


@pytest.mark.parametrize("add", [False, True])
def test_branches_are_listed_or_added(image, add):
    bank = s.RawFeatureBank("bands").fit([image])
    join = Join(((Cues(("kirsch",)),), (Cues(("boxcar",)),)), add)
    [joined] = extend(bank.transform([image]), (join,))
    both = np.asarray(bank.set_params(features=["kirsch", "boxcar"]).transform([image])[0])
    expected = both[..., :2] + both[..., 2:] if add else both
    assert_allclose(np.asarray(joined), expected, atol=1e-6)


def test_grids_and_chunks_assume_no_number_of_axes():
    grid = Grid.covering((40, 600, 700), (20, 300, 350)).patches(4, 2, 4)
    assert grid.shape == (9, 149, 174)
    assert_array_equal(grid.positions()[1], [3.5, 3.5, 7.5])
    regions = chunk_regions(Description(grid, 200, 200, (40, 600, 700)))
    numbers = np.concatenate([grid.numbers(region) for region in regions])
    assert len(regions) > 1
    assert_array_equal(np.sort(numbers), np.arange(grid.size))


@dataclass(frozen=True)
class Corner(PatchStage):
    span: int
    step: int

    def describe(self, source):
        return self.describe_patches(source, source.n_features)

    def compute(self, source, region):
        return source.values[..., : 1 - self.span : self.step, : 1 - self.span : self.step]


def test_a_patch_holds_data_if_most_of_it_does(image):
    [item] = extend(s.RawFeatureBank("intensity").fit_transform([image]), (Corner(6, 4),))
    windows = np.lib.stride_tricks.sliding_window_view(~image.mask, (6, 6))[::4, ::4]
    assert_array_equal(~np.isnan(np.asarray(item)[..., 0]), windows.mean(axis=(2, 3)) > 0.5)
