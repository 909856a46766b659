"""
Segmenting a mosaic
===================

Train on the top halves of three photographs, and label a mosaic of their bottom halves with a
sliding window.
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage import data
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import skl2emg as s

textures = np.array([data.brick(), data.grass(), data.gravel()])
tiles = [tile for texture in textures for tile in s.datasets.tile_image(texture[:256], 32)[0]]
model = make_pipeline(
    s.RawFeatureBank(),
    s.LocalGaussianExtractor(8),
    s.LogEuclideanEmbedder(),
    s.FisherVectorEncoder(16, 32),
    LinearSVC(),
).fit(tiles, np.repeat([0, 1, 2], len(tiles) // 3))

rows, columns = np.indices((256, 512))
truth = np.where(np.hypot(rows - 128, columns - 256) < 90, 0, 1 + (columns + rows > 384))
mosaic = np.choose(truth, textures[:, 256:])
windows, grid = s.datasets.tile_image(mosaic, 32, 8)
predicted = model.predict(windows).reshape(grid)
print(f"accuracy: {np.mean(predicted == truth[16:-15:8, 16:-15:8]):.1%}")

_, (top, bottom) = plt.subplots(2, figsize=(7, 7), layout="constrained")
top.imshow(mosaic, cmap="gray")
top.set_axis_off()
s.plotting.plot_map(mosaic, predicted, bottom, margin=12, cmap="viridis")
plt.show()
