import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from skl2emg._compute import CPU, Filter, FilterBank


def correlated(planes, *masks):
    for mask in masks:
        planes = ndimage.correlate(planes.astype(float), mask[None], mode="nearest")
    return planes


@pytest.mark.parametrize("shape", [(3, 1, 1), (2, 5, 70), (1, 40, 3), (2, 133, 64)])
@pytest.mark.parametrize("sizes", [[(3, 3)], [(1, 5)], [(4, 1), (1, 6)], [(9, 7)]])
def test_filters_match_scipy(rng, shape, sizes):
    planes = rng.random(shape, np.float32)
    masks = [rng.normal(size=size) for size in sizes]
    assert_allclose(CPU.correlate(planes, Filter(*masks)), correlated(planes, *masks), atol=1e-5)


def test_a_bank_repeats_masks_of_several_sizes(rng):
    planes = rng.random((2, 19, 23), np.float32)
    small = rng.normal(size=(1, 3))
    large = rng.normal(size=(5, 5)) / 4
    bank = FilterBank([Filter(small), Filter(large)], np.array([[2, -1, 0], [-1, 1, -1]]))
    out = np.empty((3, 2, 15, 20), np.float32)
    CPU.write_responses(planes, bank, (4, 1), out)
    expected = [correlated(planes, *masks) for masks in ([small] * 3, [large] * 2, [small])]
    assert_allclose(out, np.abs(expected)[..., 4:, 1:21], atol=1e-5)
