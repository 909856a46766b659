"""
Robustness to outliers
======================

The Earth Mover's Distance (EMD) must match every part of one image with some part of the other, so
one small blemish can dominate it. SR-EMD may leave a part unmatched. The larger ``lam`` is, the
more readily it does so. Here a growing strip of a tile of grass is overexposed.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.pipeline import make_pipeline

import skl2emg as s

tiles, _ = s.datasets.load_textures(128)
references = tiles[16:24]
clean = tiles[24]
shares = np.linspace(0, 0.2, 6)
images = []
for share in shares:
    blemished = clean.copy()
    blemished[: round(128 * share)] = 255
    images.append(blemished)

extractor = s.MixtureExtractor(5, shrinkage=0)
extract = make_pipeline(s.RawFeatureBank("color"), extractor).fit(references)
known = extract.transform(references)
queries = extract.transform(images)
steps = {"EMD": s.MixtureDistance("emd")}
steps |= {f"SR-EMD, lam={lam}": s.MixtureDistance(lam=lam) for lam in (0.005, 0.02, 0.1)}
for name, step in steps.items():
    distances = step.fit(known).transform(queries).mean(axis=1)
    plt.plot(100 * shares, distances / distances[0], "o-", label=name)
plt.gca().set(xlabel="saturated pixels (%)", ylabel="distance to other grass tiles, relative")
plt.legend()
plt.show()
