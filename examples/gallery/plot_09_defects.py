"""
Finding defects
===============

Train on good parts alone, then flag and outline what is unlike them.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter
from skimage import data, draw

import skl2emg as s

# Each part is a piece of one photograph. The last row of pieces is kept for the test.
gravel = data.gravel()
good, _ = s.datasets.tile_image(gravel[:384], 128)
parts = [piece.copy() for piece in np.hsplit(gravel[384:], 4)]

parts[1][40:75, 50:95] = gaussian_filter(parts[1], 1.5)[40:75, 50:95]  # A smear.
parts[2][draw.line(20, 30, 100, 70)] = 255  # A scratch, one pixel wide.
parts[3][draw.disk((124, 90), 12, shape=(128, 128))] = 40  # A chip at the edge.

detector = s.DefectDetector(false_alarm_rate=0.05).fit(good)
print("Verdicts (-1 is a defect):", detector.predict(parts))
print("Pixels in defects:", [int(mask.sum()) for mask in detector.defect_masks(parts)])

s.plotting.plot_defects(detector, parts)
plt.show()
