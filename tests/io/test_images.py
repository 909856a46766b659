import struct
import zlib

import cv2
import numpy as np
import pandas as pd
import pipelines
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

import skl2emg as s
from skl2emg._io import as_sources


def pixels(image):
    return as_sources([image])[0].read().values


def test_one_picture_in_every_form_gives_the_same_descriptors(colour, tmp_path):
    forms = [
        colour.astype(np.uint16) * 257,
        (colour.astype(np.uint16) * 257).astype(">u2"),
        colour / 255,
    ]
    forms += [
        np.float32(colour / 255),
        colour.astype(float),
        colour.astype(np.int64),
        colour.tolist(),
    ]
    forms += [
        Image.fromarray(colour),
        np.asfortranarray(colour),
        np.repeat(colour, 2, axis=1)[:, ::2],
    ]
    forms += [np.dstack([colour, np.full(colour.shape[:2], 255, np.uint8)])]
    for suffix in ("png", "bmp", "tif", "webp", "PNG"):
        Image.fromarray(colour).save(path := tmp_path / f"срез 試料 é.{suffix}", lossless=True)
        forms += [path, str(path)]
    cv2.imwrite(path := str(tmp_path / "deep.png"), forms[0][..., ::-1])
    for features in ("l2emg", "color"):
        expected = pipelines.describe(colour, features)
        for form in [*forms, path]:
            assert_allclose(pipelines.describe(form, features), expected, atol=1e-4)


def test_every_container_gives_the_same_rows(texture_files, textures):
    (paths, _), tiles = texture_files, textures[0]
    pipeline = pipelines.fisher().fit(tiles)
    series = pd.Series(paths, index=range(500, 500 + len(paths)))
    containers = [
        tuple(tiles),
        np.array(tiles),
        np.array(tiles)[..., None],
        np.array(paths),
        series,
    ]
    for container in [*containers, series.to_frame(), pd.Series(tiles), map(Image.open, paths)]:
        assert_array_equal(pipeline.transform(container), pipeline.transform(tiles))


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x + np.float32(0.25),
        lambda x: x.astype(np.uint16) * 16,
        lambda x: 60000 + x / 40,
        lambda x: x.astype(np.uint16) + 60000,
        lambda x: x.astype(np.int16) * 8 - 1000,
        lambda x: x * 1e-9,
        lambda x: x.astype(np.int32) * 100_000,
    ],
)
def test_other_units_are_as_good_as_clean_ones(textures, convert):
    tiles = list(map(convert, textures[0]))
    cues = np.array(
        [np.asarray(item) for item in s.RawFeatureBank("intensity").fit_transform(tiles)]
    )
    assert 0.3 < np.ptp(cues) < 1.6
    assert np.corrcoef(cues.ravel(), np.ravel(textures[0]))[0, 1] > 0.99999
    for pipeline in (pipelines.fisher(LinearSVC()), pipelines.matching(SVC(kernel="precomputed"))):
        assert cross_val_score(pipeline, tiles, textures[1], cv=2).mean() > 0.9


def test_intensities_are_learned_in_fit_alone(photograph):
    bank = s.RawFeatureBank("intensity").fit([photograph / 255])
    assert (bank.offset_, bank.scale_) == (0, 1)
    assert_allclose(
        np.asarray(bank.transform([photograph / 2550])[0])[..., 0], photograph / 2550, atol=1e-7
    )
    with pytest.raises(ValueError, match=r"Image 0 .* intensity_range"):
        np.asarray(bank.transform([photograph.astype(float)])[0])
    stated = s.RawFeatureBank("intensity", intensity_range=(100, 4195)).fit_transform(
        [np.full((2, 2), 919, np.uint16)]
    )
    assert_allclose(np.asarray(stated[0]), 0.2)
    assert_array_equal(np.asarray(bank.transform([photograph > 99])[0])[..., 0], photograph > 99)


@pytest.mark.parametrize("n_bands", [2, 3, 4, 5, 13])
@pytest.mark.parametrize("planar", [False, True])
def test_tiff_bands_are_exact(rng, tmp_path, n_bands, planar):
    bands = rng.integers(0, 2**16, (20, 30, n_bands), np.uint16)
    layout = {
        "photometric": "rgb" if n_bands == 3 else "minisblack",
        "planarconfig": "separate" if planar else "contig",
    }
    tifffile.imwrite(
        tmp_path / "x.tif",
        bands.transpose(2, 0, 1) if planar else bands,
        compression="lzw",
        **layout,
    )
    assert_array_equal(pixels(tmp_path / "x.tif"), bands)


