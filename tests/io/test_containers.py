import io

import dask.array
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal
from PIL import Image, ImageSequence

import skl2emg as s
from skl2emg._io import array_source, as_sources

BATCH = np.random.default_rng(0).integers(0, 256, (3, 20, 28), np.uint8)


def encoded(image):
    Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
    return buffer


def assert_holds_the_batch(X):
    assert_array_equal([source.read().values[..., 0] for source in as_sources(X)], BATCH)


class Indexed:
    """A data set that wraps around, so that only its length says where it ends."""

    def __len__(self):
        return len(BATCH)

    def __getitem__(self, index):
        return BATCH[index % len(BATCH)]


def test_batches_of_every_kind():
    frame = pd.DataFrame({"image": list(BATCH)})
    for X in (Indexed(), iter(BATCH), frame, zarr.array(BATCH), dask.array.from_array(BATCH)):
        assert_holds_the_batch(X)
    assert len(s.RawFeatureBank().fit_transform(image for image in BATCH)) == len(BATCH)


def test_a_generator_may_reuse_or_close_what_it_yields(tmp_path):
    def one_buffer():
        buffer = np.empty_like(BATCH[0])
        for buffer[:] in BATCH:
            yield buffer

    def files():
        for image in BATCH:
            with encoded(image) as file:
                yield file

    first, *others = map(Image.fromarray, BATCH)
    first.save(tmp_path / "a.tif", save_all=True, append_images=others)
    with Image.open(tmp_path / "a.tif") as stack:
        for X in (one_buffer(), files(), ImageSequence.Iterator(stack)):
            assert_holds_the_batch(X)


def test_files_in_every_form(tmp_path):
    (tmp_path / "a.png").write_bytes(encoded(BATCH[0]).getvalue())
    np.save(tmp_path / "b.npy", BATCH[1])
    assert_holds_the_batch([bytes(tmp_path / "a.png"), tmp_path / "b.npy", encoded(BATCH[2])])
    with open(tmp_path / "a.png", "rb") as file:
        X = [file, (tmp_path / "b.npy").read_bytes(), bytearray(encoded(BATCH[2]).getvalue())]
        assert_holds_the_batch(X)
        assert_holds_the_batch(X)
    with pytest.raises(ValueError, match="Image 0 is a file that is closed"):
        as_sources(X)


@pytest.mark.parametrize("n_bands", [1, 3, 13])
def test_bands_first_need_channel_axis(rng, tmp_path, n_bands):
    batch = rng.random((2, n_bands, 20, 28))
    np.save(tmp_path / "a.npy", batch[0])
    for X in (batch, list(batch), [tmp_path / "a.npy"], [zarr.array(batch[0])]):
        with pytest.raises(ValueError, match=r"Image 0 .*channel_axis=0"):
            as_sources(X)
        first = as_sources(X, channel_axis=0)[0]
        assert_array_equal(first.read().values, np.moveaxis(batch[0], 0, 2))
    with pytest.raises(ValueError, match="in a list"):
        as_sources(batch[0], channel_axis=0)
    with pytest.raises(ValueError, match="axes of one image"):
        as_sources(batch, channel_axis=1)


def test_a_feature_map_has_no_alpha_and_no_doubtful_axis():
    for array in (np.ones((3, 9, 17)), np.ones((9, 9, 4))):
        assert_array_equal(array_source(array, "Item 0").read().values, array)


def test_what_is_no_image_is_named():
    with pytest.raises(TypeError, match="Image 1 is a tuple"):
        as_sources([BATCH[0], (BATCH[1], "label")])
    with pytest.raises(TypeError, match="Image 1 must be a path"):
        as_sources([BATCH[0], None])


def test_identity_tells_readings_apart():
    image = np.dstack(BATCH)
    plain = as_sources([image])[0]
    assert plain.identity == as_sources(image[None])[0].identity
    others = [
        as_sources([image], "bgr")[0],
        *as_sources([image[::-1], image.view(np.int8), s.MaskedImage(image, BATCH[0] > 99)]),
        plain.cropped(np.s_[:5, :]),
        plain.cropped(np.s_[5:10, :]),
    ]
    assert len({source.identity for source in [plain, *others]}) == 7
    assert len({source.key() for source in [plain, *others]}) == 7
    assert plain.key() == as_sources([np.asfortranarray(image)])[0].key()
