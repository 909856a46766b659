"""
Segmenting from scribbles
=========================

Three scribbles on one mosaic of brick, grass and gravel are enough to label every pixel of another
mosaic, which is cut from other parts of the photographs.
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage import data

import skl2emg as s

textures = np.array([data.brick(), data.grass(), data.gravel()])
names = {1: "brick", 2: "grass", 3: "gravel"}
rows, columns = np.indices((256, 512))

# The training image has three stripes, and a wavy scribble down each. 0 means "no label".
stripes = columns // 171
training_image = np.choose(stripes, textures[:, :256])
on_scribble = np.abs(columns % 171 - 85 - 50 * np.sin(rows / 18)) < 3
scribbles = np.where(on_scribble, stripes + 1, 0)

truth = np.where(np.hypot(rows - 128, columns - 256) < 90, 1, 2 + (columns + rows > 384))
image = np.choose(truth - 1, textures[:, 256:])

model = s.TextureSegmenter(unlabeled=0).fit([training_image], [scribbles])
[labels] = model.predict([image])
print(f"mean IoU: {model.score([image], [truth]):.1%}")

_, (top, bottom) = plt.subplots(2, figsize=(8, 7), layout="constrained")
s.plotting.plot_segmentation(training_image, scribbles, top, unlabeled=0, names=names, alpha=1)
s.plotting.plot_segmentation(image, labels, bottom, names=names)
top.set_title("Scribbles")
bottom.set_title("A new image")
plt.show()
