import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from skl2emg._compute import CPU, Filter, pixel_kernel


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


@pixel_kernel
def two_neighbours(near, strides, out, weights):
    out[0] = weights[0] * near[1]
    out[1] = near[strides[0] + strides[1]]


@pytest.mark.parametrize("width", [1, 15, 16, 37])
def test_a_pixel_kernel_reads_from_its_corner_and_writes_nothing_else(rng, width):
    source = rng.random((2, 3, 9, width + 3), np.float32)
    out = np.full((3, 3, 5, width), 7, np.float32)
    CPU.sweep(two_neighbours, source, 2, out, np.array([3.0]))
    assert_allclose(out[0], 3 * source[0, :, 2:7, 3:], rtol=1e-6)
    assert_allclose(out[1], source[1, :, 3:8, 2:-1])
    assert (out[2] == 7).all()
