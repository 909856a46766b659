"""Draw four_jobs.jpg, the picture in the README, from what the models really give.

Run it with `python docs/draw_four_jobs.py`, after `pip install ".[examples]"`.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter
from skimage import data, draw

import skl2emg as s

SIDE = 128


def show(ax, image, title):
    # The same stretch of contrast as in the package's own plots.
    darkest, brightest = np.percentile(image, [1, 99])
    ax.imshow(image, cmap="gray", vmin=darkest, vmax=brightest)
    ax.set_title(title)


def classify(axes):
    tiles, labels = s.datasets.load_textures(SIDE)
    model = s.SREMDClassifier().fit(tiles[::8], labels[::8])
    new_tiles = tiles[5::16]
    for ax, tile, probabilities in zip(axes, new_tiles, model.predict_proba(new_tiles)):
        show(ax, tile, f"{model.classes_[probabilities.argmax()]}, {probabilities.max():.0%}")


def retrieve(axes):
    photographs = [data.immunohistochemistry(), data.coffee(), data.chelsea(), data.gravel()]
    tiles = [tile for image in photographs for tile in s.datasets.tile_image(image, SIDE)[0]]
    query = tiles.pop(5)
    [nearest] = s.ImageRetriever().fit(tiles).kneighbors([query], 2, return_distance=False)
    images = [query, *(tiles[index] for index in nearest)]
    for ax, image, title in zip(axes, images, ["query", "nearest", "second nearest"]):
        show(ax, image, title)


def segment(axes):
    rows, columns = np.indices((256, 256))
    phases = np.where(np.hypot(rows - 150, columns - 160) < 75, 2, rows + columns > 200)
    textures = np.array([data.brick(), data.grass(), data.gravel()])[:, :256, :256]
    image = np.choose(phases, textures)
    scribbles = np.zeros(image.shape, np.uint8)
    scribbles[40:46, 20:120] = 1
    scribbles[175:240, 45:51] = 2
    scribbles[30:36, 190:245] = 2
    scribbles[147:153, 110:210] = 3
    [labels] = s.TextureSegmenter(unlabeled=0).fit([image], [scribbles]).predict([image])
    show(axes[0], image, "image")
    s.plotting.plot_segmentation(image, scribbles, axes[1], unlabeled=0, alpha=1, legend=False)
    s.plotting.plot_segmentation(image, labels, axes[2], legend=False)
    axes[1].set_title("scribbles")
    axes[2].set_title("result")


def find_defects(axes):
    *good, part = s.datasets.tile_image(data.gravel(), 96)[0]
    part = part.copy()
    part[draw.line(12, 15, 60, 35)] = 255
    part[55:82, 55:85] = gaussian_filter(part, 2)[55:82, 55:85]
    detector = s.DefectDetector().fit(good)
    show(axes[0], good[0], "a good part")
    s.plotting.plot_defects(detector, [part], axes[1:])
    axes[1].set_title("a new part")
    axes[2].set_title("what is strange")


JOBS = {
    "Classify": classify,
    "Retrieve": retrieve,
    "Segment": segment,
    "Find defects": find_defects,
}

figure = plt.figure(figsize=(9.6, 4.3), layout="constrained")
panels = figure.subfigures(2, 2, wspace=0.06, hspace=0.04)
with plt.rc_context({"axes.titlesize": "medium"}):
    for panel, (title, job) in zip(panels.flat, JOBS.items()):
        panel.suptitle(title, fontweight="bold")
        axes = panel.subplots(1, 3)
        for ax in axes:
            ax.set_axis_off()
        job(axes)
figure.savefig(Path(__file__).with_name("four_jobs.jpg"), dpi=100, pil_kwargs={"quality": 80})
