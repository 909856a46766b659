"""
Robustness to outliers
======================

The EMD must move all of the mass, so one small blemish can dominate it. SR-EMD may leave costly
mass where it is, and ``lam`` says how readily.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.pipeline import make_pipeline

import skl2emg as s

tiles, _ = s.datasets.load_textures(128)
references, clean = tiles[16:24], tiles[24]
shares, images = np.linspace(0, 0.2, 6), []
for share in shares:
    images.append(blemished := clean.copy())
    blemished[: round(128 * share)] = 255

extractor = s.MixtureExtractor(5, shrinkage=0)
extract = make_pipeline(s.RawFeatureBank("color"), extractor).fit(references)
known, queries = extract.transform(references), extract.transform(images)
steps = {"EMD": s.MixtureDistance("emd")}
steps |= {f"SR-EMD, lam={lam}": s.MixtureDistance(lam=lam) for lam in (0.005, 0.02, 0.1)}
for name, step in steps.items():
    distances = step.fit(known).transform(queries).mean(axis=1)
    plt.plot(100 * shares, distances / distances[0], "o-", label=name)
plt.gca().set(xlabel="saturated pixels (%)", ylabel="distance to other grass tiles, relative")
plt.legend()
plt.show()
