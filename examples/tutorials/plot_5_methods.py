"""
The two methods in pictures
===========================

The package is built on two methods. **L2EMG** describes each small patch of an image by a vector.
**SR-EMD** measures how unlike two whole images are. This page shows how they work, without
formulas. You can use every model without reading it.

The code that only draws is left out here. It is in the script, at the end of the page.
"""

# %%
# L2EMG describes a patch
# -----------------------
# The name stands for Local Log-Euclidean Multivariate Gaussian. It takes three steps, and each is
# a scikit-learn transformer.
#
# 1. Measure cues at every pixel
# ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
# A *cue* is a simple measurement, such as the brightness, or how fast the brightness changes. To
# keep the pictures simple we take only three cues. The default has 17. Our image has brick on the
# left, grass in the middle and gravel on the right.
import numpy as np
from skimage import data
from sklearn.pipeline import make_pipeline

import skl2emg as s

# sphinx_gallery_start_ignore
# isort: split
import matplotlib.pyplot as plt
from matplotlib.patches import Ellipse

# sphinx_gallery_thumbnail_number = 2
MATERIALS = ["brick", "grass", "gravel"]
CUES = ["Brightness", "Change from left to right", "Change from top to bottom"]


def draw_gaussian(ax, mean, covariance, **style):
    """Outline a Gaussian of two variables, at two standard deviations."""
    variances, directions = np.linalg.eigh(covariance)
    angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
    ax.add_patch(Ellipse(mean, *(4 * np.sqrt(variances)), angle=angle, fill=False, **style))


# sphinx_gallery_end_ignore
textures = [data.brick()[:192, :192], data.grass()[:192, :192], data.gravel()[:192, :192]]
image = np.hstack(textures)

bank = s.RawFeatureBank(["intensity", "difference"]).fit([image])
cues = np.asarray(bank.transform([image])[0])
print("Rows, columns and cues:", cues.shape)
# sphinx_gallery_start_ignore
_, axes = plt.subplots(3, figsize=(6, 6.6), layout="constrained")
s.plotting.plot_cues(bank.transform([image])[0], axes)
for ax, cue in zip(axes, CUES):
    ax.set_title(cue)
# sphinx_gallery_end_ignore

# %%
# 2. Summarise each patch by a Gaussian
# ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
# Take a *patch*, which is a small square of the image. Plot each of its pixels as a point whose
# coordinates are the pixel's cues. The cloud of points has a centre, a spread and a tilt. Those are
# its mean and its covariance, and together they define a *Gaussian*, drawn here as an ellipse.
#
# The Gaussian does not record where in the patch each pixel lies. So two patches of one material
# have similar Gaussians, although their pixels differ.
extractor = s.LocalGaussianExtractor(patch_size=32, step=16)
gaussians = extractor.transform(bank.transform(textures))
# sphinx_gallery_start_ignore
_, (top, bottom) = plt.subplots(2, 3, figsize=(8, 4.8), height_ratios=[1, 2], layout="constrained")
for number, (texture, of_texture) in enumerate(zip(textures, gaussians)):
    top[number].imshow(texture[:32, :32], cmap="gray", vmin=0, vmax=255)
    top[number].set(title=f"A patch of {MATERIALS[number]}", xticks=[], yticks=[])
    pixels = np.asarray(bank.transform([texture])[0])[:32, :32, :2].reshape(-1, 2)
    ax = bottom[number]
    ax.scatter(*pixels.T, s=4, color=f"C{number}", alpha=0.4, linewidths=0)
    draw_gaussian(ax, of_texture.means[0, :2], of_texture.covariances[0, :2, :2], linewidth=1.5)
    ax.set(xlabel=CUES[0], xlim=(0, 0.9), ylim=(-0.12, 0.5))
    ax.label_outer()
bottom[0].set_ylabel(CUES[1])
# sphinx_gallery_end_ignore