def test_tiffs_as_microscopes_and_scanners_save_them(rng, tmp_path, photograph):
    path, channels = tmp_path / "x.tif", rng.random((5, 20, 30), np.float32)
    for flavour in ({"imagej": True}, {"ome": True}):
        tifffile.imwrite(path, channels, metadata={"axes": "CYX"}, **flavour)
        assert_array_equal(pixels(path), channels.transpose(1, 2, 0))
    tifffile.imwrite(path, 255 - photograph, photometric="miniswhite")
    assert_array_equal(pixels(path)[..., 0], photograph)
    Image.fromarray(photograph > 99).save(path, compression="group4")
    assert_array_equal(pixels(path)[..., 0], 255 * (photograph > 99))
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(photograph, metadata=None)
        tiff.write(photograph[::7, ::7], subfiletype=1, metadata=None)
    assert_array_equal(pixels(path)[..., 0], photograph)
    tifffile.imwrite(
        path,
        np.where(photograph > 99, -9999, channels[0, 0, 0]),
        extratags=[(42113, "s", 0, "-9999")],
    )
    assert_array_equal(as_sources([path])[0].read().valid, photograph <= 99)
    tifffile.imwrite(path, channels)
    with pytest.raises(ValueError, match=r"x.tif.* stack of 5 pages"):
        pixels(path)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *[("P", suffix) for suffix in ("png", "gif", "tif", "bmp")],
        *[("CMYK", "jpg"), ("CMYK", "tif"), ("YCbCr", "jpg"), ("1", "png"), ("L", "jpg")],
        *[("RGBA", "png"), ("RGBA", "tif"), ("RGBA", "webp"), ("LA", "png"), ("LA", "tif")],
    ],
)
def test_files_look_as_they_do_in_a_viewer(colour, tmp_path, mode, suffix):
    image = Image.fromarray(colour).convert(mode)
    if "A" in mode:
        opacity = np.clip(np.indices(colour.shape[:2])[0] * 20 - 100, 0, 255)
        image.putalpha(Image.fromarray(np.uint8(opacity)))
    image.save(path := tmp_path / f"x.{suffix}")
    shown = np.asarray(Image.open(path).convert("RGBA"))
    found = np.asarray(s.RawFeatureBank("rgb").fit_transform([path])[0])
    assert_allclose(255 * found, np.where(shown[..., 3:], shown[..., :3], np.nan), atol=0.01)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("RGB", "jpg"), ("RGB", "png"), ("RGB", "tif"), ("CMYK", "tif"), ("RGB", "webp")],
)
def test_exif_orientation_is_applied(colour, tmp_path, orientation, mode, suffix):
    image, exif = Image.fromarray(colour).convert(mode), Image.Exif()
    exif[274] = orientation
    image.save(path := tmp_path / f"x.{suffix}", exif=exif)
    with path.open("rb") as file:
        expected = np.asarray(ImageOps.exif_transpose(Image.open(file)).convert("RGB"))
    assert as_sources([path])[0].header.shape == expected.shape[:2]
    assert_array_equal(pixels(path), expected)


def test_grey_and_colour_mix(colour, photograph):
    as_rgb = np.dstack([photograph] * 3)
    for features in ("l2emg", "color", "bands"):
        items = make_pipeline(*pipelines.descriptor_steps(features)).fit_transform(
            [colour, photograph, as_rgb]
        )
        assert_allclose(np.asarray(items[1]), np.asarray(items[2]), atol=1e-3)


@pytest.mark.parametrize("n_bands", [1, 5, 13, 200])
def test_any_number_of_bands_works_or_names_a_setting(rng, n_bands):
    images = list(rng.random((2, 24, 20, n_bands)))
    assert pipelines.fisher().fit_transform(images).shape == (2, 480)
    pipeline = pipelines.fisher().set_params(rawfeaturebank__features="bands")
    if n_bands == 200:
        with pytest.raises(ValueError, match='covariance_type="diag"'):
            pipeline.fit(images)
        pipeline.set_params(localgaussianextractor__covariance_type="diag")
    assert np.isfinite(pipeline.fit_transform(images)).all()
    if n_bands > 1:
        with pytest.raises(ValueError, match='features="bands"'):
            s.RawFeatureBank("color").fit_transform(images)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp", "webp", "gif", "deep.png"])
@pytest.mark.parametrize("share", [0, 0.002, 0.6, None])
def test_a_damaged_or_missing_file_is_named(colour, tmp_path, suffix, share):
    path = tmp_path / f"bad.{suffix}"
    cv2.imwrite(str(path), colour.astype(np.uint16) * 257) if "deep" in suffix else Image.fromarray(
        colour
    ).save(path)
    path.unlink() if share is None else path.write_bytes(
        path.read_bytes()[: int(share * path.stat().st_size)]
    )
    with pytest.raises((ValueError, FileNotFoundError), match=rf"Image 1 \(.*bad\.{suffix}\)"):
        pipelines.fisher().fit_transform([colour, path])


