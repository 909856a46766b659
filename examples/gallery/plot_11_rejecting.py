"""
Rejecting unknown images
========================

A classifier must name one of its classes, even for a black frame. ``score_samples`` says how
typical an image is of the training set, so the strangers can be turned away.
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage import data

import skl2emg as s

tiles, labels = s.datasets.load_textures(64)
model = s.SREMDClassifier().fit(tiles[::2], labels[::2])

black = np.zeros((64, 64), np.uint8)
noise = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
images = [*tiles[21::64], black, noise, data.camera()[::8, ::8]]
names = np.where(model.score_samples(images) < 0.05, "unknown", model.predict(images))

_, axes = plt.subplots(2, 3, figsize=(7, 5.4), layout="constrained")
for ax, image, name, score in zip(axes.flat, images, names, model.score_samples(images)):
    ax.imshow(image, cmap="gray", vmin=0, vmax=255)
    ax.set_title(f"{name}, {score:.2f}")
    ax.set_axis_off()
plt.show()