# %%
# 3. Take the logarithm
# ^^^^^^^^^^^^^^^^^^^^^
# Most learning methods compare vectors by subtracting them, and that suits variances badly. A
# variance that grows from 1 to 2 has doubled, while one that grows from 101 to 102 has hardly
# changed. A logarithm turns equal ratios into equal differences, as on logarithmic graph paper.
#
# Below is the same gravel at three contrasts, and each point is one patch. On linear axes, the two
# fainter images crowd into a corner, while patches of the first lie far from each other. On
# logarithmic axes, the three clouds have the same size and the same spacing.
contrasts = {"Full contrast": 1, "Half": 1 / 2, "A quarter": 1 / 4}
faded = [0.5 + factor * (textures[2] / 255 - 0.5) for factor in contrasts.values()]
faded_gaussians = extractor.transform(bank.transform(faded))
# sphinx_gallery_start_ignore
_, axes = plt.subplots(1, 2, figsize=(8, 3.6), layout="constrained")
for ax, scale, title in zip(axes, ["linear", "log"], ["Linear axes", "Logarithmic axes"]):
    for number, (name, item) in enumerate(zip(contrasts, faded_gaussians)):
        variances = item.covariances.diagonal(axis1=1, axis2=2)
        ax.scatter(*variances[:, :2].T, s=10, alpha=0.7, color=f"C{number + 4}", label=name)
    ax.set(title=title, xscale=scale, yscale=scale, xlabel="Variance of the brightness")
axes[0].set_ylabel("Variance of its change")
axes[0].legend()
# sphinx_gallery_end_ignore

# %%
# L2EMG does this for the whole Gaussian. It puts the mean and the covariance into one matrix, takes
# that matrix's logarithm, and lists the entries. The resulting vector is the patch's *descriptor*.
#
# Here are all three steps with their defaults. Each descriptor is drawn as a colour, so that
# similar patches get similar colours.
describe = make_pipeline(s.RawFeatureBank(), s.LocalGaussianExtractor(), s.LogEuclideanEmbedder())
[descriptors] = describe.fit_transform([image])
print("Patches, and numbers in each descriptor:", np.asarray(descriptors).shape)
# sphinx_gallery_start_ignore
_, ax = plt.subplots(figsize=(8, 2.7), layout="constrained")
s.plotting.plot_descriptors(descriptors, ax)
# sphinx_gallery_end_ignore

# %%
# From many patches to one image
# ------------------------------
# An image now has thousands of descriptors. To segment it or to find its defects, a model works on
# those directly. To classify or retrieve it, a model needs one summary of the whole image. There
# are two ways to make one.
#
# The first way: a Fisher vector
# ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
# Cluster the descriptors of all the training images once. The clusters are called the
# *vocabulary*, and are the grey ellipses in this two-dimensional sketch. The coloured points are
# one image's descriptors.
#
# For each cluster, record how the image's descriptors are shifted from its centre (the arrows), and
# whether they are more or less spread out. Those numbers together are the image's *Fisher vector*.
# Every image's vector has the same length, so any linear model can take it.
encode = make_pipeline(s.FisherVectorEncoder(3), s.SpatialPyramidPooler(levels=[1]))
vectors = encode.fit_transform(describe.transform(textures))
print("Images, and numbers in each Fisher vector:", vectors.shape)
# sphinx_gallery_start_ignore
rng = np.random.default_rng(0)
centres = np.array([[0, 0], [5, 0.5], [2.2, 4]])
_, axes = plt.subplots(1, 2, figsize=(8, 3.6), sharex=True, sharey=True, layout="constrained")
sketches = {
    "One image": ([[1.1, 0.6], [-0.3, 1.1], [-1.1, -0.3]], 0.45),
    "Another image": ([[-0.9, -0.8], [1.1, -0.3], [0.6, 1.0]], 0.75),
}
for number, (ax, (title, (shifts, spread))) in enumerate(zip(axes, sketches.items())):
    for centre, shifted in zip(centres, centres + shifts):
        points = rng.normal(shifted, spread, (80, 2))
        ax.scatter(*points.T, s=8, color=f"C{number}", alpha=0.5, linewidths=0)
        draw_gaussian(ax, centre, np.eye(2), color="grey")
        arrow = {"arrowstyle": "-|>", "color": "black", "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", shifted, centre, arrowprops=arrow)
    ax.set(title=title, xticks=[], yticks=[], aspect="equal")
# sphinx_gallery_end_ignore

# %%
# The second way: a mixture
# ^^^^^^^^^^^^^^^^^^^^^^^^^
# Cluster each image's own descriptors, and keep one Gaussian for each cluster. Such a Gaussian is
# called a *component*, and its *weight* is its share of the image. The components together are the
# image's *Gaussian mixture*.
#
# Both images below hold brick and gravel, in different amounts. Each gets two components, which
# are shown as tints.
first = np.vstack([data.brick()[:260, :360], data.gravel()[:100, :360]])
second = np.vstack([data.brick()[-190:, :360], data.gravel()[-170:, :360]])
# Patches must be larger than a brick, or the bricks and the mortar would be separate components.
describe.set_params(localgaussianextractor__patch_size=64, localgaussianextractor__step=4)
pair = describe.transform([first, second])