def test_a_header_that_claims_too_many_pixels_is_refused(photograph, tmp_path):
    Image.fromarray(photograph).save(png := tmp_path / "x.png")
    data = bytearray(png.read_bytes())
    data[16:24] = struct.pack(">II", 60000, 60000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    png.write_bytes(data)
    tifffile.imwrite(tif := tmp_path / "x.tif", photograph, metadata=None)
    with tifffile.TiffFile(tif, mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages[0].tags[tag].overwrite(60000)
    for path in (png, tif):
        with pytest.raises(ValueError, match=r"Image 0 .* too large.*MAX_IMAGE_PIXELS"):
            s.RawFeatureBank().fit([path])


def test_a_small_image_is_named_with_the_least_size(photograph):
    images = [photograph, photograph[:8]]
    with pytest.raises(ValueError, match="Image 1 is 8x77; patch_size=16 needs at least 16x16"):
        pipelines.fisher().fit(images)
    with pytest.raises(ValueError, match=r"Image 1 is 8x77; .* at least 32x32"):
        pipelines.fisher().set_params(rawfeaturebank__scales=0.5).fit(images)
    with pytest.raises(ValueError, match=r"Image 1 is 8x77; .* at least 13x13"):
        s.DenseDescriptorExtractor().fit_transform(images)


@pytest.mark.parametrize("build", [pipelines.fisher, pipelines.matching])
@pytest.mark.parametrize(
    "bank", [{}, {"scales": (1, 0.6), "mirror": True}, {"features": "sift", "sift_step": 2}]
)
def test_pixels_without_data_never_matter(rng, textures, tmp_path, build, bank):
    tiles, hidden = textures[0][::6], rng.random((64, 64)) < 0.02
    hidden[10:30, 40:] = True
    Image.fromarray(~hidden).save(tmp_path / "mask.png")
    pipeline = build().set_params(
        **{f"rawfeaturebank__{name}": value for name, value in bank.items()}
    )
    if "features" in bank:
        pipeline.set_params(localgaussianextractor__covariance_type="diag")
    expected = pipeline.fit_transform([np.ma.masked_array(tile, hidden) for tile in tiles])
    assert not np.allclose(expected, pipeline.fit_transform(tiles), atol=1e-3)
    forms = [
        lambda x: np.where(hidden, np.nan, x / 255),
        lambda x: np.where(hidden, np.inf, x / 255),
        lambda x: np.ma.masked_array(np.where(hidden, 1e30, x / 255), hidden),
        lambda x: s.MaskedImage(np.where(hidden, 255 - x, x), tmp_path / "mask.png"),
    ]
    for form in forms:
        assert_allclose(pipeline.fit_transform(list(map(form, tiles))), expected, atol=1e-6)


def test_a_jpeg_mask_has_no_ripples(photograph, tmp_path):
    keep = np.hypot(*np.indices(photograph.shape) - 30) < 22
    Image.fromarray(np.uint8(255 * keep)).save(tmp_path / "mask.jpg")
    [item] = s.RawFeatureBank().fit_transform([s.MaskedImage(photograph, tmp_path / "mask.jpg")])
    assert_array_equal(np.isfinite(np.asarray(item)[..., 0]), keep)


def test_a_masked_border_equals_a_crop(photograph):
    keep = np.zeros(photograph.shape, bool)
    keep[:32, :48] = True
    item = make_pipeline(*pipelines.descriptor_steps("table3-7")).fit_transform(
        [s.MaskedImage(photograph, keep)]
    )[0]
    inside = (item.positions < [24, 40]).all(axis=1)
    assert_allclose(
        np.asarray(item)[inside], pipelines.describe(photograph[:32, :48], "table3-7"), atol=1e-4
    )
    with pytest.raises(ValueError, match="Image 1 has too little data"):
        pipelines.fisher().fit([photograph, np.full((30, 30), np.nan)])


def test_input_is_never_written_to(photograph):
    image = np.where(photograph > 200, np.nan, photograph / 255)
    image.flags.writeable, before = False, image.copy()
    assert_array_equal(pipelines.describe(image), pipelines.describe(before))
    assert_array_equal(image, before)


@pytest.mark.parametrize(
    "single",
    [
        np.zeros((30, 30)),
        np.zeros((30, 30, 3)),
        np.zeros((30, 30, 1)),
        "a.png",
        Image.new("L", (30, 30)),
        [[0] * 30] * 30,
    ],
)
def test_one_image_in_place_of_a_list_says_so(single):
    with pytest.raises(ValueError, match="in a list"):
        s.RawFeatureBank().fit(single)


def test_a_changed_source_raises(photograph, tmp_path):
    Image.fromarray(photograph).save(path := tmp_path / "x.png")
    items = s.RawFeatureBank().fit_transform([buffer := photograph.copy(), path])
    buffer[31, 7] += 1
    Image.fromarray(photograph // 2).save(path)
    for item in items:
        with pytest.raises(RuntimeError, match="has changed"):
            np.asarray(item)
