"""GeoTIFFs as GDAL writes them, against what GDAL reads."""

import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

import skl2emg as s
from skl2emg._io import as_sources

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

SHAPE = (40, 56)
KEEP = np.indices(SHAPE)[1] < 30
REGION = np.s_[7:35, 19:50]
TILES = {"tiled": True, "blockxsize": 16, "blockysize": 16}
LAYOUTS = [
    {},
    {"interleave": "band", "compress": "lzw", "blockysize": 7},
    {**TILES, "bigtiff": "yes", "compress": "deflate", "endianness": "big", "sparse_ok": True},
]


def scene(dtype, n_bands, fill=None):
    bands = np.random.default_rng(0).integers(1, 100, (n_bands, *SHAPE)).astype(dtype)
    bands[:, 0, :5] = 0  # Real zeros.
    if fill is not None:
        bands[:, ~KEEP] = fill
    return bands


def write(path, bands, mask=None, driver="GTiff", colours=None, **options):
    size = {"count": len(bands), "height": SHAPE[0], "width": SHAPE[1], "dtype": bands.dtype}
    with rasterio.open(path, "w", driver=driver, **size, **options) as file:
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)
        if colours is not None:
            file.write_colormap(1, colours)


def assert_as_gdal(path, same_values=True, expected=None):
    with rasterio.open(path) as file:
        valid = file.dataset_mask() > 0
        values = np.moveaxis(file.read(), 0, 2)
    if expected is not None:
        assert_array_equal(valid, expected)
    [source] = as_sources([path])
    for region in (None, REGION):
        found = source.read(region)
        index = region or ...
        assert_array_equal(True if found.valid is None else found.valid, valid[index])
        if same_values:
            assert_array_equal(found.values[valid[index]], values[index][valid[index]])


@pytest.mark.parametrize("layout", LAYOUTS, ids=["plain", "planar", "tiled"])
@pytest.mark.parametrize("n_bands", [1, 3, 4, 5])
@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        *[("u1", 0), ("u1", 255), ("i1", -128), ("u2", 65535), ("i2", 32767), ("i2", -9999)],
        *[("u4", 2**32 - 1), ("i4", -(2**31)), ("f4", -9999.9), ("f4", np.nan), ("f4", -np.inf)],
        *[("f4", np.finfo("f4").min), ("f4", 1e20), ("f8", np.finfo("f8").min), ("f8", 0)],
    ],
)
def test_no_data_of_any_value(tmp_path, layout, n_bands, dtype, fill):
    bands = scene(dtype, n_bands, fill)
    if np.isfinite(fill):
        bands[0, 9, 20] = bands[-1, 10, 21] = fill  # Some of a pixel's bands only.
    write(tmp_path / "a.tif", bands, nodata=fill, **layout)
    assert_as_gdal(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("dtype", "fill", "text"),
    [
        ("f4", np.finfo("f4").min, "-3.40282e+38"),
        ("f4", np.finfo("f4").min, "-3.4028234663852886e+038"),
        ("f4", -1.5, "-1,5"),
        ("i2", -9999, "-9999.0"),
        ("u2", 65535, "6.5535e+04 "),
        ("u1", None, "-9999"),
        ("u2", None, "nan"),
        ("f4", None, "1.#QNAN"),
    ],
)
def test_no_data_as_other_programs_spell_it(tmp_path, dtype, fill, text):
    tifffile.imwrite(
        tmp_path / "a.tif", scene(dtype, 1, fill)[0], extratags=[(42113, "s", 0, text)]
    )
    [source] = as_sources([tmp_path / "a.tif"])
    assert_array_equal(source.read().valid, None if fill is None else KEEP)


@pytest.mark.parametrize("internal", [True, False])
@pytest.mark.parametrize(
    "layout", [*LAYOUTS, {"compress": "jpeg", "photometric": "ycbcr", **TILES}]
)
@pytest.mark.parametrize("no_data", [None, 0])
def test_a_mask_page_or_file(tmp_path, internal, layout, no_data):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal):
        write(tmp_path / "a.tif", scene("u1", 3), KEEP, nodata=no_data, **layout)
        with rasterio.open(tmp_path / "a.tif", "r+") as file:
            file.build_overviews([2, 4])
    assert (tmp_path / "a.tif.msk").exists() != internal
    assert_as_gdal(tmp_path / "a.tif", "photometric" not in layout, KEEP)


