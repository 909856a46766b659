"""
Choosing what to label next
===========================

Labels go further when they are spent on the images whose two likeliest classes are closest. The
tiles here are only 16 pixels wide, so that there is something to learn.
"""

import matplotlib.pyplot as plt
import numpy as np

import skl2emg as s

tiles, labels = s.datasets.load_textures(16)
tiles = np.array(tiles[::5])
labels = labels[::5]

for strategy in ("the least sure", "at random"):
    rng = np.random.default_rng(0)
    known, _ = next(s.PerClassSplit(5, 1).split(tiles, labels))
    errors = {}
    for _ in range(8):
        model = s.SREMDClassifier(blend="fixed-scale").fit(tiles[known], labels[known])
        probabilities = model.predict_proba(tiles)
        errors[len(known)] = 100 * np.mean(model.classes_[probabilities.argmax(axis=1)] != labels)

        *_, second, first = np.sort(probabilities).T
        by_doubt = np.argsort(first - second)
        queue = by_doubt if strategy == "the least sure" else rng.permutation(len(tiles))
        known = np.r_[known, queue[~np.isin(queue, known)][:10]]
    plt.plot(list(errors), list(errors.values()), "o-", label=strategy)

plt.xlabel("Labels")
plt.ylabel("Tiles that are wrong, in percent")
plt.ylim(bottom=0)
plt.legend()
plt.show()
