"""
Retrieve similar images
=======================

This tutorial indexes an archive of images, and finds those that look most like a new one. It needs
no labels, except to measure how well it works.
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
# The archive may be any list of files. Ours holds tiles of six photographs, some grey and some in
# colour. One tile in five is kept out of it, to be a *query*: an image to search with.
photographs = {
    "brick": data.brick(),
    "grass": data.grass(),
    "gravel": data.gravel(),
    "tissue": data.immunohistochemistry(),
    "galaxies": data.hubble_deep_field()[:400, :400],
    "fur": data.chelsea(),
}
folder = Path(workspace.name)
for part in ("archive", "queries"):
    (folder / part).mkdir()
for name, photograph in photographs.items():
    tiles, _ = s.datasets.tile_image(photograph, 100)
    for number, tile in enumerate(tiles[:16]):
        part = "queries" if number % 5 == 2 else "archive"
        Image.fromarray(tile).save(folder / part / f"{name}_{number:02}.png")

archive = sorted(folder.glob("archive/*.png"))
queries = sorted(folder.glob("queries/*.png"))
print(f"{len(archive)} images in the archive, and {len(queries)} queries")

# %%
# Index the archive
# -----------------
# ``fit`` summarises each image by a few Gaussians of its colours and textures.
retriever = s.ImageRetriever().fit(archive)

# %%
# Search
# ------
# ``kneighbors`` returns the distances to the nearest images, and their places in the archive.
# ``names_`` has the path of each indexed file.
distances, indices = retriever.kneighbors([folder / "queries/gravel_07.png"], n_neighbors=3)
for distance, index in zip(distances[0], indices[0]):
    print(f"{distance:.2f}  {Path(retriever.names_[index]).name}")

# %%
# Each row shows a query and its five nearest images, with their distances. A distance has no unit.
# It only ranks the images of one index.
_, axes = plt.subplots(4, 6, figsize=(9, 6.8), layout="constrained")
for row, name in zip(axes, ["brick", "gravel", "tissue", "fur"]):
    s.plotting.plot_neighbors(retriever, folder / f"queries/{name}_07.png", axes=row)

# %%
# Measure the ranking
# -------------------
# To check a retriever, you need to know which images should be found. Here those are the tiles of
# the same photograph. The *mean average precision* is 100% if every query ranks all of them before
# any other image.
archive_sources = [path.stem.split("_")[0] for path in archive]
query_sources = [path.stem.split("_")[0] for path in queries]
all_distances = retriever.pairwise_distances(queries)
precision = s.metrics.mean_average_precision(all_distances, archive_sources, query_sources)
print(f"Mean average precision: {precision:.0%}")

# %%
# A picture of all the distances shows which kinds of image are near each other. Dark means near, so
# the dark blocks on the diagonal are the right matches.
_, ax = plt.subplots(figsize=(8, 3), layout="constrained")
plt.colorbar(ax.imshow(all_distances, aspect="auto"), label="Distance")
for axis, sources in ((ax.xaxis, archive_sources), (ax.yaxis, query_sources)):
    names, starts, counts = np.unique(sources, return_index=True, return_counts=True)
    axis.set_ticks(starts + (counts - 1) / 2, names)
ax.set(xlabel="Archive", ylabel="Queries")

# %%
# Save the index, and add to it later
# -----------------------------------
# The saved file holds the summaries and the paths, but no pixels. ``partial_fit`` adds new images
# without reading the old ones again.
file = folder / "retriever.joblib"
joblib.dump(retriever, file)

loaded = joblib.load(file)
loaded.partial_fit(queries)
print(f"The index now holds {loaded.n_samples_fit_} images.")

workspace.cleanup()
plt.show()

# %%
# Next steps
# ----------
# - This retriever compares colour and texture. To find photographs of the same kind of object, add
#   a :doc:`pretrained network </guide/networks>`.
# - :doc:`/guide/retrieving` says how images of different sizes and colours are compared.
