"""The same picture, however it is stored."""

import gzip
import struct
import zlib

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import skl2emg as s
from skl2emg._io import as_sources, read_label_map, read_mask

SHAPE = (40, 56)
RGB = np.random.default_rng(0).integers(1, 255, (*SHAPE, 3), np.uint8)
GREY = RGB[..., :1]
KEEP = np.indices(SHAPE)[1] < 30
ALPHA = np.where(KEEP, np.uint8(255), np.uint8(0))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(image, **settings):
    [source] = as_sources([image], **settings)
    values, valid = source.read()
    assert (values.shape[:2], values.shape[2], values.dtype) == source.header[:3]
    assert valid is None or source.header.may_lack_data
    return values, np.ones(values.shape[:2], bool) if valid is None else valid


def intensities(image):
    return np.asarray(s.RawFeatureBank("bands").fit_transform([image])[0])


def assert_shows(image, expected, keep=KEEP, atol=0):
    values, valid = read(image)
    assert_array_equal(valid, keep)
    assert_allclose(values[keep].astype(float), expected[keep], atol=atol, rtol=0)


def png(samples, bits, colour_type, key=()):
    """Write a PNG by its specification, in depths that no encoder here offers."""
    height, width = samples.shape[:2]
    digits = (samples.reshape(height, -1, 1) >> np.arange(bits)[::-1]) & 1
    rows = np.packbits(digits.reshape(height, -1).astype(np.uint8), axis=1)
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0))]
    chunks += [(b"tRNS", struct.pack(f">{len(key)}H", *key))] if key else []
    chunks += [(b"IDAT", zlib.compress(np.pad(rows, [(0, 0), (1, 0)]).tobytes())), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        for kind, body in chunks
    )


@pytest.mark.parametrize("suffix", ["png", "tif", "webp", "jp2", "j2k", "avif"])
@pytest.mark.parametrize("colour", [GREY, RGB], ids=["LA", "RGBA"])
def test_transparent_pixels_hold_no_data_and_others_keep_their_colour(suffix, colour):
    alpha = ALPHA.copy()
    alpha[:, 27:30] = [200, 128, 20]
    image = Image.fromarray(np.dstack([colour, alpha]))
    image.save(f"a.{suffix}", lossless=True, quality=100, subsampling="4:4:4") if suffix in (
        "webp",
        "avif",
    ) else image.save(f"a.{suffix}")
    expected = colour.repeat(3, axis=2) if suffix in ("webp", "avif") and colour is GREY else colour
    assert_shows(f"a.{suffix}", expected, atol=3 * (suffix == "avif"))
    assert_shows(image, colour)


@pytest.mark.parametrize("colour", [GREY, RGB], ids=["LA", "RGBA"])
@pytest.mark.parametrize(
    ("dtype", "factor"),
    [("u1", 1), ("u2", 257), (">u2", 257), ("f4", 1 / 255), ("f8", 1), ("i8", 1)],
)
def test_the_alpha_of_an_array_or_a_tiff_of_any_type(colour, dtype, factor):
    array = (np.dstack([colour, ALPHA]).astype(float) * factor).astype(dtype)
    kind = "rgb" if colour is RGB else "minisblack"
    tifffile.imwrite("a.tif", array, photometric=kind, extrasamples=[2])
    planes = np.moveaxis(array, 2, 0)
    tifffile.imwrite("b.tif", planes, photometric=kind, extrasamples=[2], planarconfig="separate")
    np.save("a.npy", array)
    for image in (array, "a.tif", "b.tif", "a.npy"):
        assert_shows(image, array[..., :-1])


@pytest.mark.parametrize("kind", ["veil", "feathered", "small object"])
def test_an_arrays_alpha_need_not_be_mostly_opaque(kind):
    rows, columns = np.indices(SHAPE)
    alpha = {
        "veil": ALPHA // 2,
        "feathered": np.uint8(np.clip(12 * (30 - columns), 0, 255)),
        "small object": np.uint8(255) * (np.hypot(rows - 9, columns - 9) < 5),
    }[kind]
    assert_shows(np.dstack([RGB, alpha]), RGB, alpha > 0)


def test_opencvs_order_keeps_alpha_last():
    values, valid = read(np.dstack([RGB[..., ::-1], ALPHA]), channel_order="bgr")
    assert_array_equal(values[valid], RGB[KEEP])


