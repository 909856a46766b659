"""
Measuring a number
==================

`~skl2emg.SREMDRegressor` learns a quantity from images: here, how far gravel is out of focus.
``held_out_prediction_`` shows how well it does, without a test set.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter
from skimage import data

import skl2emg as s

rng = np.random.default_rng(0)
tiles, _ = s.datasets.tile_image(data.gravel(), 64, 64)
blurs = rng.uniform(0.5, 2.5, len(tiles))
images = [gaussian_filter(tile, blur) for tile, blur in zip(tiles, blurs)]

model = s.SREMDRegressor().fit(images, blurs)

_, axes = plt.subplot_mosaic("AC;BC", width_ratios=[1, 2], figsize=(7, 4.6), layout="constrained")
for name, index in (("A", blurs.argmin()), ("B", blurs.argmax())):
    axes[name].imshow(images[index], cmap="gray", vmin=0, vmax=255)
    axes[name].set_title(f"{blurs[index]:.1f} pixels")
    axes[name].set_axis_off()
axes["C"].axline((1, 1), slope=1, color="lightgrey", zorder=0)
axes["C"].scatter(blurs, model.held_out_prediction_)
axes["C"].set(xlabel="Blur, in pixels", ylabel="Held-out prediction")
plt.show()
