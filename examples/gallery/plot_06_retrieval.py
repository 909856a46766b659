"""
Retrieving similar images
=========================

Index tiles of six photographs, and query with tiles that are not in the index.
"""

import matplotlib.pyplot as plt
from skimage import data

import skl2emg as s

photographs = [
    data.astronaut(),
    data.coffee(),
    data.chelsea(),
    data.rocket(),
    data.brick(),
    data.grass(),
]
tiles = [tile for image in photographs for tile in s.datasets.tile_image(image, 96)[0]]
queries = [tiles.pop(k) for k in (120, 52, 38)]
retriever = s.ImageRetriever().fit(tiles)

_, axes = plt.subplots(3, 6, figsize=(10, 5.6), layout="constrained")
for query, row in zip(queries, axes):
    s.plotting.plot_neighbors(retriever, query, tiles, axes=row)
plt.show()
