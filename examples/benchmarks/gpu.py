"""The GPU's parity tests, then its speed. Needs the cuda and test extras, and torch as the peer."""

import sys
from functools import partial
from pathlib import Path

import cupy
import numpy as np
import pytest
import torch
from common import l2emg
from sklearn.pipeline import make_pipeline
from timing import compare, photographs, seconds

import skl2emg as s
from skl2emg._features._embedding_kernels import embed_packed
from skl2emg._numerics import Patches, local_gaussians, unpack

if failed := pytest.main([str(Path(__file__).parents[2] / "tests/compute/test_cuda.py"), "-rs"]):
    sys.exit(failed)

images = photographs(500)
pipeline = make_pipeline(
    *l2emg(), s.FisherVectorEncoder(256, 96, device="cuda"), s.SpatialPyramidPooler()
)
pipeline.fit_transform(images[:50])
print(f"{len(images) / seconds(partial(pipeline.transform, images))[0]:.0f} images a second")

cues = np.asarray(pipeline[0].transform(images[:1])[0])
planes = cupy.asarray(np.ascontiguousarray(cues.transpose(2, 0, 1)[:, None]))
packed, count = next(local_gaussians(planes, None, Patches(16, 2, False, 1e-6), None))
matrices = s.geometry.unvectorize(
    s.geometry.embed(*unpack(packed[:, :count].get(), 17, False), "calvo")
)
matrices = torch.as_tensor(np.ascontiguousarray(matrices), device="cuda")


def ours():
    embed_packed(packed, count, 17, "ie-left", False, 1e-6)
    cupy.cuda.Device().synchronize()


def theirs():
    values, vectors = torch.linalg.eigh(matrices)
    (vectors * values.log()[:, None]) @ vectors.mT
    torch.cuda.synchronize()


compare(f"{count} logarithms", ours, **{"torch.linalg.eigh": theirs})
