"""
Searching descriptor parameters
===============================

``GridSearchCV`` can search the parameters of every step. Here it tries five sizes of patch with
three sets of cues, which are the measurements at each pixel. The tiles are small and noisy, to make
the task hard.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import skl2emg as s

tiles, labels = s.datasets.load_textures(32)
tiles = np.array(tiles[::3]) / 255 + np.random.default_rng(0).normal(0, 0.1, (256, 32, 32))
model = make_pipeline(
    s.RawFeatureBank(),
    s.LocalGaussianExtractor(),
    s.LogEuclideanEmbedder(),
    s.FisherVectorEncoder(8, 24),
    LinearSVC(),
)
sizes = [6, 8, 12, 16, 24]
features = ["l2emg", "table3-3", "rotation-invariant"]
grid = {"localgaussianextractor__patch_size": sizes, "rawfeaturebank__features": features}
search = GridSearchCV(model, grid, cv=s.PerClassSplit(10, 3)).fit(tiles, labels[::3])
print(search.best_params_)

plt.plot(sizes, search.cv_results_["mean_test_score"].reshape(len(sizes), -1), "o-", label=features)
plt.gca().set(xlabel="patch size", ylabel="accuracy", xticks=sizes)
plt.legend()
plt.show()