def test_no_data_in_a_palette(tmp_path):
    colours = {index: (index, 9, 9, 255) for index in range(256)}
    write(tmp_path / "a.tif", scene("u1", 1, 200), colours=colours, nodata=200)
    assert_as_gdal(tmp_path / "a.tif", same_values=False, expected=KEEP)


@pytest.mark.parametrize("fills", [(7, 8, 9), (7, 8, None)])
@pytest.mark.parametrize(("driver", "name"), [("GTiff", "a.tif"), ("PNG", "a.png")])
def test_no_data_for_each_band_in_a_sidecar(tmp_path, fills, driver, name):
    bands = scene("u1", 3)
    bands[:, ~KEEP] = [[7], [8], [9]]
    write(tmp_path / name, bands, driver=driver)
    [before] = as_sources([tmp_path / name])
    entries = [
        f'<PAMRasterBand band="{band}"><NoDataValue>{fill:.14E}</NoDataValue></PAMRasterBand>'
        for band, fill in enumerate(fills, 1)
        if fill
    ]
    (tmp_path / f"{name}.aux.xml").write_text(f"<PAMDataset>{''.join(entries)}</PAMDataset>")
    assert_as_gdal(tmp_path / name, expected=KEEP | (None in fills))
    assert as_sources([tmp_path / name])[0].key() != before.key()


def test_one_colour_as_no_data(tmp_path):
    bands = scene("u1", 3)
    bands[:, ~KEEP] = [[255], [0], [255]]
    write(tmp_path / "a.tif", bands)
    with rasterio.open(tmp_path / "a.tif", "r+") as file:
        file.update_tags(NODATA_VALUES="255 0 255")
    assert_as_gdal(tmp_path / "a.tif", expected=KEEP)


def test_a_gap_in_one_band_is_never_taken_for_a_measurement(tmp_path):
    bands = scene("i2", 5)
    bands[2, ~KEEP] = -9999
    write(tmp_path / "a.tif", bands, nodata=-9999)
    [item] = s.RawFeatureBank("bands").fit_transform([tmp_path / "a.tif"])
    assert_array_equal(np.isfinite(item).all(axis=2), KEEP)


@pytest.mark.parametrize("bits", [1, 2, 3, 4, 6, 10, 12, 14])
@pytest.mark.parametrize(
    ("n_bands", "photometric"), [(1, "minisblack"), (1, "miniswhite"), (3, "rgb")]
)
def test_odd_depths_give_the_same_picture(rng, tmp_path, bits, n_bands, photometric):
    white = 2**bits - 1
    bands = rng.integers(0, white + 1, (n_bands, *SHAPE), np.uint16 if bits > 8 else np.uint8)
    write(tmp_path / "a.tif", bands, nbits=bits, photometric=photometric)
    expected = np.moveaxis(bands, 0, 2) / white
    expected = 1 - expected if photometric == "miniswhite" else expected
    for training in (tmp_path / "a.tif", np.uint8(255 * expected)):
        bank = s.RawFeatureBank("bands").fit([training])
        found = np.asarray(bank.transform([tmp_path / "a.tif"])[0])
        assert_allclose(found, expected, atol=2e-3 if bits < 8 else 1e-5)


def test_no_data_in_rare_compressions(tmp_path, caplog):
    write(tmp_path / "fax.tif", np.uint8(KEEP)[None], nbits=1, nodata=0, compress="ccittfax4")
    assert_as_gdal(tmp_path / "fax.tif", same_values=False, expected=KEEP)
    write(tmp_path / "lerc.tif", scene("i2", 1, 32767), nodata=32767, compress="lerc")
    assert_as_gdal(tmp_path / "lerc.tif", expected=KEEP)
    assert "GDAL_NODATA" not in caplog.text
    write(tmp_path / "nan.tif", scene("f4", 1, np.nan), nodata=np.nan, compress="lerc")
    with pytest.raises(ValueError, match="LERC"):
        as_sources([tmp_path / "nan.tif"])
