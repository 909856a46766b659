"""
Learning the ground distance
============================

Each tile gets a random brightness and contrast, which spreads out each class.
`~skl2emg.SREMDMetricLearner` uses labels to learn a distance that ignores those changes. The
pictures show tiles that it did not learn from. Their titles give the mean average precision (mAP),
which is 100% if each tile is nearer to all of its own class than to any other.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.decomposition import KernelPCA
from sklearn.pipeline import make_pipeline

import skl2emg as s

rng = np.random.default_rng(0)
tiles, labels = s.datasets.load_textures()
tiles = [tile / 255 * rng.uniform(0.4, 1) + rng.uniform(0, 0.3) for tile in tiles]
describe = make_pipeline(s.RawFeatureBank(), s.LocalGaussianExtractor(), s.LogEuclideanEmbedder())
extractor = s.MixtureExtractor(2, shrinkage=0, pca_components=20, pca_scale=1.0)
extract = make_pipeline(describe, extractor).fit(tiles[::2])
train = extract.transform(tiles[::2])
test = extract.transform(tiles[1::2])
learner = s.SREMDMetricLearner().fit(train, labels[::2])

_, axes = plt.subplots(1, 2, figsize=(8, 3.8), layout="constrained")
for ax, name, mixtures in zip(axes, ["Before", "After learning"], [test, learner.transform(test)]):
    score = s.metrics.mean_average_precision(
        s.MixtureDistance().fit_transform(mixtures), labels[1::2]
    )
    points = KernelPCA(2, kernel="precomputed").fit_transform(
        s.SREMDKernel().fit_transform(mixtures)
    )
    for label in np.unique(labels):
        ax.scatter(*points[labels[1::2] == label].T, s=16, label=label)
    ax.set(title=f"{name}: mAP {score:.1%}", xticks=[], yticks=[])
axes[0].legend()
plt.show()
