"""
Finding a defect
================

Train a one-class SVM on good tiles only, then slide a window over a part that it has not seen.
"""

import matplotlib.pyplot as plt
from scipy.ndimage import gaussian_filter
from skimage import data
from sklearn.pipeline import make_pipeline
from sklearn.svm import OneClassSVM

import skl2emg as s

good, sample = data.gravel()[:256], data.gravel()[256:].copy()
sample[90:130, 300:350] = gaussian_filter(sample, 1.2)[90:130, 300:350]  # A smear.

model = make_pipeline(
    s.RawFeatureBank(),
    s.MixtureExtractor(1),
    s.SREMDKernel(gamma=0.2),
    OneClassSVM(kernel="precomputed", nu=0.1),
).fit(s.datasets.tile_image(good, 32, 16)[0])
tiles, grid = s.datasets.tile_image(sample, 32, 8)
strangeness = -model.decision_function(tiles).reshape(grid)

_, (top, bottom) = plt.subplots(2, figsize=(7, 7), layout="constrained")
top.imshow(sample, cmap="gray")
top.set_axis_off()
s.plotting.plot_map(sample, strangeness, bottom, margin=12, cmap="inferno", alpha=0.7)
plt.show()
