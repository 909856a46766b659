"""Run the device path on the stand-in. `test_cuda.py` gives this its own process."""

import sys

import stand_in  # isort: split

import joblib
import parity
from hollow import Hollow


def counted(pipeline, images):
    stand_in.calls.clear()
    stand_in.synchronisations.clear()
    pipeline.transform(images)
    return stand_in.calls.copy(), stand_in.synchronisations.total()


stand_in.install()
pipeline, images, vectors = parity.check(side=10, patch_size=4)
joblib.dump((pipeline, images, vectors), sys.argv[1])

# The counts at full size come from hollow arrays, so those must count as real ones do.
real_counts = counted(pipeline, images)
assert real_counts[1] == 1
stand_in.arithmetic = Hollow()
assert counted(pipeline, images) == real_counts
