"""
Sorting images without labels
=============================

`~skl2emg.ImageVectorizer` turns each image into a short vector, which any clustering takes. Each
tile is drawn at its first two coordinates, in the colour of its cluster.
"""

import matplotlib.pyplot as plt
from matplotlib.offsetbox import AnnotationBbox, OffsetImage
from sklearn.cluster import KMeans

import skl2emg as s

tiles, _ = s.datasets.load_textures(96)
vectors = s.ImageVectorizer(8).fit_transform(tiles)
clusters = KMeans(3, n_init=10, random_state=0).fit_predict(vectors)

_, ax = plt.subplots(figsize=(7, 6), layout="constrained")
ax.scatter(*vectors[:, :2].T)
for tile, vector, cluster in zip(tiles, vectors, clusters):
    thumbnail = OffsetImage(tile, zoom=0.35, cmap="gray")
    frame = {"color": f"C{cluster}"}
    ax.add_artist(AnnotationBbox(thumbnail, vector[:2], pad=0.15, bboxprops=frame))
ax.margins(0.1)
ax.set_axis_off()
plt.show()
