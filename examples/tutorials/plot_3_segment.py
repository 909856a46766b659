"""
Segment images
==============

This tutorial teaches a model three phases from a few scribbles. The model then labels every pixel
of a new image, from which we measure each phase's share of the area.
"""

import tempfile
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
from PIL import Image
from skimage import data

import skl2emg as s

workspace = tempfile.TemporaryDirectory()  # For the files of this tutorial.

# %%
# Start from files
# ----------------
# We make two images of grains, and fill each grain with brick, grass or gravel. These three
# "phases" overlap in brightness, so no threshold could separate them. The two images come from
# different halves of the photographs.
#
# Scribbles are an image of the same size, with a class's number on each painted pixel and 0
# elsewhere. A labels layer in napari saves such a file. Ours has one stroke in each grain.
names = {1: "brick", 2: "grass", 3: "gravel"}
textures = np.array([data.brick(), data.grass(), data.gravel()])
rows, columns = np.indices((256, 512))


def make_grains(centres, textures):
    """Return an image whose pixels belong to the nearest centre, and each pixel's phase."""
    grains = np.argmin([np.hypot(rows - row, columns - column) for row, column in centres], axis=0)
    return np.choose(grains % 3, textures), (grains % 3 + 1).astype(np.uint8)


centres = [(60, 70), (70, 250), (55, 430), (195, 440), (200, 90), (190, 270)]
image, phases = make_grains(centres, textures[:, :256])
scribbles = np.zeros_like(phases)
for row, column in centres:
    on_wave = np.abs(rows - row - 25 * np.sin((columns - column) / 15)) < 3
    scribbles[on_wave & (np.abs(columns - column) < 55)] = phases[row, column]

new_centres = [(40, 60), (120, 200), (30, 330), (220, 330), (110, 450), (200, 70)]
new_image, new_phases = make_grains(new_centres, textures[:, 256:])

folder = Path(workspace.name)
Image.fromarray(image).save(folder / "first.png")
Image.fromarray(scribbles).save(folder / "first_scribbles.png")
Image.fromarray(new_image).save(folder / "second.png")
Image.fromarray(new_phases).save(folder / "second_truth.png")

# %%
# Always look at the scribbles over their image before you train.
_, ax = plt.subplots(figsize=(8, 3.4), layout="constrained")
s.plotting.plot_segmentation(
    folder / "first.png", folder / "first_scribbles.png", ax, unlabeled=0, names=names, alpha=1
)

# %%
# Fit
# ---
# ``fit`` takes a list of images, and a list with the scribbles of each. ``unlabeled=0`` says that
# 0 means "not painted", and is not a class.
model = s.TextureSegmenter(unlabeled=0)
model.fit([folder / "first.png"], [folder / "first_scribbles.png"])

# %%
# Segment a new image
# -------------------
# ``predict`` returns an array of class numbers for each image.
[labels] = model.predict([folder / "second.png"])

_, (left, right) = plt.subplots(1, 2, figsize=(10, 2.5), layout="constrained")
left.imshow(new_image, cmap="gray")
left.set_axis_off()
s.plotting.plot_segmentation(folder / "second.png", labels, right, names=names)

# %%
# Check the result
# ----------------
# Label an image that the model has not seen, and call ``score``. For each class, it divides the
# area where the prediction and the truth both have the class by the area where either has it. The
# mean over the classes is the *mean intersection over union*, or mean IoU.
print(f"Mean IoU: {model.score([folder / 'second.png'], [folder / 'second_truth.png']):.0%}")

# %%
# Check the quantity that you will report, too.
for number, name in names.items():
    found = np.mean(labels == number)
    print(f"{name}: {found:.1%} of the area, and {np.mean(new_phases == number):.1%} in truth")

# %%
# Find where to scribble next
# ---------------------------
# ``predict_proba`` gives each class's probability at each pixel. The model is unsure where even
# the highest is low. That needs no truth, and it points to most of the errors. Add scribbles in
# such places, and fit again.
[probabilities] = model.predict_proba([folder / "second.png"])

_, (left, right) = plt.subplots(1, 2, figsize=(10, 2.8), layout="constrained")
plt.colorbar(left.imshow(probabilities.max(axis=2), vmin=1 / 3, vmax=1), shrink=0.8)
left.set(title="Probability of the likeliest class", xticks=[], yticks=[])
right.imshow(labels != new_phases, cmap="Reds")
right.set(title="Wrong pixels", xticks=[], yticks=[])

# %%
# Save the model and the labels
# -----------------------------
# Save labels as PNG or TIFF. JPEG would change the numbers.
joblib.dump(model, folder / "segmenter.joblib")
Image.fromarray(labels).save(folder / "second_labels.png")

loaded = joblib.load(folder / "segmenter.joblib")
[again] = loaded.predict([folder / "second.png"])
print("The loaded model gives the same labels:", np.array_equal(again, labels))

workspace.cleanup()
plt.show()

# %%
# Next steps
# ----------
# :doc:`/guide/segmenting` has advice on scribbling, and covers whole label maps, the settings, and
# images that do not fit in memory.
