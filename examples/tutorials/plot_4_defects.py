"""
Find defects
============

This tutorial trains a detector on good parts alone. The detector then flags the parts that have a
defect, and outlines each defect.
"""

import tempfile
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage import data, draw

import skl2emg as s

workspace = tempfile.TemporaryDirectory()  # For the files of this tutorial.

# %%
# Start from files
# ----------------
# Our "parts" are tiles of a photograph of gravel. We train on 24 of them and keep 12 for the test.
# Six of those get a defect: a scratch, a smear or a pit.
tiles, _ = s.datasets.tile_image(data.gravel(), 84)
damaged = [tile.copy() for tile in tiles[30:]]
for scratched, smeared, pitted in (damaged[:3], damaged[3:]):
    scratched[draw.line(15, 20, 65, 50)] = 255
    smeared[25:55, 35:70] = gaussian_filter(smeared, 1.5)[25:55, 35:70]
    pitted[draw.disk((55, 30), 9)] = 40

folder = Path(workspace.name)
for name, parts in {"training": tiles[:24], "good": tiles[24:30], "bad": damaged}.items():
    (folder / name).mkdir()
    for number, part in enumerate(parts):
        Image.fromarray(part).save(folder / name / f"{number:02}.png")

training = sorted(folder.glob("training/*.png"))
good = sorted(folder.glob("good/*.png"))
bad = sorted(folder.glob("bad/*.png"))

# %%
# Fit on good parts
# -----------------
# ``false_alarm_rate`` is the share of good parts that you accept to have flagged. A rate of 5%
# needs at least 19 training images. If several images show one part, also pass ``groups``.
detector = s.DefectDetector(false_alarm_rate=0.05).fit(training)

# %%
# The fit leaves out training images that are far stranger than the rest, because they may have a
# defect that nobody noticed. Look at any that it lists.
print("Left out:", [training[index].name for index in detector.outliers_])

# %%
# Inspect new parts
# -----------------
# As with scikit-learn's outlier detectors, ``predict`` gives 1 for a good part and -1 for a bad
# one.
print("Good parts:", detector.predict(good))
print("Bad parts: ", detector.predict(bad))

# %%
# The upper row outlines the defects. Its titles give ``decision_function``, which is negative for a
# flagged part. The lower row shows the *anomaly maps*, which are bright where a part is unlike all
# the good ones.
s.plotting.plot_defects(detector, [good[0], *bad[:3]])

# %%
# ``defect_masks`` returns the outlined pixels. They locate a defect, but give only its rough size:
# a thin scratch gets a wide outline, and an unusual stone may be outlined too.
[mask] = detector.defect_masks([bad[0]])
rows, columns = np.nonzero(mask)
print(f"The scratch lies around row {rows.mean():.0f} and column {columns.mean():.0f}.")

# %%
# Check the threshold
# -------------------
# A part is flagged if its ``score_samples`` is below ``offset_``. The fit sets that threshold from
# the scores of the training images, each of which is judged by the others.
#
# New good parts should score like the training images. If they score lower, the lighting or the
# material has changed. If defects score as high as good parts, no threshold can separate them.
scores = {
    "Training images": detector.held_out_scores_,
    "New good parts": detector.score_samples(good),
    "New bad parts": detector.score_samples(bad),
}
_, ax = plt.subplots(figsize=(8, 2.6), layout="constrained")
for name, values in scores.items():
    ax.scatter(values, [name] * len(values), alpha=0.6)
ax.axvline(detector.offset_, color="black", linestyle="--", label="Threshold")
ax.set_xlabel("Score (lower is stranger)")
ax.margins(y=0.25)
ax.legend(loc="lower left")

# %%
# Save the detector
# -----------------
# The threshold is saved with it.
joblib.dump(detector, folder / "detector.joblib")

loaded = joblib.load(folder / "detector.joblib")
print(f"{np.sum(loaded.predict(bad) == -1)} of {len(bad)} bad parts are flagged.")

workspace.cleanup()
plt.show()

# %%
# Next steps
# ----------
# :doc:`/guide/defects` says how to move the threshold, how to add good images after a false alarm,
# and how to inspect a long scan.
