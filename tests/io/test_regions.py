import pickle
from concurrent.futures import ThreadPoolExecutor

import dask.array
import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal
from PIL import Image

import skl2emg as s
from skl2emg._io import _arrays, as_sources, learn_units

REGIONS = [np.s_[:1, :1], np.s_[10:77, 31:120], np.s_[60:, 100:999], np.s_[33:34, :]]


class Huge:
    """An image of 40,000 x 40,000, which counts the pixels that are asked of it."""

    shape = (40_000, 40_000)
    dtype = np.dtype(np.uint16)
    n_read = 0

    def __getitem__(self, region):
        rows, columns = np.ogrid[region]
        self.n_read += rows.size * columns.size
        return np.uint16((31 * rows + 17 * columns) % 4000)


@pytest.fixture
def image(rng):
    values = rng.random((90, 150, 3), np.float32)
    values[20:70, 40:125] = np.nan
    values[rng.random((90, 150)) < 0.05] = np.nan
    return values


def stores(image, folder):
    options = [
        {},
        {"byteorder": ">", "rowsperstrip": 7},
        {"tile": (16, 32)},
        {"tile": (32, 16), "compression": "zlib", "predictor": True},
        {"rowsperstrip": 7, "compression": "lzw"},
    ]
    for k, option in enumerate(options):
        tifffile.imwrite(folder / f"{k}.tif", image, photometric="rgb", **option)
        planes = np.moveaxis(image, 2, 0)
        tifffile.imwrite(folder / f"p{k}.tif", planes, photometric="rgb", planarconfig=2, **option)
        tifffile.imwrite(folder / f"c{k}.tif", planes, ome=True, metadata={"axes": "CYX"}, **option)
        yield from (folder / f"{kind}{k}.tif" for kind in ("", "p", "c"))
    np.save(folder / "a.npy", np.asfortranarray(image))
    mapped = np.load(folder / "a.npy", mmap_mode="r")
    yield from (folder / "a.npy", mapped, mapped[:], image, zarr.array(image, chunks=(32, 32, 3)))
    masked = np.ma.masked_array(np.nan_to_num(image), np.isnan(image))
    yield dask.array.from_array(masked, chunks=40, asarray=False)
    yield s.MaskedImage(masked.data, ~masked.mask[..., 0])


def test_a_region_is_that_part_of_the_whole_image(image, tmp_path, monkeypatch):
    monkeypatch.setattr(_arrays, "_MIN_MAPPED_BYTES", 0)
    expected = as_sources([image])[0].read()
    for store in stores(image, tmp_path):
        source = pickle.loads(pickle.dumps(as_sources([store])[0]))
        assert source.reads_regions, store
        assert_array_equal(source.read().values, expected.values)
        with ThreadPoolExecutor(2) as threads:
            for region, found in zip(REGIONS, threads.map(source.read, REGIONS)):
                assert_array_equal(found.values, expected.values[region])
                assert_array_equal(
                    True if found.valid is None else found.valid, expected.valid[region]
                )


def test_gaps_are_filled_from_beyond_a_regions_edge(rng):
    image = np.where(rng.random((900, 900)) < 2e-4, rng.random((900, 900)), np.nan)
    [source] = as_sources([image])
    region = np.s_[400:480, 350:500]
    assert_array_equal(source.read(region).values, source.read().values[region])


def test_only_what_is_needed_of_a_huge_image_is_read():
    [source] = as_sources([huge := Huge()])
    units = learn_units([source])
    assert units.scale == 1 / 16
    region = np.s_[30_000:30_100, 5:105]
    assert_array_equal(units.read(source, region).values[..., 0], Huge()[region])
    assert huge.n_read < 3e6


def test_the_limit_on_pixels_is_on_what_is_decoded_at_once(photograph, tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", photograph, tile=(16, 16), compression="zlib")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 500)
    [source] = as_sources([tmp_path / "a.tif"])
    assert_array_equal(source.read(np.s_[9:39, 9:39]).values[..., 0], photograph[9:39, 9:39])
    with pytest.raises(ValueError, match="too large"):
        source.read()


def test_a_region_of_an_array_notices_its_own_changes():
    [source] = as_sources([image := np.zeros((1500, 3000), np.uint8)])
    image[1400, 2900] = 1
    assert not source.read(np.s_[:100, :100]).values.any()
    for region in (np.s_[1390:1410, 2000:], None):
        with pytest.raises(RuntimeError, match="has changed"):
            source.read(region)


def test_a_large_memory_map_pickles_without_its_pixels(tmp_path):
    mapped = np.memmap(tmp_path / "a.raw", np.uint8, "w+", offset=7, shape=(4100, 4100))
    mapped[4000, 17] = 9
    pickled = pickle.dumps(as_sources([mapped])[0])
    assert len(pickled) < 2000
    assert pickle.loads(pickled).read(np.s_[4000:4001, 16:18]).values.ravel().tolist() == [0, 9]


def test_cropping_to_the_valid_pixels(colour):
    keep = np.zeros(colour.shape[:2], bool)
    keep[10, 20] = keep[30:41, 25:50] = True
    [source, plain] = as_sources([s.MaskedImage(colour, keep), colour])
    cropped = source.cropped()
    assert cropped.header.shape == (31, 30)
    assert_array_equal(cropped.read().values, source.read().values[10:41, 20:50])
    assert_array_equal(cropped.read(np.s_[3:, :9]).valid, keep[13:41, 20:29])
    assert plain.cropped() is plain


def test_grey_is_recognised_in_three_bands(colour, photograph):
    sources = as_sources([photograph, np.dstack([photograph] * 3), colour])
    assert [source.is_grey() for source in sources] == [True, True, False]
