"""
An SR-EMD kernel in SVC
=======================

Each image becomes a Gaussian mixture, and SR-EMD compares the mixtures.
"""

import matplotlib.pyplot as plt
from skimage import data
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import skl2emg as s

tiles, labels = s.datasets.load_textures()
model = make_pipeline(
    s.RawFeatureBank(),
    s.LocalGaussianExtractor(),
    s.LogEuclideanEmbedder(),
    s.MixtureExtractor(),
    s.SREMDKernel(),
    SVC(kernel="precomputed"),
)
scores = cross_val_score(model, tiles, labels, cv=s.PerClassSplit(n_train=3))
print(f"accuracy with three tiles a class: {scores.mean():.1%}")

# %%
# The distance is the cost of moving one image's components onto the other's. Here they are two
# views of one scene, and each line is as wide as the mass that it moves.
views = [data.coffee()[:, :420], data.coffee()[:, 180:]]
descriptors = model[:3].set_params(rawfeaturebank__features="color").fit_transform(views)
extractor = s.MixtureExtractor(4, shrinkage=0, pca_components=None).fit(descriptors)
distance = s.MixtureDistance().fit(extractor.transform(descriptors))
_, axes = plt.subplots(1, 2, figsize=(8, 4), layout="constrained")
s.plotting.plot_flow(extractor, distance, *descriptors, axes)
plt.show()