def test_premultiplied_colours_are_restored():
    alpha = np.where(np.indices(SHAPE)[0] < 10, ALPHA // 2, ALPHA)
    stored = np.dstack([np.rint(RGB * (alpha[..., None] / 255)), alpha]).astype(np.uint8)
    tifffile.imwrite("a.tif", stored, photometric="rgb", extrasamples=[1])
    assert_shows("a.tif", RGB, atol=1)
    assert_shows(Image.fromarray(np.dstack([RGB, alpha])).convert("RGBa"), RGB, atol=2)


@pytest.mark.parametrize("kind", ["infrared", "sparse", "saturated spots", "black"])
def test_a_last_band_that_is_a_measurement_stays(rng, kind):
    spots = rng.random(SHAPE) < 0.03
    band = {
        "infrared": GREY[..., 0] * KEEP,
        "sparse": GREY[..., 0] * spots,
        "saturated spots": np.uint8(255) * spots,
        "black": 0 * ALPHA,
    }[kind]
    for colour in (GREY, RGB):
        assert_shows(np.dstack([colour, band]), np.dstack([colour, band]), KEEP | True)
    if kind in ("infrared", "sparse"):
        tifffile.imwrite("a.tif", np.dstack([RGB, band]), photometric="rgb", extrasamples=[2])
        assert_shows("a.tif", np.dstack([RGB, band]), KEEP | True)


def test_a_model_of_four_bands_keeps_a_saturated_fourth():
    bank = s.RawFeatureBank("bands").fit([np.dstack([RGB, GREY]), np.dstack([RGB, ALPHA])])
    [item] = bank.transform([np.dstack([RGB, ALPHA])])
    assert_allclose(255 * np.asarray(item), np.dstack([RGB, ALPHA]), atol=1e-4)


@pytest.mark.parametrize(
    ("bits", "n_bands"), [(1, 1), (2, 1), (4, 1), (8, 1), (16, 1), (8, 3), (16, 3)]
)
def test_a_pngs_depth_and_colour_key(rng, bits, n_bands):
    white = 2**bits - 1
    samples = rng.integers(0, white, (*SHAPE, n_bands))
    samples[0, 0, 1:] = white  # Part of the key is not the key.
    assert_allclose(intensities(png(samples, bits, n_bands - 1)), samples / white, atol=1e-6)
    samples[~KEEP] = white
    keyed = png(samples, bits, n_bands - 1, [white] * n_bands)
    assert_shows(keyed, samples * (255 // white or 1))
    assert_array_equal(read_label_map(keyed, "Map").values[KEEP], samples[KEEP])


@pytest.mark.parametrize(("n_bands", "colour_type"), [(1, 4), (3, 6)])
def test_a_16_bit_png_with_alpha(rng, n_bands, colour_type):
    samples = rng.integers(0, 2**16, (*SHAPE, n_bands))
    # Cut to 8 bits, this opacity would be zero.
    assert_shows(png(np.dstack([samples, 100 * KEEP]), 16, colour_type), samples)


@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_a_palettes_transparent_entry(rng, suffix):
    indices = np.uint8(rng.integers(0, 5, SHAPE) * KEEP + 5 * ~KEEP)
    image = Image.fromarray(indices)
    image.putpalette(RGB[0, :6].tobytes())
    image.save(f"a.{suffix}", transparency=5)
    for form in (f"a.{suffix}", Image.open(f"a.{suffix}")):
        assert_shows(form, RGB[0][indices])
        assert_array_equal(read_label_map(form, "Map").values[KEEP, 0], indices[KEEP])


@pytest.mark.parametrize("white", [1, 15, 100, 255, 256, 1023, 4095, 65535])
@pytest.mark.parametrize("magic", ["P2", "P3", "P5", "P6"])
def test_netpbm_with_any_maximum(rng, white, magic):
    samples = rng.integers(0, white + 1, (*SHAPE, 3 if magic in ("P3", "P6") else 1))
    body = samples.astype(">u2" if white > 255 else "u1").tobytes()
    body = " ".join(map(str, samples.ravel())).encode() + b"\n" if magic < "P5" else body
    content = f"{magic}\n# A comment\n56 40\n{white}\n".encode() + body
    assert_allclose(intensities(content), samples / white, atol=2e-3 if white < 255 else 1e-5)
    assert_array_equal(read_label_map(content, "Map").values, samples)
    with pytest.raises(ValueError, match="Image 0 cannot be read"):
        read(content[:-500])


@pytest.mark.parametrize("bits", [4, 8, 10, 12, 16])
@pytest.mark.parametrize("n_bands", [1, 3])
def test_jpeg_2000_of_any_depth(rng, bits, n_bands):
    samples = rng.integers(0, 2**bits, (*SHAPE, n_bands), np.uint16 if bits > 8 else np.uint8)
    content = imagecodecs.jpeg2k_encode(samples, bitspersample=bits, reversible=True, level=0)
    assert_allclose(intensities(content), samples / (2**bits - 1), atol=1e-6)


@pytest.mark.parametrize("bits", [10, 12])
def test_deep_avif(rng, bits):
    samples = rng.integers(0, 2**bits, (*SHAPE, 3), np.uint16)
    content = imagecodecs.avif_encode(samples, level=100, bitspersample=bits, speed=10)
    assert_allclose(intensities(content), samples / (2**bits - 1), atol=1e-4)


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize("planar", [False, True])
def test_cmyk_in_any_depth_and_order(rng, deep, planar):
    inks = rng.integers(0, 256, (*SHAPE, 4), np.uint8)
    expected = np.asarray(Image.frombytes("CMYK", SHAPE[::-1], inks.tobytes()).convert("RGB"))
    stored = inks.astype(np.uint16) * 257 if deep else inks
    stored = np.moveaxis(stored, 2, 0) if planar else stored
    tifffile.imwrite("a.tif", stored, photometric="separated", planarconfig=1 + planar)
    assert_allclose(255 * intensities("a.tif"), expected, atol=0.51 if deep else 1e-4)


@pytest.mark.parametrize("factor", [1, 256, 257])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_tiffs_colour_table(rng, factor, dtype):
    table = rng.integers(0, 256, (3, np.iinfo(dtype).max + 1), np.uint16)
    tifffile.imwrite("a.tif", GREY[..., 0].astype(dtype), colormap=table * factor, photometric=3)
    assert_array_equal(read("a.tif")[0], table.T[GREY[..., 0]])
    assert_array_equal(read_label_map("a.tif", "Map").values, GREY)


@pytest.mark.parametrize("axes", ["YXC", "CYX", "YCX", "CXY", "ZCYX", "TZCYX"])
@pytest.mark.parametrize("n_channels", [2, 3, 6])
def test_a_tiffs_channels_in_any_order(rng, axes, n_channels):
    bands = rng.integers(0, 9999, (*SHAPE, n_channels), np.uint16)
    stored = bands.transpose(["YXC".index(axis) for axis in axes[-3:]])[(None,) * (len(axes) - 3)]
    tifffile.imwrite("a.tif", stored, photometric="minisblack", metadata={"axes": axes})
    assert_array_equal(read("a.tif")[0], bands)
    assert_array_equal(as_sources(["a.tif"])[0].read(np.s_[3:9, 20:]).values, bands[3:9, 20:])


def test_channels_that_are_shown_in_colours_stay_channels():
    table = np.tile(np.arange(256, dtype=np.uint16) * 257, (3, 1))
    planes = np.moveaxis(RGB, 2, 0)
    tifffile.imwrite("a.tif", planes, imagej=True, colormap=table, metadata={"axes": "CYX"})
    assert_array_equal(read("a.tif")[0], RGB)
    tifffile.imwrite("b.tif", np.stack([RGB, ~RGB]), ome=True, metadata={"axes": "CYXS"})
    assert_array_equal(read("b.tif")[0], np.dstack([RGB, ~RGB]))


def test_channel_axis_makes_a_stack_of_pages_one_image(rng):
    stack = rng.random((6, *SHAPE), np.float32)
    tifffile.imwrite("z.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    tifffile.imwrite("last.tif", np.moveaxis(stack, 0, 2))
    assert_array_equal(read("z.tif", channel_axis=0)[0], np.moveaxis(stack, 0, 2))
    assert_array_equal(read("last.tif", channel_axis=-1)[0], np.moveaxis(stack, 0, 2))
    for name, axis in [("z.tif", None), ("z.tif", -1), ("last.tif", None)]:
        with pytest.raises(ValueError, match=r"stack of .*channel_axis"):
            read(name, channel_axis=axis)


def test_an_ome_tiff_in_two_files(tmp_path):
    planes = "".join(
        f'<TiffData FirstC="{k}" PlaneCount="1"><UUID FileName="{k}.ome.tif">urn:uuid:{k}</UUID>'
        "</TiffData>"
        for k in (0, 1)
    )
    for k in (0, 1):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{k}"><Image ID="Image:0"><Pixels ID="Pixels:0" Type="uint8" '
            'DimensionOrder="XYCZT" SizeX="56" SizeY="40" SizeC="2" SizeZ="1" SizeT="1">'
            f"{planes}</Pixels></Image></OME>"
        )
        tifffile.imwrite(f"{k}.ome.tif", RGB[..., k], description=xml, metadata=None)
    for k in (0, 1):
        [source] = as_sources([f"{k}.ome.tif"])
        assert_array_equal(source.read().values, RGB[..., :2])
        assert_array_equal(source.read(np.s_[5:9, :]).values, RGB[5:9, :, :2])
    (tmp_path / "0.ome.tif").unlink()
    with pytest.raises(ValueError, match="missing"):
        read("1.ome.tif")


@pytest.mark.filterwarnings("ignore:.*(EXIF|Truncated)")
@pytest.mark.parametrize("suffix", ["png", "webp", "jpg"])
@pytest.mark.parametrize(
    "exif", [b"rubbish!", b"II*\0\xff\xff\xff\x7f", b"MM\0*\0\0\0\x08\0\x05\1"]
)
def test_damaged_exif_is_ignored(suffix, exif):
    Image.fromarray(RGB).save(f"good.{suffix}")
    Image.fromarray(RGB).save(f"bad.{suffix}", exif=b"Exif\0\0" + exif)
    assert_array_equal(read(f"bad.{suffix}")[0], read(f"good.{suffix}")[0])


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (bytes(128) + b"DICM" + bytes(99), "DICOM.*pydicom"),
        (bytes(344) + b"n+1\0" + bytes(99), "NIfTI.*nibabel"),
        (gzip.compress(bytes(344) + b"n+1\0"), "NIfTI.*nibabel"),
        (b"\0\0\0\x18ftypheic" + bytes(99), "HEIC.*pillow_heif"),
        (b"<html>\nNot found", "none of JPEG"),
        (b"", "empty"),
    ],
    ids=["dicom", "nifti", "gzip", "heic", "html", "empty"],
)
def test_other_formats_are_refused_by_name(content, reason):
    with pytest.raises(ValueError, match=f"Image 0 cannot be read: .*{reason}"):
        read(content)


def test_rare_tiffs_are_refused_by_name():
    tifffile.imwrite("complex.tif", GREY[..., 0].astype(np.complex64))
    tifffile.imwrite("mosaic.tif", GREY[..., 0], photometric="cfa")
    for name, reason in [("complex.tif", "COMPLEX"), ("mosaic.tif", "CFA")]:
        with pytest.raises(ValueError, match=reason):
            read(name)


def masks():
    """Yield `KEEP` in every form that a mask may have."""
    ones = KEEP.astype(np.uint8)
    yield from (KEEP, ones, ones * 0.25, -ones.astype(int), KEEP[None], KEEP.tolist())
    yield np.where(KEEP, 1, np.nan)
    yield np.ma.masked_array(np.ones(SHAPE), ~KEEP)
    yield np.dstack([0 * ones, 0 * ones, ones])
    yield np.dstack([ALPHA] * 3 + [ALPHA | 255])
    yield np.dstack([ALPHA | 255] * 3 + [ALPHA // 3])
    yield np.dstack([ALPHA, ALPHA | 255])
    # The background's entry is white, and the object's is black.
    indexed = Image.fromarray(ones)
    indexed.putpalette([255, 255, 255, 0, 0, 0])
    yield indexed
    for suffix in ("png", "gif", "tif", "bmp"):
        indexed.save(f"indexed.{suffix}")
        yield f"indexed.{suffix}"
    for suffix in ("png", "tif", "bmp", "pbm"):
        Image.fromarray(KEEP).save(f"bits.{suffix}")
        yield f"bits.{suffix}"
    Image.fromarray(KEEP).save("fax.tif", compression="group4")
    tifffile.imwrite("bool.tif", KEEP)
    tifffile.imwrite("inverted.tif", ALPHA, photometric="miniswhite")
    tifffile.imwrite("void.tif", ~ALPHA | 1, extratags=[(42113, "s", 0, "255")])
    Image.fromarray(np.dstack([ALPHA] * 4)).save("layer.png")
    Image.fromarray(ones + np.uint8(200) * (KEEP & np.eye(*SHAPE, dtype=bool))).save(
        "exact.webp", lossless=True
    )
    cv2.imwrite("deep.png", np.dstack([ones.astype(np.uint16)] * 3))
    Image.fromarray(ALPHA).save("ripples.jpg")
    yield from ("fax.tif", "bool.tif", "inverted.tif", "void.tif", "layer.png", "exact.webp")
    yield from ("deep.png", "ripples.jpg", *map(Image.open, ["bool.tif", "ripples.jpg"]))


def test_a_mask_is_its_stored_values():
    for mask in masks():
        assert_array_equal(read_mask(mask, "Mask"), KEEP, err_msg=str(mask)[:60])
        assert_shows(s.MaskedImage(RGB, mask), RGB)


def test_a_label_map_keeps_its_colours_unless_they_are_grey(rng):
    labels = rng.integers(0, 4, (*SHAPE, 1), np.uint8)
    values, valid = read_label_map(np.dstack([labels] * 3 + [ALPHA]), "Map")
    assert_array_equal(values[valid], labels[KEEP])
    assert_array_equal(read_label_map(RGB[0][labels[..., 0]], "Map").values, RGB[0][labels[..., 0]])
    Image.fromarray(labels[..., 0]).save("labels.jpg")
    with pytest.raises(ValueError, match=r"Map \(labels.jpg\) is compressed with loss"):
        read_label_map("labels.jpg", "Map")
