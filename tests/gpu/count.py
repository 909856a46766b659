"""Count the device calls, synchronisations and memory of 256 images of 500x375, on the stand-in.

``python tests/gpu/count.py fisher 80:1 8:4`` prints one line of JSON for a card of 80 GB with one
thread, and one for 8 GB with four. The name of a preset may replace ``fisher``. No kernel runs.
"""

import json
import sys
from unittest import mock

import stand_in  # isort: split

import numpy as np
from hollow import Hollow
from skimage import data
from sklearn.pipeline import make_pipeline

import skl2emg as s
from skl2emg._compute import get_device
from skl2emg._engine import _workers

N_IMAGES = 256


def photographs(count, bands):
    photograph = data.astronaut()[..., bands]
    return [photograph[k // 8 : k // 8 + 375, k % 8 : k % 8 + 500] for k in range(count)]


def fisher():
    """Return the paper's pipeline, fitted on the CPU, as a function of the run's settings."""
    encoder = s.FisherVectorEncoder(256, 96, max_descriptors=2000, max_iter=1)
    steps = [s.RawFeatureBank(), s.LocalGaussianExtractor(), s.LogEuclideanEmbedder(), encoder]
    pipeline = make_pipeline(*steps, s.SpatialPyramidPooler()).fit(photographs(1, 1))

    def run(**settings):
        encoder.set_params(**settings)
        pipeline.transform(photographs(N_IMAGES, 1))

    return run


def preset(name):
    model = getattr(s, name)().fit(photographs(8, slice(None)), np.arange(8) % 2)
    return lambda **settings: model.set_params(**settings).predict(
        photographs(N_IMAGES, slice(None))
    )


def count(run, gigabytes, n_threads):
    stand_in.install(gigabytes * 10**9)
    get_device.cache_clear()
    stand_in.arithmetic = Hollow()
    stand_in.calls.clear()
    stand_in.synchronisations.clear()
    run(device="cuda", n_jobs=n_threads)
    return {
        "calls": stand_in.calls.total() / N_IMAGES,
        "launches": stand_in.calls["launch"] / N_IMAGES,
        "synchronisations": stand_in.synchronisations.total() / N_IMAGES,
        "peak gigabytes": round(stand_in.arithmetic.peak_bytes / 1e9, 2),
    }


if __name__ == "__main__":
    # As many threads as a machine with such a card has.
    mock.patch.object(_workers, "count_cpus", lambda: 16).start()
    name, *cases = sys.argv[1:]
    run = fisher() if name == "fisher" else preset(name)
    for case in cases:
        print(json.dumps(count(run, *map(int, case.split(":")))), flush=True)
