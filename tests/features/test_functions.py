"""A user's function as the features."""

import numpy as np
import pipelines
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline

import skl2emg as s


class Counted:
    def __init__(self):
        self.n_calls = 0

    def __call__(self, image):
        self.n_calls += 1
        return np.dstack([image, image**2])[::2, ::2]


@pytest.fixture
def images(textures):
    return [tile[: 40 + 8 * (k % 3)] for k, tile in enumerate(textures[0])]


def test_positions_take_one_call_for_each_size(images):
    function = Counted()
    items = make_pipeline(*pipelines.descriptor_steps(function)).fit_transform(images)
    assert function.n_calls == 0
    positions = [item.positions for item in items]
    assert function.n_calls == 3
    assert [len(some) for some in positions] == [len(np.asarray(item)) for item in items]


@pytest.mark.parametrize("build", [pipelines.fisher, pipelines.matching])
def test_each_pass_takes_one_call_for_each_image(images, build):
    function = Counted()
    pipeline = build().set_params(rawfeaturebank__features=function).fit(images)
    # Two passes at most, and a look at the first image for the number of features.
    assert function.n_calls <= 2 * len(images) + 1
    function.n_calls = 0
    pipeline.transform(images)
    assert function.n_calls == len(images)


@pytest.mark.filterwarnings("ignore:divide by zero")
def test_what_is_not_finite_holds_no_data(photograph):
    image = photograph.copy()
    image[:20, :30] = 0
    [item] = s.RawFeatureBank(np.log).fit_transform([image])
    assert_array_equal(item.positions, np.argwhere(image))
    assert_array_equal(np.isnan(np.asarray(item)[..., 0]), image == 0)


def test_a_function_that_writes_to_its_image_changes_no_other_level(photograph):
    def doubled(image):
        image *= 2
        return image

    bank = s.RawFeatureBank(doubled, mirror=True)
    plain, flipped = bank.fit_transform([photograph])[0].levels
    assert_array_equal(flipped, plain[:, ::-1])


def test_a_shape_that_depends_on_the_content_is_refused(textures):
    lengths = iter(range(20, 40))
    items = s.RawFeatureBank(lambda image: image[: next(lengths)]).fit_transform(textures[0])
    np.asarray(items[0])
    with pytest.raises(ValueError, match=r"one shape for images of one size.*Image 1"):
        np.asarray(items[1])
