"""
Classify images
===============

This tutorial trains a model to tell three materials apart. On the way it finds a wrong label,
measures the accuracy, and turns away an image that shows none of the materials.
"""

import tempfile
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
from PIL import Image
from skimage import data
from sklearn.metrics import ConfusionMatrixDisplay

import skl2emg as s

workspace = tempfile.TemporaryDirectory()  # For the files of this tutorial.

# %%
# Start from files
# ----------------
# Give each class a subfolder. To have some files, we cut photographs of brick, grass and gravel
# into tiles. Each row of tiles stands for one specimen. One tile of grass lands among the gravel,
# as happens in real collections.
folder = Path(workspace.name, "images")
for material in ("brick", "grass", "gravel"):
    (folder / material).mkdir(parents=True)
    tiles, (_, n_columns) = s.datasets.tile_image(getattr(data, material)(), 80)
    for number, tile in enumerate(tiles):
        specimen, field = divmod(number, n_columns)
        Image.fromarray(tile).save(folder / material / f"{material}{specimen}_{field}.png")
(folder / "grass/grass1_3.png").rename(folder / "gravel/grass1_3.png")

# %%
# `~skl2emg.datasets.load_image_folder` lists the files and their classes. It reads no pixels, so
# the folder may be larger than your memory.
paths, labels = s.datasets.load_image_folder(folder)
paths = np.array(paths)
print(f"{len(paths)} images of {np.unique(labels)}")

_, axes = plt.subplots(3, 6, figsize=(8, 4.6), layout="constrained")
for row, material in zip(axes, np.unique(labels)):
    for ax, path in zip(row, paths[labels == material][3::6]):
        ax.imshow(Image.open(path), cmap="gray", vmin=0, vmax=255)
        ax.set(xticks=[], yticks=[])
    row[0].set_ylabel(material)

# %%
# Set specimens aside for the test
# --------------------------------
# Images of one specimen resemble each other more than they resemble the next specimen. If a
# specimen is in both the training set and the test set, the accuracy looks better than it is. So
# split by specimen. Here a file's name says which specimen it shows.
specimens = np.array([Path(path).stem.split("_")[0] for path in paths])
is_test = np.array([specimen.endswith(("4", "5")) for specimen in specimens])
train_paths = paths[~is_test]
train_labels = labels[~is_test]
train_specimens = specimens[~is_test]

# %%
# Fit
# ---
# `~skl2emg.SREMDClassifier` suits textures and materials, and needs no settings. ``groups`` tells
# it which images share a specimen, so that its probabilities hold for new specimens.
model = s.SREMDClassifier().fit(train_paths, train_labels, groups=train_specimens)

# %%
# Check the labels
# ----------------
# The fit also predicts each training image from the other specimens, and keeps those
# probabilities in ``held_out_proba_``. Look at the images whose own label gets the least.
columns = np.searchsorted(model.classes_, train_labels)
of_own_label = model.held_out_proba_[np.arange(len(train_labels)), columns]

_, axes = plt.subplots(1, 4, figsize=(8, 2.6), layout="constrained")
for ax, index in zip(axes, of_own_label.argsort()):
    ax.imshow(Image.open(train_paths[index]), cmap="gray", vmin=0, vmax=255)
    ax.set_title(f"Labelled {train_labels[index]}\nprobability {of_own_label[index]:.0%}")
    ax.set_axis_off()

# %%
# The first is the misplaced tile of grass, and the others have the right label. Correct the first,
# and fit again.
doubtful = of_own_label.argmin()
print("Relabelling", Path(train_paths[doubtful]).relative_to(folder))
train_labels[doubtful] = "grass"
model.fit(train_paths, train_labels, groups=train_specimens)

# %%
# Measure the accuracy
# --------------------
# A confusion matrix counts the test images by their true class and their predicted class. Errors
# would lie off the diagonal. These three materials are easy to tell apart; the
# :doc:`benchmarks </benchmarks>` have harder sets.
print(f"Accuracy on new specimens: {model.score(paths[is_test], labels[is_test]):.0%}")

_, ax = plt.subplots(figsize=(4, 3.6), layout="constrained")
ConfusionMatrixDisplay.from_estimator(
    model, paths[is_test], labels[is_test], ax=ax, cmap="Blues", colorbar=False
)

# %%
# See what the model looks at
# ---------------------------
# A model can be right for the wrong reason, such as a scale bar that only one class has.
# `~skl2emg.plotting.plot_evidence` colours the places that speak for a class red, and those that
# speak against it blue. This test image is half brick and half gravel.
halves = np.hstack([data.brick()[-160:, :120], data.gravel()[-160:, :120]])

_, axes = plt.subplots(1, 3, figsize=(9, 2.4), layout="constrained")
axes[0].imshow(halves, cmap="gray")
axes[0].set_axis_off()
for ax, material in zip(axes[1:], ["brick", "gravel"]):
    s.plotting.plot_evidence(model, halves, material, ax).set_title(f"Evidence for {material}")

# %%
# Turn away unknown images
# ------------------------
# ``predict`` names one of the classes for any image, even a black frame. ``score_samples`` says
# how typical an image is of the training set, from 0 to 1. A threshold of 0.05 turns away about 5%
# of the images of known classes, and far more of the others.
strangers = [np.zeros((80, 80), np.uint8), data.text()[40:120, 100:180]]
new_images = [*(np.asarray(Image.open(path)) for path in paths[is_test][2::12]), *strangers]
typicality = model.score_samples(new_images)
verdicts = np.where(typicality < 0.05, "unknown", model.predict(new_images))

_, axes = plt.subplots(1, 5, figsize=(9, 2.4), layout="constrained")
for ax, image, verdict, score in zip(axes, new_images, verdicts, typicality):
    ax.imshow(image, cmap="gray", vmin=0, vmax=255)
    ax.set_title(f"{verdict}\ntypicality {score:.2f}")
    ax.set_axis_off()

# %%
# Save the model
# --------------
# The saved file holds no pixels, and the model no longer needs the training images.
file = Path(workspace.name, "classifier.joblib")
joblib.dump(model, file)

loaded = joblib.load(file)
print(loaded.classes_, loaded.predict_proba([folder / "brick/brick5_0.png"]).round(2))

workspace.cleanup()
plt.show()

# %%
# Next steps
# ----------
# - ``python examples/classify_folder.py my/folder`` cross-validates a folder, lists the doubtful
#   labels and saves a model, without any code of yours.
# - For photographs of scenes or objects, add a :doc:`pretrained network </guide/networks>`.
# - :doc:`/guide/confidence` covers rare classes, and predicting a number in place of a class.
