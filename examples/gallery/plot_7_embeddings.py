"""
The embeddings compared
=======================

An *embedding* turns a patch's Gaussian into a vector. This example classifies single patches of
16x16 pixels by their nearest neighbour, in each embedding that
`~skl2emg.LogEuclideanEmbedder` offers. L2EMG's own are ``ie-left``, ``ie-right`` and ``de``. Those
that take a logarithm do better than those that do not.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import skl2emg as s

tiles, labels = s.datasets.load_textures(32)
gaussians = make_pipeline(s.RawFeatureBank(), s.LocalGaussianExtractor(16, step=32)).fit_transform(
    tiles
)
scores = {}
for embedding in s.geometry.EMBEDDINGS:
    vectors = np.concatenate(list(s.LogEuclideanEmbedder(embedding).transform(gaussians)))
    scores[embedding] = cross_val_score(
        KNeighborsClassifier(1), vectors, labels, cv=s.PerClassSplit(20, 10)
    ).mean()

_, ax = plt.subplots(layout="constrained")
ax.bar_label(
    ax.barh(*zip(*sorted(scores.items(), key=lambda pair: pair[1]))), fmt="%.2f", padding=2
)
ax.set(xlabel="accuracy", xlim=(0, 1.05))
plt.show()
