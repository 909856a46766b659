"""
A Pipeline, step by step
========================

Classify textures with L2EMG descriptors and Fisher vectors, and look at what each step makes.
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage import data
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import skl2emg as s

tiles, labels = s.datasets.load_textures()
train, test, y_train, y_test = train_test_split(tiles, labels, stratify=labels, random_state=0)
model = make_pipeline(
    s.RawFeatureBank(),
    s.LocalGaussianExtractor(),
    s.LogEuclideanEmbedder(),
    s.FisherVectorEncoder(),
    s.SpatialPyramidPooler(levels=[1]),
    LinearSVC(),
).fit(train, y_train)
print(f"accuracy: {model.score(test, y_test):.1%}")

# %%
# The first step measures 17 cues at every pixel.
s.plotting.plot_cues(model[:1].transform([data.camera()[60:260, 150:350]])[0])

# %%
# The next two turn each patch's Gaussian into 171 numbers. Similar colours are similar patches.
s.plotting.plot_descriptors(model[:3].transform([data.camera()])[0])

# %%
# The model is linear, so its score for a class can be traced back to the pixels.
rows, columns = np.indices((256, 256))
disc = np.hypot(rows - 110, columns - 150) < 70
image = np.where(disc, data.brick()[:256, :256], data.grass()[:256, :256])
_, axes = plt.subplots(1, 2, figsize=(8, 4), layout="constrained")
for ax, label in zip(axes, ["brick", "grass"]):
    s.plotting.plot_evidence(model, image, label, ax).set_title(f"evidence for {label}")
plt.show()
