"""Whole models on the stand-in, with images of several chunks, against the CPU and each alone.

The simulator is too slow for that, so the kernels run as they are compiled for the CPU.
"""

import stand_in  # isort: split

import numpy as np
from numpy.testing import assert_allclose
from skimage import data

import skl2emg as s
from skl2emg._compute import CPU
from skl2emg._compute._cuda import CudaDevice


def on_cpu(method):
    def bare(value):
        return value.data if isinstance(value, stand_in.DeviceArray) else value

    return lambda device, *args: method(*map(bare, args))


def check(model, method, images, atol):
    expected = np.array(getattr(model, method)(images))
    evaluate = getattr(model.set_params(device="cuda", n_jobs=1), method)
    found = np.array(evaluate(images))
    assert_allclose(found, expected, atol=atol)
    assert_allclose(evaluate(images[1:2]), found[1:2], atol=atol / 100)


stand_in.install()
CudaDevice.launch = on_cpu(CPU.launch)
CudaDevice.sweep = on_cpu(CPU.sweep)

images = [data.astronaut()[40 * k : 40 * k + 150, 20 * k : 20 * k + 280] for k in range(8)]
labels = np.arange(8) % 2
masked = s.MaskedImage(images[3], np.add.outer(np.arange(150), np.arange(280)) < 300)
others = [images[0][::-1], images[5][:, ::-1], masked, images[7][::-1]]
for classifier in (s.L2EMGClassifier(), s.SREMDClassifier()):
    check(classifier.fit(images, labels), "decision_function", others, 1e-3)
label_maps = [1 + (image[..., 0] > 128) for image in images[:2]]
check(s.TextureSegmenter().fit(images[:2], label_maps), "predict_proba", others[:2], 1e-2)
check(s.DefectDetector(false_alarm_rate=0.2).fit(images), "anomaly_maps", others[:2], 1e-2)
