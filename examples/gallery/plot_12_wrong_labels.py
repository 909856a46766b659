"""
Finding wrong labels
====================

``held_out_proba_`` judges each training image by the others, at no further cost. The images whose
own labels get the least probability are the ones to check. Here four labels were swapped.
"""

import matplotlib.pyplot as plt
import numpy as np

import skl2emg as s

tiles, labels = s.datasets.load_textures(64)
given = labels.copy()
given[[5, 70, 100, 150]] = ["grass", "gravel", "brick", "grass"]

model = s.SREMDClassifier().fit(tiles, given)
belief = model.held_out_proba_[np.arange(len(tiles)), np.searchsorted(model.classes_, given)]

_, axes = plt.subplots(2, 3, figsize=(7, 5.4), layout="constrained")
for ax, index in zip(axes.flat, belief.argsort()):
    ax.imshow(tiles[index], cmap="gray", vmin=0, vmax=255)
    colour = "black" if given[index] == labels[index] else "tab:red"
    ax.set_title(f"labelled {given[index]}: {belief[index]:.2f}", color=colour)
    ax.set_axis_off()
plt.show()