summarise = s.MixtureExtractor(n_components=2, pca_components=1).fit(pair)
mixtures = summarise.transform(pair)
print("Weights:", *(mixture.weights.round(2) for mixture in mixtures))
# sphinx_gallery_start_ignore
_, axes = plt.subplots(1, 2, figsize=(7, 3.4), layout="constrained")
for ax, item in zip(axes, pair):
    s.plotting.plot_components(summarise, item, ax)
# sphinx_gallery_end_ignore

# %%
# SR-EMD compares two mixtures
# ----------------------------
# Think of each component as a pile of earth, as large as its weight. Moving earth from one
# component to another costs more, the more unlike their Gaussians are. That cost is called the
# *ground distance*. The *Earth Mover's Distance*, or EMD, is the least total cost of turning one
# image's piles into the other's.
#
# Each line below is as wide as the weight that it moves. Brick goes to brick and gravel to gravel,
# which is cheap. The first image's spare brick has to become gravel, which is costly.
distance = s.MixtureDistance().fit(mixtures)
print("Weight moved from each component to each:", distance.plan(*mixtures).round(2), sep="\n")
# sphinx_gallery_start_ignore
_, axes = plt.subplots(1, 2, figsize=(7, 3.4), layout="constrained")
s.plotting.plot_flow(summarise, distance, *pair, axes)
# sphinx_gallery_end_ignore

# %%
# The EMD must move all the earth. So one small but very odd component, such as a glint or a scale
# bar, can make most of the distance. SR-EMD may leave some earth where it is, and pay a penalty
# instead. "SR" stands for sparse representation, which is how its authors solved the problem.
#
# In this sketch the two images match, except for a blemish that covers 5% of the second.
places = np.array([0.0, 1.0])
other_places = np.array([0.1, 1.1, 10.0])
weights = np.array([0.5, 0.5])
other_weights = np.array([0.475, 0.475, 0.05])
costs = np.abs(places[:, None] - other_places)

# The larger lam is, the more readily earth is left. Near 0, SR-EMD is the EMD.
emd_plan = s.sr_emd_plan(weights, other_weights, costs, lam=1e-9)
robust_plan = s.sr_emd_plan(weights, other_weights, costs, lam=0.02)
# sphinx_gallery_start_ignore
_, axes = plt.subplots(2, figsize=(8, 4.4), sharex=True, layout="constrained")
for ax, name, lam in zip(axes, ["EMD", "SR-EMD"], [1e-9, 0.02]):
    plan = emd_plan if name == "EMD" else robust_plan
    for source, target in np.argwhere(plan > 1e-4):
        ends = [places[source], other_places[target]]
        ax.plot(ends, [1, 0], color="grey", linewidth=30 * plan[source, target], zorder=0)
    ax.scatter(places, np.ones(2), s=1500 * weights)
    ax.scatter(other_places, np.zeros(3), s=1500 * other_weights)
    ax.annotate("blemish", (other_places[-1], -0.35), ha="center")
    ax.set_title(f"{name}: a distance of {s.sr_emd(weights, other_weights, costs, lam=lam):.2f}")
    ax.set_yticks([0, 1], ["Second image", "First image"])
    ax.set(xticks=[], xlim=(-0.7, 10.7), ylim=(-0.5, 1.5))
axes[1].set_xlabel("Components that lie further apart are more unlike")
plt.show()
# sphinx_gallery_end_ignore

# %%
# Which model uses what
# ---------------------
# .. list-table::
#    :header-rows: 1
#
#    * - Model
#      - What it does with the descriptors
#    * - `~skl2emg.L2EMGClassifier`
#      - It makes Fisher vectors, and fits a ridge regression on them.
#    * - `~skl2emg.SREMDClassifier`, `~skl2emg.SREMDRegressor`, `~skl2emg.ImageVectorizer`
#      - They keep one Gaussian for each kind of descriptor, because more components did not improve
#        the :doc:`classifier's accuracy </benchmarks/presets>`. With one pile on each side there is
#        nothing to choose, so they use the ground distance alone.
#    * - `~skl2emg.ImageRetriever`
#      - It keeps mixtures of four components, and ranks them by SR-EMD.
#    * - `~skl2emg.TextureSegmenter`
#      - It classifies the descriptors around each pixel. It uses no mixtures.
#    * - `~skl2emg.DefectDetector`
#      - It measures how far each descriptor is from the nearest good one. It uses no mixtures.
#
# :doc:`/guide/pipelines` shows how to put the steps together yourself. :doc:`/theory` has the
# formulas and the papers.
