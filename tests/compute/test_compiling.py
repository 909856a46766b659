"""Numba and llvmlite read their settings at import, so each is tried in a process of its own."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skl2emg._compute import WIDTH, aligned, padded

# Every operation on lanes, and every layout of a column.
LANES = """
import math
import numba
from skl2emg._compute import *

@helper
def kernel(problem, doubles, singles, values, flat, starts, out):
    x = column(values, problem, 0)
    doubles[1] = -x[0] * x[1:][0] + 2 / x[1] - starting_at(flat, starts, problem)[2]
    singles[0] = math.exp(min(x[0], 0.5)) + math.log(max(x[1], 0.5))
    column(out, problem, 0)[0] = math.copysign(singles[0], doubles[1:][0])
    for source, target in zip(halves(doubles), halves(column(out, problem, 0))):
        target[1] = 0.5 * sqrt(4 * source[1])

@numba.njit
def run(doubles, singles, values, flat, starts, out):
    for first in range(0, 32, WIDTH):
        kernel(lanes_from(first), scratch(doubles), scratch(singles), values, flat, starts, out)
    for first in range(0, 32, WIDTH):
        bits = lanes_at_least(column(values, lanes_from(first), 0)[0], 0.9)
        if bits:
            return first + lowest_bit(bits)
    return -1

rng = np.random.default_rng(0)
x, flat, starts = rng.random((2, 32)), 4 * rng.random(50), rng.integers(0, 40, 32)
out = np.empty((2, 32))
found = run(np.empty((2, WIDTH)), np.empty((1, WIDTH), "f4"), x, flat, starts, out)
assert found == np.argmax(x[0] >= 0.9)
signed = -x[0] * x[1] + 2 / x[1] - flat[starts + 2]
size = np.exp(np.minimum(x[0], 0.5)) + np.log(np.maximum(x[1], 0.5))
np.testing.assert_allclose(out, [np.copysign(size, signed), np.sqrt(signed)], rtol=1e-6)

@numba.njit
def move(table, n, dealt, sums, square):
    deal(stretch(table, 3), n, 2, scratch(dealt))
    scratch(sums)[0] = run_sum(table, lanes_from(5), 1, n)
    transpose_square(table[1:, 2:], square[:, 1:])

table, square = rng.random((20, 40)), np.zeros((WIDTH, WIDTH + 2))
for n in range(1, MAX_RUN + 1):
    dealt, sums = np.empty((2 * n, WIDTH)), np.empty((1, WIDTH))
    move(table, n, dealt, sums, square)
    assert np.array_equal(dealt.reshape(2, n, -1).mT.ravel(), table.ravel()[3 : 3 + dealt.size])
    np.testing.assert_allclose(sums[0], np.convolve(table[1, 5:], np.ones(n), "valid")[:WIDTH])
assert np.array_equal(square[:, 1:-1], table[1 : 1 + WIDTH, 2 : 2 + WIDTH].T)
"""

PIPELINES = """
import skl2emg as s
from sklearn.pipeline import make_pipeline

rng = np.random.default_rng(0)
images = [rng.random((14, 16)) ** power for power in (1, 2, 4)]
descriptors = make_pipeline(
    s.RawFeatureBank(lambda image: np.dstack([image, np.roll(image, 1, axis=0) * image])),
    s.LocalGaussianExtractor(6, 2),
    s.LogEuclideanEmbedder(),
).fit_transform(images)
mixtures = s.MixtureExtractor(2, reg_covar=1e-2).fit_transform(descriptors)
encoder = make_pipeline(s.FisherVectorEncoder(2), s.SpatialPyramidPooler())
results = [
    np.asarray(descriptors[0]),
    s.MixtureDistance().fit_transform(mixtures),
    encoder.fit_transform(descriptors),
]
result = np.concatenate([array.ravel() for array in results])
"""


def run(script, **environment):
    command = [sys.executable, "-c", "import numpy as np\n" + script]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "environment",
    [{}, {"LLVMLITE_ENABLE_IR_LAYER_TYPED_POINTERS": "0"}, {"NUMBA_DISABLE_JIT": "1"}],
    ids=["default", "opaque pointers", "plain Python"],
)
def test_lanes_compute_what_numpy_does(environment):
    assert run(LANES + "print('done')", **environment).strip() == "done"


def test_pipelines_give_the_same_results_without_the_compiler():
    plain = run(PIPELINES + "print(*result)", NUMBA_DISABLE_JIT="1")
    compiled = {"np": np}
    exec(PIPELINES, compiled)
    assert_allclose(np.array(plain.split(), float), compiled["result"], atol=2e-3)


def test_arrays_for_lanes_are_aligned_and_hold_an_odd_number_of_blocks():
    assert all(aligned((k, 3), np.float32).ctypes.data % 64 == 0 for k in range(1, 20))
    assert aligned((0, 5), float).shape == (0, 5)
    assert [padded(k) // WIDTH for k in (1, WIDTH, WIDTH + 1, 3 * WIDTH)] == [1, 1, 3, 3]
