"""Compile every lane kernel that a GPU runs to PTX. This needs numba-cuda, but no GPU."""

from types import SimpleNamespace

import numpy as np
from numba import cuda, typeof

import skl2emg as s
from skl2emg._compute import Device
from skl2emg._compute._cuda import over_threads

# Helpers of a kernel are compiled for the current device. Let that be an H100.
cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(9, 0))

launches, launch = {}, Device.launch


def record(device, kernel, n_problems, sizes, *args):
    launches[kernel] = args
    launch(device, kernel, n_problems, sizes, *args)


Device.launch = record
images = [np.random.default_rng(0).random((16, 16))]
gaussians = s.LocalGaussianExtractor(16, 16).transform(s.RawFeatureBank().fit_transform(images))
for embedding in s.geometry.EMBEDDINGS:
    np.asarray(s.LogEuclideanEmbedder(embedding).transform(gaussians)[0])
np.asarray(s.DenseDescriptorExtractor().fit_transform(images)[0])

for kernel, args in launches.items():
    signature = tuple(map(typeof, (1, np.empty((2, 2)), np.empty((2, 2), np.float32), args)))
    ptx, _ = cuda.compile_ptx(over_threads(kernel).py_func, signature, cc=(9, 0))
    assert ".entry" in ptx
    print(kernel.__name__)
