"""Compile every lane kernel that a GPU runs to PTX. This needs numba-cuda, but no GPU."""

from types import SimpleNamespace

import numpy as np
from numba import cuda, typeof

import skl2emg as s
from skl2emg._compute import Device
from skl2emg._compute._cuda import over_pixels, over_threads

# Helpers of a kernel are compiled for the current device. Let that be an H100.
cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(9, 0))

# For each kernel, how it is compiled, and arguments of the types that it is then called with.
launches = {}
launch = Device.launch
sweep = Device.sweep
SINGLES = np.empty((2, 2), np.float32)


def record_launch(device, kernel, n_problems, sizes, *args):
    launches[kernel] = over_threads, (1, np.empty((2, 2)), SINGLES, args)
    launch(device, kernel, n_problems, sizes, *args)


def record_sweep(device, kernel, source, corner, out, *args):
    shapes = (source.shape[1:], out.shape[1:])
    launches[kernel] = over_pixels, (SINGLES, corner, SINGLES, shapes, args)
    sweep(device, kernel, source, corner, out, *args)


Device.launch = record_launch
Device.sweep = record_sweep
images = [np.random.default_rng(0).random((16, 16))]
gaussians = s.LocalGaussianExtractor(16, 16).transform(s.RawFeatureBank().fit_transform(images))
for embedding in s.geometry.EMBEDDINGS:
    np.asarray(s.LogEuclideanEmbedder(embedding).transform(gaussians)[0])
np.asarray(s.DenseDescriptorExtractor().fit_transform(images)[0])
np.asarray(s.RawFeatureBank("rotation-invariant").fit_transform(images)[0])

for kernel, (over, args) in launches.items():
    ptx, _ = cuda.compile_ptx(over(kernel).py_func, tuple(map(typeof, args)), cc=(9, 0))
    assert ".entry" in ptx
    print(kernel.__name__)
