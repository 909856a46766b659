"""
Choosing what to label next
===========================

Labels go further when they are spent on the images that the model is least sure of. The tiles here
are only 16 pixels wide, so that there is something to learn.
"""

import matplotlib.pyplot as plt
import numpy as np

import skl2emg as s

tiles, labels = s.datasets.load_textures(16)
tiles = np.array(tiles[::5])
labels = labels[::5]
rng = np.random.default_rng(0)

for strategy in ("the least sure", "at random"):
    known = np.unique(labels, return_index=True)[1]
    errors = {}
    for _ in range(8):
        model = s.SREMDClassifier(blend="fixed-scale").fit(tiles[known], labels[known])
        probabilities = model.predict_proba(tiles)
        errors[len(known)] = 100 * np.mean(model.classes_[probabilities.argmax(axis=1)] != labels)

        by_doubt = probabilities.max(axis=1).argsort()
        queue = by_doubt if strategy == "the least sure" else rng.permutation(len(tiles))
        known = np.r_[known, queue[~np.isin(queue, known)][:10]]
    plt.plot(list(errors), list(errors.values()), "o-", label=strategy)

plt.xlabel("Labels")
plt.ylabel("Tiles that are wrong, in percent")
plt.ylim(bottom=0)
plt.legend()
plt.show()
